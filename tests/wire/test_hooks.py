"""Startup and shutdown hooks, and `servery check`."""

import socket
import sys

import pytest

UP = ["pool up", "cache up", "warm up"]
DOWN = ["flush", "cache down", "pool down"]


def test_hooks_surround_the_lifespan_in_order_and_in_reverse(serve):
    server = serve("basic:app", "--hooks", "hooked:ordered")
    assert server.story == [*UP, "startup"]
    assert server.event("pool up")["main"]
    assert server.stop() == 0
    assert server.story == [*UP, "startup", "shutdown", *DOWN]


@pytest.mark.parametrize("mode", ["auto", "off"])
def test_hooks_run_for_an_app_without_lifespan(serve, mode):
    server = serve("lifespans:answers_everything", "--hooks=hooked:ordered", "--lifespan", mode)
    assert server.stop() == 0
    assert server.story == UP + DOWN


def test_run_takes_hooks_as_an_object(spawn):
    script = "import basic, hooked, servery; servery.run(basic.app, port=0, hooks=hooked.ordered)"
    server = spawn(sys.executable, "-c", script).listening()
    assert server.stop() == 0
    assert server.story == [*UP, "startup", "shutdown", *DOWN]


def test_an_ordinary_error_at_startup_is_logged_and_passed(serve):
    server = serve("basic:app", "--hooks", "hooked:limping")
    server.log("ValueError: the pool is shallow")
    assert server.story == ["pool up", "cache up", "startup"]
    assert server.get().status == 200


def test_an_error_at_shutdown_is_logged_and_passed(serve):
    server = serve("basic:app", "--hooks", "hooked:leaking")
    server.stop()
    assert "OSError: the pool would not close" in server.stderr
    assert server.story[-1] == "pool down"


def test_a_fatal_error_prevents_the_start_and_undoes_what_had_started(serve):
    server = serve("basic:app", "--hooks", "hooked:fatal", wait=False)
    assert server.wait() == 3
    assert server.story == ["pool up", "cache up", "pool down"]
    assert "the cache is poisoned" in server.stderr
    assert "running on" not in server.output


def test_a_hung_hook_is_bounded_and_named(serve):
    server = serve("basic:app", "--hooks", "hooked:hanging", "--lifespan-timeout", 2, wait=False)
    assert server.wait() == 3
    assert server.story == ["pool up", "pool down"]
    assert "Stuck" in server.stderr


def test_a_failed_lifespan_startup_undoes_the_hooks(serve):
    server = serve("lifespans:startup_fails", "--hooks", "hooked:ordered", wait=False)
    assert server.wait() == 3
    assert server.story == [*UP, "lifespan", *DOWN]


def test_hooks_get_their_time_afresh_after_a_hung_shutdown(serve):
    server = serve("lifespans:shutdown_awaiting", "--hooks=hooked:ordered", "--lifespan-timeout=2")
    assert server.stop() == 1
    assert server.story[-4:] == ["shutdown", *DOWN]


def test_check_reports_on_a_start_and_a_stop_without_binding(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ["--port", taken.getsockname()[1], "--drain-delay", 600]
        check = command("check", "lifespans:stateful", "--hooks", "hooked:ordered", *flags)
    assert check.status == 0
    assert check.story == [*UP, "lifespan", "shutdown", "final state", *DOWN]
    # The delay, 5 s to drain, 1 s to cancel, 5 s each for the app and the hooks, and 1 s to exit.
    for fact in ("supported", "own", "shared", "warm_up", "flush", "617"):
        assert fact in check.stdout
    assert "Shutting down" not in check.output


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["lifespans:raises_at_once"], 0, "(not |un)supported"),
        (["lifespans:raises_at_once", "--lifespan", "on"], 3, "only HTTP is spoken here"),
        (["lifespans:startup_fails"], 3, "flux capacitor"),
        (["lifespans:startup_blocking", "--lifespan-timeout", 0.5], 3, "stuck_blocking"),
        (["lifespans:shutdown_fails"], 1, "the journal was not saved"),
        (["absent:app"], 3, "absent"),
    ],
)
def test_check_exits_as_the_server_would(command, arguments, status, said):
    check = command("check", *arguments)
    assert check.status == status
    check.log(said)
