"""`receive()`, `send()` and the app's task: what frameworks rely on, and apps that go wrong."""

import sysconfig

import pytest

from exchange import MISTAKES
from http1 import Cut

DISCONNECT = {"type": "http.disconnect"}


@pytest.fixture
def server(serve):
    return serve("exchange:app")


def test_a_bodiless_request_is_one_message_then_a_wait_then_disconnects(server):
    only = {"type": "http.request", "body": "", "more_body": False}
    assert server.connect().get("/messages").json() == {"messages": [only], "parked": True}
    assert server.event("afterwards")["messages"] == [DISCONNECT, DISCONNECT]


def test_exactly_one_message_ends_a_body(server):
    messages = server.get("/messages", body=b"x" * 1_000_000).json()["messages"]
    assert [m["more_body"] for m in messages] == [True] * (len(messages) - 1) + [False]
    assert sum(len(m["body"]) for m in messages) == 1_000_000


def test_send_takes_its_message_however_that_is_written(server):
    response = server.get("/unusual-calls")
    assert (response.status, response.headers["x-listed"]) == (201, "yes")
    too_few, too_many = response.json()
    assert "missing 1 required" in too_few
    assert "2 were given" in too_many


def test_a_small_body_is_there_without_suspending(server):
    message = server.get("/ready-at-once", method="POST", body=b"small").json()
    assert message == {"type": "http.request", "body": "small", "more_body": False}


def test_a_cancelled_receive_gives_the_reason(server):
    assert server.get("/cancel-with-a-reason").json() == ["enough"]


def test_a_receive_that_is_stepped_by_hand_misses_no_news(server):
    connection = server.connect().start("/receive-by-hand", headers={"content-length": 4})
    server.event("stepped")
    connection.send(b"news")
    server.open("stepped")
    assert connection.response().body == b"news"


def test_a_task_that_is_cancelled_before_its_first_step_is_a_500(serve):
    server = serve("exchange:app", "--shutdown-timeout", 600)
    server.get("/cancel-the-next")
    assert server.get("/hello").status == 500
    assert server.stop() == 0


def test_a_cancelled_receive_loses_nothing(server):
    connection = server.connect().start("/cancelled-receive", headers={"content-length": 4})
    server.event("cancelled")
    connection.send(b"kept")
    server.open("cancelled")
    assert connection.response().body == b"kept"


def test_the_app_has_a_real_task_and_real_coroutines(server):
    assert server.get("/coroutines").text == "[True, True, True]"


def test_a_task_factory_sees_each_request(server):
    server.get("/task-factory")
    assert server.get("/hello").status == 200
    server.event("factory")


def test_the_garbage_collector_cannot_end_a_request(server):
    server.connect().start("/unreferenced")
    server.event("collected")
    assert "ended" not in server.story


@pytest.mark.parametrize(
    ("flags", "inherited"), [([], "on import"), (["--reset-contextvars"], None)]
)
def test_context_variables_do_not_leak_between_requests(serve, flags, inherited):
    connection = serve("exchange:app", *flags).connect()
    for body in (bytes(1_000_000), b""):
        assert connection.get("/context", body=body).json() == [None, inherited]


def test_an_app_that_never_suspends_cannot_starve_the_others(server):
    spinning = server.connect().start("/spin")
    server.event("spinning")
    assert server.get("/relieve").status == 200
    assert spinning.response().body == b"relieved"


def test_loose_but_legal_messages_are_accepted(server):
    response = server.get("/loose")
    assert response.body == b"view array"
    assert [value for name, value in response.fields if name == "set-cookie"] == ["b=2", "a=1"]
    assert ("transfer-encoding", "gzip") not in response.fields


def test_the_apps_header_list_is_left_alone(server):
    assert [server.get("/reused-headers").text for _ in range(2)] == ["1", "1"]


