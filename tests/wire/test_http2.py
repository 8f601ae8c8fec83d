"""HTTP/2: what the app sees, framing, flow control, resets, limits and stops."""

import contextlib
import random
import signal
import subprocess

import pytest

from http1 import Cut
from http2 import WINDOW, Client

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


@pytest.fixture
def server(serve):
    return serve("streams:app", "--shutdown-timeout", 600)


@pytest.fixture
def client(server):
    return Client(server.connect())


def test_a_204_promises_no_length(serve):
    response = Client(serve("exchange:app").connect()).get("/no-content")
    assert (response.status, response.headers.get("content-length")) == (204, None)


def test_the_app_sees_host_first_and_one_cookie(client):
    fields = [("x-a", "1"), ("cookie", "a=1"), ("cookie", "b=2"), ("x-a", "2"), ("cookie", "c=3")]
    response = client.get("/caf%C3%A9?q=1", headers=fields)
    scope = response.json()
    assert (scope["http_version"], scope["scheme"]) == ("2", "http")
    assert (scope["path"], scope["raw_path"], scope["query_string"]) == (
        "/café",
        "/caf%C3%A9",
        "q=1",
    )
    assert scope["headers"][0] == ["host", "example.test"]
    assert sorted(scope["headers"][1:]) == [["cookie", "a=1; b=2; c=3"], ["x-a", "1"], ["x-a", "2"]]
    assert response.headers["server"] == "servery" and "date" in response.headers


def test_the_authority_replaces_a_host_header(client):
    headers = client.get(headers=[("host", "example.test")]).json()["headers"]
    assert headers == [["host", "example.test"]]


def test_alpn_chooses_it_over_tls(serve, site):
    with site.connect(serve("basic:app", *site.flags), site.context("h2")) as connection:
        scope = Client(connection).get().json()
    assert (scope["http_version"], scope["scheme"]) == ("2", "https")


def test_a_preface_may_arrive_in_pieces(server):
    connection = server.connect()
    for byte in PREFACE:
        connection.send(bytes([byte]))
        assert server.get("/hello").status == 200
    settings = 4
    assert connection.read(9)[3] == settings


def test_it_can_be_turned_off(serve):
    connection = serve("basic:app", "--no-http2").connect()
    connection.send(PREFACE)
    with contextlib.suppress(ConnectionResetError):
        answer = connection.rest()
        assert answer == b"" or answer.startswith(b"HTTP/1.1 ")


def test_head_204_and_304_have_no_body(client):
    head = client.get("/hello", method="HEAD")
    assert (head.headers["content-length"], head.body) == ("13", b"")
    for status, body in ((200, b"body"), (204, b""), (304, b"")):
        response = client.get(f"/status?{status}")
        assert (response.status, response.body) == (status, body)
        assert not {"connection", "transfer-encoding"} & set(response.headers)


@pytest.mark.parametrize("length", [6, 10])
def test_a_response_of_the_wrong_length_raises_and_never_looks_whole(server, client, length):
    stream = client.finish(client.start(f"/claim?{length}"))
    assert stream.reset or stream.response.status == 500
    assert "content-length" in server.event("error")["text"].lower()
    assert client.get("/claim?8").body == b"12345678"


def test_a_request_shorter_than_its_length_is_a_disconnect(server, client):
    stream = client.start("/echo", method="POST", headers=[("content-length", "9")], end=False)
    client.get("/hello")
    client.send(stream, b"short")
    assert client.finish(stream).reset
    server.event("disconnect")


def test_a_large_body_goes_both_ways(client):
    body = random.Random(4).randbytes(5 << 20)
    stream = client.start("/echo", method="POST", end=False)
    client.send(stream, body)
    assert client.response(stream).body == body


def test_trailers_go_to_a_client_that_takes_them(server, client):
    assert "http.response.trailers" in client.get().json()["extensions"]
    expected = (b"body", [("x-sum", "7"), ("x-time", "1")])
    for get in (client.get, server.get):
        response = get("/trailers", headers=[("te", "trailers")])
        assert (response.body, response.trailers) == expected
        response = get("/trailers")
        assert (response.body, response.trailers) == (b"body", [])


def test_a_crash_ends_only_its_own_stream(server, client):
    assert client.get("/crash").status == 500
    stream = client.start("/break-off")
    client.until(lambda: client.streams[stream].response)
    server.open("break")
    assert not client.finish(stream).ended
    assert client.get("/hello").status == 200


@pytest.mark.parametrize("leave", ["reset", "close"])
def test_leaving_is_a_disconnect(server, client, leave):
    stream = client.start("/events")
    client.until(lambda: client.streams[stream].response)
    client.reset(stream) if leave == "reset" else client.connection.close()
    server.event("http.disconnect")


def test_a_reset_upload_never_looks_whole(server, client):
    for count, code in enumerate((0, 8), 1):
        stream = client.start("/echo", method="POST", end=False)
        client.send(stream, b"half", end=False)
        client.get("/hello")
        client.h2.reset_stream(stream, code)
        client.sync()
        server.event("disconnect", count)


def test_a_stalled_download_does_not_stall_the_connection(client):
    stalled = client.start("/bytes?5000000")
    client.stalled.add(stalled)
    state = client.streams[stalled]
    client.until(lambda: state.response and len(state.response.body) == WINDOW)
    assert len(client.get("/bytes?1000000").body) == 1_000_000
    client.resume(stalled)
    assert len(client.response(stalled).body) == 5_000_000


