"""Keeps the `--admin` listener up around a server that has no supervisor."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

from servery import _native

if TYPE_CHECKING:
    from collections.abc import Iterator

    from servery._config import Config

_open: list[_native.Admin] = []


@contextlib.contextmanager
def listening(config: Config, *, wanted: bool = True) -> Iterator[_native.Admin | None]:
    """Listens if the settings say so. A failure to bind raises `AppLoadError`."""
    if config.admin is None or not wanted or _native.is_worker():
        yield None
        return
    admin = _native.Admin(config.settings)
    _open.append(admin)
    try:
        yield admin
    finally:
        _open.remove(admin)
        admin.close()


def _close_inherited() -> None:
    for admin in _open:
        admin.close()


os.register_at_fork(after_in_child=_close_inherited)
