"""The ASGI WebSocket exchange: handshakes, messages, closes and stops."""

import json
import random
import signal
import subprocess
from socket import MSG_PEEK
from urllib.parse import quote

import pytest

from http1 import request
from ws import ACCEPT, BINARY, CLOSE, HANDSHAKE, PING, PONG, TEXT, WebSocket, close_frame, frame

ACCEPTED = {"type": "websocket.accept"}
CLOSED = {"type": "websocket.close"}
DENIED = {"type": "websocket.http.response.start", "status": 401, "headers": [["x-why", "no"]]}


@pytest.fixture
def server(serve):
    return serve("sockets:app", "--shutdown-timeout", 60)


def script(*messages):
    return "/script?" + quote(json.dumps(messages))


def disconnect(server):
    event = server.event("disconnect")
    return event["code"], event["reason"]


def test_the_scope_describes_the_handshake(serve):
    server = serve("sockets:app", "--root-path", "/api")
    connection = server.connect()
    WebSocket(connection, "/%73how?a=%20", {"sec-websocket-protocol": "chat, v2.json"})
    scope = server.event("scope")
    assert scope["asgi"] == {"version": "3.0", "spec_version": "2.4"}
    assert (scope["type"], scope["scheme"], scope["http_version"]) == ("websocket", "ws", "1.1")
    assert (scope["path"], scope["raw_path"]) == ("/api/show", "/api/%73how")
    assert (scope["query_string"], scope["subprotocols"]) == ("a=%20", ["chat", "v2.json"])
    assert scope["client"] == list(connection.socket.getsockname())
    assert scope["server"] == [server.host, server.port]
    assert ["upgrade", "websocket"] in scope["headers"]
    assert scope["extensions"] == {"websocket.http.response": {}}
    assert "method" not in scope


def test_each_socket_has_its_own_state_and_honours_proxy_headers(server):
    forwarded = {"x-forwarded-proto": "https", "x-forwarded-for": "192.0.2.7"}
    for count in (1, 2):
        assert WebSocket(server.connect(), "/show", forwarded).closed() == (1000, "")
        scope = server.event("scope", count)
        assert scope["state"] == {"visits": 0}
        assert (scope["scheme"], scope["client"][0]) == ("wss", "192.0.2.7")


def test_accept_carries_a_subprotocol_and_headers(server):
    cookies = [["set-cookie", "a=1"], ["Set-Cookie", "b=2"], ["content-length", "5"]]
    target = script(ACCEPTED | {"subprotocol": "chat", "headers": cookies})
    response = WebSocket(server.connect(), target, {"sec-websocket-protocol": "chat"}).response
    assert response.headers["sec-websocket-accept"] == ACCEPT
    assert response.headers["sec-websocket-protocol"] == "chat"
    assert (response.headers["connection"], response.headers["server"]) == ("Upgrade", "servery")
    assert [value for name, value in response.fields if name == "set-cookie"] == ["a=1", "b=2"]
    assert "content-length" not in response.headers


def test_bad_handshakes_never_reach_the_app(server):
    def attempt(changes, **parts):
        response = server.get("/undecided", headers=HANDSHAKE | changes, **parts)
        return response.status, response.text

    assert attempt({"sec-websocket-key": "short"})[0] == 400
    assert attempt({}, method="POST") == attempt({}, version="1.0")
    assert "GET request over HTTP/1.1" in attempt({}, method="POST")[1]
    assert attempt({"sec-websocket-version": "8"})[0] == 426
    assert "called" not in server.story
    spelled_otherwise = {"connection": "keep-alive, upgrade", "upgrade": "WebSocket"}
    assert WebSocket(server.connect(), headers=spelled_otherwise).echoes()


def test_closing_before_accept_is_a_403(server):
    assert server.get(script(CLOSED | {"code": 403}), headers=HANDSHAKE).status == 403
    assert disconnect(server)[0] == 1006


