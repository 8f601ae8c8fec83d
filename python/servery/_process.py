"""Running a server as the purpose of its process: the loop, the signals and the exit."""

from __future__ import annotations

import asyncio
import contextlib
import faulthandler
import os
import signal
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

from servery import _admin, _logs, _loops, _native
from servery._importer import AppLoadError
from servery._server import Server, ServerError

if TYPE_CHECKING:
    import socket
    from collections.abc import Callable, Iterator

_BAD_SETTINGS = 2
_NEVER_READY = 3
# For tasks that the app started by itself. The watchdog allows a second for the whole exit.
_LEFTOVER_SECONDS = 0.5

_displaced_handlers: dict[int, Any] = {}


class Surroundings(NamedTuple):
    """What `run` has set up around a server, which `Server.serve` would otherwise do or lack."""

    process: _native.Process | None
    admin: _native.Admin | None
    is_check: bool


def run(
    server: Server,
    *,
    sockets: list[socket.socket] | None = None,
    is_command: bool = False,
    is_check: bool = False,
    on_load: Callable[[], None] | None = None,
) -> int:
    """Imports the app, serves it on a new loop, and returns the exit status."""
    try:
        _logs.configure(server.config)
        with (
            _owning_the_process(server, is_command=is_command) as process,
            _admin.listening(server.config, wanted=not is_check) as admin,
        ):
            # Imported first, so that the app may call `asyncio.run` or set a loop policy.
            server.config.load()
            if on_load is not None:
                on_load()
            if process is not None:
                _install_handlers(server)
                process.reclaim_signals()
            loop = _loops.new_event_loop(server.config)
            asyncio.set_event_loop(loop)
            server._surroundings = Surroundings(process, admin, is_check)
            try:
                return _serve(loop, server, sockets, is_check=is_check)
            finally:
                server._surroundings = None
                _close(loop, server)
    except AppLoadError as error:
        return refuse(error)
    except ValueError as error:
        if not is_command:
            raise
        _native.log_error(str(error))
        return _BAD_SETTINGS
    finally:
        _native.flush_logs()


def refuse(error: AppLoadError) -> int:
    """Reports an app that cannot be served, and returns the exit status."""
    _native.log_error(str(error))
    if isinstance(error.__cause__, SyntaxError | ImportError | NameError | None):
        _native.blame_code()
    return _NEVER_READY


def _serve(
    loop: asyncio.AbstractEventLoop,
    server: Server,
    sockets: list[socket.socket] | None,
    *,
    is_check: bool,
) -> int:
    serving = loop.create_task(server.serve(sockets=sockets))
    _run_to_the_end(loop, serving, server)
    # Apps cancel every task as their way to exit, and still get a whole stop.
    while (session := server._session) and not session.closed.is_set():
        _run_to_the_end(loop, loop.create_task(session.end()), server)
    with contextlib.suppress(ServerError, asyncio.CancelledError):
        serving.result()
    if not (session and session.outcome):
        return _NEVER_READY
    if is_check:
        from servery import _check

        print(_check.report(session, session.outcome), flush=True)
    return session.outcome.status


def _run_to_the_end(
    loop: asyncio.AbstractEventLoop, task: asyncio.Task[None], server: Server
) -> None:
    task.add_done_callback(lambda _: loop.stop())
    while not task.done():
        # A task of the app's, or its signal handler, asks to exit or stops the loop. Drain first.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
        if not task.done():
            server.should_exit = True


def _close(loop: asyncio.AbstractEventLoop, server: Server) -> None:
    async def wind_up() -> None:
        leftovers = asyncio.all_tasks() - {asyncio.current_task()}
        for task in leftovers:
            task.cancel()
        if leftovers:
            await asyncio.wait(leftovers, timeout=_LEFTOVER_SECONDS)
        await loop.shutdown_asyncgens()

    try:
        _run_to_the_end(loop, loop.create_task(wind_up()), server)
    finally:
        asyncio.set_event_loop(None)
        loop.close()


@contextlib.contextmanager
def _owning_the_process(server: Server, *, is_command: bool) -> Iterator[_native.Process | None]:
    """Takes the stop signals and bounds the exit. Only the main thread speaks for the process."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or server._overrides("capture_signals"):
        yield None
        return
    numbers = [signal.SIGINT, signal.SIGTERM]
    is_alone = not _native.is_worker()
    if is_alone and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    _displaced_handlers.update({n: signal.getsignal(n) or signal.SIG_DFL for n in numbers})
    _install_handlers(server)
    process = _native.Process()
    process.take_signals(list(numbers), is_alone)
    faulthandler.register(*process.stack_dumps(), all_threads=True)
    try:
        yield process
    finally:
        if not is_command:
            _restore_handlers()
            process.release()
            # Unlike `atexit`, this runs before the interpreter waits for threads.
            threading._register_atexit(process.exiting)  # type: ignore[attr-defined]


def _install_handlers(server: Server) -> None:
    for number in _displaced_handlers:
        signal.signal(number, server.handle_exit)


def _restore_handlers() -> None:
    while _displaced_handlers:
        signal.signal(*_displaced_handlers.popitem())


os.register_at_fork(after_in_child=_restore_handlers)
