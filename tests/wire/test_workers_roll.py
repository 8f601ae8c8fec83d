"""Replacing workers without failing a request. ROLLS=100 makes the first test the long one."""

import os
import signal
import ssl
import subprocess

import pytest

from fleet import (
    APP,
    FAILS,
    Load,
    children,
    deploy,
    descriptors,
    http1,
    http2,
    new_connections,
    pids,
    until,
)

ROLLS = int(os.environ.get("ROLLS", 3))
ROLLED = "Every worker runs the new code"


@pytest.fixture(autouse=True)
def first_release(tmp_path):
    deploy(tmp_path, 1)


def secure(directory):
    """The server's flags, and how a client wraps its socket."""
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key -out cert"
    subprocess.run(make.split(), cwd=directory, check=True, capture_output=True)

    def wrap(client, sock):
        context = ssl.create_default_context(cafile=directory / "cert")
        context.set_alpn_protocols(["h2" if client is http2 else "http/1.1"])
        return context.wrap_socket(sock, server_hostname="localhost")

    return ["--ssl-certfile", "cert", "--ssl-keyfile", "key"], wrap


@pytest.mark.timeout(180 + 10 * ROLLS)
@pytest.mark.parametrize(("workers", "tls"), [(1, False), (2, False), (2, True)])
def test_rolls_fail_no_request_and_leak_nothing(serve, tmp_path, workers, tls):
    flags, wrap = secure(tmp_path) if tls else ([], None)
    server = serve(APP, "--workers", workers, "--no-access-log", *flags)
    server.log("is serving", workers)

    def open_files():
        return [descriptors(pid) for pid in [server.pid, *sorted(children(server.pid))]]

    with Load(server.port, [http1, http1, new_connections, new_connections, http2], wrap) as load:
        load.reaches(1)
        # A worker is called serving before it has taken its listener.
        until(lambda: len({one["pid"] for found in load.answers for one in found}) == workers)
        before = open_files()
        for roll in range(1, ROLLS + 1):
            deploy(tmp_path, roll + 1)
            server.signal(signal.SIGHUP)
            server.log(ROLLED, roll)
            load.reaches(roll + 1)
    until(lambda: len(children(server.pid)) == workers)
    until(lambda: all(now <= then for now, then in zip(open_files(), before, strict=True)))
    print(f"descriptors: {before} before, under load; {open_files()} after")
    assert server.stop() == 0
    assert pids(server, "shutdown") == pids(server, "startup")
    assert server.story.count("startup") == workers * (ROLLS + 1)


def test_the_old_worker_serves_through_a_slow_startup_and_then_finishes_its_work(serve, tmp_path):
    server = serve(APP, "--workers", 1, "--lifespan-timeout", 60, "--shutdown-timeout", 0)
    connection = server.connect().start("/hold?work")
    server.event("work")
    deploy(tmp_path, 2, "async def startup(): await probe.gate('slow')")
    server.signal(signal.SIGHUP)
    server.event("slow")
    assert server.get("/who").json()["version"] == 1
    server.open("slow")
    until(lambda: server.get("/who").json()["version"] == 2)
    server.open("work")
    assert connection.response().status == 200
    assert server.event("shutdown")["phase"] == "retiring"


@pytest.mark.parametrize(
    ("code", "reason"),
    [(FAILS, "the database is away"), ("def (", "SyntaxError"), ("os.abort()", "SIGABRT")],
)
def test_a_bad_deploy_leaves_the_old_workers(serve, tmp_path, code, reason):
    server = serve(APP, "--workers", 2)
    old = children(server.pid)
    with Load(server.port, [http1, new_connections]) as load:
        deploy(tmp_path, 2, code)
        server.signal(signal.SIGHUP)
        server.log("the running workers keep serving")
        assert server.output.count(reason) == 1
        assert children(server.pid) == old
        deploy(tmp_path, 3)
        server.signal(signal.SIGHUP)
        load.reaches(3)
    assert server.stop() == 0


def test_a_roll_follows_the_link_that_led_to_the_working_directory(serve, tmp_path):
    current = tmp_path / "current"
    for version in 1, 2:
        (tmp_path / str(version)).mkdir()
        deploy(tmp_path / str(version), version)
    current.symlink_to("1")
    server = serve(APP, "--workers", 1, cwd=current, env={"PWD": current})
    current.unlink()
    server.signal(signal.SIGHUP)
    server.log("(?s)cannot enter the working directory.*keep serving")
    current.symlink_to("2")
    server.signal(signal.SIGHUP)
    until(lambda: server.get("/who").json()["version"] == 2)


def test_an_import_that_hangs_ends_the_roll(serve, tmp_path):
    server = serve(APP, "--workers", 1, "--timeout-worker-healthcheck", 0.2)
    deploy(tmp_path, 2, "probe.block('stuck')")
    server.signal(signal.SIGHUP)
    server.log("still importing after 200ms")
    assert server.get("/who").json()["version"] == 1


def test_a_hangup_of_the_whole_group_is_one_roll(serve):
    server = serve(APP, "--workers", 2)
    server.log("is serving", 2)
    with Load(server.port, [http1, new_connections]):
        server.signal(signal.SIGHUP, group=True)
        assert [server.event("shutdown", n)["phase"] for n in (1, 2)] == ["retiring"] * 2


def test_a_stop_takes_over_from_a_retirement(serve):
    server = serve(APP, "--workers", 1, "--retire-timeout", 600, "--shutdown-timeout", 0.1)
    server.connect().start("/hold?work")
    server.event("work")
    server.signal(signal.SIGHUP)
    server.log(ROLLED)
    assert server.stop() == 0
    assert "work cancelled" in server.story
    assert server.story.count("shutdown") == 2


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--workers", 2, "--limit-max-requests", 50], "limit of 50 requests"),
        (["--limit-max-requests", 20, "--limit-max-requests-jitter", 9], r"limit of 2\d requests"),
        (["--limit-worker-age", "200ms"], "age limit of 200ms"),
    ],
)
def test_recycling_fails_no_request(serve, flags, reason):
    server = serve(APP, *flags, "--no-access-log")
    with Load(server.port, [http1, new_connections] * 3) as load:
        load.until(lambda answers: len({answer["pid"] for answer in answers}) >= 3)
    server.log(reason)
    assert server.stop() == 0


def test_a_worker_that_has_grown_is_replaced(serve):
    server = serve(APP, "--limit-worker-memory", "200MiB")
    grown = server.get("/swell?200").json()
    server.log(rf"pid {grown}\) uses .* over its memory limit of 200.0 MiB")
    assert server.event("shutdown")["pid"] == grown
    assert server.get("/pid").json() != grown
