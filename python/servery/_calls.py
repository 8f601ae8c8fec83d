"""The coroutines of one call of the app."""

from __future__ import annotations

import asyncio
import os
import sys
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, NoReturn

from servery import _logs, _sending
from servery._native import Call, WebSocketCall, log_error

if TYPE_CHECKING:
    from servery._importer import ASGIApp

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Runner = Callable[[Message, Receive, Call | WebSocketCall], Coroutine[Any, Any, None]]

_cancelled_by_us: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()


async def receive(call: Call | WebSocketCall) -> Message:
    # Not native, since that could only return a value by raising `StopIteration`, which is slow.
    # A message is taken only in the step that returns it, so cancelling this loses nothing.
    while not isinstance(polled := call.poll(), dict):
        await polled
    return polled


_sending.mark_as_async(Call)
_sending.mark_as_async(WebSocketCall)


def runner(app: ASGIApp) -> Runner:
    """The function whose coroutine is a request's task."""
    pid = os.getpid()

    async def run(scope: Message, receive: Receive, call: Call | WebSocketCall) -> None:
        try:
            await app(scope, receive, call)
        except GeneratorExit:
            raise
        # `sys.exit()` in a handler too: it fails the request, not the server.
        except BaseException as error:
            _fail(call, scope, error, pid)
            if isinstance(error, asyncio.CancelledError):
                raise
        else:
            if complaint := call.finish():
                log_error(complaint)

    return run


def _fail(call: Call | WebSocketCall, scope: Message, error: BaseException, pid: int) -> None:
    if isinstance(error, SystemExit) and os.getpid() != pid:
        _exit_child(error.code)
    is_cancelled = isinstance(error, asyncio.CancelledError)
    try:
        is_routine = isinstance(call, WebSocketCall) and call.fail(error)
        if not (is_routine or (is_cancelled and asyncio.current_task() in _cancelled_by_us)):
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            _logs.exception("Exception in ASGI application", error, scope)
    finally:
        call.finish()


def _exit_child(code: object) -> NoReturn:
    """Ends a child that a handler forked. Unwinding would run the parent's loop and its tasks."""
    try:
        if not isinstance(code, int | None):
            print(code, file=sys.stderr)
        sys.stdout.flush()
    finally:
        os._exit(code if isinstance(code, int) else int(code is not None))


def cancel(tasks: dict[int, asyncio.Task[Any]]) -> None:
    """Cancels work that has outlasted the drain. The server has logged each piece."""
    for task in list(tasks.values()):
        _cancelled_by_us.add(task)
        task.cancel()
