"""The health path, and everything else that waits, while no worker is free."""

import os
import select
import signal

import pytest

from fleet import APP, deploy, until


@pytest.fixture
def blocked(serve, tmp_path):
    """Starts two workers, and blocks one at the gate `stuck` and the other at `slow`."""

    def start(*flags, **options):
        deploy(tmp_path, 1)
        health = ["--health-path", "/healthz", "--stall-warning", 0.1, "--no-access-log"]
        server = serve(APP, "--workers", 2, *health, *flags, **options)
        server.log("is serving", 2)
        for count, gate in enumerate(["stuck", "slow"], 1):
            server.connect().start(f"/hold-gil?{gate}")
            server.event(gate)
            server.log(r"probe\.py.* in hold_gil", count)
        return server

    return start


def crowd(server, size):
    return [server.connect().start("/pid", headers={"connection": "close"}) for _ in range(size)]


def answerers(connections):
    return {connection.response().json() for connection in connections}


def probe(server, target="/healthz", method="GET"):
    """A probe whose request comes well after its connection is left to wait, so this asks again."""

    def ask():
        connection = server.connect().start(target, method=method)
        return select.select([connection.socket], [], [], 1)[0] and connection.response()

    return until(ask)


def test_health_is_answered_and_the_rest_goes_to_the_first_that_is_free(blocked):
    server = blocked("--stall-limit", 600)
    waiting, other = crowd(server, 20), server.connect().start("/healthzed")
    for request in [], ["/healthz?full"], ["/healthz", "OPTIONS"]:
        response = probe(server, *request)
        assert (response.text, response.headers["connection"]) == ("ok\n", "close")
    server.open("slow")
    assert other.response().json()["path"] == "/healthzed"
    assert answerers(waiting) == {server.event("slow")["pid"]}


def test_more_may_wait_than_a_worker_has_descriptors(blocked):
    server = blocked("--stall-limit", 600, under=["prlimit", "--nofile=128"])
    probe(server)
    waiting = crowd(server, 450)
    server.open("slow")
    assert answerers(waiting) == {server.event("slow")["pid"]}


@pytest.mark.parametrize("cure", ["roll", "kill"])
def test_a_new_worker_gets_what_has_waited(blocked, cure):
    server = blocked("--stall-limit", 600)
    old = {server.event(gate)["pid"] for gate in ("stuck", "slow")}
    if cure == "kill":
        # Or it could die with a connection in its hands.
        os.kill(server.event("slow")["pid"], signal.SIGSTOP)
    waiting = crowd(server, 20)
    probe(server)
    if cure == "roll":
        server.signal(signal.SIGHUP)
    else:
        os.kill(server.event("slow")["pid"], signal.SIGKILL)
        server.log("a new one starts")
    assert not answerers(waiting + crowd(server, 10)) & old


def test_what_comes_after_a_death_goes_to_the_replacement(blocked):
    server = blocked("--stall-limit", 600)
    # The other has seen no connection since it was blocked.
    os.kill(server.event("stuck")["pid"], signal.SIGKILL)
    server.log("a new one starts")
    assert server.event("slow")["pid"] not in answerers(crowd(server, 10))


def test_health_fails_during_the_drain_delay(blocked):
    server = blocked("--stall-limit", 600, "--drain-delay", 600)
    server.signal(signal.SIGTERM)
    assert (
        until(lambda: (response := probe(server)).status == 503 and response.text) == "delaying\n"
    )


def test_a_worker_past_the_stall_limit_does_not_speak_for_the_others(blocked):
    server = blocked("--stall-limit", 0.1)
    waiting = server.connect().start("/healthz")
    assert not select.select([waiting.socket], [], [], 0.3)[0]
    server.open("slow")
    assert server.get("/pid").json() == server.event("slow")["pid"]
