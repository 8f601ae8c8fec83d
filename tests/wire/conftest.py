"""Fixtures for the wire tests. harness.py says how to use them."""

import importlib.util
import os
import signal
import subprocess
import sys

import pytest

from certs import Site
from harness import ROOT, Server

SERVERY = [sys.executable, "-m", "servery"]


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run tests that need other programs")
    parser.addoption("--loop", help="the event loop for servers that do not name one")
    parser.addoption("--stops", type=int, default=3, help="how many stops to make under load")


def pytest_configure():
    # Under nohup or in the background, every server would otherwise inherit these as ignored.
    signal.signal(signal.SIGHUP, lambda *_: None)
    signal.signal(signal.SIGINT, signal.default_int_handler)

    if importlib.util.find_spec("servery") is None:
        stage = ["cargo", "xtask", "stage", "--python", sys.executable]
        built = subprocess.run(stage, cwd=ROOT, stdout=subprocess.PIPE, text=True)
        if built.returncode:
            pytest.exit("the extension did not build", returncode=1)
        sys.path.insert(0, built.stdout.strip())
        os.environ["PYTHONPATH"] = sys.path[0]


def pytest_runtest_setup(item):
    if item.get_closest_marker("full") and not item.config.getoption("--full"):
        pytest.skip("needs other programs; pass --full")


@pytest.fixture
def spawn(tmp_path, request):
    """`spawn(*argv, env={}, **popen)` starts any program in `tmp_path`, as a `Server`."""

    def start(*argv, env=None, **popen):
        server = Server(argv, env or {}, **({"cwd": tmp_path} | popen))

        def finish():
            server.close()
            print(f"$ {' '.join(map(str, argv))}\n{server.output[-20_000:]}events: {server.story}")

        request.addfinalizer(finish)
        return server

    return start


@pytest.fixture
def serve(spawn, pytestconfig):
    """`serve(app, *flags, env={})` serves on a free port; `wait=False` returns at once.

    `under` is a command to put in front, such as `["prlimit", "--nofile=64"]`.
    """
    loop = pytestconfig.getoption("--loop")

    def start(*arguments, wait=True, under=(), env=None, **popen):
        address = [] if {"--port", "--uds", "--fd"} & set(arguments) else ["--port", 0]
        env = ({"SERVERY_LOOP": loop} if loop else {}) | (env or {})
        server = spawn(*under, *SERVERY, *arguments, *address, env=env, **popen)
        return server.listening() if wait else server

    return start


@pytest.fixture
def command(spawn):
    """`command(*arguments, env={})` runs servery to its end; the result also has `status`."""

    def run(*arguments, **options):
        finished = spawn(*SERVERY, *arguments, **options)
        finished.status = finished.wait()
        return finished

    return run


@pytest.fixture
def site(tmp_path):
    """TLS files in `tmp_path`: `serve(app, *site.flags)`, then `site.connect(server)`."""
    return Site(tmp_path)
