"""What still works, and what is said, while the app holds the event loop."""

import pytest

both_ways = pytest.mark.parametrize("way", ["block", "hold_gil"])


@both_ways
def test_sent_bytes_leave_and_health_answers(serve, way):
    server = serve("draining:app", "--health-path", "/healthz")
    connection = server.connect().start(f"/block-midway?{way}")
    response = connection.head()
    assert connection.chunk() == b"before"
    server.event("blocked")
    assert server.get("/healthz").status == 200

    waiting = server.connect().start("/hello")
    server.open("blocked")
    assert connection.body(response).body == b"after"
    assert waiting.response().status == 200


@both_ways
def test_the_log_shows_the_blocking_stack_once_for_each_stall(serve, way):
    server = serve(
        "draining:app", "--stall-warning", 0.2, "--stall-limit", 1, "--health-path", "/h"
    )
    assert server.get(f"/block-afterwards?{way}").status == 200
    server.log(r"draining\.py.* in crunch_numbers")
    while server.get("/h").status != 503:
        pass

    server.open("blocked")
    assert server.get("/hello").status == 200
    while server.get("/h").status != 200:
        pass
    assert server.stop() == 0
    assert server.stderr.count("in crunch_numbers") == 1


def test_overload_is_refused_without_the_loop(serve):
    server = serve("basic:app", "--limit-concurrency", 1)
    server.connect().start("/hold-gil?blocked")
    server.event("blocked")
    assert server.get().status == 503


def test_a_stop_begins_without_the_loop(serve):
    server = serve("draining:app", "--shutdown-timeout", 600, "--health-path", "/healthz")
    probing, refused = server.connect(), server.connect()
    blocking = server.connect().start("/hold-gil?blocked")
    server.event("blocked")
    server.signal()
    while probing.get("/healthz").status != 503:
        pass
    assert refused.get().status == 503

    server.open("blocked")
    assert blocking.response().status == 200
    assert server.wait() == 0


def test_health_is_outside_the_app_the_limit_and_the_access_log(serve):
    server = serve("basic:app", "--health-path", "/healthz", "--limit-concurrency", 1)
    server.connect().start("/hold?work")
    server.event("work")
    assert server.get("/healthz?from=probe").status == 200
    assert server.get("/healthz", method="HEAD").status == 200
    assert server.get("/healthz/other").status == 503
    server.open("work")
    assert server.stop() == 0
    assert "from=probe" not in server.output


def test_an_idle_server_rests(serve):
    server = serve("basic:app")
    assert server.connect().get("/hello").status == 200
    assert server.cpu_share() < 0.05
