"""WebSocket routes, as `/NAME?ARGUMENT`, on top of `basic`. Each notes its `disconnect`."""

import asyncio
import json
from urllib.parse import unquote

import basic
import probe

ACCEPT = {"type": "websocket.accept"}
ROUTES = {}


def route(function):
    ROUTES["/" + function.__name__.replace("_", "-")] = function
    return function


async def app(scope, receive, send):
    if scope["type"] != "websocket":
        scope.get("state", {}).setdefault("visits", 0)
        return await basic.app(scope, receive, send)
    assert await receive() == {"type": "websocket.connect"}
    scope["argument"] = unquote(scope["query_string"].decode())
    await ROUTES[scope["path"].removeprefix(scope["root_path"])](scope, receive, send)


def data(content):
    return {"type": "websocket.send", "text" if isinstance(content, str) else "bytes": content}


async def messages(receive):
    while (message := await receive())["type"] == "websocket.receive":
        yield message["bytes"] if message.get("text") is None else message["text"]
    probe.note("disconnect", code=message["code"], reason=message.get("reason"))


@route
async def echo(scope, receive, send):
    await send(ACCEPT)
    async for content in messages(receive):
        await send(data(content))


@route
async def show(scope, receive, send):
    await send(ACCEPT)
    probe.note("scope", **scope)
    scope["state"]["visits"] += 1


@route
async def script(scope, receive, send):
    """Sends the messages in a JSON list, noting each `error`. `body` and `headers` become bytes."""
    for message in json.loads(scope["argument"]):
        if message == "crash":
            raise RuntimeError("the handler crashed")
        if message == "return":
            return
        if "body" in message:
            message["body"] = message["body"].encode()
        if "headers" in message:
            message["headers"] = [[part.encode() for part in pair] for pair in message["headers"]]
        try:
            await send(message)
        except Exception as error:
            probe.note("error", text=str(error), types=[t.__name__ for t in type(error).__mro__])
    async for content in messages(receive):
        probe.note("message", content=content)


@route
async def hesitate(scope, receive, send):
    await probe.gate("accept")
    await echo(scope, receive, send)


@route
async def undecided(scope, receive, send):
    probe.note("called")
    async for _ in messages(receive):
        pass
    await send(ACCEPT)


@route
async def late_reader(scope, receive, send):
    await send(ACCEPT)
    await probe.gate("read")
    probe.note("received", sizes=[len(content) async for content in messages(receive)])


@route
async def flood(scope, receive, send):
    """Sends ARGUMENT numbered messages of 64 KiB and closes; notes `blocked` if one must wait."""
    await send(ACCEPT)
    sent, blocked = 0, False
    try:
        for sent in range(int(scope["argument"])):
            sending = asyncio.create_task(send(data(sent.to_bytes(4) * 16384)))
            if not blocked and not (await asyncio.wait([sending], timeout=0.2))[0]:
                blocked = True
                probe.note("blocked", sent=sent)
            await sending
        await send({"type": "websocket.close", "code": 4000})
    except OSError:
        probe.note("gave up", sent=sent)


@route
async def hasty(scope, receive, send):
    await send(ACCEPT)
    await basic.send_hastily(send, data)


@route
async def impatient(scope, receive, send):
    """Cancels a parked `receive()` before each one that it lets finish."""
    await send(ACCEPT)
    while True:
        parked = asyncio.create_task(receive())
        await asyncio.sleep(0)
        parked.cancel()
        await asyncio.wait([parked])
        message = await receive() if parked.cancelled() else parked.result()
        if message["type"] != "websocket.receive":
            return
        await send(data(message["text"]))


@route
async def blocking(scope, receive, send):
    await send(ACCEPT)
    await send(data("before"))
    probe.hold_gil("block")


@route
async def deaf(scope, receive, send):
    await send(ACCEPT)
    try:
        await asyncio.Event().wait()
    finally:
        probe.note("cancelled")
