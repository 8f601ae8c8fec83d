"""A FastAPI app with lifespan state and a JSON route."""

from fastapi import FastAPI
from starlette_app import lifespan

app = FastAPI(lifespan=lifespan)


@app.get("/")
async def greet() -> dict[str, str]:
    return {"message": "Hello, world!"}
