"""`basic.app`, with routes that outstay a stop, and a note when the app is given notice."""

import asyncio
import atexit
import contextlib
import ctypes
import os
import signal
import subprocess
import threading

import basic
import probe
import servery
from basic import part, route, start
from probe import reply

ledger = {"called": [], "finished": []}


async def app(scope, receive, send):
    if scope["type"] != "lifespan":
        return await basic.app(scope, receive, send)

    async def watch():
        await servery.stopping()
        probe.note("stopping", phase=servery.phase())

    await receive()
    probe.note("startup", phase=servery.phase())
    watching = asyncio.create_task(watch())
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await watching
    probe.note("shutdown", **ledger)
    await send({"type": "lifespan.shutdown.complete"})


@route
async def phase(_, receive, send):
    await reply(send, servery.phase())


@route
async def until_notice(_, receive, send):
    await send(start())
    await servery.stopping()
    await send(part(b"goodbye", more=False))


@route
async def endless(_, receive, send):
    await receive()
    await send(start())
    await send(part(b"first"))
    try:
        await wait_for_ever()
    finally:
        message = await receive()
        await asyncio.sleep(0.01)
        probe.note("cleaned up", message=message)


async def wait_for_ever():
    await asyncio.Event().wait()


@route
async def stubborn(_, receive, send):
    probe.note("stubborn")
    while True:
        with contextlib.suppress(asyncio.CancelledError):
            await wait_for_ever()
        probe.note("ignored")


@route
async def job(name, receive, send):
    async def send_the_newsletter():
        try:
            await probe.gate(name)
        except asyncio.CancelledError:
            probe.note(f"{name} cancelled")
            raise
        if name == "doomed":
            raise RuntimeError("the job crashed")
        probe.note(f"{name} done")

    servery.background(send_the_newsletter())
    await reply(send)


@route
async def late_job(name, receive, send):
    await probe.gate("late")
    await job(name, receive, send)


@route
async def counted(name, receive, send):
    ledger["called"].append(name)
    await asyncio.sleep(0.001)
    await reply(send, name.encode())
    await asyncio.sleep(0.005)
    ledger["finished"].append(name)


def linger():
    threading.Event().wait()


@route
async def thread(_, receive, send):
    threading.Thread(target=linger).start()
    await reply(send)


@route
async def executor(_, receive, send):
    asyncio.get_running_loop().run_in_executor(None, linger)
    await reply(send)


@route
async def at_exit(what, receive, send):
    atexit.register(linger if what == "linger" else lambda: probe.note("atexit"))
    await reply(send)


@route
async def block_midway(way, receive, send):
    await send(start())
    await send(part(b"before"))
    crunch_numbers(way)
    await send(part(b"after", more=False))


@route
async def block_afterwards(way, receive, send):
    await reply(send)
    crunch_numbers(way)


def crunch_numbers(way):
    getattr(probe, way)("blocked")


@route
async def fork(_, receive, send):
    if (child := os.fork()) == 0:
        # The test waits for the end of the server's output, and this process may outlive it.
        os.closerange(1, 3)
        probe.block("child")
        os._exit(0)
    await reply(send, child)


@route
async def spawn(_, receive, send):
    await reply(send, os.posix_spawnp("sleep", ["sleep", "600"], os.environ))


@route
async def reap(child, receive, send):
    _, status = await asyncio.to_thread(os.waitpid, int(child), 0)
    await reply(send, os.waitstatus_to_exitcode(status))


@route
async def orphan(_, receive, send):
    """Answers with a shell's status once the child that it left behind has been reaped."""
    shell = subprocess.Popen(["sh", "-c", "sleep 0.1 & echo $!; exit 7"], stdout=subprocess.PIPE)
    left = int(shell.stdout.readline())
    with contextlib.suppress(ProcessLookupError):
        while True:
            # Signal 0 still finds a zombie, and nothing announces its end.
            os.kill(left, 0)
            await asyncio.sleep(0.01)
    await reply(send, shell.wait())


async def takes_over_signals(scope, receive, send):
    """Installs handlers in its startup, as some libraries do."""
    if scope["type"] == "lifespan":
        signal.signal(signal.SIGTERM, lambda *_: None)
    await app(scope, receive, send)


async def agrees_to_anything(scope, receive, send):
    await send(start())
    await send(part(more=False))


@route
async def take_signal(_, receive, send):
    """Installs a handler late, as a bot's polling task does. Answers once it has been displaced."""
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, probe.note, "own handler")
    ours = ctypes.pythonapi.PyOS_getsig(signal.SIGTERM)
    while ctypes.pythonapi.PyOS_getsig(signal.SIGTERM) == ours:
        await asyncio.sleep(0.01)
    await reply(send)


@route
async def cancel_all(_, receive, send):
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()
    await servery.stopping()
    await reply(send)


@route
async def own_task(_, receive, send):
    async def run_as_if_the_loop_were_mine():
        try:
            await wait_for_ever()
        finally:
            asyncio.get_running_loop().stop()

    own_task.kept = asyncio.create_task(run_as_if_the_loop_were_mine())
    await reply(send)


@route
async def fork_and_exit(_, receive, send):
    if (child := os.fork()) == 0:
        raise SystemExit(5)
    await reap(child, receive, send)
