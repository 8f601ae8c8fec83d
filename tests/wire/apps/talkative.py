"""`basic`, with routes that log and routes whose responses the optional layers act on."""

import contextvars
import logging
import os
from urllib.parse import unquote

import probe
from basic import app, part, route, start
from probe import reply

__all__ = ["app"]

log = logging.getLogger("uvicorn.error")
customer = contextvars.ContextVar("customer", default="nobody")
PAGE = b"All work and no play. " * 200


@route
async def say(text, receive, send):
    log.info("the app says %s", unquote(text, errors="surrogateescape"))
    await reply(send)


@route
async def grumble(_, receive, send):
    logging.getLogger("shop").warning("low stock")
    await reply(send)


@route
async def shout(size, receive, send):
    log.info("%s", str(os.getpid() % 10) * int(size))
    await reply(send)


@route
async def fail(text, receive, send):
    raise ValueError(unquote(text))


@route
async def fork(_, receive, send):
    if (child := os.fork()) == 0:
        log.warning("the child speaks")
        os._exit(0)
    os.waitpid(child, 0)
    await reply(send)


@route
async def visit(name, receive, send):
    customer.set(name)
    await reply(send)


@route
async def linger(_, receive, send):
    class Lingering:
        def __del__(self):
            probe.block("finalizer")

    customer.set(Lingering())
    await reply(send)


@route
async def page(header, receive, send):
    """A long text, with one header given as `name=value` in place of the usual."""
    name, _, value = unquote(header).encode().partition(b"=")
    headers = {b"content-type": b"text/html", **({name: value} if name else {})}
    await reply(send, PAGE, headers=headers.items())


@route
async def feed(content_type, receive, send):
    await send(start(headers=[(b"content-type", content_type.encode())]))
    await send(part(b"data: first\n\n"))
    await probe.gate("feed")
    await send(part(b"data: last\n\n", more=False))
