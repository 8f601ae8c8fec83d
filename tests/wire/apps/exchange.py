"""More routes for `basic.app`: the corners of the HTTP exchange, and apps that get it wrong."""

import asyncio
import collections.abc
import contextvars
import gc
import json
import logging
import sys
import types

import probe
from basic import app as app
from basic import part, read_body, route, start
from probe import reply

REQUEST_ID = contextvars.ContextVar("request id", default=None)
INSTRUMENTED = contextvars.ContextVar("set on import")
INSTRUMENTED.set("on import")
SHARED_HEADERS = [(b"x-reused", b"yes")]
BLOCK = b"x" * 65536
progress = {"sent": 0}

LENGTH_5 = [(b"content-length", b"5")]
MISTAKES = {
    "body-first": [part(b"hello", more=False)],
    "unknown-type": [{"type": "http.response.greeting"}],
    "no-type": [{"status": 200}],
    "no-status": [{"type": "http.response.start"}],
    "text-status": [start("200")],
    "huge-status": [start(100_000)],
    "interim-status": [start(103)],
    "text-header": [start(headers=[("name", "value")])],
    "newline-in-value": [start(headers=[(b"name", b"a\r\nset-cookie: forged=1")])],
    "space-in-name": [start(headers=[(b"two words", b"value")])],
    "bad-length": [start(headers=[(b"content-length", b"five")])],
    "two-starts": [start(), start()],
    "text-body": [start(), part("hello")],
    "long-body": [start(headers=LENGTH_5), part(b"hello, and more", more=False)],
    "short-body": [start(headers=LENGTH_5), part(b"hi", more=False)],
    "after-the-end": [start(), part(b"hello", more=False), part(b"more", more=False)],
}


@route
async def mistake(name, receive, send):
    try:
        for message in MISTAKES[name]:
            await send(message)
    except Exception as error:
        probe.note("refused", error=str(error))
        raise


@route
async def unusual_calls(_, receive, send):
    """Keys in reverse, keys that are no literals, and the message as a keyword."""
    errors = []
    for arguments in [(), (start(), start())]:
        try:
            await send(*arguments)
        except TypeError as error:
            errors.append(str(error))
    await send(message=dict(reversed(start(201, headers=[[b"x-listed", b"yes"]]).items())))
    last = part(json.dumps(errors).encode(), more=False)
    await send({key.encode().decode(): value for key, value in last.items()})


@route
async def fill_the_window(pause, receive, send):
    """Sends on only when the connection's first timers have passed."""
    await send(start())
    await send(part(BLOCK[:65535]))
    await asyncio.sleep(float(pause))
    await send(part(b"more"))
    while (await receive())["type"] != "http.disconnect":
        pass


@route
async def messages(_, receive, send):
    """Answers with the request's messages, and notes what comes after the response."""
    seen = [await receive()]
    while seen[-1]["more_body"]:
        seen.append(await receive())
    parked = asyncio.ensure_future(receive())
    await asyncio.sleep(0)
    await reply(send, {"messages": seen, "parked": not parked.done()})
    probe.note("afterwards", messages=[await parked, await receive()])


@route
async def relay(_, receive, send):
    await send(start())
    while (message := await receive())["more_body"]:
        await send(part(message["body"]))
    await send(part(message["body"], more=False))


@route
async def head_only(name, receive, send):
    await send(start())
    await probe.gate(name)
    await send(part(more=False))


@route
async def status(code, receive, send):
    await send(start(int(code)))
    await send(part(b"never shown"))
    await send(part(more=False))
    probe.note("sent")


@route
async def no_content(_, receive, send):
    await reply(send, b"never shown", status=204)


@route
async def receive_by_hand(_, receive, send):
    """Takes the first step of `receive()` itself, and lets a task take over much later."""
    receiving = receive()
    waiter = receiving.send(None)
    await probe.gate("stepped")
    while not waiter.done():
        await asyncio.sleep(0)

    @types.coroutine
    def carry_on():
        yield waiter
        return (yield from receiving.__await__())

    await reply(send, (await carry_on())["body"])


@route
async def cancel_with_a_reason(_, receive, send):
    await receive()
    listening = asyncio.create_task(receive())
    await asyncio.sleep(0)
    listening.cancel("enough")
    try:
        await listening
    except asyncio.CancelledError as error:
        await reply(send, error.args)


@route
async def cancel_the_next(_, receive, send):
    """The next task is cancelled before its first step, as by `for task in all_tasks()`."""
    loop = asyncio.get_running_loop()

    def factory(loop, coroutine, **options):
        loop.set_task_factory(None)
        task = asyncio.Task(coroutine, loop=loop, **options)
        task.cancel()
        return task

    loop.set_task_factory(factory)
    await reply(send)


@route
async def length_only(_, receive, send):
    await send(start(headers=LENGTH_5))
    await send(part(more=False))
    probe.note("sent")


@route
async def loose(_, receive, send):
    """Everything unusual that frameworks really send."""
    headers = [[b"Set-Cookie", b"b=2"], (b"set-cookie", b"a=1"), (b"Transfer-Encoding", b"gzip")]
    await send({**start(headers=iter(headers)), "extra": "ignored"})
    await send(part(memoryview(b"..view..")[2:-2]))
    await send(part())
    await send(part(bytearray(b" array")))
    await send({"type": "http.response.body"})


