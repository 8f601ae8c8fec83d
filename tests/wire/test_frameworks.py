"""Real frameworks, unmodified, and the examples."""

from pathlib import Path

import httpx

import fastapi_app
from harness import ROOT
from http1 import PATIENCE


def test_fastapi_serves_through_its_middleware(serve):
    server = serve("fastapi_app:app", "--root-path", "/api")
    with httpx.Client(base_url=server.url, timeout=PATIENCE, trust_env=False) as client:
        response = client.post("/items/7", json={"é": 1}, headers={"x-forwarded-proto": "https"})
        assert response.headers["x-stamp"] == "yes"
        assert response.json() == {
            "number": 7,
            "item": {"é": 1},
            "pool": "open",
            "url": f"https://127.0.0.1:{server.port}/api/items/7",
        }
        assert client.get("/connected").json() is True
        assert client.get("/file").content == Path(fastapi_app.__file__).read_bytes()
        assert client.get("/crash").status_code == 500
    server.log("RuntimeError: the endpoint crashed")

    with server.connect().start("/stream") as stream:
        stream.head()
        assert stream.chunk() == b"first"
    server.event("stream ended")


def test_a_stop_ends_event_streams_and_waits_for_background_tasks(serve):
    server = serve("fastapi_app:app", "--shutdown-timeout", 600)
    assert server.get("/mail").status == 200
    server.event("mail")
    events = server.connect().start("/events")
    events.head()
    assert b"first" in events.chunk()

    server.signal()
    server.event("stream ended")
    server.open("mail")
    assert server.wait() == 0
    assert server.story[-2:] == ["mailed", "shutdown"]


def test_a_failed_fastapi_startup_is_told_once(serve):
    server = serve("fastapi_app:failing", wait=False)
    assert server.wait() == 3
    assert server.stderr.count("ConnectionError: the database is away") == 1


def test_the_hello_example(serve):
    server = serve("examples.hello:app", cwd=ROOT)
    assert [server.get().text for _ in range(2)] == ["Hello, visitor 1!\n", "Hello, visitor 2!\n"]
    assert server.stop() == 0


def test_the_fastapi_example(serve):
    server = serve("examples.fastapi_shop:app", "--shutdown-timeout", 600, cwd=ROOT)
    ticks = server.connect().start("/orders/count")
    response = ticks.head()
    assert ticks.chunk() == b"data: 0\n\n"
    assert server.get("/orders/tea", method="POST").json() == {"order": 1}
    assert server.stop() == 0
    assert ticks.body(response).body.endswith(b"event: goodbye\ndata:\n\n")
    assert "closing with 1 orders and 1 receipts" in server.output


def test_the_django_example(serve):
    server = serve("examples.django_site:app", "--hooks", "examples.django_site:hooks", cwd=ROOT)
    assert server.get("/price/tea").json() == {"tea": 3}
    assert server.get("/price/gold").status == 404
    assert server.stop() == 0
    assert "forgot 2 prices" in server.output
    assert "Traceback" not in server.output
