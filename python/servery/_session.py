"""One run of a server on an event loop, from its hooks to its outcome."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import os
import weakref
from typing import TYPE_CHECKING, Any

from servery import _calls, _current, _hooks, _logs, _native
from servery._importer import AppLoadError
from servery._lifespan import LifespanRunner

if TYPE_CHECKING:
    from servery._config import Config
    from servery._importer import ASGIApp


class Session:
    """Make it on the loop. Raises `AppLoadError`, or `ValueError` for a bad setting.

    Whatever the host keeps refers to this weakly: the collector cannot see a cycle through it.
    """

    def __init__(self, config: Config, *, is_check: bool = False) -> None:
        self.config = config
        app = config.load()
        try:
            self.hooks = _hooks.runners(config.all_hooks())
        except TypeError as error:
            raise AppLoadError(f"hooks: {error}\n  help: give a servery.Hooks") from None
        _logs.refresh()
        loop = self._loop = asyncio.get_running_loop()
        served = app
        if config.limit_max_requests and not _native.is_worker():
            served = self._stopping_after_its_requests(app)
        self.host = _native.Host(config.settings, loop, _calls.runner(served), is_check)
        self.lifespan = None if config.lifespan == "off" else LifespanRunner(app, self.host)
        self.notice = asyncio.Event()
        self.startup_over = asyncio.Event()
        self.closed = asyncio.Event()
        self.outcome: _native.Outcome | None = None
        self.cleanup = contextlib.ExitStack()
        self.cleanup.callback(self.closed.set)

    def _stopping_after_its_requests(self, app: ASGIApp) -> ASGIApp:
        """With no supervisor to replace it, a server stops at its request limit, as in uvicorn."""
        import random

        jitter = random.SystemRandom().randint(0, self.config.limit_max_requests_jitter)
        left = self.config.limit_max_requests + jitter
        session: Session = weakref.proxy(self)

        async def counted(scope: Any, receive: Any, send: Any) -> None:
            nonlocal left
            left -= 1
            if left == 0:
                session.host.stop()
            await app(scope, receive, send)

        return counted

    def begin(self, sockets: list[int] | None, process: _native.Process | None) -> None:
        """Sets the server going. It closes by itself when it has stopped."""
        # What the app set at import stays visible to requests, and what they set stays theirs.
        is_reset = self.config.reset_contextvars
        context = contextvars.Context() if is_reset else contextvars.copy_context()
        context.run(_current.session.set, weakref.ref(self))
        _current.sessions.append(self)
        self.cleanup.callback(self.host.close)
        self.cleanup.callback(_current.sessions.remove, self)
        if process is not None:
            self.cleanup.enter_context(_native.Pacer(self.host))
        context.run(self.host.attach)
        self.host.serve(self.hooks, self.lifespan, self, sockets, process)

    async def end(self) -> None:
        """Stops gracefully, unless the server is leaving already, and waits until it has closed."""
        if not self.host.is_leaving:
            self.host.stop()
        # A task that was left pending on a closed loop gets here too, and can wait for nothing.
        if self._loop.is_running():
            await self.closed.wait()

    def entered(self, phase: str) -> None:
        _logs.refresh()
        self.startup_over.set()
        if self.host.is_leaving:
            self.notice.set()

    def ended(self, outcome: _native.Outcome) -> None:
        self.outcome = outcome
        self.startup_over.set()
        self.notice.set()
        # This runs in a turn of the host, which cannot be closed under it.
        self._loop.call_soon(self.cleanup.close)

    def track(self, task: asyncio.Task[Any], name: str) -> None:
        ticket, tasks = self.host.track(name), self.host.tasks
        tasks[ticket.id] = task

        def finished(_: object) -> None:
            del tasks[ticket.id]
            if not task.cancelled() and (error := task.exception()):
                _logs.exception(f"Exception in background task {name}", error)
            ticket.release()

        task.add_done_callback(finished)


_inherited: list[int] = []


def _before_fork() -> None:
    _inherited[:] = (fd for session in _current.sessions for fd in session.host.before_fork())


def _after_fork(*, is_child: bool) -> None:
    for session in _current.sessions:
        session.host.after_fork(is_child)
    if is_child and _inherited:
        # The child's copies would keep the port and its connections open. They are replaced, not
        # closed, since the numbers still belong to native objects.
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in _inherited:
            os.dup2(nothing, descriptor, inheritable=False)
        os.close(nothing)


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _after_fork(is_child=False),
    after_in_child=lambda: _after_fork(is_child=True),
)
