"""A WebSocket client that sends exactly the frames it is told to, and answers nothing by itself."""

import struct
import zlib

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
FINAL, COMPRESSED = 0x80, 0x40

# The example in RFC 6455, section 1.3.
HANDSHAKE = {
    "upgrade": "websocket",
    "connection": "Upgrade",
    "sec-websocket-version": "13",
    "sec-websocket-key": "dGhlIHNhbXBsZSBub25jZQ==",
}
ACCEPT = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
DEFLATE = {"sec-websocket-extensions": "permessage-deflate; client_max_window_bits"}
MASK = b"\x01\x80\xfe\x37"


def header(opcode, size, flags=FINAL):
    """The start of a masked frame, up to its payload."""
    if size < 126:
        return struct.pack("!BB4s", flags | opcode, 0x80 | size, MASK)
    if size < 1 << 16:
        return struct.pack("!BBH4s", flags | opcode, 0x80 | 126, size, MASK)
    return struct.pack("!BBQ4s", flags | opcode, 0x80 | 127, size, MASK)


def frame(opcode, payload=b"", flags=FINAL):
    size = len(payload)
    key = (MASK * (size // 4 + 1))[:size]
    masked = (int.from_bytes(payload) ^ int.from_bytes(key)).to_bytes(size)
    return header(opcode, size, flags) + masked


def close_frame(code, reason=b""):
    return frame(CLOSE, code.to_bytes(2) + reason)


def deflate(data):
    compressor = zlib.compressobj(wbits=-15)
    return (compressor.compress(data) + compressor.flush(zlib.Z_SYNC_FLUSH))[:-4]


def inflate(data, window_bits=15):
    return zlib.decompressobj(-window_bits).decompress(data + b"\0\0\xff\xff")


class WebSocket:
    """Makes the handshake on an `http1.Connection`; `response` is the 101."""

    def __init__(self, connection, target="/echo", headers=None):
        self.connection = connection
        self.response = connection.get(target, headers=HANDSHAKE | (headers or {}))
        assert self.response.status == 101, self.response

    def send(self, *frames):
        self.connection.send(b"".join(frames))

    def receive(self):
        """The next frame's opcode, with `COMPRESSED` if that is set, and its payload."""
        first, size = self.connection.read(2)
        assert first & FINAL and size < 0x80
        if size >= 126:
            size = int.from_bytes(self.connection.read(2 if size == 126 else 8))
        return first & ~FINAL, self.connection.read(size)

    def echoes(self):
        self.send(frame(TEXT, b"hello"))
        return self.receive() == (TEXT, b"hello")

    def closed(self):
        """The code and reason of the close frame that must come next, pings aside."""
        opcode, payload = next(found for found in iter(self.receive, None) if found[0] != PING)
        assert opcode == CLOSE
        return int.from_bytes(payload[:2]) or None, payload[2:].decode()
