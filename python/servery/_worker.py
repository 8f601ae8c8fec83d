"""A worker process. The one argument is the descriptor of its link to the supervisor."""

import signal
import sys

if __name__ == "__main__":
    # The supervisor acts on what the terminal sends to the whole group. A handler is used, since
    # the app's subprocesses would inherit SIG_IGN.
    for _number in signal.SIGINT, signal.SIGHUP:
        signal.signal(_number, lambda *_: None)

import contextlib
import importlib.util
import marshal
import os

# Under --reload all of this is imported ahead of time, while the process waits for an edit.
from servery import _importer, _native, _process, _session  # noqa: F401
from servery._config import Config
from servery._server import Server


def main() -> int:
    """Serves what the supervisor assigns, and returns the exit status."""
    assignment = _native.become_worker(int(sys.argv[1]))
    if assignment is None:
        return 0
    settings, context, changed = assignment
    sys.path[:], sys.argv[:], script = marshal.loads(context)
    _forget_bytecode(changed)
    if script is not None:
        try:
            _importer.import_object(f"{script}:__name__", "the script")
        except _importer.AppLoadError as error:
            return _process.refuse(error)
        sys.modules["__main__"] = sys.modules[script]
    return _process.run(Server(Config.from_settings(settings)), is_command=True)


def _forget_bytecode(changed: list[str]) -> None:
    """Python trusts bytecode for a source of the same size and second, as quick edits are."""
    importlib.invalidate_caches()
    for path in changed:
        with contextlib.suppress(OSError):
            os.remove(importlib.util.cache_from_source(path))


if __name__ == "__main__":
    sys.exit(main())
