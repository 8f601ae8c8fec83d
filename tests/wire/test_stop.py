"""The steps of a stop: delay, close, drain, cancel, shutdown and exit."""

import itertools
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from http1 import PATIENCE, Cut, request

MIB = 1 << 20
# Longer than any test waits, so an exit shows that the step ended with its work.
NEVER = 600
BRIEF = ["--shutdown-timeout", 0.1, "--cancel-timeout", 0.1, "--lifespan-timeout", 2]


@pytest.fixture
def server(serve):
    return serve("draining:app", "--shutdown-timeout", NEVER, "--cancel-timeout", NEVER)


def begin_stop(server):
    server.signal()
    server.event("stopping")


def hold(server):
    """A request that stays in flight until the gate `work` opens."""
    connection = server.connect().start("/hold?work")
    server.event("work")
    return connection


@pytest.mark.parametrize(
    ("number", "group"),
    [
        (signal.SIGTERM, False),
        (signal.SIGINT, False),
        (signal.SIGINT, True),
        (signal.SIGHUP, False),
    ],
)
def test_work_in_flight_finishes_before_shutdown(server, number, group):
    held = hold(server)
    assert server.get("/after?background").status == 200
    server.event("background")
    server.signal(number, group=group)
    server.event("stopping")

    server.open("work")
    response = held.response()
    assert (response.body, response.headers["connection"]) == (b"ok", "close")
    assert "shutdown" not in server.story
    server.open("background")
    assert server.wait() == 0
    assert server.story[-2:] == ["background done", "shutdown"]
    assert "Traceback" not in server.output


def test_sighup_stays_ignored_under_nohup(serve):
    server = serve("draining:app", under=["nohup"])
    server.signal(signal.SIGHUP)
    assert [server.get("/phase").json() for _ in range(3)] == ["running"] * 3


def test_an_app_that_takes_the_signal_cannot_prevent_a_stop(serve):
    assert serve("draining:takes_over_signals").stop() == 0


def test_an_app_that_takes_the_signal_while_serving_cannot_either(server):
    server.get("/take-signal")
    assert server.stop() == 0
    assert "own handler" in server.story


def test_an_app_that_cancels_every_task_gets_a_clean_stop(serve):
    server = serve("draining:app", "--lifespan", "off")
    assert server.get("/cancel-all").status == 200
    assert server.wait() == 0


def test_a_leftover_task_may_stop_the_loop_as_it_is_cancelled(server):
    server.get("/own-task")
    assert server.stop() == 0


def test_an_upgrade_that_nobody_took_holds_nothing_up(serve):
    server = serve("draining:agrees_to_anything", "--shutdown-timeout", NEVER)
    tunnel = server.connect().start("localhost:1", method="CONNECT")
    assert (tunnel.head().status, tunnel.rest()) == (200, b"")
    assert server.stop() == 0


def test_the_delay_serves_as_usual_while_health_fails(serve):
    server = serve("draining:app", "--drain-delay", NEVER, "--health-path", "/healthz")
    kept = server.connect()
    assert kept.get("/healthz").status == 200
    server.signal()
    while server.get("/healthz").status != 503:
        pass
    for response in (kept.get("/hello"), server.get("/hello")):
        assert (response.status, response.headers["connection"]) == (200, "close")
    assert server.story == ["startup"]
    assert server.stop() == 0
    assert server.story == ["startup", "stopping", "shutdown"]


def test_the_drain_follows_the_delay(serve):
    server = serve("draining:app", "--drain-delay", 0.2)
    assert server.stop() == 0
    assert server.story == ["startup", "stopping", "shutdown"]


def test_the_listener_closes_and_the_app_gets_notice(server):
    hold(server)
    stream = server.connect().start("/until-notice")
    response = stream.head()
    assert server.get("/phase").json() == "running"
    begin_stop(server)
    assert [event.get("phase") for event in server.events] == ["starting", None, "stopping"]
    assert stream.body(response).body == b"goodbye"
    with pytest.raises(ConnectionRefusedError):
        server.connect()


