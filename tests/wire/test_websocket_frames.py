"""The WebSocket transport: framing rules, limits, compression, pings and back-pressure."""

import itertools
import random

import pytest

import ws
from ws import (
    BINARY,
    CLOSE,
    COMPRESSED,
    CONTINUATION,
    DEFLATE,
    FINAL,
    PING,
    PONG,
    TEXT,
    WebSocket,
    frame,
)

PROSE = b"the quick brown fox jumps over the lazy dog " * 500


def test_fragments_are_joined_however_the_bytes_are_cut(serve):
    socket, noise = WebSocket(serve("sockets:app").connect()), random.Random(2)
    for _ in range(30):
        text = "".join(noise.choices("aé✓🦀", k=noise.choice([3, 200, 20_000]))).encode()
        first, second = sorted(noise.choices(range(len(text)), k=2))
        wire = frame(TEXT, text[:first], 0) + frame(PING, b"mid")
        wire += frame(CONTINUATION, text[first:second], 0) + frame(CONTINUATION, text[second:])
        cuts = [0, *sorted(noise.choices(range(len(wire)), k=6)), len(wire)]
        for start, end in itertools.pairwise(cuts):
            socket.send(wire[start:end])
        assert [socket.receive(), socket.receive()] == [(PONG, b"mid"), (TEXT, text)]


def test_each_fault_closes_with_its_code(serve):
    server = serve("sockets:app", "--ws-max-size", 1000)
    packed = FINAL | COMPRESSED
    faults = {
        "unmasked": (b"\x81\x01a", 1002),
        "unknown opcode": (frame(3), 1002),
        "reserved bit": (frame(TEXT, b"a", FINAL | 0x20), 1002),
        "compressed ping": (frame(PING, b"", packed), 1002),
        "long pong": (frame(PONG, b"a" * 126), 1002),
        "fragmented ping": (frame(PING, b"", 0), 1002),
        "stray continuation": (frame(CONTINUATION), 1002),
        "message inside a message": (frame(TEXT, b"a", 0) + frame(TEXT), 1002),
        "half a close code": (frame(CLOSE, b"\3"), 1002),
        "forbidden close code": (ws.close_frame(1005), 1002),
        "bad text": (frame(TEXT, b"\xc0\x80"), 1007),
        "bad reason": (ws.close_frame(1000, b"\xff"), 1007),
        "bad compressed text": (frame(TEXT, ws.deflate(b"\xff"), packed), 1007),
        "corrupt deflate": (frame(BINARY, b"\xff" * 9, packed), 1007),
        "too long, by its header alone": (ws.header(BINARY, 1001), 1009),
        "longer than memory": (ws.header(BINARY, 2**64 - 1), 1009),
        "too long in all": (frame(BINARY, b"a" * 600, 0) + ws.header(CONTINUATION, 401), 1009),
        "too long once inflated": (frame(BINARY, ws.deflate(b"a" * 1001), packed), 1009),
        "too long, and still sending": (frame(BINARY, bytes(8 << 20)), 1009),
    }
    for count, (name, (wire, code)) in enumerate(faults.items(), 1):
        socket = WebSocket(server.connect(), headers=DEFLATE)
        socket.send(wire)
        assert socket.closed()[0] == code, name
        assert socket.connection.rest() == b"", name
        assert server.event("disconnect", count)["code"] == code, name


def test_a_message_of_exactly_the_limit_passes(serve):
    socket = WebSocket(serve("sockets:app", "--ws-max-size", 1000).connect(), headers=DEFLATE)
    noise = random.Random(3).randbytes(1000)
    socket.send(frame(BINARY, noise), frame(BINARY, ws.deflate(noise), FINAL | COMPRESSED))
    assert socket.receive() == socket.receive() == (BINARY, noise)


@pytest.mark.parametrize("window_bits", [9, 15])
def test_messages_are_compressed_each_on_its_own(serve, window_bits):
    offer = {"sec-websocket-extensions": f"permessage-deflate;server_max_window_bits={window_bits}"}
    socket = WebSocket(serve("sockets:app").connect(), headers=offer)
    packed = ws.deflate(PROSE)
    for _ in range(2):
        socket.send(frame(TEXT, packed[:9], COMPRESSED), frame(CONTINUATION, packed[9:]))
        opcode, payload = socket.receive()
        assert (opcode, ws.inflate(payload, window_bits)) == (TEXT | COMPRESSED, PROSE)
        assert len(payload) < len(PROSE) / 10
    assert socket.echoes()