def test_an_unread_upload_does_not_stall_the_connection(server, client):
    unread, sent = client.start("/slow-reader?read", method="POST", end=False), 0
    while client.h2.local_flow_control_window(unread) >= 16384:
        client.send(unread, bytes(16384), end=False)
        client.sync()
        sent += 16384
        assert sent < 32 << 20
    other = client.start("/echo", method="POST", end=False)
    client.send(other, bytes(2 << 20))
    assert len(client.response(other).body) == 2 << 20
    server.open("read")
    client.send(unread, b"")
    assert client.response(unread).json() == sent


def test_an_upload_that_goes_on_after_its_answer_is_reset_without_error(client):
    stream = client.start("/hello", method="POST", end=False)
    assert client.response(stream).status == 200
    client.until(lambda: client.streams[stream].reset is not None)
    assert client.streams[stream].reset == 0


def test_a_download_that_makes_no_progress_is_given_up(serve):
    client = Client(serve("basic:app", "--timeout-progress", 0.2).connect())
    client.stalled.add(stream := client.start("/bytes?5000000"))
    with contextlib.suppress(Cut):
        client.finish(stream)
    assert not client.streams[stream].ended


def test_so_is_one_that_finds_its_window_shut_after_a_pause(serve):
    brief = ["--timeout-progress", 0.2, "--timeout-request-head", 3, "--timeout-keep-alive", 3]
    server = serve("exchange:app", *brief)
    client = Client(server.connect())
    client.stalled.add(stream := client.start("/fill-the-window?3.2"))
    client.until_closed()
    assert len(client.streams[stream].response.body) == WINDOW
    assert not client.streams[stream].ended


def test_resets_cannot_pile_up_app_tasks(server, client):
    with contextlib.suppress(Cut, ConnectionError):
        for _ in range(100):
            streams = [client.start("/hold?work") for _ in range(10)]
            client.get("/hello")
            for stream in streams:
                if not client.streams[stream].ended and client.streams[stream].reset is None:
                    client.reset(stream)
    assert server.get("/hello").status == 200
    assert 10 <= server.story.count("work") <= 3 * client.h2.remote_settings.max_concurrent_streams


def test_the_limits_are_those_of_http1(serve):
    client = Client(serve("basic:app", "--limit-request-body", 10).connect())
    assert client.get("/hello", headers=[("x-big", "a" * 60_000)]).status == 200
    assert (
        client.get("/echo", method="POST", headers=[("content-length", "11")], end=False).status
        == 413
    )
    assert client.get("/hello", headers=[("x-big", "a" * 70_000)]).status == 431


def test_idle_and_silent_connections_time_out(serve):
    server = serve("basic:app", "--timeout-keep-alive", 2, "--timeout-request-head", 2)
    busy = Client(server.connect())
    stream = busy.start("/hold?work")
    idle, silent = Client(server.connect()), server.connect()
    assert idle.get("/hello").status == 200
    silent.send(PREFACE)
    idle.until_closed()
    assert idle.goaway == 0
    silent.rest()
    server.open("work")
    assert busy.response(stream).status == 200


def test_a_stop_sends_goaway_and_finishes_open_streams(server, client):
    held, download = client.start("/hold?work"), client.start("/bytes?3000000")
    client.stalled.add(download)
    server.event("work")
    state = client.streams[download]
    client.until(lambda: state.response and len(state.response.body) == WINDOW)
    server.signal()
    client.until(lambda: client.goaway is not None)
    server.open("work")
    assert (client.goaway, client.response(held).status) == (0, 200)
    client.resume(download)
    assert len(client.response(download).body) == 3_000_000
    assert server.wait() == 0


def test_a_stop_waits_for_output_that_only_the_kernel_holds(server):
    client, witness = Client(server.connect(receive_buffer=4096)), Client(server.connect())
    stream = client.start("/noted-bytes?60000")
    server.event("sent")
    server.signal()
    witness.until(lambda: witness.goaway is not None)
    with pytest.raises(subprocess.TimeoutExpired):
        server.process.wait(1)
    assert len(client.response(stream).body) == 60_000
    assert server.wait() == 0


def test_a_stream_that_crosses_the_goaway_gets_a_whole_503(server, client):
    client.start("/hold?work")
    server.event("work")
    witness = Client(server.connect())
    server.signal()
    witness.until(lambda: witness.goaway is not None)
    response = client.get("/hello")
    assert (response.status, response.headers["retry-after"]) == (503, "5")


def test_clients_that_ignore_the_goaway_do_not_hold_up_a_stop(server, client):
    assert client.get("/hello").status == 200
    server.connect().send(PREFACE)
    Client(server.connect())
    assert server.stop() == 0


def test_a_cancelled_stream_never_looks_whole(serve):
    server = serve("basic:app", "--shutdown-timeout", 0.1)
    client = Client(server.connect())
    stream = client.start("/stream?never")
    server.event("never")
    server.signal()
    client.until_closed()
    assert client.streams[stream].response.body == b"first"
    assert not client.streams[stream].ended
    assert server.wait() == 0


def test_a_replaced_worker_finishes_its_streams(serve):
    server = serve("basic:app", "--workers", 1)
    client = Client(server.connect())
    stream = client.start("/hold?work")
    server.event("work")
    server.signal(signal.SIGHUP)
    client.until(lambda: client.goaway is not None)
    server.open("work")
    assert client.response(stream).status == 200
