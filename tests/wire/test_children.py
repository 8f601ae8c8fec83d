"""Processes that the app starts, and being PID 1."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

CONTAINER = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]


@pytest.mark.parametrize("route", ["fork", "spawn"])
def test_a_signal_to_a_child_ends_only_the_child(serve, route):
    server = serve("draining:app")
    child = server.get(f"/{route}").json()
    if route == "fork":
        server.event("child")
    os.kill(child, signal.SIGTERM)
    assert server.get(f"/reap?{child}").json() == -signal.SIGTERM
    assert server.get("/phase").json() == "running"
    assert server.stop() == 0


def test_a_forked_child_that_exits_does_not_go_on_as_a_second_server(serve):
    assert serve("draining:app").get("/fork-and-exit").json() == 5


def test_a_forked_child_keeps_neither_the_port_nor_a_connection_open(serve):
    server = serve("draining:app")
    connection = server.connect()
    assert connection.get("/fork", headers={"connection": "close"}).status == 200
    child = server.event("child")["pid"]
    assert connection.rest() == b""
    assert server.stop() == 0

    os.kill(child, 0)
    with pytest.raises(ConnectionRefusedError):
        server.connect()


@pytest.fixture
def contained(serve):
    if not shutil.which("unshare") or subprocess.run([*CONTAINER, "true"]).returncode:
        pytest.skip("this user cannot make a PID namespace")
    return serve("draining:app", under=CONTAINER)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_pid_1_stops_on_a_signal(contained, number):
    first = Path(f"/proc/{contained.pid}/task/{contained.pid}/children").read_text()
    os.kill(int(first), number)
    assert contained.wait() == 0
    assert contained.story[-1] == "shutdown"


def test_pid_1_reaps_orphans_and_leaves_the_app_its_statuses(contained):
    assert contained.get("/orphan").json() == 7
