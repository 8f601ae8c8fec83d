"""`Config`: Python keywords, resolved and validated by the code that reads the command line."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Self

from servery import _importer, _native

if TYPE_CHECKING:
    import asyncio
    import socket
    from collections.abc import Awaitable, Callable, Iterator

DEFAULT_LOG_CONFIG: Any = object()
"""`Config.log_config` when none was given. `None`, as in uvicorn, leaves `logging` alone."""

# uvicorn's default for these is None, which programs that wrap it pass along.
_NONE_IS_UNSET = {
    "forwarded_allow_ips",
    "h11_max_incomplete_event_size",
    "log_level",
    "root_path",
    "timeout_graceful_shutdown",
    "workers",
}
_LOG_LEVELS = (5, 10, 20, 30, 40, 50)
_LOGGER_SETTINGS = {"log_config", "log_format", "log_level", "use_colors"}


class Config:
    """An app and its settings. Every flag is a keyword, and then an attribute.

    Keywords win over `SERVERY_*` variables and `servery.toml`. A bad one raises `ValueError`.
    """

    settings: _native.Settings
    _has_set_up_loggers = False

    def __init__(self, app: Callable[..., Any] | str, **options: Any) -> None:
        self._objects: dict[str, Any] = {}
        self._options: dict[str, Any] | None = None
        self._resolve({"app": app, **options})
        self._prepare_logs()

    @classmethod
    def create(cls, app: Callable[..., Any] | str, **options: Any) -> Self:
        """The same as `Config(app, **options)`: validates at once, and starts nothing."""
        return cls(app, **options)

    @classmethod
    def from_settings(cls, settings: _native.Settings) -> Self:
        """The configuration of the command, or of a worker."""
        config = cls.__new__(cls)
        config._options = None
        config._objects = {}
        config._adopt(settings)
        if settings.python_objects:
            import pickle

            config._objects = pickle.loads(settings.python_objects)
        return config

    def _resolve(self, options: dict[str, Any]) -> None:
        keywords = dict(options)
        objects = dict(_take_objects(keywords))
        self._adopt(_native.Settings([(key, _texts(key, keywords[key])) for key in keywords]))
        self._options, self._objects = options, objects

    def _adopt(self, settings: _native.Settings) -> None:
        self.settings = settings
        for name, value in settings.environment:
            os.environ.setdefault(name, value)

    def _prepare_logs(self) -> None:
        from servery import _logs

        _logs.prepare(self)

    def __getstate__(self) -> dict[str, Any]:
        """For `multiprocessing`. The other process resolves the keywords and loads the app anew."""
        if self._options is None:
            raise TypeError("settings that come from the command line cannot be pickled")
        derived = ("settings", "loaded_app", "_objects", "_has_set_up_loggers")
        return {name: value for name, value in vars(self).items() if name not in derived}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._resolve(state["_options"])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "settings":
            raise AttributeError(name)
        if name in self._objects:
            return self._objects[name]
        value = self.settings.value(name)
        if name == "log_config" and value is None:
            return DEFAULT_LOG_CONFIG
        if name == "hooks" and value is not None:
            return self.import_object(value, "--hooks")
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        """Assigning to a setting validates it, and counts for servers that start later."""
        try:
            self.settings.value(name)
        except AttributeError:
            return super().__setattr__(name, value)
        if self._options is None:
            raise AttributeError(f"{name} is fixed: these settings come from the command line")
        # It goes last, so that it also wins over another name for the same setting.
        others = {key: old for key, old in self._options.items() if key != name}
        self._resolve({**others, name: value})
        if name in _LOGGER_SETTINGS:
            self._prepare_logs()

    @property
    def is_ssl(self) -> bool:
        """Whether the server speaks TLS."""
        return self.ssl_certfile is not None

    @property
    def loaded(self) -> bool:
        """Whether `load` has set `loaded_app`."""
        return "loaded_app" in vars(self)

    def bind_socket(self) -> socket.socket:
        """A listening socket on the configured address, for `Server.serve`. Raises `OSError`."""
        import socket

        return socket.socket(fileno=self.settings.bind())

    def get_loop_factory(self) -> Callable[[], asyncio.AbstractEventLoop]:
        """A function that makes the kind of event loop that `loop` names."""
        from servery import _loops

        return lambda: _loops.new_event_loop(self)

    def setup_event_loop(self) -> None:
        """Refused, as it is by uvicorn."""
        raise AttributeError(
            "setup_event_loop is gone, as in uvicorn; "
            "use asyncio.Runner(loop_factory=config.get_loop_factory())"
        )

    def lifespan_class(self, config: Config) -> None:
        """uvicorn's callers must make a lifespan before `Server.startup`. Ours makes its own."""

    def all_hooks(self) -> list[object]:
        """The hook objects to run, in order. Raises `AppLoadError`."""
        hooks = self.hooks
        given = hooks if isinstance(hooks, list | tuple) else [hooks]
        return [hook for hook in [*given, self._objects.get("notifier")] if hook is not None]

    def load(self) -> _importer.ASGIApp:
        """Imports the app and adapts it to ASGI 3, once. Raises `AppLoadError`.

        TLS files that cannot be used raise `ValueError` first, since an import can be slow.
        """
        if not self.loaded:
            self.settings.check_tls()
            app = self.import_object(self.app, "APP") if isinstance(self.app, str) else self.app
            name = self.app if isinstance(self.app, str) else "the app"
            self.loaded_app = _importer.as_asgi3(app, name, self.interface, factory=self.factory)
        return self.loaded_app

    def import_object(self, target: str, setting: str) -> Any:
        """Imports the `module:attribute` that `setting` names, from where the app is."""
        self._extend_path()
        return _importer.import_object(target, setting)

    def _extend_path(self) -> None:
        # A program that calls us has chosen its own path, which must keep its precedence.
        command = self._options is None and not self.settings.python_objects
        _importer.search_in(self.app_dir or "", first=command or self.app_dir is not None)

    def for_workers(self) -> _native.Settings:
        """The settings in a form that other processes can load. Raises `ValueError`."""
        if self._options is None:
            return self.settings
        for name in ("app", "hooks", "loop"):
            if name in self._objects:
                raise ValueError(
                    f"with workers or reload, {name} must be an import string such as "
                    f'"main:{name}", so that each process can import it'
                )
        import pickle

        try:
            objects = pickle.dumps(self._objects)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            names = " and ".join(self._objects)
            raise ValueError(f"with workers or reload, {names} must pickle: {error}") from None
        app = _importer.name_for_other_processes(self.app)
        return self.settings.for_workers(app, objects)


