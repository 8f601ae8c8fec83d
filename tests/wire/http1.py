"""An HTTP/1 client that sends exactly what it is told, never retries, and shows the framing."""

import json
import socket
from dataclasses import dataclass, field

# How long any wait may last. Only a failing test ever spends it.
PATIENCE = 45


class Cut(Exception):
    """The connection ended before the message did."""


@dataclass
class Response:
    version: str
    status: int
    fields: list[tuple[str, str]]
    body: bytes = b""
    trailers: list[tuple[str, str]] = field(default_factory=list)

    @property
    def headers(self):
        """By lower-case name. `fields` has the repeats, in order."""
        return dict(self.fields)

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        return json.loads(self.body)


def request(target="/", *, method="GET", headers=(), body=None, version="1.1"):
    """A request's bytes, with `host` and `content-length` unless `headers` has its own say."""
    fields = list(headers.items() if isinstance(headers, dict) else headers)
    given = {name.lower() for name, _ in fields}
    if "host" not in given:
        fields.insert(0, ("host", "localhost"))
    if body is not None and not given & {"content-length", "transfer-encoding"}:
        fields.append(("content-length", len(body)))
    lines = [f"{method} {target} HTTP/{version}", *(f"{name}: {value}" for name, value in fields)]
    return "\r\n".join([*lines, "", ""]).encode() + (body or b"")


def chunked(data):
    """One chunk; an empty one ends the body."""
    return b"%x\r\n%s\r\n" % (len(data), data)


class Connection:
    """Wraps any connected socket: TCP, Unix or TLS."""

    def __init__(self, sock):
        sock.settimeout(PATIENCE)
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = sock
        self._reader = sock.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._reader.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def start(self, target="/", **parts):
        """Sends `request(target, **parts)`, and reads nothing."""
        self.send(request(target, **parts))
        return self

    def get(self, target="/", **parts):
        self.start(target, **parts)
        return self.head() if parts.get("method") == "HEAD" else self.response()

    def head(self):
        """Reads a status line and headers, and none of the body."""
        version, status, *_ = self._line().split(" ")
        return Response(version, int(status), self._fields())

    def response(self):
        return self.body(self.head())

    def body(self, response):
        """Reads what is left of the body that `response` announced, into it."""
        if response.status < 200 or response.status in (204, 304):
            return response
        if response.headers.get("transfer-encoding") == "chunked":
            response.body = b"".join(iter(self.chunk, b""))
            response.trailers = self._fields()
        elif "content-length" in response.headers:
            response.body = self.read(int(response.headers["content-length"]))
        else:
            response.body = self.rest()
        return response

    def chunk(self):
        """The next chunk's data, or nothing for the last chunk."""
        size = int(self._line(), 16)
        return self.read(size + 2)[:-2] if size else b""

    def read(self, size):
        data = self._reader.read(size)
        if len(data) < size:
            raise Cut(f"got {len(data)} of {size} bytes")
        return data

    def rest(self):
        """Everything until the server closes. A reset raises."""
        return self._reader.read()

    def _line(self):
        line = self._reader.readline()
        if not line.endswith(b"\r\n"):
            raise Cut(f"got {line!r} for a line")
        return line[:-2].decode("latin-1")

    def _fields(self):
        pairs = (line.split(":", 1) for line in iter(self._line, ""))
        return [(name.lower(), value.strip()) for name, value in pairs]
