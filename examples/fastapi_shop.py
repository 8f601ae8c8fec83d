"""FastAPI with a stop that loses nothing: `servery examples.fastapi_shop:app`.

Post to /orders/tea and press Ctrl-C at once. The receipt is still sent before the lifespan
ends, and anyone who is watching /orders/count is told goodbye.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse

import servery


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, list[str]]]:
    orders: list[str] = []
    receipts: list[str] = []
    yield {"orders": orders, "receipts": receipts}
    print(f"closing with {len(orders)} orders and {len(receipts)} receipts")


app = FastAPI(lifespan=lifespan)


@app.post("/orders/{item}")
async def order(item: str, request: Request) -> dict[str, int]:
    request.state.orders.append(item)
    # Unlike a bare task, this is work that a stop waits for.
    servery.background(send_receipt(item, request.state.receipts))
    return {"order": len(request.state.orders)}


async def send_receipt(item: str, receipts: list[str]) -> None:
    await asyncio.sleep(1)
    receipts.append(item)


@app.get("/orders/count")
async def watch(request: Request) -> StreamingResponse:
    async def events() -> AsyncIterator[str]:
        while True:
            yield f"data: {len(request.state.orders)}\n\n"
            with suppress(TimeoutError):
                await asyncio.wait_for(servery.stopping(), timeout=1)
                break
        yield "event: goodbye\ndata:\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")
