"""Makes the event loop that `--loop` asks for."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from servery._importer import AppLoadError

if TYPE_CHECKING:
    from servery._config import Config


def new_event_loop(config: Config) -> asyncio.AbstractEventLoop:
    """A new loop, not yet the thread's current one. Raises `AppLoadError`."""
    loop = _factory(config)()
    if not isinstance(loop, asyncio.AbstractEventLoop):
        raise AppLoadError(f"--loop {config.loop} returned {loop!r}, which is no event loop")
    return loop


def _factory(config: Config) -> Any:
    choice = config.loop
    if choice in ("asyncio", "none", None):
        return asyncio.SelectorEventLoop if choice == "asyncio" else asyncio.new_event_loop
    if choice in ("auto", "uvloop", "zuvloop"):
        try:
            return __import__("uvloop" if choice == "auto" else choice).new_event_loop
        except ImportError as error:
            if choice == "auto":
                return asyncio.SelectorEventLoop
            remedy = f"pip install {choice}, or leave --loop out"
            raise AppLoadError(f"--loop {choice}: {error}\n  help: {remedy}") from error
    factory = config.import_object(choice, "--loop") if isinstance(choice, str) else choice
    if not callable(factory):
        raise AppLoadError(f"--loop {choice} is no function that returns an event loop")
    return factory
