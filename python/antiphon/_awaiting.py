"""Awaiting a future in asyncio, so that a cancelled task loses no message."""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import Generator
from typing import Any

from ._continuation import Cancel, Continuation, Producer

_GRACE_SECONDS = 1
"""How long a cancelled task waits for the operations that follow a consumed message."""


def until_done(
    producer: Producer, cancellation: asyncio.CancelledError | None
) -> Generator[Any, None, None]:
    """Returns once the caller should take the outcome, or raises the task's cancellation.

    `cancellation` is set if the task was cancelled before its first step.
    """
    if cancellation is None:
        try:
            yield from _completion(producer)
            producer.poll()  # Copies the outputs back.
            return
        except asyncio.CancelledError as error:
            cancellation = error

    # The arrays must be free, and a message requeued, before the task moves on.
    if isinstance(producer, Continuation):
        producer.cancel(Cancel.UNLESS_MESSAGE_CONSUMED)
    else:
        producer.cancel()
    while not producer.poll():
        with contextlib.suppress(asyncio.CancelledError):
            yield from _completion(producer, _GRACE_SECONDS)
        if (
            isinstance(producer, Continuation)
            and producer.has_message()
            and producer.awaits_operation()
        ):
            raise cancellation  # The chain goes on, and its future will have the outcome.
    if not producer.has_message():
        raise cancellation
    _cancel_at_next_await()


def until_cancelled() -> Generator[Any, None, None]:
    """Suspends the task for good. asyncio would log any exception that ended it."""
    yield from asyncio.sleep(math.inf).__await__()


def _completion(producer: Producer, timeout: float | None = None) -> Generator[Any, None, None]:
    loop = asyncio.get_running_loop()
    waiter = loop.create_future()

    def wake() -> None:
        if not waiter.done():
            waiter.set_result(None)

    def wake_from_any_thread() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(wake)

    producer.notify(wake_from_any_thread)
    timer = None if timeout is None else loop.call_later(timeout, wake)
    try:
        yield from waiter.__await__()
    finally:
        if timer is not None:
            timer.cancel()


def _cancel_at_next_await() -> None:
    """Postpones the current task's cancellation, so that it gets a result that would be lost."""
    task = asyncio.current_task()
    if task is None:
        return
    requests = task.cancelling()

    def cancel_again() -> None:
        # Leaving an `asyncio.timeout` block withdraws its request.
        if requests and task.cancelling() >= requests and task.cancel():
            task.uncancel()  # It is the same request as before.

    task.get_loop().call_soon(cancel_again)
