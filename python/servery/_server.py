"""`Server` and `run`, in the shape that uvicorn's users know."""

from __future__ import annotations

import contextlib
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from servery._config import Config

if TYPE_CHECKING:
    import socket
    from collections.abc import Callable, Iterator
    from types import FrameType

    from servery._process import Surroundings
    from servery._session import Session

_TICK_SECONDS = 0.1
_NOTHING = contextlib.nullcontext()


class ServerError(RuntimeError):
    """The server did not start, or failed later. `status` is what the command would exit with."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Listener(NamedTuple):
    """Stands in for the `asyncio.Server` and its socket, which programs ask for the port."""

    address: tuple[str, int] | str

    @property
    def sockets(self) -> list[Listener]:
        return [self]

    def getsockname(self) -> Any:
        return self.address


class Server:
    """Serves one app in this process."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._session: Session | None = None
        self._surroundings: Surroundings | None = None
        self._should_exit = self._force_exit = False

    @property
    def started(self) -> bool:
        """Whether startup has completed and the port has been bound."""
        return bool(self.servers)

    @property
    def servers(self) -> list[Listener]:
        """`servers[0].sockets[0].getsockname()` is the address that was bound."""
        return [Listener(a) for a in self._session.host.addresses] if self._session else []

    @property
    def port(self) -> int | None:
        """The TCP port that was bound, once it has been."""
        addresses = (listener.address for listener in self.servers)
        return next((address[1] for address in addresses if isinstance(address, tuple)), None)

    @property
    def should_exit(self) -> bool:
        """Set it, from any thread, for a graceful stop. It is also true in any other drain."""
        return self._should_exit or bool(self._session and self._session.host.is_leaving)

    @should_exit.setter
    def should_exit(self, value: bool) -> None:
        self._should_exit = value
        if value and self._session:
            self._session.host.stop()

    @property
    def force_exit(self) -> bool:
        """Set it to stop without waiting for the work in flight. Shutdown still runs."""
        return self._force_exit

    @force_exit.setter
    def force_exit(self, value: bool) -> None:
        self._force_exit = value
        if value and self._session:
            self._session.host.hurry()

    @property
    def server_state(self) -> Any:
        """Refused, with the remedy."""
        raise AttributeError(
            "servery has no server_state, since its connections are not Python objects; set "
            "force_exit to close them, and read counts from the admin listener's /status"
        )

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Sends SIGINT and SIGTERM to `handle_exit`. An override takes over the signals."""
        import signal
        import threading

        with contextlib.ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for number in signal.SIGINT, signal.SIGTERM:
                    displaced = signal.signal(number, self.handle_exit) or signal.SIG_DFL
                    handlers.callback(signal.signal, number, displaced)
            yield

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Python's handler for stop signals. sse-starlette finds `should_exit` through it."""
        if self._session:
            self._session.host.stop()

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        """Serves on a new event loop, with signal handlers if this is the main thread.

        A failure is logged and raises `SystemExit` with its status.
        """
        from servery import _process

        if status := _process.run(self, sockets=sockets):
            sys.exit(status)

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        """Serves on the running loop, with no signal handler. A failure raises `ServerError`."""
        self._session = None
        with self.capture_signals() if self._overrides("capture_signals") else _NOTHING:
            try:
                await self.startup(sockets=sockets)
                if self.started:
                    await self.main_loop()
                    await self.shutdown(sockets=sockets)
            finally:
                # Under `run`, the loop goes on until the end, also if the app cancels this task.
                if self._session and not self._surroundings:
                    with self._session.cleanup:
                        await self._end()
        self._raise_faults()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """Runs the hooks and lifespan startup, and listens. A failure raises `ServerError`."""
        from servery._importer import AppLoadError

        try:
            session = self._begin(sockets)
        except AppLoadError as error:
            if self._surroundings:
                raise
            raise ServerError(str(error), 3) from error.__cause__
        try:
            await session.startup_over.wait()
        finally:
            if not self.started:
                await self._end()
        if not self.started:
            self._raise_faults()

    async def main_loop(self) -> None:
        """Returns when the server has begun to stop."""
        import asyncio

        counter = 0
        while self._overrides("on_tick") and not self.should_exit:
            if await self.on_tick(counter):
                return
            counter += 1
            await asyncio.sleep(_TICK_SECONDS)
        if self._session:
            await self._session.notice.wait()

    async def on_tick(self, counter: int) -> bool:
        """An override is awaited ten times a second, and stops the server by returning true."""
        return self.should_exit

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Stops gracefully, and returns when lifespan shutdown and the hooks have run."""
        await self._end()

    def _begin(self, sockets: list[socket.socket] | None) -> Session:
        from servery import _admin, _logs, _native
        from servery._session import Session

        with contextlib.ExitStack() as cleanup:
            if self._surroundings:
                process, admin, is_check = self._surroundings
            else:
                _logs.configure(self.config)
                cleanup.callback(_native.flush_logs)
                process, is_check = None, False
                admin = cleanup.enter_context(_admin.listening(self.config))
            session = self._session = Session(self.config, is_check=is_check)
            session.cleanup.push(cleanup.pop_all())
        try:
            if admin is not None:
                admin.watch(session.host)
            if self._should_exit:
                session.host.stop()
            session.begin([] if is_check else [s.fileno() for s in sockets or []] or None, process)
        except BaseException:
            session.cleanup.close()
            raise
        return session

    async def _end(self) -> None:
        if self._session:
            await self._session.end()

    def _raise_faults(self) -> None:
        if self._session and (outcome := self._session.outcome) and outcome.faults:
            raise ServerError("\n".join(outcome.faults), outcome.status)

    def _overrides(self, name: str) -> bool:
        return getattr(getattr(self, name), "__func__", None) is not getattr(Server, name)


def run(app: Callable[..., Any] | str, **options: Any) -> None:
    """Serves `app` until a signal stops it. The keywords are those of `Config`."""
    config = Config(app, **options)
    # As in uvicorn, `workers=1` stays in this process: the caller may have set up state in it.
    recycles = config.limit_worker_memory or config.limit_worker_age
    if not (config.reload or (config.workers or 1) > 1 or recycles):
        return Server(config).run()

    from servery import _supervisor

    settings, script = config.for_workers(), _supervisor.main_script()
    if status := _supervisor.supervise(settings, is_command=False, script=script):
        sys.exit(status)
