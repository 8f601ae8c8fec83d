"""Several workers: how they start, share the listener, die and stop."""

import collections
import os
import signal
import socket
import stat
import sys

import pytest

import servery
from fleet import APP, FAILS, Load, children, deploy, http1, new_connections, pids, refused, until
from harness import environment
from http1 import Connection

MODES = [[], ["--workers", 2], ["--reload"]]


@pytest.fixture(autouse=True)
def first_release(tmp_path):
    deploy(tmp_path, 1)


def test_lifespan_runs_once_in_each_worker_and_never_in_the_supervisor(serve, tmp_path):
    deploy(tmp_path, 1, "probe.note('import')")
    server = serve(APP, "--workers", 2)
    workers = children(server.pid)
    assert server.get("/who").json()["pid"] in workers
    assert server.stop() == 0
    assert server.story == ["import"] * 2 + ["startup"] * 2 + ["shutdown"] * 2
    assert pids(server, "import") == pids(server, "shutdown") == workers
    assert server.output.count("servery running on") == 1


def test_auto_counts_the_processors_that_may_be_used(serve):
    one = min(os.sched_getaffinity(0))
    server = serve(APP, "--workers", "auto", under=["taskset", "--cpu-list", one])
    assert len(children(server.pid)) == 1


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (FAILS, "the database is away"),
        ("raise OSError('no' + ' disk')", "OSError: no disk"),
        ("os._exit(9)", "exited with status 9 before it was ready"),
        ("async def startup(): probe.block('stuck')", "still starting after"),
    ],
)
def test_a_failed_start_is_told_once(serve, tmp_path, code, reason):
    deploy(tmp_path, 1, code)
    limit = 0.3 if "stuck" in code else 60
    server = serve(APP, "--workers", 3, "--lifespan-timeout", limit, wait=False)
    assert server.wait() == 3
    assert server.output.count(reason) == 1
    assert "running on" not in server.output


def test_one_failed_worker_shuts_the_others_down(serve, tmp_path):
    second_fails = """
async def startup():
    try:
        os.mkdir("first")
    except FileExistsError:
        await probe.gate("second")
        return "only one may start"
"""
    deploy(tmp_path, 1, second_fails)
    server = serve(
        APP, "--workers", 2, "--lifespan-timeout", 60, "--log-level", "debug", wait=False
    )
    server.log("is ready")
    server.open("second")
    assert server.wait() == 3
    assert pids(server, "shutdown") == pids(server, "startup") != set()
    assert "running on" not in server.output


def test_a_taken_port_shuts_the_workers_down(serve):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = serve(APP, "--workers", 2, "--port", taken.getsockname()[1], wait=False)
        assert server.wait() == 3
    assert server.output.count("cannot listen on") == 1
    assert server.story.count("shutdown") == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_interrupts_an_import(serve, tmp_path, number):
    deploy(tmp_path, 1, "probe.hold_gil('import')")
    server = serve(APP, "--workers", 2, wait=False)
    server.event("import", 2)
    server.signal(number, group=True)
    assert server.wait() == 3
    assert "Traceback" not in server.output


def test_every_worker_gets_connections(serve):
    server = serve(APP, "--workers", 3)
    served = collections.Counter()

    def all_have_some():
        served[server.get("/pid").json()] += 1
        return len(served) == 3 and min(served.values()) >= 10

    until(all_have_some)


def test_a_blocked_worker_is_passed_over_and_not_killed(serve):
    server = serve(
        APP, "--workers", 2, "--timeout-worker-healthcheck", 0.01, "--stall-warning", 0.1
    )
    connection = server.connect().start("/hold-gil?work")
    blocked = server.event("work")["pid"]
    server.log("blocked")
    assert blocked not in {server.get("/pid").json() for _ in range(30)}
    server.open("work")
    assert connection.response().status == 200


def test_an_import_that_holds_the_gil_is_waited_for(serve, tmp_path):
    assert servery.Config(APP).timeout_worker_healthcheck >= 60
    deploy(tmp_path, 1, "probe.hold_gil('import')")
    server = serve(APP, "--workers", 2, wait=False)
    server.event("import", 2)
    server.open("import")
    server.listening().event("startup", 2)
    assert pids(server, "startup") == pids(server, "import")


