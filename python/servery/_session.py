"""One run of a server on an event loop, from its hooks to its outcome."""

from __future__ import annotations

import asyncio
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
        loop = asyncio.get_running_loop()
        served = app
        if config.limit_max_requests and not _native.is_worker():
            served = self._stopping_after_its_requests(app)
        self.host = _native.Host(config.settings, loop, _calls.runner(served), is_check)
        self.lifespan = None if config.lifespan == "off" else LifespanRunner(app, self.host)
        self.notice = asyncio.Event()
        self._outcome: asyncio.Future[_native.Outcome] = loop.create_future()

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

    async def run(
        self, sockets: list[int] | None, process: _native.Process | None
    ) -> _native.Outcome:
        """Serves until the server has stopped. Cancelling this is a graceful stop."""
        # What the app set at import stays visible to requests, and what they set stays theirs.
        is_reset = self.config.reset_contextvars
        context = contextvars.Context() if is_reset else contextvars.copy_context()
        context.run(_current.session.set, weakref.ref(self))
        _current.sessions.append(self)
        try:
            context.run(self.host.attach)
            self.host.serve(self.hooks, self.lifespan, self, sockets, process)
            try:
                return await asyncio.shield(self._outcome)
            except asyncio.CancelledError:
                self.host.stop()
                await self._outcome
                raise
        finally:
            _current.sessions.remove(self)
            self.host.close()

    def entered(self, phase: str) -> None:
        _logs.refresh()
        if self.host.is_leaving:
            self.notice.set()

    def ended(self, outcome: _native.Outcome) -> None:
        self.notice.set()
        if not self._outcome.done():
            self._outcome.set_result(outcome)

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
