"""An app for each way of taking part in lifespan. All answer HTTP with their state, or null."""

import asyncio
import functools
import sys
import time

import probe
from probe import reply


def serving(lifespan):
    @functools.wraps(lifespan)
    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            probe.note("lifespan", scope=scope)
            await lifespan(scope, receive, lambda kind, **rest: send({"type": kind, **rest}))
        else:
            if "state" in scope:
                scope["state"]["own"] = scope["state"].get("own", 0) + 1
                scope["state"].get("shared", []).append(scope["path"])
            await reply(send, scope.get("state"))

    return app


async def start(receive, say):
    """Starts well, and returns when asked to shut down."""
    assert await receive() == {"type": "lifespan.startup"}
    await say("lifespan.startup.complete")
    assert await receive() == {"type": "lifespan.shutdown"}
    probe.note("shutdown")


@serving
async def stateful(scope, receive, say):
    scope["state"].update(own=0, shared=[])
    await start(receive, say)
    probe.note("final state", state=scope["state"])
    await say("lifespan.shutdown.complete")


@serving
async def slow_to_start(scope, receive, say):
    try:
        await probe.gate("starting")
    except asyncio.CancelledError:
        probe.note("cancelled")
        raise
    await start(receive, say)
    await say("lifespan.shutdown.complete")


@serving
async def raises_at_once(scope, receive, say):
    raise ValueError("only HTTP is spoken here")


@serving
async def raises_in_startup(scope, receive, say):
    await receive()
    scope["state"]["half"] = "made"
    raise ConnectionError("the database is away")


@serving
async def returns_at_once(scope, receive, say):
    pass


async def answers_everything(scope, receive, send):
    await reply(send, scope.get("state") if scope["type"] == "http" else None)


@serving
async def startup_fails(scope, receive, say):
    await receive()
    await say("lifespan.startup.failed", message="no licence for the flux capacitor")


@serving
async def startup_fails_and_raises(scope, receive, say):
    await receive()
    await say("lifespan.startup.failed", message="no licence for the flux capacitor")
    raise RuntimeError("raised afterwards, as Starlette does")


@serving
async def exits_in_startup(scope, receive, say):
    await receive()
    sys.exit(0)


@serving
async def completes_the_wrong_phase(scope, receive, say):
    await receive()
    await say("lifespan.shutdown.complete")
    await asyncio.Event().wait()


async def stuck_awaiting():
    await asyncio.Event().wait()


async def stuck_blocking():
    time.sleep(600)


async def stuck_holding_the_gil():
    probe.hold_gil("never")


def _hangs(stuck, *, in_startup):
    @serving
    async def app(scope, receive, say):
        await (receive() if in_startup else start(receive, say))
        await stuck()

    return app


startup_awaiting = _hangs(stuck_awaiting, in_startup=True)
startup_blocking = _hangs(stuck_blocking, in_startup=True)
startup_holding_the_gil = _hangs(stuck_holding_the_gil, in_startup=True)
shutdown_awaiting = _hangs(stuck_awaiting, in_startup=False)
shutdown_blocking = _hangs(stuck_blocking, in_startup=False)
shutdown_holding_the_gil = _hangs(stuck_holding_the_gil, in_startup=False)


@serving
async def startup_blocked_at_a_gate(scope, receive, say):
    await receive()
    probe.block("starting")


@serving
async def shutdown_fails(scope, receive, say):
    await start(receive, say)
    await say("lifespan.shutdown.failed", message="the journal was not saved")


@serving
async def shutdown_raises(scope, receive, say):
    await start(receive, say)
    raise OSError("the journal was not saved")


@serving
async def shutdown_misspeaks(scope, receive, say):
    await start(receive, say)
    await say("lifespan.startup.complete")


def _dies(ending):
    @serving
    async def app(scope, receive, say):
        await receive()
        await say("lifespan.startup.complete")
        await probe.gate("running")
        await ending(say)

    return app


async def _crash(say):
    raise RuntimeError("the consumer died")


later_raises = _dies(_crash)
later_returns = _dies(lambda say: asyncio.sleep(0))
later_fails = _dies(lambda say: say("lifespan.shutdown.failed", message="the consumer died"))