def test_requests_that_meet_the_drain_get_a_whole_503(serve):
    server = serve("draining:app", "--shutdown-timeout", NEVER, "--health-path", "/healthz")
    kept, uploading, probing, fresh = (server.connect() for _ in range(4))
    kept.get("/hello")
    hold(server)
    begin_stop(server)

    for response in (
        kept.get("/hold?called"),
        fresh.get("/hold?called"),
        uploading.get("/hold?called", method="POST", body=bytes(8 * MIB)),
    ):
        assert response.status == 503
        assert (response.headers["retry-after"], response.headers["connection"]) == ("5", "close")
    assert probing.get("/healthz").status == 503
    server.open("work")
    assert server.wait() == 0
    assert "called" not in server.story


@pytest.mark.parametrize("before", ["nothing", "a response", "a pipelined request"])
def test_a_half_sent_request_is_waited_for_and_answered(server, before):
    connection = server.connect()
    if before == "a response":
        connection.get("/hello")
    pipelined = request("/hello") if before == "a pipelined request" else b""
    connection.send(pipelined + request("/hold?called")[:20])
    if pipelined:
        connection.response()
    begin_stop(server)
    connection.send(request("/hold?called")[20:])
    assert connection.response().status == 503
    connection.close()
    assert server.wait() == 0


def test_an_admitted_upload_may_finish(server):
    connection = server.connect()
    connection.start("/echo", headers={"content-length": 4, "expect": "100-continue"})
    assert connection.head().status == 100
    begin_stop(server)
    connection.send(b"late")
    assert connection.response().body == b"late"
    assert server.wait() == 0


def test_a_request_in_the_backlog_is_answered(server):
    server.signal(signal.SIGSTOP)
    queued = [server.connect().start("/hello") for _ in range(100)]
    server.signal()
    server.signal(signal.SIGCONT)
    assert {connection.response().status for connection in queued} <= {200, 503}


def test_idle_and_silent_connections_hold_nothing_up(server):
    silent, idle = server.connect(), server.connect()
    idle.get("/hello")
    assert server.stop() == 0
    assert (silent.rest(), idle.rest()) == (b"", b"")


def test_a_stop_waits_for_a_response_that_only_the_kernel_holds(server):
    connection = server.connect(receive_buffer=4096).start("/bytes?30000")
    response = connection.head()
    idle = server.connect()
    idle.get("/hello")
    begin_stop(server)
    assert idle.rest() == b""
    # A closed socket would answer this with a reset, and drop what it had not sent.
    connection.start("/hello")
    assert len(connection.body(response).body) == 30000
    assert connection.response().status == 503
    assert server.wait() == 0


def test_a_slow_reader_gets_all_that_the_app_sent(server):
    connection = server.connect().start(f"/bytes?{32 * MIB}")
    response = connection.head()
    begin_stop(server)
    assert len(connection.body(response).body) == 32 * MIB
    assert server.wait() == 0


def test_what_outlasts_the_drain_is_named_cut_and_cleaned_up(serve):
    server = serve("draining:app", "--shutdown-timeout", 0.2, "--cancel-timeout", NEVER)
    connection = server.connect().start("/endless", method="PUT")
    response = connection.head()
    assert connection.chunk() == b"first"
    assert server.stop() == 0

    with pytest.raises((Cut, ConnectionResetError)):
        connection.body(response)
    assert server.story[-2:] == ["cleaned up", "shutdown"]
    assert server.event("cleaned up")["message"] == {"type": "http.disconnect"}
    server.log(r"Cancelling PUT /endless after [\d.]+s, at .*draining\.py:\d+ in wait_for_ever")


