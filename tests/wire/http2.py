"""An HTTP/2 client whose test decides when to read, reset and open windows."""

from collections import defaultdict
from dataclasses import dataclass

import h2.config
import h2.connection
import h2.events
from hyperframe.frame import Frame, GoAwayFrame

from http1 import Cut, Response

WINDOW = 65535


@dataclass
class Stream:
    response: Response | None = None
    ended: bool = False
    reset: int | None = None


class Client:
    """Speaks HTTP/2 on an `http1.Connection`. Streams in `stalled` get no window updates."""

    def __init__(self, connection):
        config = h2.config.H2Configuration(
            header_encoding="latin-1",
            validate_outbound_headers=False,
            normalize_outbound_headers=False,
            normalize_inbound_headers=False,
        )
        self.connection, self.h2 = connection, h2.connection.H2Connection(config)
        self.streams, self.stalled = defaultdict(Stream), set()
        self.goaway, self._pongs = None, 0
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(1 << 30)
        self.sync()

    def start(self, path="/", *, method="GET", headers=(), end=True):
        stream = self.h2.get_next_available_stream_id()
        pseudo = {":method": method, ":scheme": "http", ":authority": "example.test", ":path": path}
        self.h2.send_headers(stream, [*pseudo.items(), *headers], end_stream=end)
        self._flush()
        return stream

    def send(self, stream, data, end=True):
        for start in range(0, len(data), 16384):
            self.until(lambda: self.h2.local_flow_control_window(stream) >= 16384)
            self.h2.send_data(stream, data[start : start + 16384])
            self._flush()
        if end:
            self.h2.end_stream(stream)
            self._flush()

    def reset(self, stream):
        self.h2.reset_stream(stream, 8)
        self._flush()

    def resume(self, stream):
        self.stalled.remove(stream)
        self.h2.increment_flow_control_window(WINDOW, stream)
        self._flush()

    def finish(self, stream):
        """Waits until the stream has ended or been reset."""
        state = self.streams[stream]
        self.until(lambda: state.ended or state.reset is not None)
        return state

    def response(self, stream):
        state = self.finish(stream)
        assert state.ended, f"the stream was reset with code {state.reset}"
        return state.response

    def get(self, path="/", **request):
        return self.response(self.start(path, **request))

    def sync(self):
        """Waits until the server has read all that was sent."""
        expected = self._pongs + 1
        self.h2.ping(b"12345678")
        self._flush()
        self.until(lambda: self._pongs >= expected)

    def until(self, condition):
        while not condition():
            head = self.connection.read(9)
            frame, size = Frame.parse_frame_header(memoryview(head))
            body = self.connection.read(size)
            # The h2 package would refuse the frames that rightly follow a GOAWAY.
            if isinstance(frame, GoAwayFrame):
                self.goaway = int.from_bytes(body[4:8])
                continue
            for event in self.h2.receive_data(head + body):
                self._handle(event)
            self._flush()

    def until_closed(self):
        try:
            self.until(lambda: False)
        except (Cut, ConnectionError):
            return

    def _handle(self, event):
        stream = self.streams[getattr(event, "stream_id", 0)]
        match event:
            case h2.events.ResponseReceived(headers=[(_, status), *fields]):
                stream.response = Response("2", int(status), fields)
            case h2.events.DataReceived():
                stream.response.body += event.data
                if event.data and not event.stream_ended and event.stream_id not in self.stalled:
                    self.h2.increment_flow_control_window(len(event.data), event.stream_id)
            case h2.events.TrailersReceived():
                stream.response.trailers = event.headers
            case h2.events.StreamEnded():
                stream.ended = True
            case h2.events.StreamReset():
                stream.reset = event.error_code
            case h2.events.PingAckReceived():
                self._pongs += 1

    def _flush(self):
        if data := self.h2.data_to_send():
            self.connection.send(data)
