"""HTTP/1.0 and 1.1 on the wire: framing, reuse, and streaming both ways."""

import contextlib
import random
import resource
import socket
from pathlib import Path

import pytest

from http1 import chunked, request

CHUNKED = {"transfer-encoding": "chunked"}
EXPECT = {"expect": "100-continue", "content-length": 5}
MIB = 1 << 20


@pytest.fixture
def server(serve):
    return serve("exchange:app")


def test_a_response_has_the_default_headers_and_an_access_line(server):
    response = server.get("/hello?x=1")
    assert (response.version, response.status, response.body) == ("HTTP/1.1", 200, b"Hello, world!")
    assert sorted(name for name, _ in response.fields) == ["content-length", "date", "server"]
    assert response.headers["server"] == "servery"
    server.log(r"GET /hello\?x=1.*200")


def test_default_headers_can_be_changed(serve):
    server = serve("basic:app", "--no-server-header", "--no-date-header", "--header", "X-Via:a:b")
    assert server.get("/hello").headers == {"content-length": "13", "x-via": "a:b"}


def test_bodies_arrive_whole_in_either_framing(server):
    connection = server.connect()
    for size in (0, 1, 65_536, 3 * MIB + 1):
        body = random.Random(size).randbytes(size)
        assert connection.get("/echo", method="POST", body=body).body == body
    pieces = b"3;note=x\r\none\r\n" + chunked(b"two") + b"0\r\nx-trailer: 1\r\n\r\n"
    assert connection.get("/echo", method="POST", headers=CHUNKED, body=pieces).body == b"onetwo"


def test_both_directions_stream_at_once(server):
    connection = server.connect().start("/relay", method="POST", headers=CHUNKED)
    assert connection.head().status == 200
    for word in (b"ping", b"pong", b""):
        connection.send(chunked(word))
        assert connection.chunk() == word


def test_the_head_leaves_before_any_body_exists(server):
    assert server.connect().start("/head-only?body").head().status == 200


def test_pipelined_requests_are_answered_in_order(server):
    connection = server.connect()
    connection.send(request("/hold?first") + request("/echo", body=b"second") + request("/bytes?3"))
    server.event("first")
    server.open("first")
    assert [connection.response().body for _ in range(3)] == [b"ok", b"second", b"xxx"]


def test_large_responses_are_whole_among_many_small_ones(server):
    connection = server.connect()
    for size in (5000, 65_537, 3_000_000):
        assert [connection.get("/bytes?3").body for _ in range(20)] == [b"xxx"] * 20
        body = random.Random(size).randbytes(size)
        assert connection.get("/echo", body=body).body == body


def test_nothing_is_lost_between_requests_in_a_crowd(server):
    crowd = [server.connect() for _ in range(600)]
    assert all(connection.get("/bytes?1").body == b"x" for connection in crowd)
    last = request("/echo", body=b"last")
    crowd[0].send(request("/bytes?2") * 40 + request("/bytes?3000000") + last[:20])
    assert [len(crowd[0].response().body) for _ in range(41)] == [2] * 40 + [3_000_000]
    crowd[0].send(last[20:] + b"\r\n")
    assert crowd[0].response().body == b"last"
    assert crowd[0].get("/bytes?1").body == b"x"


def test_half_a_head_behind_a_request_has_the_heads_timeout(serve):
    server = serve("basic:app", "--timeout-keep-alive", 0.1, "--timeout-request-head", 1)
    connection = server.connect()
    connection.send(request("/hello") + request("/hello")[:20])
    assert [connection.response().status for _ in range(2)] == [200, 408]


def test_a_request_may_arrive_a_byte_at_a_time(server):
    connection = server.connect()
    for byte in request("/echo", method="POST", body=b"slow"):
        connection.send(bytes([byte]))
    assert connection.response().body == b"slow"


def test_work_after_a_response_does_not_hold_up_the_next_request(server):
    connection = server.connect()
    assert connection.get("/after?work").status == 200
    assert connection.get("/hello").status == 200


def test_either_side_can_ask_to_close(server):
    asking = server.connect()
    assert asking.get("/hello", headers={"connection": "close"}).status == 200
    assert asking.rest() == b""

    told = server.connect()
    assert told.get("/own-headers").headers["content-encoding"] == "br"
    assert told.rest() == b""


def test_http_1_0_needs_no_host_and_gets_no_chunks(server):
    connection = server.connect()
    connection.send(b"GET / HTTP/1.0\r\n\r\n")
    assert connection.response().json()["http_version"] == "1.0"
    assert connection.rest() == b""

    server.open("open")
    streamed = server.get("/stream?open", version="1.0")
    assert "transfer-encoding" not in streamed.headers
    assert streamed.body == b"firstlast"


@pytest.mark.parametrize(("target", "length"), [("/hello", "13"), ("/length-only", "5")])
def test_head_keeps_the_length_and_drops_the_body(server, target, length):
    connection = server.connect()
    assert connection.get(target, method="HEAD").headers["content-length"] == length
    assert connection.get("/bytes?1").body == b"x"
    assert server.stop() == 0
    assert "Traceback" not in server.output


@pytest.mark.parametrize(("method", "status"), [("GET", 204), ("GET", 304), ("HEAD", 200)])
def test_a_bodiless_response_is_not_framed(server, method, status):
    connection = server.connect()
    response = connection.get(f"/status?{status}", method=method)
    assert response.status == status
    assert not {"transfer-encoding", "content-length"} & set(response.headers)
    server.event("sent")
    assert connection.get("/bytes?1").body == b"x"


def test_an_empty_last_message_may_follow_the_whole_length(server):
    assert server.connect().get("/trailing-message").body == b"hello"
    server.open("read")
    server.event("sent")


