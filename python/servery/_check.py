"""The report of `servery check`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from servery._native import Outcome
    from servery._session import Session


def report(session: Session, outcome: Outcome) -> str:
    lifespan, limit = session.lifespan, session.config.lifespan_timeout
    if lifespan is None:
        lines = ["Lifespan: off"]
    elif lifespan.started_with is not None:
        keys = ", ".join(map(repr, lifespan.started_with)) or "none"
        lines = ["Lifespan: supported", f"State keys: {keys}"]
    else:
        lines = [f"Lifespan: {'did not start' if outcome.status else 'not supported'}"]

    idle = {(hook.name, step) for hook in session.hooks for step in hook.idle_steps}
    for step, bound in [
        ("startup", f"limit {limit:g} s in all"),
        ("shutdown", f"limit {limit:g} s for the lifespan, and again for the hooks"),
    ]:
        timings = [(name, took) for name, which, took in outcome.timings if which == step]
        lines.append(f"{step.title()}: {sum(took for _, took in timings):.3f} s ({bound})")
        lines += [f"  {took:.3f} s  {name}" for name, took in timings if (name, step) not in idle]

    longest = session.host.longest_stop(len(session.hooks))
    lines.append(f"Longest stop: {longest:g} s (give Kubernetes or systemd more than this)")
    lines.append(f"Result: {'failed' if outcome.status else 'ok'}")
    return "\n".join(lines)