class _Notifier:
    """A hook for uvicorn's `callback_notify`, which tells a process manager that we are alive."""

    __name__ = "callback_notify"

    def __init__(self, callback: Callable[[], Awaitable[object]], period: float) -> None:
        self._callback, self._period = callback, period

    def on_startup(self) -> None:
        import asyncio

        async def repeat() -> None:
            while True:
                await self._callback()
                await asyncio.sleep(self._period)

        self._task = asyncio.create_task(repeat())

    def on_shutdown(self) -> None:
        self._task.cancel()


def _take_objects(keywords: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Removes and yields the values that have no spelling as text."""
    if not (isinstance(keywords["app"], str) or callable(keywords["app"])):
        raise ValueError(f'app must be an ASGI app or "module:attribute", not {keywords["app"]!r}')
    if keywords.pop("ssl_context_factory", None) is not None:
        raise ValueError(
            "ssl_context_factory cannot be honoured, since servery's TLS does not use the ssl "
            "module; give ssl_certfile and the other ssl_* settings"
        )
    for name in _NONE_IS_UNSET:
        if keywords.get(name) is None:
            keywords.pop(name, None)
    callback, period = keywords.pop("callback_notify", None), keywords.pop("timeout_notify", 30)
    if callback is not None:
        if not (callable(callback) and isinstance(period, int | float) and period > 0):
            raise ValueError(
                "callback_notify must be an async function, and timeout_notify positive"
            )
        yield "notifier", _Notifier(callback, period)
    for name in ("app", "hooks", "loop", "log_config"):
        if name in keywords and not isinstance(keywords[name], str | os.PathLike):
            yield name, keywords.pop(name)


def _texts(key: str, value: Any) -> list[str]:
    """A keyword's value as it would be typed: one text, or one for each item of a list."""
    if value is None:
        return ["off"] if key.startswith("ws_ping_") else []
    if key == "log_level" and type(value) is int:
        value = next((level for level in _LOG_LEVELS if level >= value), _LOG_LEVELS[-1])
    if key == "uds_mode" and type(value) is int:
        value = oct(value)
    if isinstance(value, dict):
        value = list(value.items())
    items = value if isinstance(value, list | tuple | set | frozenset) else [value]
    texts = [_text(item, "=" if key == "static" else ":") for item in items]
    if any(c == "\0" or "\ud800" <= c <= "\udfff" for text in texts for c in text):
        raise ValueError(f"{key} must be valid Unicode text, without NUL")
    return texts


def _text(value: Any, joint: str) -> str:
    if isinstance(value, list | tuple):
        return joint.join(_text(part, joint) for part in value)
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "total_seconds"):
        return str(value.total_seconds())
    return str(value)
