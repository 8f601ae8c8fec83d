"""Under --reload, the next worker imports the app's framework while it waits for an edit."""

from __future__ import annotations

import contextlib
import os
import select
import sys
import sysconfig

# Most of a small app's import time goes to these. Other libraries are left for the app to import,
# since many read variables that it sets first, or have to be patched before they load.
_FRAMEWORKS = ("django.core.asgi", "fastapi", "starlette.applications")


def in_use() -> list[str]:
    """The frameworks that the app has imported, unless from a copy that its author may edit."""
    installed = sysconfig.get_path("purelib")
    files = {name: getattr(sys.modules.get(name), "__file__", None) or "" for name in _FRAMEWORKS}
    return [name for name, file in files.items() if file.startswith(installed)]


def wait_with(names: list[str], link: int) -> None:
    """Imports `names`, and waits until the supervisor speaks on `link`."""
    installed = sysconfig.get_path("purelib")
    before = os.stat(installed).st_mtime_ns
    for name in names:
        # The app's own import will meet the error again, and show it.
        with contextlib.suppress(Exception):
            __import__(name)
    waiting = select.poll()
    waiting.register(link, select.POLLIN)
    waiting.poll()
    if os.stat(installed).st_mtime_ns != before:
        # A package was installed or removed meanwhile, so what was imported may be out of date.
        os.execv(sys.executable, [*sys.orig_argv[: -len(names) - 1], str(link)])
