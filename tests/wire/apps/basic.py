"""A well-behaved app for any test. `/NAME?ARGUMENT` calls the route of that name.

Any other path answers with its scope, as JSON. The lifespan notes `startup` and `shutdown`.
"""

import asyncio
import contextlib
import os

import probe
from probe import reply

ROUTES = {}


def route(function):
    ROUTES["/" + function.__name__.rstrip("_").replace("_", "-")] = function
    return function


async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        probe.note("startup")
        await send({"type": "lifespan.startup.complete"})
        await receive()
        probe.note("shutdown")
        await send({"type": "lifespan.shutdown.complete"})
    elif scope["path"] in ROUTES:
        await ROUTES[scope["path"]](scope["query_string"].decode(), receive, send)
    else:
        await reply(send, scope)


def start(status=200, headers=()):
    return {"type": "http.response.start", "status": status, "headers": headers}


def part(body=b"", more=True):
    return {"type": "http.response.body", "body": body, "more_body": more}


async def send_hastily(send, message):
    """Sends 200 pieces of 1 MiB, and cancels each `send()`."""
    with contextlib.suppress(OSError):
        for _ in range(200):
            sending = asyncio.create_task(send(message(bytes(1 << 20))))
            await asyncio.sleep(0)
            sending.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await sending
    probe.note("sent")


@route
async def hasty(_, receive, send):
    await send(start())
    await send_hastily(send, part)
    await send(part(more=False))


@route
async def burst(_, receive, send):
    await send(start())
    sending = asyncio.gather(*(send(part(bytes([n]) * (1 << 20))) for n in range(100)))
    probe.note("sent")
    await sending
    await send(part(more=False))


async def read_body(receive):
    parts = [await receive()]
    while parts[-1].get("more_body"):
        parts.append(await receive())
    if parts[-1]["type"] == "http.disconnect":
        probe.note("disconnect")
        return None
    return b"".join(message["body"] for message in parts)


@route
async def hello(_, receive, send):
    await reply(send, b"Hello, world!")


@route
async def pid(_, receive, send):
    await reply(send, os.getpid())


@route
async def echo(_, receive, send):
    if (body := await read_body(receive)) is not None:
        await reply(send, body)


@route
async def bytes_(size, receive, send):
    await reply(send, b"x" * int(size))


@route
async def hold(name, receive, send):
    """Answers once the gate opens; notes `NAME cancelled` if it is cancelled first."""
    try:
        await probe.gate(name)
    except asyncio.CancelledError:
        probe.note(f"{name} cancelled")
        raise
    await reply(send)


@route
async def after(name, receive, send):
    """Answers, then goes on working until the gate opens."""
    await reply(send)
    await probe.gate(name)
    probe.note(f"{name} done")


@route
async def stream(name, receive, send):
    await send(start())
    await send(part(b"first"))
    await probe.gate(name)
    await send(part(b"last", more=False))


@route
async def block(name, receive, send):
    probe.block(name)
    await reply(send)


@route
async def hold_gil(name, receive, send):
    probe.hold_gil(name)
    await reply(send)


@route
async def crash(_, receive, send):
    raise RuntimeError("the handler crashed")