def test_send_raises_for_each_mistake_and_nothing_bad_leaves(server):
    for count, (name, messages) in enumerate(MISTAKES.items(), 1):
        connection = server.connect().start(f"/mistake?{name}")
        assert server.event("refused", count)["error"], name
        try:
            response = connection.response()
        except (Cut, ConnectionResetError):
            assert len(messages) > 1, f"{name} could still have had a 500"
        else:
            assert response.status == (200 if name == "after-the-end" else 500), name
            assert "set-cookie" not in response.headers
    assert server.stop() == 0
    assert "panicked" not in server.output


@pytest.mark.parametrize(
    ("target", "logged"),
    [
        ("/crash", r'(?s)basic\.py", line \d+, in crash.*RuntimeError: the handler crashed'),
        ("/exit", "SystemExit: 7"),
        ("/silent", "without .*response"),
    ],
)
def test_an_app_that_fails_before_its_response_gives_500(server, target, logged):
    connection = server.connect()
    response = connection.get(target)
    assert (response.status, response.text.strip()) == (500, "Internal Server Error")
    assert response.headers["connection"] == "close"
    assert connection.rest() == b""
    server.log(logged)
    assert server.get("/hello").status == 200


@pytest.mark.parametrize(
    ("how", "logged"), [("crash", "the stream crashed"), ("return", "without .*response")]
)
def test_an_app_that_fails_during_its_response_aborts_it(server, how, logged):
    connection = server.connect().start(f"/unfinished?{how}")
    response = connection.head()
    assert connection.chunk() == b"half"
    server.open("read")
    with pytest.raises((Cut, ConnectionResetError)):
        connection.body(response)
    server.log(logged)


def test_an_aborted_http_1_0_response_does_not_look_complete(server):
    connection = server.connect().start("/unfinished?crash", version="1.0")
    connection.head()
    assert connection.read(4) == b"half"
    server.open("read")
    with pytest.raises(ConnectionResetError):
        connection.rest()


def test_an_exception_after_the_response_is_only_logged(server):
    assert server.get("/crash-afterwards").body == b"ok"
    server.log("RuntimeError: crashed afterwards")


def test_a_waiting_app_hears_of_a_disconnect_and_may_still_send(server):
    connection = server.connect().start("/listen")
    server.event("listening")
    connection.close()
    assert server.event("heard")["message"] == DISCONNECT
    server.event("sent to nobody")
    assert server.stop() == 0
    assert "ERROR" not in server.output


def test_an_upload_cut_short_is_a_disconnect_and_no_error(server):
    connection = server.connect()
    connection.start("/echo", headers={"content-length": 10, "expect": "100-continue"})
    assert connection.head().status == 100
    connection.send(b"half")
    connection.close()
    server.event("disconnect")
    assert server.stop() == 0
    assert "ERROR" not in server.output


@pytest.mark.parametrize("route", ["hold", "after"])
def test_a_disconnect_does_not_cancel_the_app(server, route):
    leaving = server.connect().start(f"/{route}?work")
    server.event("work")
    leaving.close()
    server.get("/hello")
    server.open("work")
    assert server.stop() == 0
    assert "work cancelled" not in server.story
    assert ("work done" in server.story) == (route == "after")


def test_an_app_that_logs_to_uvicorns_logger_is_heard(server):
    server.get("/log")
    server.log("a word from the app")


def test_the_runtime_is_the_one_under_test(server, pytestconfig):
    assert server.get("/runtime").json() == {
        "loop": pytestconfig.getoption("--loop") or "uvloop",
        # Importing an extension that is not ready for free threading turns the GIL back on.
        "gil": not sysconfig.get_config_var("Py_GIL_DISABLED"),
    }


def test_a_client_far_behind_an_app_that_does_not_wait_is_cut_off(serve):
    server = serve("basic:app")
    connection = server.connect().start("/hasty")
    server.event("sent")
    server.log("64 MiB behind")
    with pytest.raises(Cut):
        connection.response()


def test_one_burst_may_be_larger_than_that(serve):
    server = serve("basic:app")
    connection = server.connect().start("/burst")
    server.event("sent")
    assert connection.response().body[:: 1 << 20] == bytes(range(100))