def test_100_continue_waits_for_the_first_receive(server):
    connection = server.connect().start("/read-later?read", method="POST", headers=EXPECT)
    server.event("read")
    assert server.get("/hello").status == 200
    connection.socket.setblocking(False)
    with pytest.raises(BlockingIOError):
        connection.socket.recv(1, socket.MSG_PEEK)
    connection.socket.setblocking(True)

    server.open("read")
    assert connection.head().status == 100
    connection.send(b"hello")
    assert connection.response().json() == 5


def test_an_app_that_refuses_unread_sends_no_100(server):
    assert server.get("/refuse", method="POST", headers=EXPECT).status == 401


def test_an_offer_to_upgrade_to_h2c_is_ignored(server):
    connection = server.connect()
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": ""}
    body = chunked(b"whole") + b"0\r\n\r\n"
    assert (
        connection.get("/echo", method="POST", headers=offer | CHUNKED, body=body).text == "whole"
    )
    assert connection.get("/hello").status == 200


def test_malformed_requests_are_refused_and_closed(server):
    post = b"POST /echo HTTP/1.1\r\nhost: a\r\n"
    for sent, statuses in [
        (b"nonsense\r\n\r\n", {400}),
        (b"GET / HTTP/1.1\r\n\r\n", {400}),
        (b"GET / HTTP/1.1\r\nhost: a\r\nhost: b\r\n\r\n", {400}),
        (b"GET / HTTP/1.1\r\nhost: a\r\nname : value\r\n\r\n", {400}),
        (post + b"content-length: 1\r\ncontent-length: 2\r\n\r\nab", {400}),
        (post + b"content-length: -1\r\n\r\n", {400}),
        (post + b"transfer-encoding: gzip\r\n\r\n", {400, 501}),
        (post + b"transfer-encoding: gzip, chunked\r\n\r\n0\r\n\r\n", {400, 501}),
    ]:
        connection = server.connect()
        connection.send(sent + request("/hello"))
        assert connection.response().status in statuses, sent
        assert connection.rest() == b"", sent


@pytest.mark.parametrize("target", ["/hello?count>3", '/hello?name="Ag"', "/`hello`"])
def test_a_url_that_needs_percent_encoding_is_refused_with_the_remedy(serve, target):
    server = serve("exchange:app")
    assert server.get(target).status == 400
    server.log("must percent-encode")


def test_a_length_beside_chunking_ends_the_connection(server):
    connection = server.connect()
    connection.start("/echo", headers={"content-length": 3} | CHUNKED, body=b"0\r\n\r\n")
    connection.start("/hello")
    assert connection.response().body != b"Hello, world!"
    assert connection.rest() == b""


def test_a_broken_chunk_never_looks_like_a_whole_body(server):
    server.connect().start("/echo", method="POST", headers=CHUNKED, body=chunked(b"a") + b"zz\r\n")
    server.event("disconnect")


def settled(reading):
    """The value of `reading()` once it has stopped changing."""
    readings = [None, None, reading()]
    while len(set(readings[-3:])) > 1:
        readings.append(reading())
    return readings[-1]


def test_send_waits_for_a_client_that_does_not_read(server):
    connection = server.connect().start(f"/flood?{64 * MIB}")
    response = connection.head()
    assert settled(lambda: server.get("/sent").json()) < 32 * MIB
    assert len(connection.body(response).body) == 64 * MIB


def test_large_responses_are_not_kept_once_sent(serve):
    server = serve("basic:app")
    connection = server.connect()

    def resident_after(responses):
        for _ in range(responses):
            assert len(connection.get(f"/bytes?{4 * MIB}").body) == 4 * MIB
        return (
            int(Path(f"/proc/{server.pid}/statm").read_text().split()[1]) * resource.getpagesize()
        )

    warm = resident_after(10)
    # A quarter of what is sent: far above the allocators' slack, and far below a leak.
    assert resident_after(100) - warm < 100 * MIB


def test_an_upload_waits_for_an_app_that_does_not_read(server):
    upload = server.connect().start("/read-later?read", headers={"content-length": 64 * MIB})
    left = memoryview(bytes(64 * MIB))

    def push():
        nonlocal left
        with contextlib.suppress(BlockingIOError):
            left = left[upload.socket.send(left) :]
        server.get("/hello")
        return len(left)

    upload.socket.setblocking(False)
    assert settled(push) > 32 * MIB
    upload.socket.setblocking(True)
    server.open("read")
    upload.send(left)
    assert upload.response().json() == 64 * MIB


def test_a_client_that_ends_its_input_with_its_request_gets_a_prompt_answer(server):
    def answer():
        with server.connect() as connection:
            # Corked, so that the request and the end arrive in one segment.
            connection.socket.send(request("/hello"), socket.MSG_MORE)
            connection.socket.shutdown(socket.SHUT_WR)
            return connection.rest()

    # A busy machine can make any one answer late.
    assert any(answer().endswith(b"Hello, world!") for _ in range(100))


def test_each_request_that_is_pipelined_before_the_end_of_input_has_its_time(server):
    def answers():
        with server.connect() as connection:
            connection.socket.send(request("/nap?0.01") * 20, socket.MSG_MORE)
            connection.socket.shutdown(socket.SHUT_WR)
            return connection.rest().count(b"HTTP/1.1 200")

    assert any(answers() == 20 for _ in range(100))


def test_a_body_in_many_tiny_chunks_arrives_whole(server):
    body = bytes(range(100))
    upload = server.connect().start(
        "/echo", headers=CHUNKED, body=b"".join(chunked(bytes([b])) for b in body) + chunked(b"")
    )
    assert upload.response().body == body
