"""A worker that is replaced passes its idle connections on, so no request can meet their close."""

import signal
import socket

import pytest

from fleet import APP, FAILS, deploy
from http1 import Connection, chunked

RELOAD = ["--reload"]
ROLL = ["--workers", 1]
either_way = pytest.mark.parametrize("mode", [RELOAD, ROLL], ids=["reload", "roll"])


@pytest.fixture(autouse=True)
def first_release(tmp_path):
    deploy(tmp_path, 1)


def replace(server, directory, version, mode=RELOAD, code=""):
    """Returns when the old worker has gone."""
    server.log("is serving", version - 1)
    deploy(directory, version, code)
    if mode is ROLL:
        server.signal(signal.SIGHUP)
    server.log("Finished server process", version - 1)


def version(connection):
    return connection.get("/who", method="POST", body=b"").json()["version"]


def accepted(server):
    """A connection that has sent nothing. The backlog is taken in order, so the worker has it."""
    silent = server.connect()
    assert server.get("/hello").status == 200
    return silent


@either_way
def test_idle_connections_outlive_their_workers(serve, tmp_path, mode):
    server = serve(APP, *mode, "--timeout-request-head", 60)
    used, silent = server.connect(), accepted(server)
    before = used.get("/scope").json()
    for number in 2, 3:
        replace(server, tmp_path, number, mode)
    assert [version(used), version(silent)] == [3, 3]
    after = used.get("/scope").json()
    assert (after["client"], after["server"]) == (before["client"], before["server"])
    assert server.stop() == 0


def test_a_short_retirement_leaves_time_for_it(serve, tmp_path):
    server = serve(APP, *ROLL, "--retire-timeout", 2)
    connection = server.connect()
    assert version(connection) == 1
    replace(server, tmp_path, 2, ROLL)
    assert version(connection) == 2


def test_a_roll_passes_on_more_than_the_queue_holds(serve, tmp_path):
    server = serve(APP, *ROLL, "--no-access-log")
    connections = [server.connect() for _ in range(400)]
    assert {version(connection) for connection in connections} == {1}
    replace(server, tmp_path, 2, ROLL)
    assert {version(connection) for connection in connections} == {2}


def test_a_connection_whose_response_had_begun_is_passed_on_after_it(serve, tmp_path):
    server = serve(APP, *ROLL)
    connection = server.connect().start("/stream?work")
    head = connection.head()
    deploy(tmp_path, 2)
    server.signal(signal.SIGHUP)
    server.log("Retiring")
    server.open("work")
    connection.body(head)
    server.log("Finished server process")
    assert version(connection) == 2


def test_over_a_unix_socket(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server = serve(APP, *RELOAD, "--uds", "app.sock", wait=False)
    server.log("running on")
    with Connection(socket.socket(socket.AF_UNIX)) as connection:
        connection.socket.connect("app.sock")
        before = connection.get("/scope").json()
        replace(server, tmp_path, 2)
        assert version(connection) == 2
        assert connection.get("/scope").json()["server"] == before["server"]


def test_a_tls_handshake_may_begin_with_the_successor(serve, tmp_path, site):
    server = serve(APP, *RELOAD, *site.flags, "--timeout-request-head", 60)
    silent = server.connect()
    with site.connect(server) as used:
        assert version(used) == 1
        replace(server, tmp_path, 2)
        # Its keys are the old worker's, so it is closed, and in good order.
        assert used.rest() == b""
    secured = site.context().wrap_socket(silent.socket.dup(), server_hostname="localhost")
    with Connection(secured) as connection:
        assert version(connection) == 2


def test_a_used_connection_keeps_the_keep_alive_timeout(serve, tmp_path):
    server = serve(APP, *RELOAD, "--timeout-keep-alive", 2, "--timeout-request-head", 600)
    connection = server.connect()
    assert version(connection) == 1
    replace(server, tmp_path, 2)
    assert connection.rest() == b""


def test_an_unused_one_does_not_get_it(serve, tmp_path):
    server = serve(APP, *RELOAD, "--timeout-keep-alive", 0, "--timeout-request-head", 60)
    silent = accepted(server)
    replace(server, tmp_path, 2)
    assert server.get("/who").json()["version"] == 2
    assert version(silent) == 2


def test_they_are_closed_when_no_successor_can_start(serve, tmp_path):
    server = serve(APP, *RELOAD, "--timeout-keep-alive", 600)
    connection = server.connect()
    assert version(connection) == 1
    replace(server, tmp_path, 2, code=FAILS)
    assert connection.rest() == b""


def test_with_an_inherited_socket_they_wait_for_the_next_edit(serve, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = serve(APP, *RELOAD, "--fd", listener.fileno(), pass_fds=[listener.fileno()])
    connection = server.connect()
    assert version(connection) == 1
    replace(server, tmp_path, 2, code=FAILS)
    server.log("Waiting for the next edit")
    connection.start("/who")
    deploy(tmp_path, 3)
    assert connection.response().json()["version"] == 3


@pytest.mark.parametrize(
    ("framing", "rest"),
    [
        ({"content-length": 5}, b"hello"),
        ({"transfer-encoding": "chunked"}, chunked(b"hello") + chunked(b"")),
    ],
    ids=["length", "chunks"],
)
def test_a_connection_is_idle_once_an_unwanted_body_has_come(serve, tmp_path, framing, rest):
    server = serve(APP, *ROLL)
    connection = server.connect()
    assert connection.get("/hello", method="POST", headers=framing).status == 200
    connection.send(rest)
    replace(server, tmp_path, 2, ROLL)
    assert version(connection) == 2


def test_they_wait_while_the_successor_has_no_descriptor_to_spare(serve, tmp_path):
    server = serve(APP, *RELOAD, "--no-access-log")
    connections = [server.connect() for _ in range(100)]
    assert {version(connection) for connection in connections} == {1}
    cramp = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))"
    replace(server, tmp_path, 2, code=cramp)
    server.log("Cannot accept a connection")
    for connection in connections:
        connection.start("/who", headers={"connection": "close"})
    assert {connection.response().json()["version"] for connection in connections} == {2}
