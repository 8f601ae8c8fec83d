"""What servery changes in the interpreter: the collector's threshold, and the blocks for frames."""

import sys
import sysconfig

import pytest

generational = pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="that collector paces itself"
)

APP = """
import asyncio, gc, sys, threading
import basic, probe

DEFAULT = gc.get_threshold()[0]
app, kept = basic.app, []

def young_runs():
    return sum(generation["collections"] for generation in gc.get_stats()[:2])

def waves():
    '''Objects that live a while and are no garbage, as those of a batch of requests.'''
    before = young_runs()
    for _ in range(100):
        [[] for _ in range(6000)]
    return young_runs() - before

def litter():
    before = young_runs()
    for _ in range(100_000):
        cycle = []
        cycle.append(cycle)
    return young_runs() - before

def hoard():
    kept.extend([] for _ in range(1_500_000))

def collect():
    for _ in range(30):
        gc.collect(0)

def tune():
    gc.set_threshold(1234)

def descend(depth=500):
    return depth and depth + descend(depth - 1)

def threads():
    sums, together = [], threading.Barrier(100)
    def work():
        together.wait()
        sums.extend(descend() for _ in range(20))
    crowd = [threading.Thread(target=work) for _ in range(100)]
    [thread.start() for thread in crowd]
    [thread.join() for thread in crowd]
    return sums

@basic.route
async def do(name, receive, send):
    result = globals()[name]()
    await probe.reply(send, {"result": result, "room": gc.get_threshold()[0] - DEFAULT})
"""


@pytest.fixture(autouse=True)
def app(tmp_path):
    (tmp_path / "main.py").write_text(APP)


def hold(server, count):
    for _ in range(count):
        server.connect().start("/hold?work")
    server.event("work", count)


@generational
def test_waiting_requests_do_not_keep_the_collector_running(serve):
    server = serve("main:app")
    alone = server.get("/do?waves").json()["result"]
    hold(server, 40)
    assert server.get("/do?waves").json()["result"] < alone / 5


@generational
def test_the_room_is_bounded_and_garbage_takes_it_away(serve):
    server = serve("main:app")
    assert server.get("/do?hoard").json()["room"] <= 256
    alone = server.get("/do?litter").json()["result"]
    hold(server, 100)
    assert server.get("/do?hoard").json()["room"] == 20_000
    littered = server.get("/do?litter").json()
    assert littered["room"] == 0
    assert littered["result"] > alone / 2
    assert server.get("/do?collect").json()["room"] == 0


@generational
def test_the_room_goes_when_the_requests_have_gone(serve):
    server = serve("main:app")
    hold(server, 100)
    assert server.get("/do?hoard").json()["room"] == 20_000
    server.open("work")
    connection = server.connect()
    for _ in range(200):
        connection.get("/hello")
    assert connection.get("/do?young_runs").json()["room"] <= 256


@pytest.mark.parametrize("at_import", [True, False])
def test_a_threshold_of_the_apps_own_stays(serve, tmp_path, at_import):
    (tmp_path / "main.py").write_text(APP + "tune()" * at_import)
    server = serve("main:app")
    hold(server, 40)
    chosen = server.get("/do?tune").json()["room"]
    assert server.get("/do?hoard").json()["room"] == chosen


def test_a_script_gets_its_collector_back(spawn):
    script = """
import gc, main, servery
before = gc.get_threshold(), list(gc.callbacks)
servery.run(main.app, port=0, shutdown_timeout=0)
assert (gc.get_threshold(), gc.callbacks) == before
"""
    server = spawn(sys.executable, "-c", script).listening()
    hold(server, 40)
    server.get("/do?hoard")
    assert server.stop() == 0


def test_threads_that_come_and_go_keep_their_frames_apart(serve):
    server = serve("main:app")
    for _ in range(3):
        assert server.get("/do?threads").json()["result"] == [sum(range(501))] * 2000
