"""A Starlette app with lifespan state, a JSON route and static files."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[dict[str, object]]:
    yield {"pool": object(), "cache": {}, "settings": {"debug": False}}


async def greet(request: Request) -> JSONResponse:
    return JSONResponse({"message": "Hello, world!"})


routes = [Route("/", greet), Mount("/static", StaticFiles(directory="static"))]
app = Starlette(routes=routes, lifespan=lifespan)
