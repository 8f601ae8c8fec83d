"""For tests of workers: deploys, processes, and load from clients that never retry."""

import json
import os
import socket
import struct
import threading
import time
from pathlib import Path

from http1 import PATIENCE, Connection, Cut

APP = "versioned:app"
FAILS = "async def startup(): return 'the database is away'"


def deploy(directory, version, code=""):
    """Saves the `release` module of apps/versioned.py by renaming, as editors do."""
    draft = directory / "release.draft"
    draft.write_text(f"import os, probe\nVERSION = {version}\n{code}\n")
    # Python would take cached bytecode for a file of the same size and second.
    os.utime(draft, (version, version))
    draft.replace(directory / "release.py")


def pids(server, event):
    return {found["pid"] for found in server.events if found["event"] == event}


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return {int(child) for found in lists for child in found.read_text().split()}


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def until(fact):
    """Polls for something that nothing announces, and returns it."""
    deadline = time.monotonic() + PATIENCE
    while not (result := fact()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)
    return result


def refused(server):
    try:
        server.connect().close()
    except ConnectionRefusedError:
        return True
    except ConnectionResetError:
        # It got into the backlog just as the listener closed.
        pass
    return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def http1(sock, keep_alive=True, method="POST"):
    """Yields answers for as long as the connection may be used."""
    with Connection(sock) as connection:
        while True:
            response = connection.get("/who", method=method, body=b"")
            assert response.status == 200, response
            yield response.json()
            if not keep_alive or response.headers.get("connection") == "close":
                return


def new_connections(sock):
    return http1(sock, keep_alive=False)


def http2(sock):
    """The same in raw frames: the h2 package cannot finish a stream after a GOAWAY."""
    data, headers, reset, settings, ping, goaway, window_update = 0, 1, 3, 4, 6, 7, 8
    end_stream = ack = 1
    get_who = b"\x82\x86\x04\x04/who\x01\x09localhost"

    def frame(kind, flags, stream, payload=b""):
        return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload

    with Connection(sock) as connection:
        connection.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(settings, 0, 0))
        connection.send(frame(window_update, 0, 0, struct.pack(">I", 1 << 30)))
        stream, last = 1, False
        while not last:
            connection.send(frame(headers, end_stream | 4, stream, get_who))
            body, ended = b"", False
            while not ended:
                head, flags, _ = struct.unpack(">IBI", connection.read(9))
                kind, payload = head & 0xFF, connection.read(head >> 8)
                assert kind != reset, "the stream was reset"
                assert kind != headers or payload[0] == 0x88, "the status is not 200"
                if kind in (settings, ping) and not flags & ack:
                    connection.send(frame(kind, ack, 0, payload if kind == ping else b""))
                elif kind == goaway:
                    assert int.from_bytes(payload[:4]) >= stream, "the stream was refused"
                    last = True
                elif kind == data:
                    body, ended = body + payload, flags & end_stream
            yield json.loads(body)
            stream += 2


class Load:
    """A paced thread for each client, while the `with` block lasts. It must fail no request."""

    def __init__(self, port, clients, tls=None):
        self.answers = [[] for _ in clients]
        self._failures = []
        self._done = threading.Event()
        self._threads = [
            threading.Thread(target=self._run, args=[port, client, tls, answers])
            for client, answers in zip(clients, self.answers, strict=True)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()
        print(f"{sum(map(len, self.answers))} answers, failures: {self._failures}")
        assert not self._failures

    def until(self, wanted):
        """Waits until `wanted` holds for every client's list of answers."""
        until(lambda: self._failures or all(found and wanted(found) for found in self.answers))
        assert not self._failures

    def reaches(self, version):
        self.until(lambda answers: answers[-1]["version"] == version)

    def _run(self, port, client, tls, answers):
        while not (self._done.is_set() or self._failures):
            try:
                sock = socket.create_connection(("127.0.0.1", port), PATIENCE)
                for answer in client(tls(client, sock) if tls else sock):
                    answers.append(answer)
                    if self._done.wait(0.005):
                        break
            except (OSError, Cut, AssertionError) as error:
                self._failures.append((client, error))
