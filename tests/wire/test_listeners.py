"""Where the server listens: TCP addresses, Unix sockets and inherited descriptors."""

import socket
import stat

import pytest

from http1 import PATIENCE, Connection
from ws import WebSocket

MODES = pytest.mark.parametrize("mode", [[], ["--workers", 2], ["--reload"]], ids=str)


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


needs_ipv6 = pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6 loopback")


@pytest.fixture
def path(tmp_path, monkeypatch):
    """Where `app.sock` is. Tests use the relative name, since this one may be too long."""
    monkeypatch.chdir(tmp_path)
    return tmp_path / "app.sock"


def serve_unix(serve, *flags):
    server = serve("sockets:app", "--uds", "app.sock", *flags, wait=False)
    server.log(r"servery running on .*app\.sock")
    return server


def connect_unix():
    sock = socket.socket(socket.AF_UNIX)
    sock.connect("app.sock")
    return Connection(sock)


def ends(host, port):
    """The client's and the server's address, as the app sees them."""
    with Connection(socket.create_connection((host, port), PATIENCE)) as connection:
        scope = connection.get("/").json()
    return scope["client"][0], tuple(scope["server"])


@needs_ipv6
@pytest.mark.parametrize("host", ["::1", "[::1]"])
def test_ipv6(serve, host):
    server = serve("basic:app", "--host", host)
    assert ends("::1", server.port) == ("::1", ("::1", server.port))


@needs_ipv6
def test_the_ipv6_wildcard_takes_both_families_and_shows_plain_addresses(serve):
    port = serve("basic:app", "--host", "::").port
    for host in ("127.0.0.1", "::1"):
        assert ends(host, port) == (host, (host, port))


def test_the_scope_has_the_real_address_behind_a_wildcard(serve):
    port = serve("basic:app", "--host", "0.0.0.0").port
    assert ends("127.0.0.1", port)[1] == ("127.0.0.1", port)


def test_every_address_of_a_name_shares_the_free_port(serve):
    port = serve("basic:app", "--host", "localhost").port
    for family, *_, address in socket.getaddrinfo("localhost", port, type=socket.SOCK_STREAM):
        if family == socket.AF_INET or has_ipv6():
            assert ends(*address[:2])[1] == address[:2]


def test_a_port_is_free_again_at_once_but_never_shared(serve, command):
    first = serve("basic:app")
    assert first.connect().get("/hello").status == 200
    second = command("basic:app", "--port", first.port)
    assert (second.status, second.story) == (3, ["startup", "shutdown"])
    assert f"127.0.0.1:{first.port}" in second.stderr and "another port" in second.stderr
    assert first.stop() == 0
    assert serve("basic:app", "--port", first.port).get("/hello").status == 200


def test_a_unix_socket_serves_and_is_removed_at_exit(serve, path):
    server = serve_unix(serve)
    assert stat.S_IMODE(path.stat().st_mode) == 0o666
    with connect_unix() as connection:
        scope = connection.get("/").json()
        assert (scope["client"], scope["server"]) == (None, ["app.sock", None])
        assert WebSocket(connection).echoes()
    assert server.stop() == 0
    assert not path.exists()


@MODES
@pytest.mark.parametrize(("flags", "expected"), [([], 0o660), (["--uds-mode", "600"], 0o600)])
def test_a_stale_socket_is_replaced_and_its_mode_kept(serve, path, mode, flags, expected):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind("app.sock")
    path.chmod(0o660)
    server = serve_unix(serve, *mode, *flags)
    assert stat.S_IMODE(path.stat().st_mode) == expected
    with connect_unix() as connection:
        assert connection.get("/hello").status == 200
    assert server.stop() == 0
    assert not path.exists()


def test_a_live_socket_is_not_stolen(serve, command, path):
    serve_unix(serve)
    second = command("basic:app", "--uds", "app.sock")
    assert second.status == 3 and "in use" in second.stderr
    with connect_unix() as connection:
        assert connection.get("/hello").status == 200


def test_a_draining_server_leaves_the_socket_of_its_successor(serve, path):
    old = serve_unix(serve, "--shutdown-timeout", 60)
    with connect_unix() as busy, connect_unix() as upgraded:
        busy.start("/hold?work")
        old.event("work")
        witness = WebSocket(upgraded)
        old.signal()
        witness.closed()
        new = serve_unix(serve)
        old.open("work")
        assert busy.response().status == 200
    assert old.wait() == 0
    with connect_unix() as connection:
        assert connection.get("/pid").json() == new.pid


@pytest.mark.parametrize(
    ("name", "cause"),
    [("app.sock", "not a socket"), ("absent/app.sock", "directory"), ("x" * 200, "too long")],
    ids=["a file", "no directory", "too long"],
)
def test_an_unusable_path_is_explained(command, path, name, cause):
    path.write_text("precious")
    run = command("basic:app", "--uds", name)
    assert run.status == 3 and cause in run.stderr
    assert path.read_text() == "precious"


@MODES
def test_an_inherited_socket_serves_what_was_already_waiting(serve, mode):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with Connection(socket.create_connection(listener.getsockname())) as early:
            early.start("/hello")
            fd = listener.fileno()
            server = serve("basic:app", "--fd", fd, *mode, pass_fds=[fd])
            assert early.response().status == 200
        assert server.port == listener.getsockname()[1]


def test_an_inherited_unix_socket_is_left_in_place(serve, path):
    with socket.create_server("app.sock", family=socket.AF_UNIX) as listener:
        fd = listener.fileno()
        server = serve("basic:app", "--fd", fd, pass_fds=[fd], wait=False)
        with connect_unix() as connection:
            assert connection.get("/hello").status == 200
    assert server.stop() == 0
    assert path.exists()


def test_a_descriptor_that_is_no_listener_is_explained(command):
    with socket.socket() as idle, socket.socket(type=socket.SOCK_DGRAM) as datagram:
        causes = {idle.fileno(): "not listening", datagram.fileno(): "not a stream socket"}
        for fd, cause in (causes | {0: "non-socket", 900: "Bad file descriptor"}).items():
            run = command("basic:app", "--fd", fd, pass_fds=list(causes))
            assert run.status == 3 and f"descriptor {fd}" in run.stderr and cause in run.stderr
