"""Sends a seeded sequence of right and wrong messages, and remembers which were accepted."""

import asyncio
import inspect
import json
import random

JUNK = [None, 7, -1, 2**70, 1.5, "text", "\udc80", b"\r\n", [], [7], [()], {}, object(), True]
accepted = {}


def message(rng):
    length = [(b"content-length", b"%d" % rng.choice([0, 3, 6, 70_000]))] * rng.randrange(3)
    odd = [(rng.choice([b"X-Ok", b"", b"a b", *JUNK]), rng.choice([b"1", b"a\r\nb: c", *JUNK]))]
    start = {"status": rng.choice([200, 200, 204, 304, 404, 101, 1000]), "headers": length}
    body = {"body": rng.choice([b"", b"abc", bytearray(b"abc"), memoryview(b"abc"), bytes(70_000)])}
    kind, fields = rng.choice(
        [
            ("http.response.start", start),
            ("http.response.start", start | {"headers": odd, "trailers": rng.random() < 0.5}),
            ("http.response.body", body),
            ("http.response.body", body | {"more_body": True}),
            ("http.response.trailers", {"headers": odd}),
            (rng.choice(["http.response.pathsend", "websocket.accept", "", *JUNK]), {}),
        ]
    )
    result = {"type": kind, **fields}
    if rng.random() < 0.2:
        result[rng.choice(list(result))] = rng.choice(JUNK)
    return rng.choice(JUNK) if rng.random() < 0.05 else result


async def reply(send, value):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": json.dumps(value).encode()})


async def app(scope, receive, send):
    route, seed = scope["path"], scope["query_string"].decode()
    if route == "/accepted":
        return await reply(send, await accepted[seed])
    if route == "/indirect":
        loop = asyncio.get_running_loop()
        await asyncio.create_task(send({"type": "http.response.start", "status": 200}))
        (refusal,) = await asyncio.gather(send({"type": "wrong"}), return_exceptions=True)
        facts = [type(refusal).__name__, inspect.iscoroutinefunction(receive)]
        body = {"type": "http.response.body", "body": json.dumps(facts).encode()}
        return await asyncio.to_thread(
            lambda: asyncio.run_coroutine_threadsafe(send(body), loop).result()
        )
    if route != "/erratic":
        return await reply(send, [scope["method"], route, scope["raw_path"].decode()])

    rng, status, length = random.Random(seed), 500, 0
    accepted[seed] = asyncio.Future()
    for _ in range(rng.randrange(12)):
        try:
            await send(sent := message(rng))
        except (RuntimeError, TypeError, UnicodeError):
            continue
        status = sent.get("status", status)
        length += len(sent.get("body") or b"")
        if rng.random() < 0.3:
            await asyncio.sleep(0)
    accepted[seed].set_result([status, length])