def test_the_app_can_deny_with_its_own_response(server):
    body = {"type": "websocket.http.response.body"}
    target = script(DENIED, body | {"body": "go ", "more_body": True}, body | {"body": "away"})
    response = server.get(target, headers=HANDSHAKE)
    assert (response.status, response.headers["x-why"], response.text) == (401, "no", "go away")
    assert disconnect(server)[0] == 1006
    assert server.stop() == 0
    assert "ERROR" not in server.output


@pytest.mark.parametrize("ending", ["crash", "return"])
def test_an_app_that_ends_before_accept_gives_500(server, ending):
    assert server.get(script(ending), headers=HANDSHAKE).status == 500
    server.log("the handler crashed" if ending == "crash" else "returned without")


@pytest.mark.parametrize(("ending", "code"), [("crash", 1011), ("return", 1000)])
def test_an_app_that_ends_after_accept_closes_after_its_messages(server, ending, code):
    last = {"type": "websocket.send", "text": "last", "bytes": None}
    socket = WebSocket(server.connect(), script(ACCEPTED, last, ending))
    assert socket.receive() == (TEXT, b"last")
    assert socket.closed() == (code, "")


def test_messages_of_every_size_come_back_whole(server):
    socket, noise = WebSocket(server.connect()), random.Random(1)
    for size in (0, 1, 125, 126, 4097, 16384, 65535, 65536, 2 << 20, (5 << 20) + 3):
        for message in ((BINARY, noise.randbytes(size)), (TEXT, "é".encode() * (size // 2))):
            socket.send(frame(*message))
            assert socket.receive() == message


def test_a_frame_sent_with_the_handshake_is_kept(server):
    connection = server.connect()
    connection.send(request("/echo", headers=HANDSHAKE) + frame(TEXT, b"early"))
    assert connection.head().status == 101
    assert connection.read(7) == b"\x81\x05early"


def test_cancelling_a_receive_loses_no_message(server):
    socket = WebSocket(server.connect(), "/impatient")
    for number in range(200):
        socket.send(frame(TEXT, b"%d" % number))
    assert [int(socket.receive()[1]) for _ in range(200)] == list(range(200))


@pytest.mark.parametrize(
    ("message", "sent"),
    [
        ({}, (1000, "")),
        ({"code": 4001, "reason": "expired"}, (4001, "expired")),
        ({"code": 1008, "reason": None}, (1008, "")),
        ({"code": 4000, "reason": "é" * 100}, (4000, "é" * 61)),
        ({"code": 1006}, (None, "")),
    ],
)
def test_the_app_closes_with_a_code_and_reason(server, message, sent):
    socket = WebSocket(server.connect(), script(ACCEPTED, CLOSED | message))
    assert socket.closed() == sent
    assert disconnect(server)[0] == message.get("code", 1000)
    socket.send(close_frame(1000))
    assert socket.connection.rest() == b""


@pytest.mark.parametrize(
    ("close", "seen"), [(close_frame(4002, b"bye"), (4002, "bye")), (frame(CLOSE), (1005, ""))]
)
def test_the_client_closes_after_a_last_message(server, close, seen):
    socket = WebSocket(server.connect(), script(ACCEPTED))
    socket.send(frame(TEXT, b"last"), close)
    assert socket.closed()[0] == (None if seen[0] == 1005 else seen[0])
    assert socket.connection.rest() == b""
    assert disconnect(server) == seen
    assert server.event("message")["content"] == "last"


def test_a_lost_connection_is_1006(server):
    WebSocket(server.connect()).connection.close()
    assert disconnect(server) == (1006, "")


def test_a_client_that_leaves_before_accept_is_no_error(server):
    connection = server.connect().start("/undecided", headers=HANDSHAKE)
    server.event("called")
    connection.close()
    assert disconnect(server)[0] == 1006
    assert server.stop() == 0
    assert "Traceback" not in server.output


def test_misuse_raises_from_send_and_names_the_fault(server):
    send = {"type": "websocket.send"}
    steps = [
        (send | {"text": "early"}, "websocket.accept"),
        (ACCEPTED | {"subprotocol": "a\r\nb: c"}, "subprotocol"),
        (ACCEPTED, None),
        (ACCEPTED, "websocket.accept"),
        (DENIED, "websocket.http.response.start"),
        ({"type": "http.response.body"}, "http.response.body"),
        (send, "'bytes'"),
        (send | {"text": 1}, "'text'"),
        (send | {"bytes": "text"}, "'bytes'"),
        (CLOSED | {"code": 403}, "403"),
        (CLOSED, None),
        (send | {"text": "late"}, "closed"),
    ]
    socket = WebSocket(server.connect(), script(*(message for message, _ in steps)))
    assert socket.closed() == (1000, "")
    disconnect(server)
    errors = [event for event in server.events if event["event"] == "error"]
    for error, word in zip(errors, [word for _, word in steps if word], strict=True):
        assert word in error["text"]
    assert ["OSError" in error["types"] for error in errors] == [False] * 9 + [True]


def test_a_blocked_loop_holds_back_neither_messages_nor_pongs(server):
    socket = WebSocket(server.connect(), "/blocking")
    assert socket.receive() == (TEXT, b"before")
    server.event("block")
    socket.send(frame(PING, b"there?"))
    assert socket.receive() == (PONG, b"there?")


def test_a_stop_closes_with_1012_and_does_not_wait_for_a_silent_peer(server):
    socket = WebSocket(server.connect())
    assert socket.echoes()
    server.signal()
    assert socket.closed() == (1012, "")
    assert server.wait() == 0
    assert disconnect(server)[0] == 1012
    assert server.story == ["startup", "disconnect", "shutdown"]


def test_a_stop_waits_for_messages_that_only_the_kernel_holds(server):
    socket = WebSocket(server.connect(receive_buffer=4096))
    socket.send(frame(BINARY, bytes(30_000)))
    socket.connection.socket.recv(1, MSG_PEEK)
    server.signal()
    with pytest.raises(subprocess.TimeoutExpired):
        server.process.wait(1)
    socket.send(frame(PING))
    assert socket.receive() == (BINARY, bytes(30_000))
    assert socket.closed()[0] == 1012
    assert server.wait() == 0


def test_a_handshake_during_a_stop_is_refused_or_closed(server):
    pending = server.connect().start("/hesitate", headers=HANDSHAKE)
    server.event("accept")
    late, witness = server.connect(), WebSocket(server.connect())
    late.send(request("/undecided", headers=HANDSHAKE)[:-2])
    assert witness.echoes()
    server.signal()
    assert witness.closed()[0] == 1012
    late.send(b"\r\n")
    assert late.response().status == 503
    server.open("accept")
    assert pending.head().status == 101
    assert pending.read(4) == b"\x88\x02" + (1012).to_bytes(2)
    assert server.wait() == 0
    assert "called" not in server.story


def test_an_app_that_ignores_the_stop_is_cancelled_and_named(serve):
    server = serve("sockets:app", "--shutdown-timeout", 0.1, "--cancel-timeout", 30)
    socket = WebSocket(server.connect(), "/deaf")
    assert server.stop() == 0
    assert socket.closed()[0] == 1012
    assert server.story == ["startup", "cancelled", "shutdown"]
    assert "sockets.py" in server.output


def test_a_replaced_worker_closes_with_1012(serve):
    server = serve("sockets:app", "--workers", 1)
    socket = WebSocket(server.connect())
    server.signal(signal.SIGHUP)
    assert socket.closed()[0] == 1012
    assert WebSocket(server.connect()).echoes()


def test_an_open_socket_counts_against_the_concurrency_limit(serve):
    server = serve("sockets:app", "--limit-concurrency", 1)
    assert WebSocket(server.connect()).echoes()
    assert server.get("/echo", headers=HANDSHAKE).status == 503