def test_the_first_valid_offer_of_compression_is_taken(serve):
    server = serve("sockets:app")
    agreed = "permessage-deflate; server_no_context_takeover; client_no_context_takeover"
    for offer, answer in {
        "permessage-deflate": agreed,
        "x-other, permessage-deflate; mystery, permessage-deflate; client_max_window_bits": agreed,
        'permessage-deflate; server_max_window_bits="10"': f"{agreed}; server_max_window_bits=10",
        "permessage-deflate; server_max_window_bits=16": None,
        "permessage-deflate; server_max_window_bits": None,
        "permessage-deflate; client_max_window_bits; client_max_window_bits": None,
    }.items():
        socket = WebSocket(server.connect(), headers={"sec-websocket-extensions": offer})
        assert socket.response.headers.get("sec-websocket-extensions") == answer


def test_compression_can_be_turned_off(serve):
    server = serve("sockets:app", "--ws-per-message-deflate", "false")
    socket = WebSocket(server.connect(), headers=DEFLATE)
    assert "sec-websocket-extensions" not in socket.response.headers
    socket.send(frame(TEXT, ws.deflate(PROSE), FINAL | COMPRESSED))
    assert socket.closed()[0] == 1002


def test_pings_keep_coming_to_a_peer_that_answers(serve):
    server = serve("sockets:app", "--ws-ping-interval", 0.02, "--ws-ping-timeout", 600)
    socket = WebSocket(server.connect())
    for _ in range(5):
        opcode, payload = socket.receive()
        assert opcode == PING
        socket.send(frame(PONG, payload))


def test_a_peer_that_answers_no_ping_is_dropped(serve):
    server = serve("sockets:app", "--ws-ping-interval", 0.02, "--ws-ping-timeout", 0.02)
    assert WebSocket(server.connect()).closed() == (1011, "keepalive ping timeout")
    assert server.event("disconnect")["code"] == 1011


def test_an_open_socket_outlives_the_http_timeouts(serve):
    timeouts = ["--timeout-keep-alive", 0.1, "--timeout-progress", 0.1]
    server = serve("sockets:app", "--ws-ping-interval", 2.5, *timeouts)
    socket = WebSocket(server.connect())
    assert socket.receive()[0] == PING
    assert socket.echoes()


def test_send_waits_for_a_slow_reader_and_loses_nothing(serve):
    server = serve("sockets:app")
    socket = WebSocket(server.connect(), "/flood?1000")
    assert server.event("blocked")["sent"] < 500
    for number in range(1000):
        assert socket.receive() == (BINARY, number.to_bytes(4) * 16384)
    assert socket.closed() == (4000, "")


def test_a_peer_far_behind_an_app_that_does_not_wait_gets_1008(serve):
    server = serve("sockets:app")
    socket = WebSocket(server.connect(), "/hasty")
    server.event("sent")
    server.log("64 MiB behind")
    count = 0
    while (message := socket.receive())[0] == BINARY:
        count += 1
    assert 64 < count < 120
    assert message[1][:2] == (1008).to_bytes(2)


@pytest.mark.parametrize(
    "bound", [("--ws-ping-interval", 0.1, "--ws-ping-timeout", 0.1), ("--timeout-progress", 0.1)]
)
def test_a_peer_that_never_reads_is_dropped(serve, bound):
    server = serve("sockets:app", "--ws-ping-interval", 0, *bound)
    WebSocket(server.connect(), "/flood?100000")
    assert server.event("gave up")["sent"] < 500


def test_an_app_that_does_not_receive_holds_the_peer_back(serve):
    server = serve("sockets:app")
    socket, message = WebSocket(server.connect(), "/late-reader"), frame(BINARY, bytes(1 << 16))
    raw, written = socket.connection.socket, 0
    raw.settimeout(0.5)
    with pytest.raises(TimeoutError):
        while written < 200 << 20:
            written += raw.send(message[written % len(message) :])
    raw.settimeout(45)
    server.open("read")
    socket.send(message[written % len(message) :], ws.close_frame(1000))
    assert server.event("received")["sizes"] == [1 << 16] * (written // len(message) + 1)
