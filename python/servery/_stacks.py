"""Describes where Python code is. Native threads call most of this, while the loop may be stuck."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
import traceback
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import FrameType

_OURS = os.path.dirname(__file__) + os.sep
_ASYNCIO = os.path.dirname(asyncio.__file__) + os.sep
_MACHINERY = (_OURS, _ASYNCIO, threading.__file__, "<frozen runpy>", "<string>")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def of_error(error: BaseException) -> str:
    """The traceback, from the first frame that is not ours."""
    start = error.__traceback__
    while start and start.tb_frame.f_code.co_filename.startswith(_OURS):
        start = start.tb_next
    return "".join(traceback.format_exception(type(error), error, start))


def of_thread(ident: int) -> str:
    return _format(_running(ident))


def of_participant(participant: Any, loop_thread: int) -> str:
    task = participant.task
    return _format(_frames(task, loop_thread) if task else _running(loop_thread))


def of_all_threads() -> str:
    """The threads that an exit waits for."""
    waited_for = (thread for thread in threading.enumerate() if not thread.daemon)
    return "\n".join(f"Thread {t.name}:\n{of_thread(t.ident or 0)}" for t in waited_for)


def places(tasks: dict[int, asyncio.Task[Any]], loop_thread: int) -> dict[int, str]:
    """For each task, the last line that it reached in the app's own code, or else in any."""
    found = {}
    for key, task in tasks.copy().items():
        frames = _shown(_frames(task, loop_thread))
        if frames := [frame for frame in frames if _is_apps_own(frame)] or frames:
            code = frames[-1].f_code
            found[key] = f"{code.co_filename}:{frames[-1].f_lineno} in {code.co_name}"
    return found


def _is_apps_own(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not (file.startswith(_STANDARD_LIBRARY) or "-packages" + os.sep in file)


def _frames(task: asyncio.Task[Any], loop_thread: int) -> list[FrameType]:
    """`Task.get_stack` gives only the outermost frame of a task that waits."""
    awaited: Any = task.get_coro()
    if getattr(awaited, "cr_running", False):
        return _running(loop_thread)
    frames = []
    while frame := getattr(awaited, "cr_frame", None) or getattr(awaited, "gi_frame", None):
        frames.append(frame)
        awaited = getattr(awaited, "cr_await", None) or getattr(awaited, "gi_yieldfrom", None)
    return frames


def _running(ident: int) -> list[FrameType]:
    innermost = sys._current_frames().get(ident)
    return [frame for frame, _ in traceback.walk_stack(innermost)][::-1] if innermost else []


def _shown(frames: Iterable[FrameType]) -> list[FrameType]:
    return [frame for frame in frames if not frame.f_code.co_filename.startswith(_MACHINERY)]


def _format(frames: list[FrameType]) -> str:
    lines = ((frame, frame.f_lineno) for frame in _shown(frames) or frames)
    return "".join(traceback.StackSummary.extract(lines).format()).rstrip()
