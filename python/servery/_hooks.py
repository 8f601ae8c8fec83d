"""Startup and shutdown hooks."""

from __future__ import annotations

import asyncio
import inspect
from typing import TYPE_CHECKING, Any, TypeVar

from servery import _stacks

if TYPE_CHECKING:
    from collections.abc import Callable

    from servery._native import Answer

    _Function = Callable[[], object]

_F = TypeVar("_F", bound="_Function")


class FatalBootError(Exception):
    """Raised by a startup hook to prevent the start. Any other error is logged and passed."""


class Hooks:
    """What runs before the app's lifespan starts and, in reverse, after it has shut down.

    Each of `objects` has an `on_startup` method, an `on_shutdown` method, or both. Methods and
    decorated functions take no arguments, and are async or run on the event loop's thread.
    """

    def __init__(self, *objects: object) -> None:
        self._entries: list[tuple[str, _Function | None, _Function | None]] = []
        for item in objects:
            self.add(item)

    def add(self, item: object) -> None:
        """Registers an object's `on_startup` and `on_shutdown` methods, or all of a `Hooks`."""
        if isinstance(item, Hooks):
            self._entries += item._entries
            return
        startup, shutdown = getattr(item, "on_startup", None), getattr(item, "on_shutdown", None)
        if not (callable(startup) or callable(shutdown)):
            raise TypeError(f"{item!r} has neither an on_startup nor an on_shutdown method")
        self._entries.append((_name(item), startup, shutdown))

    def on_startup(self, function: _F) -> _F:
        """A decorator that registers a function to run at startup."""
        self._entries.append((_name(function), function, None))
        return function

    def on_shutdown(self, function: _F) -> _F:
        """A decorator that registers a function to run at shutdown."""
        self._entries.append((_name(function), None, function))
        return function


def _name(item: object) -> str:
    return str(getattr(item, "__name__", type(item).__name__))


def runners(items: list[object]) -> list[HookRunner]:
    """Each item is a `Hooks`, or an object with hook methods."""
    return [HookRunner(*entry) for entry in Hooks(*items)._entries]


class HookRunner:
    """Runs one hook when the server says so. Order and error policy are the server's."""

    def __init__(self, name: str, startup: _Function | None, shutdown: _Function | None) -> None:
        self.name = f"Hook {name}"
        self.task: asyncio.Task[None] | None = None
        self.idle_steps = ["startup"] * (startup is None) + ["shutdown"] * (shutdown is None)
        self._startup, self._shutdown = startup, shutdown

    def start(self, answer: Answer) -> None:
        self.task = asyncio.create_task(_run(self._startup, answer))

    def shut_down(self, answer: Answer) -> None:
        self.task = asyncio.create_task(_run(self._shutdown, answer))

    def abandon(self) -> None:
        if self.task is not None:
            self.task.cancel()


async def _run(function: Callable[[], Any] | None, answer: Answer) -> None:
    try:
        if function is not None and inspect.isawaitable(result := function()):
            await result
    except FatalBootError as error:
        answer.fatal(str(error))
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            answer.cancelled()
        elif isinstance(error, SystemExit):
            answer.fatal(_stacks.of_error(error))
        else:
            answer.erred(_stacks.of_error(error))
    else:
        answer.done()
