"""Runs the app's lifespan task. What its messages mean is decided natively."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from servery import _logs, _native, _stacks

if TYPE_CHECKING:
    from servery._importer import ASGIApp


class LifespanRunner:
    name = "The app's lifespan"
    idle_steps = ()

    def __init__(self, app: ASGIApp, host: _native.Host) -> None:
        self.state: dict[str, Any] = {}
        self.started_with: list[str] | None = None
        """The keys of the state when startup completed, if it has."""
        self.task: asyncio.Task[None] | None = None
        self._app, self._host = app, host
        self._messages: asyncio.Queue[dict[str, str]] = asyncio.Queue()

    def start(self, answer: _native.Answer) -> None:
        self._protocol = _native.Lifespan(self._host, answer, self.state)
        self._messages.put_nowait({"type": "lifespan.startup"})
        self.task = asyncio.create_task(self._run())

    def shut_down(self, answer: _native.Answer) -> None:
        self._protocol.shut_down()
        self._messages.put_nowait({"type": "lifespan.shutdown"})

    def abandon(self) -> None:
        self._protocol.abandon()
        if self.task is not None and not self._protocol.is_serving:
            self.task.cancel()

    async def _receive(self) -> dict[str, str]:
        message = await self._messages.get()
        self._protocol.received()
        return message

    async def _send(self, message: dict[str, Any]) -> None:
        _logs.refresh()
        self._protocol.sent(message)
        if self._protocol.is_serving:
            self.started_with = list(self.state)

    async def _run(self) -> None:
        asgi = {"version": "3.0", "spec_version": "2.0"}
        scope = {"type": "lifespan", "asgi": asgi, "state": self.state}
        try:
            await self._app(scope, self._receive, self._send)
        except BaseException as error:
            self._protocol.ended(_stacks.of_error(error))
        else:
            self._protocol.ended(None)
