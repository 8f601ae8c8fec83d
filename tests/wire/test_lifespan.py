"""The lifespan policy, state, and the exit statuses of a start."""

import signal
import socket

import pytest

UNSUPPORTED = ["raises_at_once", "raises_in_startup", "returns_at_once", "answers_everything"]
STUCK = ["awaiting", "blocking", "holding_the_gil"]


@pytest.fixture
def port():
    """A free port that nobody else is given, and on which nothing listens yet."""
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.mark.parametrize("app", UNSUPPORTED)
def test_auto_serves_an_app_without_lifespan_and_gives_it_no_state(serve, app):
    server = serve(f"lifespans:{app}")
    assert server.get().json() is None
    assert server.stop() == 0
    # Only an app that took `lifespan.startup` may have meant to support it.
    assert ("Traceback" in server.output) == (app == "raises_in_startup")
    assert ("the database is away" in server.output) == (app == "raises_in_startup")


@pytest.mark.parametrize("app", UNSUPPORTED)
def test_on_rejects_an_app_without_lifespan(serve, app):
    server = serve(f"lifespans:{app}", "--lifespan", "on", wait=False)
    assert server.wait() == 3
    assert "lifespan" in server.stderr
    assert "running on" not in server.output


def test_off_never_calls_a_startup_that_would_fail(serve):
    server = serve("lifespans:startup_fails", "--lifespan", "off")
    assert server.get().json() is None
    assert server.stop() == 0
    assert server.story == []


@pytest.mark.parametrize("mode", ["auto", "on"])
@pytest.mark.parametrize("app", ["startup_fails", "startup_fails_and_raises"])
def test_a_failed_startup_gives_its_message_once_and_status_3(serve, app, mode):
    server = serve(f"lifespans:{app}", "--lifespan", mode, wait=False)
    assert server.wait() == 3
    assert server.stderr.count("no licence for the flux capacitor") == 1
    assert "Traceback" not in server.output
    assert "running on" not in server.output


def test_sys_exit_in_startup_is_no_clean_stop(serve):
    assert serve("lifespans:exits_in_startup", "--lifespan", "on", wait=False).wait() == 3


def test_a_message_out_of_order_is_named_with_the_phase(serve):
    server = serve("lifespans:completes_the_wrong_phase", wait=False)
    assert server.wait() == 3
    server.log(r"lifespan\.shutdown\.complete.*startup")


def test_the_port_opens_only_after_startup(serve, port):
    server = serve("lifespans:slow_to_start", "--port", port, "--lifespan-timeout", 600, wait=False)
    server.event("starting")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
    server.open("starting")
    assert server.listening().get().status == 200


def test_a_failed_bind_runs_shutdown_and_is_then_reported(serve):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        server = serve("basic:app", "--port", port, wait=False)
        assert server.wait() == 3
    assert server.story == ["startup", "shutdown"]
    server.log(rf"{port}.*in use")
    assert "Traceback" not in server.output


@pytest.mark.parametrize("way", STUCK)
def test_a_hung_startup_is_bounded_and_located(serve, way):
    server = serve(f"lifespans:startup_{way}", "--lifespan-timeout", 1, wait=False)
    assert server.wait() == 3
    assert "--lifespan-timeout" in server.stderr
    assert f"stuck_{way}" in server.stderr


@pytest.mark.parametrize("way", STUCK)
def test_a_hung_shutdown_is_bounded_and_located(serve, way):
    server = serve(f"lifespans:shutdown_{way}", "--lifespan-timeout", 2, "--shutdown-timeout", 0)
    assert server.stop() == 1
    assert f"stuck_{way}" in server.stderr


def test_importing_the_app_does_not_count_against_the_timeout(serve, tmp_path):
    (tmp_path / "heavy.py").write_text("import time; time.sleep(2.5)\nfrom basic import app")
    assert serve("heavy:app", "--lifespan-timeout", 2).get().status == 200


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_cancels_startup(serve, number):
    server = serve("lifespans:slow_to_start", "--lifespan-timeout", 600, wait=False)
    server.event("starting")
    server.signal(number)
    assert server.wait() in (0, 3)
    assert server.story[-1] == "cancelled"
    assert "running on" not in server.output
    assert "KeyboardInterrupt" not in server.output


def test_a_signal_ends_a_startup_that_blocks(serve):
    server = serve("lifespans:startup_blocked_at_a_gate", "--lifespan-timeout", 600, wait=False)
    server.event("starting")
    assert server.stop() in (0, 3)


@pytest.mark.parametrize(
    ("app", "report"),
    [
        ("shutdown_fails", "the journal was not saved"),
        ("shutdown_raises", "OSError: the journal was not saved"),
        ("shutdown_misspeaks", "lifespan.startup.complete"),
    ],
)
def test_a_bad_shutdown_is_reported_with_status_1(serve, app, report):
    server = serve(f"lifespans:{app}")
    assert server.stop() == 1
    assert report in server.stderr


@pytest.mark.parametrize(
    ("app", "report"),
    [
        ("later_raises", "RuntimeError: the consumer died"),
        ("later_fails", "the consumer died"),
        ("later_returns", "lifespan"),
    ],
)
def test_a_lifespan_that_ends_early_stops_the_server_with_status_1(serve, app, report):
    server = serve(f"lifespans:{app}")
    assert server.get().status == 200
    server.open("running")
    assert server.wait() == 1
    assert report in server.stderr.partition("running on")[2]


def test_state_is_private_at_the_top_and_shared_below(serve):
    server = serve("lifespans:stateful")
    assert server.event("lifespan")["scope"] == {
        "type": "lifespan",
        "asgi": {"version": "3.0", "spec_version": "2.0"},
        "state": {},
    }
    connection = server.connect()
    assert connection.get("/a").json() == {"own": 1, "shared": ["/a"]}
    assert connection.get("/b").json() == {"own": 1, "shared": ["/a", "/b"]}
    assert server.stop() == 0
    assert server.event("final state")["state"] == {"own": 0, "shared": ["/a", "/b"]}


@pytest.mark.parametrize("value", ["0", "-1", "nan", "inf", "soon"])
def test_a_bad_timeout_is_status_2_before_anything_starts(serve, value):
    server = serve("basic:app", "--lifespan-timeout", value, wait=False)
    assert server.wait() == 2
    server.log("lifespan.timeout")
    assert server.story == []
