"""--reload."""

import os
import pty
import signal
import subprocess
import venv

import pytest

import servery
from fleet import APP, FAILS, Load, deploy, http1, new_connections, refused, until


@pytest.fixture(autouse=True)
def first_release(tmp_path):
    deploy(tmp_path, 1)


def version(server):
    return server.get("/who").json()["version"]


def write(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("")


def test_the_old_child_quits_before_the_new_one_starts_and_no_request_fails(serve, tmp_path):
    server = serve(APP, "--reload", "--no-access-log")
    with Load(server.port, [http1, new_connections]) as load:
        for number in (2, 3):
            deploy(tmp_path, number)
            load.reaches(number)
    assert server.stop() == 0
    assert server.story == ["startup", "shutdown"] * 3
    phases = [event["phase"] for event in server.events[1::2]]
    assert phases == ["quitting", "quitting", "stopping"]


def test_an_edit_of_the_same_size_and_second_is_not_lost_to_cached_bytecode(serve, tmp_path):
    server = serve(APP, "--reload", env={"PYTHONDONTWRITEBYTECODE": ""})
    release, draft = tmp_path / "release.py", tmp_path / "draft"
    draft.write_text(release.read_text().replace("1", "2"))
    os.utime(draft, (1, 1))
    draft.replace(release)
    assert server.event("startup", 2)["version"] == 2


def test_the_next_child_has_imported_the_framework_and_nothing_else(serve, tmp_path):
    code = """
import sys
probe.note("import", ahead=[name for name in ("fastapi", "yaml", "django") if name in sys.modules])
import fastapi, yaml
"""
    deploy(tmp_path, 1, code)
    server = serve(APP, "--reload")
    server.log("is serving")
    deploy(tmp_path, 2, code)
    assert [server.event("import", n)["ahead"] for n in (1, 2)] == [[], ["fastapi"]]


def test_the_next_child_starts_afresh_after_an_install(spawn, tmp_path):
    venv.create(tmp_path / "env")
    [installed] = tmp_path.glob("env/lib/*/site-packages")
    (installed / "servery").symlink_to(servery.__path__[0])
    (installed / "fastapi.py").write_text("import probe; probe.note('framework', release=1)")
    os.utime(installed, (1, 1))
    deploy(tmp_path, 1, "import fastapi")
    server = spawn("env/bin/python", "-m", "servery", APP, "--reload", "--port", 0)
    server.event("framework", 2)
    (installed / "fastapi.py").unlink()
    (installed / "fastapi.py").write_text("import probe; probe.note('framework', release=22)")
    deploy(tmp_path, 2, "import fastapi")
    assert server.event("framework", 3)["pid"] == server.event("startup", 2)["pid"]
    assert server.event("framework", 3)["release"] == 22


def test_a_burst_of_saves_is_one_restart(serve, tmp_path):
    server = serve(APP, "--reload", "--reload-delay", 2)
    for number in range(2, 7):
        deploy(tmp_path, number)
        server.log("Reloading", number - 1)
    assert server.event("startup", 2)["version"] == 6


def test_an_open_stream_does_not_hold_up_a_reload(serve, tmp_path):
    server = serve(APP, "--reload", "--shutdown-timeout", 600)
    assert server.connect().start("/endless").head().status == 200
    deploy(tmp_path, 2)
    server.event("startup", 2)
    assert server.story == ["startup", "shutdown", "startup"]


@pytest.mark.parametrize(
    ("code", "error"),
    [("def (", "SyntaxError"), ("import absent", "ModuleNotFoundError"), ("typo", "NameError")],
)
def test_a_mistake_leaves_the_old_child_serving(serve, tmp_path, code, error):
    server = serve(APP, "--reload")
    deploy(tmp_path, 2, code)
    server.log("Waiting for the next edit")
    assert server.output.count(error) == 1
    assert version(server) == 1
    deploy(tmp_path, 3)
    until(lambda: version(server) == 3)


def test_a_lock_taken_at_import_is_got_at_the_second_try(serve, tmp_path):
    lock = "import fcntl; fcntl.flock(held := open('lock', 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    deploy(tmp_path, 1, lock)
    server = serve(APP, "--reload")
    with Load(server.port, [new_connections]) as load:
        deploy(tmp_path, 2, lock)
        load.reaches(2)
    assert "Traceback" not in server.output


@pytest.mark.parametrize("code", [FAILS, "raise OSError('the database' + ' is away')"])
def test_clients_are_refused_until_an_edit_lets_a_child_start(serve, tmp_path, code):
    server = serve(APP, "--reload")
    deploy(tmp_path, 2, code)
    server.log("Waiting for the next edit")
    until(lambda: refused(server))
    assert server.output.count("the database is away") == 1
    deploy(tmp_path, 3)
    server.log("is serving", 2)
    assert version(server) == 3


def test_a_broken_first_start_waits_for_an_edit(serve, tmp_path):
    deploy(tmp_path, 1, "def (")
    server = serve(APP, "--reload", wait=False)
    server.log("Waiting for the next edit")
    deploy(tmp_path, 2)
    assert version(server.listening()) == 2


@pytest.mark.parametrize(
    ("flags", "ignored", "watched"),
    [
        ([], [".venv/a.py", "web/node_modules/a.py", "env/a.py", "notes.txt"], "shop/new.py"),
        (["--reload-include", "*.html"], [".#page.html"], "shop/page.html"),
        (["--reload-include", ".env"], [".other"], ".env"),
        (
            ["--reload-exclude", "shop", "--reload-exclude", "t_*.py"],
            ["shop/a.py", "t_a.py"],
            "z.py",
        ),
        (["--reload-dir", "shop"], ["a.py"], "shop/a.py"),
    ],
)
def test_which_files_count(serve, tmp_path, flags, ignored, watched):
    for name in ["env/pyvenv.cfg", "shop/__init__.py", *ignored]:
        write(tmp_path / name)
    server = serve(APP, "--reload", *flags)
    for name in [*ignored, watched]:
        write(tmp_path / name)
    assert server.log("Reloading: (.*) changed")[1] == watched


def test_environments_take_no_watches(serve, tmp_path):
    for number in range(200):
        write(tmp_path / f".venv/lib/p{number}/a.py")
        write(tmp_path / f"node_modules/p{number}/a.js")
    server = serve(APP, "--reload")
    listing = subprocess.getoutput(f"cat /proc/{server.pid}/fdinfo/*")
    assert listing.count("inotify wd:") == 1


def test_breakpoint_reads_the_terminal(serve):
    server = serve(APP, "--reload", stdin=subprocess.PIPE)
    connection = server.connect().start("/debug")
    with server.process.stdin as keyboard:
        keyboard.write(b"p answer.upper()\ncontinue\n")
    assert connection.response().status == 200
    server.stop()
    assert "AS WRITTEN" in server.stdout


def test_closing_the_terminal_is_a_stop(serve):
    window, terminal = pty.openpty()
    server = serve(APP, "--reload", stdin=terminal)
    os.close(terminal)
    os.close(window)
    server.signal(signal.SIGHUP)
    assert server.wait() == 0


def test_nothing_outlives_a_killed_supervisor(serve):
    server = serve(APP, "--reload")
    assert version(server) == 1
    server.signal(signal.SIGKILL)
    server.wait()
    assert server.story == ["startup", "shutdown"]
