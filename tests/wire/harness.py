"""Runs servery as a real process, and waits on facts rather than on time.

    def test_a_request_outlives_a_stop(serve):
        server = serve("basic:app", "--shutdown-timeout", 60)  # listening, on a free port
        connection = server.connect()
        connection.start("/hold?work")  # the app calls `await probe.gate("work")`
        server.event("work")            # ...and has now got there
        server.signal()
        server.open("work")
        assert connection.response().status == 200
        assert server.wait() == 0

The fixtures (`serve`, `spawn`, `command`) are in conftest.py, the raw client in http1.py and
the app's side of events and gates in apps/probe.py. An app is a module in apps/, or in the
test's `tmp_path`, which is the server's working directory. `import servery` works in a test too.

To run one file, from any virtualenv with the `test` dependency group (`cargo xtask test` leaves
one in target/venv). The extension is rebuilt first if its sources changed:

    target/venv/bin/pytest tests/wire/test_stop.py -x [--loop=asyncio] [--stops=200] [--full]
"""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from http1 import PATIENCE, Connection

ROOT = Path(__file__).resolve().parents[2]
APPS = Path(__file__).resolve().parent / "apps"
RUNNING = r"servery running on (https?)://\[?(\S+?)\]?:(\d+) "


def environment(extra):
    """Ours, less anything that would configure the server behind the test's back."""
    settings = ("SERVERY_", "UVICORN_", "WEB_CONCURRENCY", "FORWARDED_ALLOW_IPS")
    env = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(APPS)]))
    return env | {name: str(value) for name, value in extra.items()}


class Server:
    """A process in a group of its own, with its output and the events that its app reports.

    `stdout`, `stderr` and `output` (both, in order of arrival) hold the text so far.
    """

    def __init__(self, argv, env, **popen):
        self.stdout = self.stderr = self.output = ""
        self.events = []
        self.scheme = self.host = self.port = None
        self._changed = threading.Condition()
        self._opened = set()
        self._held = []
        self._cleanup = contextlib.ExitStack()

        # Not under tmp_path, which can be too long for a socket's name.
        probe_path = self._cleanup.enter_context(tempfile.TemporaryDirectory()) + "/probe"
        self._probe = self._cleanup.enter_context(socket.socket(socket.AF_UNIX))
        self._probe.bind(probe_path)
        self._probe.listen(1024)
        threading.Thread(target=self._record_events, daemon=True).start()

        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(
            [str(word) for word in argv],
            env=environment({"PROBE_SOCKET": probe_path, **env}),
            start_new_session=True,
            **(pipes | popen),
        )
        self.pid = self.process.pid
        self._unread = {name for name in ("stdout", "stderr") if name not in popen}
        for name in list(self._unread):
            threading.Thread(target=self._record_output, args=[name], daemon=True).start()

    def listening(self):
        """Waits for the line that gives the address."""
        self.scheme, self.host, port = self.log(RUNNING).groups()
        self.port = int(port)
        return self

    @property
    def url(self):
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"

    def connect(self, receive_buffer=None):
        """A raw connection, closed when the test ends."""
        sock = socket.socket(socket.AF_INET6 if ":" in self.host else socket.AF_INET)
        self._cleanup.enter_context(sock).settimeout(PATIENCE)
        if receive_buffer:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        sock.connect((self.host, self.port))
        return self._cleanup.enter_context(Connection(sock))

    def get(self, target="/", **request):
        """One request (see `Connection.start`) on a connection of its own."""
        with self.connect() as connection:
            return connection.get(target, **request)

    def log(self, pattern, count=1):
        """Waits for the `count`th match of a regular expression in the output, and returns it."""
        return self._nth(count, lambda: re.finditer(pattern, self.output), f"output {pattern!r}")

    def event(self, name, count=1):
        """Waits for the `count`th note or gate of that name, and returns its fields and `pid`."""
        return self._nth(count, lambda: (e for e in self.events if e["event"] == name), repr(name))

    @property
    def story(self):
        """The names of the events so far, in order."""
        return [event["event"] for event in self.events]

    def open(self, gate):
        """Lets through whatever waits at that gate, now or later."""
        with self._changed:
            self._opened.add(gate)
            self._release()

    def cpu_share(self):
        """The part of one core that it uses over a second. A busy machine can only lower it."""

        def ticks():
            fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
            return int(fields[11]) + int(fields[12])

        before, began = ticks(), time.monotonic()
        time.sleep(1)
        return (ticks() - before) / os.sysconf("SC_CLK_TCK") / (time.monotonic() - began)

    def signal(self, number=signal.SIGTERM, *, group=False):
        (os.killpg if group else os.kill)(self.pid, number)

    def wait(self):
        """The exit status, once every process that shares the output has ended."""
        with self._changed:
            assert self._changed.wait_for(lambda: not self._unread, PATIENCE), "it did not exit"
        return self.process.wait(PATIENCE)

    def stop(self):
        self.signal()
        return self.wait()

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            self.signal(signal.SIGKILL, group=True)
        self.process.wait()
        self._probe.shutdown(socket.SHUT_RDWR)
        self._cleanup.close()
        with self._changed:
            self._opened.update(gate for gate, _ in self._held)
            self._release()

    def _nth(self, count, search, what):
        def settled():
            ended = not self._unread and self.process.poll() is not None
            return len(list(search())) >= count or ended

        with self._changed:
            self._changed.wait_for(settled, PATIENCE)
            found = list(search())
        assert len(found) >= count, f"no {what} (exit status {self.process.poll()})"
        return found[count - 1]

    def _record_output(self, name):
        with getattr(self.process, name) as pipe:
            for line in pipe:
                text = line.decode(errors="replace")
                with self._changed:
                    setattr(self, name, getattr(self, name) + text)
                    self.output += text
                    self._changed.notify_all()
        with self._changed:
            self._unread.remove(name)
            self._changed.notify_all()
        self.process.wait()
        with self._changed:
            self._changed.notify_all()

    def _record_events(self):
        with contextlib.suppress(OSError):
            while True:
                sender, _ = self._probe.accept()
                with sender.makefile("rb") as lines:
                    line = lines.readline()
                gate, event = json.loads(line) if line else (None, None)
                with self._changed:
                    self.events += [event] if event else []
                    self._held.append((gate, sender))
                    self._release()
                    self._changed.notify_all()

    def _release(self):
        for gate, sender in list(self._held):
            if gate is None or gate in self._opened:
                self._held.remove((gate, sender))
                sender.close()
