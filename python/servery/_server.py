"""`Server` and `run`, in the shape that uvicorn's users know."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from servery._config import Config

if TYPE_CHECKING:
    import socket
    from collections.abc import Callable
    from types import FrameType

    from servery import _native
    from servery._session import Session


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
        from servery import _admin, _logs, _native
        from servery._importer import AppLoadError

        _logs.configure(self.config)
        try:
            with _admin.listening(self.config) as admin:
                outcome = await self._serve(sockets, None, admin)
        except AppLoadError as error:
            raise ServerError(str(error), 3) from error.__cause__
        finally:
            _native.flush_logs()
        if outcome.faults:
            raise ServerError("\n".join(outcome.faults), outcome.status)

    async def _serve(
        self,
        sockets: list[socket.socket] | None,
        process: _native.Process | None,
        admin: _native.Admin | None,
        *,
        is_check: bool = False,
    ) -> _native.Outcome:
        from servery._session import Session

        self._session = Session(self.config, is_check=is_check)
        if admin is not None:
            admin.watch(self._session.host)
        if self._should_exit:
            self._session.host.stop()
        descriptors = [] if is_check else [s.fileno() for s in sockets or []] or None
        return await self._session.run(descriptors, process)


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
