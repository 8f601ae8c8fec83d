"""A worker process. Its arguments are modules to import ahead, then the descriptor of its link."""

import contextlib
import importlib.util
import marshal
import os
import signal
import sys

# Under --reload all of this is imported ahead of time, while the process waits for an edit.
from servery import _importer, _logs, _native, _process, _session  # noqa: F401
from servery._config import DEFAULT_LOG_CONFIG, Config
from servery._server import Server


def main() -> int:
    """Serves what the supervisor assigns, and returns the exit status."""
    *ahead, link = sys.argv[1:]
    if ahead:
        from servery import _preload

        _preload.wait_with(ahead, int(link))
    # The supervisor acts on these. The app's subprocesses would inherit SIG_IGN, or the blocking.
    for number in _native.TERMINAL_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _native.TERMINAL_SIGNALS)
    assignment = _native.become_worker(int(link))
    if assignment is None:
        return 0
    settings, context, changed = assignment
    directory, sys.path[:], sys.argv[:], script = marshal.loads(context)
    try:
        if directory is not None:
            os.chdir(directory)
    except OSError as error:
        problem = f"cannot enter the working directory {directory}: {error.strerror}"
        return _process.refuse(_importer.AppLoadError(problem))
    _forget_bytecode(changed)
    # Settings that hold objects of the script's have to wait for it.
    config = None if b"__main__" in settings.python_objects else Config.from_settings(settings)
    if script is not None:
        if config is not None and config.log_config is DEFAULT_LOG_CONFIG:
            # The script is often the app's module too, whose changes to the loggers must last.
            _logs.configure(config)
        try:
            _importer.import_object(f"{script}:__name__", "the script")
        except _importer.AppLoadError as error:
            return _process.refuse(error)
        sys.modules["__main__"] = sys.modules[script]
    config = config or Config.from_settings(settings)
    # A log configuration disables the loggers that exist before it, as a framework's then would.
    preloads = config.reload and config.log_config is DEFAULT_LOG_CONFIG
    return _process.run(Server(config), is_command=True, on_load=_advise if preloads else None)


def _advise() -> None:
    from servery import _preload

    _native.advise_spare(_preload.in_use())


def _forget_bytecode(changed: list[str]) -> None:
    """Python trusts bytecode for a source of the same size and second, as quick edits are."""
    # `importlib.invalidate_caches` would import `importlib.metadata`, at 1.5 MiB for each worker.
    sys.path_importer_cache.clear()
    for path in changed:
        with contextlib.suppress(OSError):
            os.remove(importlib.util.cache_from_source(path))


if __name__ == "__main__":
    sys.exit(main())