@route
async def trailing_message(_, receive, send):
    await send(start(headers=LENGTH_5))
    await send(part(b"hello"))
    await probe.gate("read")
    await send(part(more=False))
    probe.note("sent")


@route
async def reused_headers(_, receive, send):
    await send(start(headers=SHARED_HEADERS))
    await send(part(b"%d" % len(SHARED_HEADERS), more=False))


@route
async def own_headers(_, receive, send):
    await reply(send, headers=[(b"connection", b"close"), (b"content-encoding", b"br")])


@route
async def refuse(_, receive, send):
    await reply(send, b"who are you?", status=401)


@route
async def read_later(name, receive, send):
    await probe.gate(name)
    await reply(send, len(await read_body(receive)))


@route
async def listen(_, receive, send):
    await read_body(receive)
    probe.note("listening")
    probe.note("heard", message=await receive())
    await reply(send)
    probe.note("sent to nobody")


@route
async def flood(size, receive, send):
    async def sending():
        await send(start(headers=[(b"content-length", size.encode())]))
        for _ in range(int(size) // len(BLOCK)):
            await send(part(BLOCK))
            progress["sent"] += len(BLOCK)
        await send(part(more=False))

    await asyncio.gather(sending(), _note_disconnect(receive))


async def _note_disconnect(receive):
    while (await receive())["type"] != "http.disconnect":
        pass
    probe.note("disconnect")


@route
async def sent(_, receive, send):
    await reply(send, progress["sent"])


@route
async def spin(_, receive, send):
    """Sends without ever suspending of its own accord, until `/sent` could be answered."""
    await send(start())
    probe.note("spinning")
    while not progress["sent"]:
        await send(part())
    await send(part(b"relieved", more=False))


@route
async def relieve(_, receive, send):
    progress["sent"] = 1
    await reply(send)


@route
async def nap(seconds, receive, send):
    await asyncio.sleep(float(seconds))
    await reply(send)


@route
async def silent(_, receive, send):
    pass


@route
async def exit_(_, receive, send):
    sys.exit(7)


@route
async def unfinished(how, receive, send):
    await send(start())
    await send(part(b"half"))
    await probe.gate("read")
    if how == "crash":
        raise RuntimeError("the stream crashed")


@route
async def crash_afterwards(_, receive, send):
    await reply(send)
    raise RuntimeError("crashed afterwards")


@route
async def context(_, receive, send):
    before = REQUEST_ID.get()
    REQUEST_ID.set("mine")
    await read_body(receive)
    await reply(send, [before, INSTRUMENTED.get(None)])


@route
async def coroutines(_, receive, send):
    loop = asyncio.get_running_loop()
    pending = receive()
    facts = [isinstance(asyncio.current_task(), asyncio.Task)]
    facts.append(isinstance(pending, collections.abc.Coroutine))
    facts.append((await loop.create_task(pending))["type"] == "http.request")
    await asyncio.wait_for(send(start()), 60)
    await loop.create_task(send(part(repr(facts).encode(), more=False)))


@route
async def ready_at_once(_, receive, send):
    try:
        receive().send(None)
    except StopIteration as finished:
        await reply(send, finished.value)


@route
async def cancelled_receive(_, receive, send):
    abandoned = asyncio.ensure_future(receive())
    await asyncio.sleep(0)
    abandoned.cancel()
    await probe.gate("cancelled")
    await reply(send, await read_body(receive))


@route
async def unreferenced(_, receive, send):
    """Awaits a future that only this task refers to, so the server must keep the task alive."""
    asyncio.get_running_loop().call_soon(lambda: (gc.collect(), probe.note("collected")))
    try:
        await asyncio.Future()
    finally:
        probe.note("ended")


@route
async def task_factory(_, receive, send):
    def factory(loop, coroutine, **options):
        probe.note("factory")
        return asyncio.Task(coroutine, loop=loop, **options)

    asyncio.get_running_loop().set_task_factory(factory)
    await reply(send)


@route
async def log(_, receive, send):
    logging.getLogger("uvicorn.error").info("a word from the app")
    await reply(send)


@route
async def runtime(_, receive, send):
    loop = type(asyncio.get_running_loop()).__module__.partition(".")[0]
    await reply(send, {"loop": loop, "gil": getattr(sys, "_is_gil_enabled", lambda: True)()})


async def vandal(scope, receive, send):
    """Answers with its scope, then spoils every container in it."""
    assert scope["type"] == "http"
    await reply(send, scope)
    for value in scope.values():
        if isinstance(value, dict | list):
            value.clear()
    scope.clear()


async def scribbler(scope, receive, send):
    """Answers with its scope, then changes its dicts without changing their sizes."""
    assert scope["type"] == "http"
    await reply(send, scope)
    scope["asgi"]["version"] = "spoiled"
    scope["extensions"]["http.response.trailers"]["spoiled"] = True


hoard = []


async def hoarder(scope, receive, send):
    """Keeps dicts from its scope, and spoils them during the next request."""
    assert scope["type"] == "http"
    for kept in hoard:
        kept["spoiled"] = True
    await reply(send, scope)
    hoard[:] = scope["asgi"], scope["extensions"]["http.response.trailers"]
