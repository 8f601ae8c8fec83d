"""Running the app in worker processes. This process lives long and idle, so it imports little."""

from __future__ import annotations

import marshal
import os
import signal
import sys

from servery import _native

_BAD_SETTINGS = 2


def supervise(settings: _native.Settings, *, is_command: bool, script: str | None = None) -> int:
    """Returns the exit status. Each worker imports the module `script` before anything else."""
    if _native.is_worker():
        raise RuntimeError(
            "a worker tried to start workers of its own; "
            'put servery.run() under `if __name__ == "__main__":`'
        )
    try:
        _configure_logs(settings)
    except ValueError as error:
        if not is_command:
            raise
        _native.log_error(str(error))
        return _BAD_SETTINGS
    # The native handlers call whichever they displace, so these must do nothing.
    # Log rotation sends the user signals, which uvicorn's supervisor also outlives.
    taken = [*_native.SUPERVISOR_SIGNALS, signal.SIGUSR1, signal.SIGUSR2]
    handlers = {n: signal.signal(n, lambda *_: None) for n in taken}
    # With -P, a file in the working directory cannot shadow what the worker itself imports.
    command = [sys.executable, *_interpreter_flags(), "-P", "-m", "servery._worker"]
    path = [entry for entry in sys.path if type(entry) is str]
    context = marshal.dumps((_directory_as_entered(), path, sys.argv, script))
    try:
        return _native.supervise(settings, command, context)
    finally:
        if not is_command:
            _native.release_name()
            for number, handler in handlers.items():
                signal.signal(number, handler or signal.SIG_DFL)


def main_script() -> str | None:
    """The name by which the running script can be imported, if there is one.

    Its top level may set up logging, or define a class that a `log_config` holds.
    """
    from importlib.machinery import PathFinder

    main = sys.modules["__main__"]
    file = getattr(main, "__file__", None) or ""
    name = os.path.basename(file).removesuffix(".py")
    if name == "__main__":
        return None
    if main.__spec__:
        return main.__spec__.name
    found = PathFinder.find_spec(name) if name and "." not in name else None
    return name if found and found.origin and os.path.samefile(found.origin, file) else None


def _directory_as_entered() -> str | None:
    """The working directory with its links, so that workers follow a deploy that swaps one."""
    entered = os.environ.get("PWD", "")
    try:
        if not (os.path.isabs(entered) and os.path.realpath(entered) == os.getcwd()):
            entered = os.getcwd()
    except OSError:
        return None
    # After `sudo -u` it may be out of reach, which an installed app does not mind.
    return entered if os.access(entered, os.X_OK) else None


def _configure_logs(settings: _native.Settings) -> None:
    if settings.python_objects or settings.value("log_config") is not None:
        from servery import _logs
        from servery._config import Config

        _logs.configure(Config.from_settings(settings))
    else:
        _native.init_logs(settings)


def _interpreter_flags() -> list[str]:
    first = next((word for word in sys.orig_argv[1:] if word != "-P"), "")
    if first == "-m" or not first.startswith("-"):
        return []
    import subprocess

    # What multiprocessing uses, so that -O, -W and -X reach the workers.
    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [*flags, "-u"] if "-u" in sys.orig_argv[: -len(sys.argv) or None] else flags
