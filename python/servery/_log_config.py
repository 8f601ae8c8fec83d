"""Applies a `log_config` as uvicorn does, whether or not uvicorn is installed."""

from __future__ import annotations

import contextlib
import copy
import http
import importlib.util
import json
import logging.config
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from collections.abc import Iterator

_LEVEL_COLOURS = {"TRACE": 34, "DEBUG": 36, "INFO": 32, "WARNING": 33, "ERROR": 31, "CRITICAL": 91}


def apply(source: Any, use_colors: bool | None) -> None:
    """Takes a dict, a path, a `ConfigParser` or an open INI file. Raises `ValueError`."""
    name = f"--log-config {source}" if isinstance(source, str | os.PathLike) else "log_config"
    try:
        settings = _read(Path(source)) if isinstance(source, str | os.PathLike) else source
        with _uvicorn_formatters():
            if isinstance(settings, dict):
                logging.config.dictConfig(_with_colours(settings, use_colors))
            else:
                logging.config.fileConfig(
                    settings, disable_existing_loggers=False, encoding="utf-8-sig"
                )
    except Exception as error:
        raise ValueError(f"{name} cannot be used: {_describe(error)}") from None


def _read(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".json":
        settings = json.loads(path.read_bytes())
    elif suffix in (".yaml", ".yml"):
        if importlib.util.find_spec("yaml") is None:
            raise ValueError("reading YAML needs PyYAML; install it, or use JSON")
        settings = importlib.import_module("yaml").safe_load(path.read_bytes())
    else:
        return path
    if not isinstance(settings, dict):
        raise ValueError("expected a mapping, as logging.config.dictConfig takes")
    return settings


def _describe(error: BaseException) -> str:
    text = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    return f"{text}: {_describe(error.__cause__)}" if error.__cause__ else text


def _with_colours(settings: dict[str, Any], use_colors: bool | None) -> dict[str, Any]:
    if use_colors is None:
        return settings
    formatters = dict(settings.get("formatters", {}))
    for name, formatter in formatters.items():
        if str(formatter.get("()")).startswith("uvicorn.logging."):
            formatters[name] = {**formatter, "use_colors": use_colors}
    return {**settings, "formatters": formatters}


@contextlib.contextmanager
def _uvicorn_formatters() -> Iterator[None]:
    """Lets `uvicorn.logging` name this module for a while, if there is no uvicorn."""
    if "uvicorn" in sys.modules or importlib.util.find_spec("uvicorn"):
        yield
        return
    sys.modules["uvicorn"] = package = ModuleType("uvicorn")
    sys.modules["uvicorn.logging"] = vars(package)["logging"] = sys.modules[__name__]
    try:
        yield
    finally:
        del sys.modules["uvicorn"], sys.modules["uvicorn.logging"]


class DefaultFormatter(logging.Formatter):
    """Adds `levelprefix` to the names that a format may use."""

    def __init__(
        self,
        fmt: str | None = None,
        datefmt: str | None = None,
        style: Literal["%", "{", "$"] = "%",
        use_colors: bool | None = None,
    ) -> None:
        super().__init__(fmt, datefmt, style)
        self.use_colors = os.isatty(1) if use_colors is None else use_colors

    def formatMessage(self, record: logging.LogRecord) -> str:
        # A copy, because other handlers are given the same record.
        record = copy.copy(record)
        vars(record).update(self._names(record))
        return super().formatMessage(record)

    def _names(self, record: logging.LogRecord) -> dict[str, str]:
        level = record.levelname
        padding = " " * (8 - len(level))
        if self.use_colors and level in _LEVEL_COLOURS:
            level = f"\x1b[{_LEVEL_COLOURS[level]}m{level}\x1b[0m"
        return {"levelprefix": f"{level}:{padding}"}


ColourizedFormatter = DefaultFormatter


class AccessFormatter(DefaultFormatter):
    """Also adds `client_addr`, `request_line` and `status_code`."""

    def _names(self, record: logging.LogRecord) -> dict[str, str]:
        args: Any = record.args
        client, method, target, version, status = args
        phrase = ""
        with contextlib.suppress(ValueError):
            phrase = http.HTTPStatus(status).phrase
        return super()._names(record) | {
            "client_addr": client,
            "request_line": f"{method} {target} HTTP/{version}",
            "status_code": f"{status} {phrase}",
        }
