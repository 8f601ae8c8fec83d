"""FastAPI and sse-starlette, written as they would be for any server."""

import asyncio
from contextlib import asynccontextmanager

from fastapi import BackgroundTasks, FastAPI, Request
from fastapi.responses import FileResponse, StreamingResponse
from sse_starlette import EventSourceResponse

import probe


@asynccontextmanager
async def lifespan(app):
    yield {"pool": "open"}
    probe.note("shutdown")


app = FastAPI(lifespan=lifespan)


@app.middleware("http")
async def stamp(request, call_next):
    response = await call_next(request)
    response.headers["x-stamp"] = "yes"
    return response


@app.post("/items/{number}")
def in_a_thread(number: int, item: dict, request: Request):
    return {"number": number, "item": item, "pool": request.state.pool, "url": str(request.url)}


@app.get("/connected")
async def connected(request: Request):
    return not await request.is_disconnected()


@app.get("/file")
def file():
    return FileResponse(__file__)


@app.get("/mail")
def mail(tasks: BackgroundTasks):
    tasks.add_task(probe.block, "mail")
    tasks.add_task(probe.note, "mailed")


@app.get("/crash")
def crash():
    raise RuntimeError("the endpoint crashed")


async def one_then_silence():
    try:
        yield "first"
        await asyncio.Event().wait()
    finally:
        probe.note("stream ended")


@app.get("/stream")
def stream():
    return StreamingResponse(one_then_silence())


@app.get("/events")
def events():
    return EventSourceResponse(one_then_silence())


@asynccontextmanager
async def no_database(app):
    raise ConnectionError("the database is away")
    yield


failing = FastAPI(lifespan=no_database)
