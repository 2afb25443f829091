"""Finds out whether a child of `multiprocessing` is exiting because of an exception.

`multiprocessing` catches that exception before the exit handlers run, and records the exit code
only in a local variable. So this module keeps the frame that has the variable.
"""

import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType

_frame: FrameType | None = None


def call_at_exit(function: Callable[[], None]) -> None:
    """Does nothing outside such a child. In a forked one, `atexit`'s handlers do not run."""
    global _frame
    process, util = (sys.modules.get(f"multiprocessing.{name}") for name in ("process", "util"))
    if process is None or util is None or process.parent_process() is None:
        return
    main_frame = sys._current_frames().get(threading.main_thread().ident or 0)
    frames = (frame for frame, _ in traceback.walk_stack(main_frame))
    bootstrap = process.BaseProcess._bootstrap.__code__
    _frame = next((each for each in frames if each.f_code is bootstrap), None)
    util.Finalize(None, function, exitpriority=0)


def has_failed() -> bool:
    return _frame is not None and bool(_frame.f_locals.get("exitcode"))
