"""An ASGI server that loses nothing and never hangs at startup, deploy or shutdown."""

from __future__ import annotations

# Imported on first use: a supervisor, or `servery --help`, needs none of it, nor asyncio.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from servery._config import Config
    from servery._current import background, phase, stopping
    from servery._hooks import FatalBootError, Hooks
    from servery._server import Server, ServerError, run

_HOMES = {
    "Config": "_config",
    "FatalBootError": "_hooks",
    "Hooks": "_hooks",
    "Server": "_server",
    "ServerError": "_server",
    "background": "_current",
    "phase": "_current",
    "run": "_server",
    "stopping": "_current",
}
__all__ = [
    "Config",
    "FatalBootError",
    "Hooks",
    "Server",
    "ServerError",
    "background",
    "phase",
    "run",
    "stopping",
]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'servery' has no attribute {name!r}")
        value = getattr(__import__(f"servery.{_HOMES[name]}", fromlist=[name]), name)
        globals()[name] = value
        return value
