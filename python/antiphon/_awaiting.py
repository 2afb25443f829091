"""Awaiting a future in asyncio, so that a cancelled task loses no message."""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import Generator
from typing import Any

from . import _core
from ._chain import Link, when_done

_GRACE_SECONDS = 1
"""How long a cancelled task waits for the operations that follow a consumed message."""


def until_done(
    pending: Link | _core.Pending, cancellation: asyncio.CancelledError | None
) -> Generator[Any, None, None]:
    """Returns once the caller should take the outcome, or raises the task's cancellation.

    `cancellation` is one that the task has had before its first step.
    """
    if cancellation is None:
        try:
            yield from _completion(pending)
            return
        except asyncio.CancelledError as error:
            cancellation = error

    # The arrays must be free, and a message given back, before the task moves on.
    if isinstance(pending, Link):
        pending.interrupt()
    else:
        pending.cancel()
    while not pending.poll():
        with contextlib.suppress(asyncio.CancelledError):
            yield from _completion(pending, _GRACE_SECONDS)
        if isinstance(pending, Link) and pending.has_message() and pending.awaits_operation():
            raise cancellation  # The chain goes on, and its future will have the outcome.
    if not pending.has_message():
        raise cancellation
    _cancel_at_next_await()


def until_cancelled() -> Generator[Any, None, None]:
    """Suspends the task for good. asyncio would log any exception that ended it."""
    yield from asyncio.sleep(math.inf).__await__()


def _completion(
    pending: Link | _core.Pending, timeout: float | None = None
) -> Generator[Any, None, None]:
    loop = asyncio.get_running_loop()
    waiter = loop.create_future()

    def wake() -> None:
        if not waiter.done():
            waiter.set_result(None)

    def wake_from_any_thread() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(wake)

    when_done(pending, wake_from_any_thread)
    timer = None if timeout is None else loop.call_later(timeout, wake)
    try:
        yield from waiter.__await__()
    finally:
        if timer is not None:
            timer.cancel()


def _cancel_at_next_await() -> None:
    """Lets the current task have a result that it would lose, and cancels it afterwards."""
    task = asyncio.current_task()
    if task is None:
        return
    requests = task.cancelling()

    def cancel_again() -> None:
        # Leaving an `asyncio.timeout` block withdraws its request.
        if requests and task.cancelling() >= requests and task.cancel():
            task.uncancel()  # It is the same request as before.

    task.get_loop().call_soon(cancel_again)
