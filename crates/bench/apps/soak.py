"""The plain handlers, with lifespan state, and some that misbehave."""

import gc
import itertools
import sys
import time
from pathlib import Path

import plain
from starlette.types import Receive, Scope, Send

stalls = itertools.count(1)


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "lifespan":
        await receive()
        scope["state"]["pool"] = object()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await send({"type": "lifespan.shutdown.complete"})
    elif scope["path"] == "/error":
        raise RuntimeError("on purpose")
    elif scope["path"] == "/stall":
        # Now and then for long enough that the server reports it.
        time.sleep(1.2 if next(stalls) % 10 == 0 else 0.02)
        await plain.reply(send, plain.GREETING)
    elif scope["path"] == "/count":
        gc.collect()
        Path(f"objects-{scope['server'][1]}").write_text(str(sys.getallocatedblocks()))
        await plain.reply(send, plain.GREETING)
    else:
        await plain.app(scope, receive, send)