def test_a_request_cancelled_before_its_response_is_no_success(serve):
    server = serve("draining:app", "--shutdown-timeout", 0, "--cancel-timeout", NEVER)
    held = hold(server)
    assert server.stop() == 0
    assert server.story[-2:] == ["work cancelled", "shutdown"]
    assert not held.rest().startswith(b"HTTP/1.1 2")


def test_a_task_that_ignores_cancellation_cannot_prevent_shutdown(serve):
    server = serve("draining:app", *BRIEF)
    server.connect().start("/stubborn")
    server.event("stubborn")
    assert server.stop() in (0, 1)
    assert server.story.index("ignored") < server.story.index("shutdown")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_second_signal_skips_to_cancelling(server, number):
    hold(server)
    begin_stop(server)
    server.signal(number)
    assert server.wait() == 0
    assert server.story[-2:] == ["work cancelled", "shutdown"]


def test_a_third_signal_exits_at_once(server):
    server.connect().start("/stubborn")
    server.event("stubborn")
    begin_stop(server)
    server.signal()
    server.event("ignored")
    assert server.stop() == 1
    assert "shutdown" not in server.story


def test_background_jobs_are_waited_for_even_if_begun_in_the_drain(server):
    assert server.get("/job?early").status == 200
    late = server.connect().start("/late-job?last")
    server.event("late")
    begin_stop(server)
    for gate, then in [("early", "early done"), ("late", "last"), ("last", "shutdown")]:
        assert "shutdown" not in server.story
        server.open(gate)
        server.event(then)
    assert late.response().status == 200
    assert server.wait() == 0
    assert server.story[-2:] == ["last done", "shutdown"]


def test_a_background_job_is_reported_when_it_fails_or_is_cancelled(serve):
    server = serve("draining:app", "--shutdown-timeout", 0.1, "--cancel-timeout", NEVER)
    server.open("doomed")
    server.get("/job?doomed")
    server.log("RuntimeError: the job crashed")
    server.get("/job?slow")
    server.event("slow")
    assert server.stop() == 0
    assert server.story[-2:] == ["slow cancelled", "shutdown"]
    server.log(r"(?i)cancel.*send_the_newsletter")


def test_atexit_functions_run(server):
    server.get("/at-exit")
    assert server.stop() == 0
    assert server.story[-2:] == ["shutdown", "atexit"]


@pytest.mark.parametrize("target", ["/thread", "/executor", "/at-exit?linger"])
def test_what_outlasts_the_exit_is_named(serve, target):
    server = serve("draining:app", *BRIEF)
    server.get(target)
    assert server.stop() == 1
    assert "shutdown" in server.story
    assert "in linger" in server.stderr


@pytest.mark.parametrize("way", ["block", "hold_gil"])
def test_a_blocked_loop_cannot_outlast_the_stop(serve, way):
    server = serve("draining:app", *BRIEF, "--stall-warning", NEVER, "--stall-limit", NEVER)
    server.get(f"/block-afterwards?{way}")
    server.event("blocked")
    assert server.stop() == 1
    assert "in crunch_numbers" in server.stderr


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("--stops")))


def test_a_stop_under_load_loses_nothing_that_the_app_began(server, seed):
    numbers, answered = itertools.count(), []
    moment, enough = random.Random(seed).randrange(20, 200), threading.Event()

    def client(reuse):
        try:
            connection = server.connect()
            while (response := connection.get(f"/counted?{next(numbers)}")).status == 200:
                answered.append(response.text)
                if len(answered) >= moment:
                    enough.set()
                if not reuse or "connection" in response.headers:
                    connection.close()
                    connection = server.connect()
            connection.close()
        except (ConnectionError, Cut):
            # Fair only if the app never saw the request, which the ledger will tell.
            pass

    with ThreadPoolExecutor(8) as pool:
        clients = pool.map(client, [True, False] * 4)
        assert enough.wait(PATIENCE)
        assert server.stop() == 0
        list(clients)
    ledger = server.event("shutdown")
    assert sorted(ledger["called"]) == sorted(answered) == sorted(ledger["finished"])
