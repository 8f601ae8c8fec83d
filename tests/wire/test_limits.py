"""Each limit refuses clearly, and leaves the server serving."""

import contextlib
import os
import resource
import select

import pytest

import servery
from http1 import Cut, chunked, request

MIB = 1 << 20


@pytest.mark.parametrize(("flags", "limit"), [([], 65_536), (["--limit-request-head=2KiB"], 2048)])
def test_a_long_head_gets_431(serve, flags, limit):
    server = serve("basic:app", *flags)
    assert server.get("/hello", headers={"x-big": "x" * (limit - 100)}).status == 200
    for size in (limit, 2 * MIB):
        assert server.get("/hello", headers={"x-big": "x" * size}).status == 431


def closes(connection):
    """Whether the server hangs up, having said at most 408."""
    with contextlib.suppress(ConnectionResetError):
        return connection.rest()[:12] in (b"", b"HTTP/1.1 408")
    return True


@pytest.mark.parametrize("sent", [b"", b"GET / HT", b"PRI * HT"])
def test_a_stalled_head_times_out(serve, sent):
    connection = serve("basic:app", "--timeout-request-head", 0.2).connect()
    connection.send(sent)
    assert closes(connection)


def test_trickling_does_not_extend_the_time_for_a_head(serve):
    connection = serve("basic:app", "--timeout-request-head", 1).connect()
    assert connection.get("/hello").status == 200
    connection.send(b"GET / HTTP/1.1\r\nx-slow: ")
    with contextlib.suppress(ConnectionError):
        while not select.select([connection.socket], [], [], 0.05)[0]:
            connection.send(b"x")
    assert closes(connection)


def test_only_an_idle_connection_meets_the_keep_alive_timeout(serve):
    server = serve("basic:app", "--timeout-keep-alive", 1)
    busy = server.connect().start("/hold?work")
    arriving, idle = server.connect(), server.connect()
    arriving.get("/hello")
    arriving.send(request("/hello")[:10])
    idle.get("/hello")
    assert idle.rest() == b""

    arriving.send(request("/hello")[10:])
    server.open("work")
    assert [arriving.response().status, busy.response().status] == [200, 200]


def test_by_default_an_idle_connection_outlasts_the_minute_that_proxies_pool_it():
    assert servery.Config("basic:app").timeout_keep_alive > 61


def test_the_head_timeout_spares_idle_and_busy_connections(serve):
    server = serve("basic:app", "--timeout-request-head", 1)
    idle = server.connect()
    idle.get("/hello")
    busy = server.connect().start("/hold?work")
    assert closes(server.connect())
    server.open("work")
    assert [idle.get("/hello").status, busy.response().status] == [200, 200]


def test_only_an_awaited_body_must_make_progress(serve):
    server = serve("exchange:app", "--timeout-progress", 1)
    unawaited = server.connect().start("/read-later?read", headers={"content-length": 4})
    server.event("read")
    awaited = server.connect().start("/echo", headers={"content-length": 4}, body=b"ha")
    server.event("disconnect")
    assert closes(awaited)

    unawaited.send(b"late")
    server.open("read")
    assert unawaited.response().json() == 4


def test_a_client_that_stops_reading_is_dropped(serve):
    server = serve("exchange:app", "--timeout-progress", 0.5)
    connection = server.connect().start(f"/flood?{64 * MIB}")
    server.event("disconnect")
    with pytest.raises((Cut, ConnectionResetError)):
        connection.response()


def test_a_declared_body_over_the_limit_gets_413_without_the_app(serve):
    server = serve("basic:app", "--limit-request-body", "1KiB")
    assert server.get("/echo", body=bytes(1024)).status == 200
    assert server.get("/hold?called", headers={"content-length": 1025}).status == 413
    assert server.story == ["startup"]


def test_a_chunked_body_over_the_limit_gets_413(serve):
    server = serve("basic:app", "--limit-request-body", "1KiB")
    body = chunked(bytes(600)) * 2 + b"0\r\n\r\n"
    assert server.get("/echo", headers={"transfer-encoding": "chunked"}, body=body).status == 413
    server.event("disconnect")


@pytest.mark.parametrize(("flags", "status"), [([], 401), (["--limit-request-body=1KiB"], 413)])
def test_an_early_refusal_reaches_a_client_that_is_still_uploading(serve, flags, status):
    server = serve("exchange:app", *flags)
    assert server.get("/refuse", method="POST", body=bytes(12 * MIB)).status == status


def test_the_concurrency_limit_counts_work_and_not_connections(serve):
    server = serve("basic:app", "--limit-concurrency", 2, "--retry-after", 7)
    for _ in range(16):
        assert server.connect().get("/hello").status == 200

    held = server.connect().start("/hold?request")
    assert server.get("/after?background").status == 200
    server.event("request")
    refused = server.get("/hold?called")
    assert (refused.status, refused.headers["retry-after"]) == (503, "7")

    server.open("request")
    assert held.response().status == 200
    assert held.get("/hello").status == 200
    assert "called" not in server.story


def test_an_old_connection_is_told_to_close(serve):
    connection = serve("basic:app", "--limit-connection-max-age", 0.1).connect()
    while "connection" not in (response := connection.get("/hello")).headers:
        pass
    assert (response.status, response.headers["connection"]) == (200, "close")
    assert connection.rest() == b""


def test_running_out_of_descriptors_neither_spins_nor_ends_the_server(serve):
    server = serve("basic:app")
    early = server.connect()
    early.get("/hello")
    limit = max(map(int, os.listdir(f"/proc/{server.pid}/fd"))) + 5
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (limit, limit))
    *crowd, last = (server.connect() for _ in range(limit + 10))

    server.log("(?i)too many open files")
    assert server.cpu_share() < 0.2
    assert early.get("/hello").status == 200
    for connection in crowd:
        connection.close()
    assert last.get("/hello").status == 200
    assert server.output.lower().count("too many open files") < 10
