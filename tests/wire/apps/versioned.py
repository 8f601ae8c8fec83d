"""basic.py's routes, in an app whose version and faults come from the test's `release.py`."""

import asyncio
import os

import release

import basic
import probe
import servery


async def app(scope, receive, send):
    if scope["type"] != "lifespan":
        return await basic.app(scope, receive, send)
    await receive()
    if failure := await getattr(release, "startup", lambda: asyncio.sleep(0))():
        return await send({"type": "lifespan.startup.failed", "message": failure})
    probe.note("startup", version=release.VERSION)
    await send({"type": "lifespan.startup.complete"})
    await receive()
    probe.note("shutdown", version=release.VERSION, phase=servery.phase())
    await send({"type": "lifespan.shutdown.complete"})


@basic.route
async def who(_, receive, send):
    await basic.read_body(receive)
    await probe.reply(send, {"pid": os.getpid(), "version": release.VERSION})


@basic.route
async def endless(_, receive, send):
    await send(basic.start())
    await send(basic.part(b"first"))
    await asyncio.Event().wait()


@basic.route
async def swell(mebibytes, receive, send):
    release.ballast = b"x" * (int(mebibytes) << 20)
    await probe.reply(send, os.getpid())


@basic.route
async def debug(_, receive, send):
    answer = "as written"
    breakpoint()
    await probe.reply(send, answer)
