"""Sets of hooks, each of which notes its calls."""

import asyncio
import threading

import probe
import servery


class Part:
    def __init__(self, name, error=None):
        self.name, self.error = name, error

    def on_startup(self):
        asyncio.get_running_loop()
        probe.note(f"{self.name} up", main=threading.current_thread() is threading.main_thread())
        if self.error:
            raise self.error

    async def on_shutdown(self):
        await asyncio.sleep(0)
        probe.note(f"{self.name} down")


class Leaky:
    def on_shutdown(self):
        raise OSError("the pool would not close")


class Stuck:
    async def on_startup(self):
        await asyncio.Event().wait()


ordered = servery.Hooks(Part("pool"), Part("cache"))


@ordered.on_startup
async def warm_up():
    probe.note("warm up")


@ordered.on_shutdown
def flush():
    probe.note("flush")


limping = servery.Hooks(Part("pool", ValueError("the pool is shallow")), Part("cache"))
leaking = servery.Hooks(Part("pool"), Leaky())
hanging = servery.Hooks(Part("pool"), Stuck())
fatal = servery.Hooks(
    Part("pool"), Part("cache", servery.FatalBootError("the cache is poisoned")), Part("queue")
)
