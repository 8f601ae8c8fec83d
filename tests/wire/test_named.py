"""servery stop, restart and status."""

import json
import signal
import stat
import sys

import pytest

from fleet import APP, FAILS, Load, deploy, http1, new_connections, pids

MODES = [[], ["--workers", 2], ["--reload"]]


@pytest.fixture(autouse=True)
def registry(tmp_path, monkeypatch):
    deploy(tmp_path, 1)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    return tmp_path / "servery"


@pytest.mark.parametrize("mode", MODES)
def test_stop_shows_the_drain_and_waits(serve, spawn, mode, registry):
    server = serve(APP, "--name", "shop", *mode, "--shutdown-timeout", 60)
    connection = server.connect().start("/hold?work")
    server.event("work")
    # Two of them must not count as a second signal.
    stops = [spawn(sys.executable, "-m", "servery", "stop", "shop") for _ in range(2)]
    for stop in stops:
        stop.log("1 in flight.*GET /hold")
    server.open("work")
    assert connection.response().status == 200
    for stop in stops:
        assert stop.wait() == 0
        assert "shop stopped cleanly" in stop.stdout
    assert server.wait() == 0
    assert list(registry.iterdir()) == []


@pytest.mark.parametrize("mode", MODES[:2])
def test_stop_tells_of_a_bad_end(serve, command, mode):
    short = ["--shutdown-timeout", 0, "--cancel-timeout", 0, "--lifespan-timeout", 0.2]
    server = serve("basic:app", "--name", "shop", *mode, *short, "--lifespan", "off")
    server.connect().start("/block?work")
    server.event("work")
    stop = command("stop", "shop")
    assert (stop.status, server.wait()) == (1, 1)
    assert "status 1" in stop.stderr


def test_restart_returns_once_the_new_code_serves(serve, command, tmp_path):
    server = serve(APP, "--name", "shop", "--workers", 2, "--no-access-log")
    with Load(server.port, [http1, new_connections]):
        deploy(tmp_path, 2)
        assert command("restart", "shop").status == 0
        started = [event["version"] for event in server.events if event["event"] == "startup"]
        assert started == [1, 1, 2, 2]
        # `restart` gives the last old worker only a second to stop accepting.
        server.event("shutdown", 2)
        assert {server.get("/who").json()["version"] for _ in range(10)} == {2}
        deploy(tmp_path, 3, FAILS)
        failed = command("restart", "shop")
        assert failed.status == 1
        assert "the database is away" in failed.stderr
        assert server.get("/who").json()["version"] == 2


def test_restart_needs_a_supervisor(serve, command):
    server = serve(APP, "--name", "shop")
    restart = command("restart", "shop")
    assert restart.status == 1
    assert "--workers 1" in restart.stderr
    assert server.get("/who").status == 200


@pytest.mark.parametrize("mode", MODES)
def test_status_answers_while_the_loop_is_blocked(serve, command, mode):
    server = serve(APP, "--name", "shop", *mode, "--stall-warning", 0.1)
    server.connect().start("/hold-gil?work")
    blocked = server.event("work")["pid"]
    server.log("blocked")
    status = json.loads(command("status", "shop", "--json").stdout)
    assert (status["name"], status["pid"], status["phase"]) == ("shop", server.pid, "running")
    assert status["addresses"] == [server.url]
    assert {worker["pid"] for worker in status["workers"]} == pids(server, "startup")
    [worker] = [worker for worker in status["workers"] if worker["pid"] == blocked]
    assert (worker["phase"], worker["requests"], worker["in_flight"]) == ("running", 1, 1)
    assert worker["oldest"][0]["work"] == "GET /hold-gil"
    assert worker["loop_lag_seconds"] >= 0.1
    assert worker["memory_bytes"] > 1 << 20
    assert "GET /hold-gil" in command("status", "shop").stdout


def test_the_count_of_requests_survives_a_roll(serve, command):
    server = serve(APP, "--name", "shop", "--workers", 2)
    for _ in range(7):
        server.get("/who")
    assert command("restart", "shop").status == 0
    server.event("shutdown", 2)
    status = json.loads(command("status", "shop", "--json").stdout)
    assert (status["requests"], status["restarts"]["rolled"]) == (7, 2)


def test_status_lists_the_servers(serve, command, registry):
    assert json.loads(command("status", "--json").stdout) == []
    servers = [serve(APP, "--name", name) for name in ("mail", "shop")]
    rows = command("status").stdout.splitlines()[1:]
    assert [row.split()[:2] for row in rows] == [
        ["mail", str(servers[0].pid)],
        ["shop", str(servers[1].pid)],
    ]
    assert stat.S_IMODE(registry.stat().st_mode) == 0o700
    missing = command("status", "shoq")
    assert missing.status == 1
    assert "mail, shop" in missing.stderr


@pytest.mark.parametrize("mode", MODES[:2])
def test_a_name_is_taken_until_its_server_is_gone(serve, command, mode):
    first = serve(APP, "--name", "shop")
    second = serve(APP, "--name", "shop", *mode, wait=False)
    assert second.wait() == 3
    assert "already running" in second.stderr
    assert second.story == []
    assert command("status", "shop").status == 0

    first.signal(signal.SIGKILL)
    first.wait()
    assert "no server named shop" in command("stop", "shop").stderr
    third = serve(APP, "--name", "shop", *mode)
    assert command("stop", "shop").status == 0
    assert third.wait() == 0


@pytest.mark.parametrize("name", ["../shop", "a/b", "..", ""])
def test_a_name_is_never_a_path(command, tmp_path, name):
    assert command("stop", name).status == 2
    if name:
        assert command(APP, "--name", name).status == 2
    assert not list(tmp_path.rglob("*.sock"))


def test_stopping_a_server_inside_a_program_leaves_the_program(spawn, command):
    script = """
import asyncio, probe, servery
asyncio.run(servery.Server(servery.Config("basic:app", port=0, name="shop")).serve())
probe.block("goes on")
"""
    program = spawn(sys.executable, "-c", script).listening()
    assert command("stop", "shop").status == 0
    program.event("goes on")
    assert program.story == ["startup", "shutdown", "goes on"]
