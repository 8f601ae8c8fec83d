"""Plain ASGI handlers, one for each path, so that the server is most of the cost."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from starlette.types import Receive, Scope, Send

GREETING = b"Hello, world!"
TEXT = (b"content-type", b"text/plain")
room: dict[int, Send] = {}


@functools.cache
def pattern(size: int) -> bytes:
    """The bytes that the load generator expects. A prime period shows up misplaced chunks."""
    return (bytes(range(251)) * (size // 251 + 1))[:size]


@functools.cache
def small_chunks() -> list[bytes]:
    return [pattern(32 * 1024)[n * 1024 : (n + 1) * 1024] for n in range(32)]


async def reply(send: Send, body: bytes) -> None:
    headers = [TEXT, (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def reply_in_chunks(send: Send, chunks: list[bytes]) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": [TEXT]})
    for chunk in chunks:
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body", "body": b""})


async def echo(receive: Receive, send: Send) -> None:
    parts = []
    more = True
    while more:
        message = await receive()
        parts.append(message.get("body", b""))
        more = message.get("more_body", False)
    await reply(send, b"".join(parts))


async def upload(receive: Receive, send: Send) -> None:
    size = 0
    more = True
    while more:
        message = await receive()
        size += len(message.get("body", b""))
        more = message.get("more_body", False)
    await reply(send, b"%d" % size)


async def suspend(receive: Receive, send: Send) -> None:
    await asyncio.sleep(0)
    await reply(send, GREETING)


async def timer(receive: Receive, send: Send) -> None:
    await asyncio.sleep(0.001)
    await reply(send, GREETING)


async def thread(receive: Receive, send: Send) -> None:
    await reply(send, await asyncio.to_thread(bytes, GREETING))


async def large(receive: Receive, send: Send) -> None:
    await reply(send, pattern(256 * 1024))


async def stream(receive: Receive, send: Send) -> None:
    await reply_in_chunks(send, small_chunks())


async def download(receive: Receive, send: Send) -> None:
    await reply_in_chunks(send, [pattern(251_000)] * 400)


async def socket(receive: Receive, send: Send) -> None:
    await receive()
    await send({"type": "websocket.accept"})
    while (message := await receive())["type"] == "websocket.receive":
        await send({"type": "websocket.send", "bytes": message["bytes"]})


async def broadcast(receive: Receive, send: Send) -> None:
    await receive()
    # Joining first means that a client that has seen the handshake is in the room.
    room[id(send)] = send
    try:
        await send({"type": "websocket.accept"})
        while (message := await receive())["type"] == "websocket.receive":
            for member in list(room.values()):
                # A member may have left without its task having heard yet.
                with contextlib.suppress(OSError, RuntimeError):
                    await member({"type": "websocket.send", "bytes": message["bytes"]})
    finally:
        del room[id(send)]


HANDLERS = (echo, upload, suspend, timer, thread, large, stream, download, socket, broadcast)
ROUTES: dict[str, Callable[[Receive, Send], Awaitable[None]]] = {
    f"/{handler.__name__}": handler for handler in HANDLERS
}


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "lifespan":
        raise RuntimeError("lifespan is not supported")
    await ROUTES[scope["path"]](receive, send)
