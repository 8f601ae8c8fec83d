"""What the native `send()` returns. Each passes for a coroutine, as `create_task` demands."""

from __future__ import annotations

import asyncio
import inspect
import sys
from typing import TYPE_CHECKING, Any, NoReturn

from servery._native import Ready

if TYPE_CHECKING:
    from servery._native import Call, WebSocketCall


class _Sent(Ready):
    """A coroutine that is ready at once, however often it is awaited."""

    __slots__ = ()
    cr_running = cr_suspended = False
    cr_frame = cr_await = None

    def send(self, value: None) -> NoReturn:
        raise StopIteration

    def throw(self, error: Any, *_: Any) -> NoReturn:
        raise error

    def close(self) -> None:
        pass


SENT = _Sent()


async def wait(call: Call | WebSocketCall) -> None:
    await call.writable()


async def fail(error: BaseException) -> NoReturn:
    raise error


async def send_later(call: Call | WebSocketCall, message: dict[str, Any]) -> None:
    await call(message)


def mark_as_async(sender: type) -> None:
    """Makes `iscoroutinefunction` true of its instances. asgiref warns otherwise."""
    if sys.version_info >= (3, 12):
        inspect.markcoroutinefunction(sender)
    else:
        sender._is_coroutine = asyncio.coroutines._is_coroutine  # type: ignore[attr-defined]
