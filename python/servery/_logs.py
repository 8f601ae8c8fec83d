"""Joins the native log sink to the `logging` loggers that uvicorn's users rely on.

What apps log to `uvicorn.error` reaches the sink through a handler. The server's own events go
straight to the sink while those loggers are as we left them. Once anyone changes one, its events
are relayed to it as uvicorn's records, by a thread, so that a stalled handler stalls no request.
"""

from __future__ import annotations

import atexit
import logging
import os
import threading
import traceback
from typing import TYPE_CHECKING, Any

from servery import _native
from servery._config import DEFAULT_LOG_CONFIG

if TYPE_CHECKING:
    from servery._config import Config

_ACCESS_MESSAGE = '%s - "%s %s HTTP/%s" %d'
_TRACE = 5
_SILENT = 100

_server = logging.getLogger("uvicorn")
_errors = logging.getLogger("uvicorn.error")
_access = logging.getLogger("uvicorn.access")


class _SinkHandler(logging.Handler):
    """Writes records to the native sink: in its format, unless given a formatter."""

    def __init__(self, *, is_access: bool) -> None:
        super().__init__()
        self._is_access = is_access

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if self.formatter is not None:
                _native.log_formatted(self.format(record), self._is_access)
            elif record.msg == _ACCESS_MESSAGE and hasattr(record, "_servery_access"):
                _write_access(record.args, *record._servery_access)
            else:
                _write_message(record)
        except Exception:
            self.handleError(record)


_message_handler = _SinkHandler(is_access=False)
_access_handler = _SinkHandler(is_access=True)
_sink_level = logging.INFO
_has_request_ids = False
_has_server = False
_reader: threading.Thread | None = None


def configure(config: Config) -> None:
    """Readies the log for a server that is about to run. A bad `log_config` raises `ValueError`."""
    global _sink_level, _has_request_ids, _has_server
    _has_request_ids, _has_server = config.request_id, True
    _sink_level = _native.init_logs(config.settings)
    if not config._has_set_up_loggers:
        _set_up_loggers(config)
    refresh()


def prepare(config: Config) -> None:
    """Sets up the loggers early, as uvicorn does, so that what the program does to them lasts.

    Once the log belongs to a server, merely making a `Config` leaves it alone.
    """
    config._has_set_up_loggers = False
    if not _has_server:
        _set_up_loggers(config)


def _set_up_loggers(config: Config) -> None:
    level = _native.init_logs(config.settings)
    logging.addLevelName(_TRACE, "TRACE")
    is_default = config.log_config is DEFAULT_LOG_CONFIG
    for logger, handler in (_server, _message_handler), (_access, _access_handler):
        if not is_default and handler in logger.handlers:
            # Left by an earlier server in this process.
            logger.removeHandler(handler)
            logger.propagate = True
        elif is_default and not logger.handlers:
            logger.addHandler(handler)
            logger.propagate = False
    if is_default:
        _server.setLevel(logging.INFO)
        if config.log_format == "json":
            # Or asyncio's and the app's unhandled warnings would be plain text among the JSON.
            logging.lastResort = _SinkHandler(is_access=False)
            logging.lastResort.setLevel(logging.WARNING)
    elif config.log_config is not None:
        from servery import _log_config

        # It may name the project's own formatters and filters.
        config._extend_path()
        _log_config.apply(config.log_config, config.use_colors)
    if is_default or config.settings.is_log_level_given:
        for logger in _errors, _access, logging.getLogger("uvicorn.asgi"):
            logger.setLevel(level)
    config._has_set_up_loggers = True


def refresh() -> None:
    """Relays to the loggers that someone has changed. Call it after running the app's code."""
    global _reader
    messages = access = None
    passes_up = _errors.propagate and not _errors.handlers and _is_unfiltered(_errors)
    if not (passes_up and _only_writes_to(_server, _message_handler)):
        messages = logging.ERROR if _errors.disabled else _least_level(_errors)
    if not (_is_unfiltered(_access) and _only_writes_to(_access, _access_handler)):
        access = _least_level(_access) if _access.hasHandlers() else _SILENT
    if _reader is None and (messages, access) != (None, None):
        _reader = threading.Thread(target=_read_relay, name="servery-logs", daemon=True)
        _reader.start()
        # Registered after `logging`'s own, so it runs while the handlers are still open.
        atexit.register(_finish)
    _native.route_logs(messages, access)


