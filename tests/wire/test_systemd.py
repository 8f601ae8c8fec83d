"""Type=notify and socket activation, with the test in systemd's place."""

import signal
import socket
import sys

import pytest

from fleet import APP, FAILS, deploy
from http1 import PATIENCE, Connection

MODES = [[], ["--workers", 2]]
ACTIVATE = """
import fcntl, os, sys
count = int(sys.argv[1])
moved = [fcntl.fcntl(int(fd), fcntl.F_DUPFD_CLOEXEC, 200) for fd in sys.argv[2:2 + count]]
for index, fd in enumerate(moved):
    os.dup2(fd, 3 + index)
os.closerange(3 + count, 1024)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS=str(count))
os.execv(sys.argv[2 + count], sys.argv[2 + count:])
"""


@pytest.fixture(autouse=True)
def first_release(tmp_path):
    deploy(tmp_path, 1)


@pytest.fixture
def manager(tmp_path, monkeypatch):
    """Gives the next message that systemd would get, as a dict."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NOTIFY_SOCKET", "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
        sock.bind("notify")
        sock.settimeout(PATIENCE)
        yield lambda: dict(line.split("=", 1) for line in sock.recv(4096).decode().splitlines())


@pytest.mark.parametrize("mode", MODES)
def test_ready_follows_startup_and_stopping_follows_a_signal(serve, manager, mode):
    server = serve(APP, *mode, wait=False)
    assert manager()["READY"] == "1"
    assert server.story == ["startup"] * (2 if mode else 1)
    assert server.listening().get("/who").status == 200
    assert server.stop() == 0
    assert manager() == {"STOPPING": "1"}


def test_a_roll_is_a_reload_that_always_ends(serve, manager, tmp_path):
    server = serve(APP, "--workers", 2)
    manager()
    for version, code, status in [(2, "", "serving"), (3, FAILS, "the new code did not start")]:
        deploy(tmp_path, version, code)
        server.signal(signal.SIGHUP)
        assert manager().keys() == {"RELOADING", "MONOTONIC_USEC"}
        done = manager()
        assert done["READY"] == "1"
        assert done["STATUS"].startswith(status)


@pytest.mark.parametrize("mode", MODES)
def test_activated_sockets_are_served_with_what_was_waiting(serve, mode):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
    early = [Connection(socket.create_connection(one.getsockname())) for one in listeners]
    fds = [listener.detach() for listener in listeners]
    server = serve(APP, *mode, under=[sys.executable, "-c", ACTIVATE, 2, *fds], pass_fds=fds)
    for fd in fds:
        socket.close(fd)
    for connection in early:
        with connection:
            assert connection.get("/who").status == 200
    assert server.stop() == 0


@pytest.mark.parametrize("mode", [["--workers", 2], ["--reload"]])
def test_a_supervisor_serves_an_inherited_descriptor(serve, mode):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = serve(APP, *mode, "--fd", listener.fileno(), pass_fds=[listener.fileno()])
        assert server.port == listener.getsockname()[1]
    assert server.get("/who").status == 200