def test_a_dead_worker_is_replaced_and_the_cause_logged(serve):
    server = serve(APP, "--workers", 2)
    victim = server.event("startup")["pid"]
    server.log("is serving", 2)
    os.kill(victim, signal.SIGKILL)
    server.log(rf"\(pid {victim}\) was killed by SIGKILL.*a new one starts in 100ms")
    successor = server.event("startup", 3)["pid"]
    until(lambda: server.get("/pid").json() == successor)
    assert server.stop() == 0


def test_clients_are_refused_while_no_worker_can_start(serve, tmp_path):
    server = serve(APP, "--workers", 1)
    worker = server.get("/pid").json()
    deploy(tmp_path, 2, FAILS)
    os.kill(worker, signal.SIGKILL)
    server.log("the database is away", 2)
    assert refused(server)
    deploy(tmp_path, 3)
    server.log("is serving", 2)
    assert server.get("/who").json()["version"] == 3


def test_the_supervisor_outlives_the_user_signals(serve):
    server = serve(APP, "--workers", 1)
    server.signal(signal.SIGUSR1)
    server.signal(signal.SIGUSR2)
    assert server.get().status == 200
    assert server.stop() == 0


def test_signals_add_and_remove_a_worker(serve):
    server = serve(APP, "--workers", 1)
    with Load(server.port, [http1, new_connections]):
        server.signal(signal.SIGTTIN)
        server.log("is serving", 2)
        server.signal(signal.SIGTTOU)
        server.event("shutdown")
        until(lambda: len(children(server.pid)) == 1)


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_is_one_stop(serve, mode, number):
    server = serve(APP, *mode, "--shutdown-timeout", 60)
    connection = server.connect().start("/hold?work")
    server.event("work")
    server.signal(number, group=True)
    until(lambda: refused(server))
    server.open("work")
    assert connection.response().status == 200
    assert server.wait() == 0
    assert pids(server, "shutdown") == pids(server, "startup")
    assert "Traceback" not in server.output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_terminals_signal_is_nothing_to_a_worker_that_python_is_still_starting(
    serve, tmp_path, number
):
    (tmp_path / "sitecustomize.py").write_text(
        f"import os, sys\nif 'servery._worker' in sys.orig_argv: os.kill(os.getpid(), {number:d})"
    )
    mask = "signal.pthread_sigmask(signal.SIG_BLOCK, [])"
    deploy(tmp_path, 1, f"import signal; probe.note('mask', blocked=list({mask}))")
    path = os.pathsep.join([environment({})["PYTHONPATH"], str(tmp_path)])
    server = serve(APP, "--workers", 1, env={"PYTHONPATH": path})
    assert server.event("mask")["blocked"] == []
    assert server.stop() == 0
    assert "Traceback" not in server.output


def test_a_worker_imports_no_more_than_a_lone_server(serve, tmp_path):
    deploy(tmp_path, 1, "import sys; probe.note('import', modules=list(sys.modules))")
    lone, worker = (serve(APP, *mode).event("import")["modules"] for mode in ([], ["--workers", 1]))
    assert {name for name in {*worker} - {*lone} if not name.startswith("servery")} == set()


def test_a_second_signal_cancels_the_work(serve):
    server = serve(APP, "--workers", 2, "--shutdown-timeout", 600)
    server.connect().start("/hold?work")
    server.event("work")
    server.signal()
    until(lambda: refused(server))
    assert server.stop() == 0
    assert "work cancelled" in server.story


def test_a_third_signal_kills(serve):
    server = serve(APP, "--workers", 1, "--lifespan-timeout", 600)
    server.connect().start("/block?work")
    server.event("work")
    for seen in ("Stopping parent", "Second signal"):
        server.signal()
        server.log(seen)
    assert server.stop() == 1


def test_a_frozen_worker_is_killed_in_the_end(serve):
    short = ["--shutdown-timeout", 0, "--cancel-timeout", 0, "--lifespan", "off"]
    server = serve(APP, "--workers", 1, *short, "--lifespan-timeout", 0.1)
    os.kill(server.get("/pid").json(), signal.SIGSTOP)
    assert server.stop() == 1
    assert "outlasted every deadline and was killed" in server.output


