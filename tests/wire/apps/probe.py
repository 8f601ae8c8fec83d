"""An app's line to its test: events that the test can wait for, and gates that it can open."""

import asyncio
import ctypes
import json
import os
import socket


def note(name, **fields):
    """Reports an event. It is on record by the time this returns, so the order is exact."""
    with _report(None, name, fields) as line:
        line.recv(1)


async def gate(name, **fields):
    """Reports an event, then awaits `server.open(name)`."""
    with _report(name, name, fields) as line:
        line.setblocking(False)
        await asyncio.get_running_loop().sock_recv(line, 1)


def block(name, **fields):
    """A gate that blocks the thread."""
    with _report(name, name, fields) as line:
        line.recv(1)


def hold_gil(name, **fields):
    """A gate that blocks in native code, without releasing the GIL."""
    with _report(name, name, fields) as line:
        while ctypes.PyDLL(None).read(line.fileno(), ctypes.create_string_buffer(1), 1) < 0:
            pass


async def reply(send, body=b"ok", status=200, headers=()):
    """Sends a whole response. A body that is not bytes goes as JSON."""
    if not isinstance(body, bytes):
        body = _encode(body)
    headers = [(b"content-length", b"%d" % len(body)), *headers]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def _encode(value):
    def plain(other):
        return other.decode("latin-1") if isinstance(other, bytes) else repr(other)

    return json.dumps(value, default=plain).encode()


def _report(gate, name, fields):
    line = socket.socket(socket.AF_UNIX)
    line.connect(os.environ["PROBE_SOCKET"])
    line.sendall(_encode([gate, {"event": name, "pid": os.getpid(), **fields}]) + b"\n")
    return line
