"""An ASGI app with no dependencies: `servery examples.hello:app`."""

import itertools
from collections.abc import Awaitable, Callable
from typing import Any

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


async def app(scope: Message, receive: Receive, send: Send) -> None:
    if scope["type"] == "lifespan":
        await lifespan(scope["state"], receive, send)
    elif scope["type"] == "http":
        await greet(scope["state"], send)


async def lifespan(state: Message, receive: Receive, send: Send) -> None:
    await receive()
    # Open pools and clients here. Each request gets a shallow copy of the state.
    state["visitors"] = itertools.count(1)
    await send({"type": "lifespan.startup.complete"})

    await receive()
    # Every request has finished by now, so they are safe to close.
    await send({"type": "lifespan.shutdown.complete"})


async def greet(state: Message, send: Send) -> None:
    body = f"Hello, visitor {next(state['visitors'])}!\n".encode()
    headers = [(b"content-type", b"text/plain"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
