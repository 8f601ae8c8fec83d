"""What an app can ask of the server that runs it.

With no servery server, as under a test client, these behave as on one that runs for ever.
"""

from __future__ import annotations

import asyncio
import contextvars
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import weakref
    from collections.abc import Coroutine

    from servery._session import Session

_T = TypeVar("_T")

# It is set but dead for code that outlives its server.
session: contextvars.ContextVar[weakref.ref[Session]] = contextvars.ContextVar("servery")
sessions: list[Session] = []
_untracked: set[asyncio.Task[Any]] = set()


def _find() -> Session | None:
    # A plain thread has no context, which is no problem while there is only one server.
    own = session.get(None)
    return own() if own else next(reversed(sessions), None)


def phase() -> str:
    """`starting`, `running`, `delaying`, `retiring`, `stopping`, `quitting` or `stopped`."""
    if found := _find():
        return found.host.phase
    return "stopped" if session.get(None) else "running"


async def stopping() -> None:
    """Returns when long-lived work, such as an event stream, should wind up."""
    if phase() != "stopped":
        await (found.notice if (found := _find()) else asyncio.Event()).wait()


def background(work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
    """Starts a task that a stop waits for. An error in it is logged."""
    task = asyncio.create_task(work)
    if found := _find():
        found.track(task, getattr(work, "__qualname__", task.get_name()))
    else:
        _untracked.add(task)
        task.add_done_callback(_untracked.discard)
    return task