def exception(message: str, error: BaseException, scope: dict[str, Any] | None = None) -> None:
    """Logs an exception of the app's, with `exc_info`, which error trackers look for."""
    if _errors.disabled or _errors.isEnabledFor(logging.ERROR):
        exc_info = (type(error), error, error.__traceback__)
        record = _errors.makeRecord(_errors.name, logging.ERROR, __file__, 0, message, (), exc_info)
        headers = scope.get("headers", ()) if scope and _has_request_ids else ()
        for name, value in headers:
            if name == b"x-request-id":
                vars(record).setdefault("request_id", value.decode("latin-1"))
        _handle(record)


def _is_unfiltered(logger: logging.Logger) -> bool:
    return not logger.filters and _least_level(logger) == _sink_level


def _only_writes_to(logger: logging.Logger, handler: logging.Handler) -> bool:
    changed = logger.propagate or handler.filters or handler.formatter or handler.level
    return logger.handlers == [handler] and not changed


def _least_level(logger: logging.Logger) -> int:
    least = max(logger.getEffectiveLevel(), logger.manager.disable + 1)
    return _SILENT if logger.disabled else min(least, _SILENT)


def _handle(record: logging.LogRecord) -> None:
    # `dictConfig` and `fileConfig` disable every other logger by default, as alembic's users
    # find. That is no reason to fail without a word.
    (_message_handler if _errors.disabled else _errors).handle(record)


def _write_message(record: logging.LogRecord) -> None:
    text, detail, help_ = record.getMessage(), "", ""
    whole, *parts = getattr(record, "_servery_message", [None])
    if text == whole:
        text, detail, help_ = parts
    if record.exc_info and record.exc_info[1] is not None:
        detail += "".join(traceback.format_exception(*record.exc_info))
    detail += record.stack_info or ""
    fields = [("request_id", str(record.request_id))] if hasattr(record, "request_id") else []
    if record.name.partition(".")[0] != "uvicorn":
        fields.append(("logger", record.name))
    _native.log_message(min(record.levelno, _SILENT), text, detail, help_, fields)


def _write_access(args: Any, fields: dict[str, str], duration_us: int, length: int | None) -> None:
    # From the arguments, since a filter may have rewritten them to hide a secret.
    client, method, target, version, status = args
    path, _, query = target.partition("?")
    shown = {"client": client, "method": method, "path": path, "query": query}
    _native.log_access(fields | shown | {"http_version": version}, int(status), duration_us, length)


def _read_relay() -> None:
    while True:
        try:
            _native.relay_log_event(_relay_message, _relay_access)
        except Exception as error:
            detail = "".join(traceback.format_exception(error))
            _native.log_message(logging.ERROR, "A log filter or handler failed", detail, "", [])


def _relay_message(level: int, whole: str, text: str, detail: str, help_: str) -> None:
    extra = {"_servery_message": (whole, text, detail, help_)}
    _handle(_errors.makeRecord(_errors.name, level, __file__, 0, whole, (), None, extra=extra))


def _relay_access(
    fields: dict[str, str], status: int, duration_us: int, length: int | None
) -> None:
    target = fields["path"] + ("?" + fields["query"] if fields["query"] else "")
    args = (fields["client"], fields["method"], target, fields["http_version"], status)
    record = _access.makeRecord(
        _access.name, logging.INFO, __file__, 0, _ACCESS_MESSAGE, args, None
    )
    vars(record).update(_servery_access=(fields, duration_us, length))
    vars(record).setdefault("duration_ms", duration_us / 1000)
    if fields["request_id"]:
        vars(record).setdefault("request_id", fields["request_id"])
    _access.handle(record)


def _finish() -> None:
    _native.route_logs(None, None)
    _native.flush_logs()


def _forget_reader() -> None:
    global _reader
    _reader = None
    _native.route_logs(None, None)


os.register_at_fork(after_in_child=_forget_reader)