def test_workers_drain_when_the_supervisor_is_killed(serve):
    server = serve(APP, "--workers", 2, "--shutdown-timeout", 60)
    server.log("is serving", 2)
    connection = server.connect().start("/hold?work")
    server.event("work")
    server.signal(signal.SIGKILL)
    until(lambda: refused(server))
    server.open("work")
    assert connection.response().status == 200
    server.wait()
    assert server.story.count("shutdown") == 2
    assert serve(APP, "--port", server.port).get("/who").status == 200


def test_garbage_on_a_workers_link_is_reported_once_and_passed_over(serve, tmp_path):
    (tmp_path / "noisy.py").write_text(r"""
import os, sys
from basic import app
os.write(int(sys.orig_argv[-1]), b'\xff\n{"Ready"\n')
""")
    server = serve("noisy:app", "--workers", 1)
    assert server.get("/hello").status == 200
    assert server.stop() == 0
    assert server.stderr.count("a message cannot be read") == 1


@pytest.mark.parametrize("mode", MODES)
def test_a_stale_unix_socket_keeps_its_mode(serve, tmp_path, monkeypatch, mode):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind("app.sock")
    os.chmod("app.sock", 0o660)
    server = serve(APP, *mode, "--uds", "app.sock", wait=False)
    server.log("running on")
    assert stat.S_IMODE(os.stat("app.sock").st_mode) == 0o660
    with Connection(socket.socket(socket.AF_UNIX)) as connection:
        connection.socket.connect("app.sock")
        assert connection.get("/who").status == 200
    assert server.stop() == 0
    assert not os.path.exists("app.sock")


SCRIPT = """
import logging, sys
import servery
from basic import app as basic

async def app(scope, receive, send):
    if scope["type"] == "http":
        logging.getLogger("shop").warning("optimize %d, argv %s", sys.flags.optimize, sys.argv[1:])
    await basic(scope, receive, send)

class Mine(logging.Formatter):
    def format(self, record):
        return "<mine> " + record.getMessage()

logs = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"mine": {"()": Mine}},
    "handlers": {"mine": {"class": "logging.StreamHandler", "formatter": "mine"}},
    "root": {"handlers": ["mine"], "level": "INFO"},
}
if GUARD:
    servery.run("main:app", port=0, log_config=logs, OPTIONS)
    print("run returned")
"""


@pytest.mark.parametrize("options", ["", "workers=2", "reload=True"])
def test_run_gives_workers_its_log_config_and_interpreter(spawn, tmp_path, options):
    script = SCRIPT.replace("GUARD", "__name__ == '__main__'").replace("OPTIONS", options)
    (tmp_path / "main.py").write_text(script)
    server = spawn(sys.executable, "-O", "main.py", "extra").listening()
    assert server.get("/hello").status == 200
    server.signal(signal.SIGINT)
    assert server.wait() == 0
    for line in ["servery running on", "optimize 1, argv ['extra']", "GET /hello"]:
        [found] = [text for text in server.output.splitlines() if line in text]
        assert found.startswith("<mine> ")
    assert server.stdout.count("run returned") == 1


def test_run_without_a_main_guard_is_refused_in_the_worker(spawn, tmp_path):
    (tmp_path / "main.py").write_text(SCRIPT.replace("GUARD", "1").replace("OPTIONS", "workers=2"))
    server = spawn(sys.executable, "main.py")
    assert server.wait() == 3
    assert 'if __name__ == "__main__"' in server.output


def test_run_works_from_a_script_that_cannot_be_imported(spawn, tmp_path):
    script = "import servery\nservery.run('basic:app', port=0, workers=1)"
    (tmp_path / "serve.dev.py").write_text(script)
    assert spawn(sys.executable, "serve.dev.py").listening().get("/hello").status == 200


def test_an_app_object_stops_at_its_request_limit(spawn):
    script = "import servery, basic; servery.run(basic.app, port=0, limit_max_requests=2)"
    server = spawn(sys.executable, "-c", script).listening()
    assert [server.get("/pid").json() for _ in range(2)] == [server.pid] * 2
    assert server.wait() == 0
