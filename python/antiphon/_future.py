"""Futures."""

from __future__ import annotations

import builtins
import math
import numbers
import threading
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar, overload

from . import _threads
from ._continuation import BaseFuture, Cancel, Continuation, Producer
from ._cuda_streams import handle_of
from ._errors import Error, describe, invalid_argument

T = TypeVar("T", covariant=True)
U = TypeVar("U")

_is_exiting = False


class Future(BaseFuture, Generic[T]):
    """The outcome of an operation, which completes whether or not anybody waits for it.

    The operation keeps its arrays alive. If the program never takes a failure, the log gets a
    warning. A wait releases the GIL. Ctrl-C ends a wait within 0.1 s, and the operation goes on.
    asyncio can await a future, and cancelling the task cancels the operation.

    Dropping a future cancels nothing, except a receive whose message would be lost: one from
    `recv_message` or a stream, or one whose `wait` or `result` has timed out. A cancelled receive
    leaves its message for a later receive.

    A cancelled `asyncio.gather` discards the results that it already has. To wait for several
    receives with a timeout, use `asyncio.wait` or `Group.batch_send_recv`.
    """

    __slots__ = ("__weakref__", "_output", "_tasks")

    def __init__(self, producer: Producer, output: Any = None) -> None:
        """`output` is the future's value if the producer gives None."""
        self._producer = producer
        self._output = output

    def done(self) -> bool:
        """Whether the future has succeeded or failed. Never blocks."""
        return self._producer.done()

    def wait(self, timeout: float | None = None) -> bool:
        """Waits, and raises any failure. Returns False if still pending after `timeout` seconds."""
        try:
            if not self._block(timeout):
                return False
            self._take()
            return True
        finally:
            del self  # Otherwise a traceback would keep the future alive, and its receive posted.

    def result(self, timeout: float | None = None) -> T:
        """Waits, then returns the value or raises the failure.

        If the future is still pending after `timeout` seconds, raises Python's own TimeoutError.
        """
        try:
            if not self._block(timeout):
                raise builtins.TimeoutError(f"the future is still pending after {timeout} s")
            return self._take()
        finally:
            del self  # As in `wait`.

    def cancel(self) -> None:
        """Asks the operation to fail with `CancelledError`. A cancelled receive consumes nothing.

        The arrays stay in use until the future has completed.
        """
        self._producer.cancel()

    @overload
    def then(self, function: Callable[[T], Future[U]]) -> Future[U]: ...
    @overload
    def then(self, function: Callable[[T], U]) -> Future[U]: ...
    def then(self, function: Callable[[T], Any]) -> Future[Any]:
        """The future of `function(value)`, which runs on another thread, and may block.

        If `function` returns a future, that future is unwrapped. If `function` raises, the result
        fails. If this future fails, `function` is skipped and the result fails too.

        Once `function` has started, it owns the value. A task that is then cancelled still gets the
        result, and is cancelled at its next `await`. If `function` has returned an operation that
        is still pending a second later, the task is cancelled and the chain goes on. Keep the
        returned future to get that result.

        A wait inside `function` fails with the code "deadlock" if it waits for its own result, or
        if 1,024 continuations are blocked already.
        """
        return _ContinuationFuture(Continuation(self, function, False))

    def then_result(self, function: Callable[[Future[T]], Any]) -> Future[Any]:
        """Like `then`, but calls `function(self)`, after a success and a failure alike."""
        return _ContinuationFuture(Continuation(self, function, True))

    def order_after(self, stream: Any) -> Future[None]:
        """Orders a CUDA stream, of torch or CuPy or as a handle, after the operation.

        Once the result has succeeded, later work on `stream` follows the operation. That need not
        wait for the transfer, and does not mean that the operation will succeed.
        """
        producer = self._producer
        ordered = None if isinstance(producer, Continuation) else producer.order(handle_of(stream))
        return self.then(lambda _: None) if ordered is None else Future(ordered)

    def __await__(self) -> Generator[Any, None, T]:
        return self._await(None)

    # These three methods make the future a coroutine, which an asyncio task runs without a wrapper.
    # A wrapper that is cancelled before its first step would never cancel the operation.

    def send(self, value: None) -> Any:
        """For asyncio's tasks."""
        return self._step(None)

    def throw(self, error: BaseException) -> Any:
        """For asyncio's tasks."""
        return self._step(error)

    def close(self) -> None:
        """For asyncio's tasks. It does nothing."""

    def __repr__(self) -> str:
        return f"<antiphon.Future, {'done' if self._producer.poll() else 'pending'}>"

    def _await(self, cancellation: Any) -> Generator[Any, None, T]:
        try:
            if cancellation is not None or not self._producer.poll():
                from ._awaiting import until_done  # asyncio is slow to import.

                yield from until_done(self._producer, cancellation)
            if _is_daemon_thread_at_exit():
                from ._awaiting import until_cancelled

                yield from until_cancelled()
            return self._take()
        finally:
            del self  # As in `wait`.

    def _step(self, error: BaseException | None) -> Any:
        import asyncio

        if not hasattr(self, "_tasks"):
            self._tasks: dict[object, Generator[Any, None, T]] = {}
        task = asyncio.current_task()
        awaiting = self._tasks.pop(task, None)
        if awaiting is None:
            if error is not None and not isinstance(error, asyncio.CancelledError):
                raise error
            awaiting, error = self._await(error), None
        waiter = awaiting.send(None) if error is None else awaiting.throw(error)
        self._tasks[task] = awaiting
        return waiter

    def _block(self, timeout: float | None) -> bool:
        try:
            if not _threads.this_thread.is_worker or timeout == 0 or self._producer.poll():
                return self._producer.wait(timeout)
            with _threads.pool().blocked():
                return self._producer.wait(timeout)
        finally:
            del self  # As in `wait`.

    def _take(self) -> T:
        try:
            value = self._producer.value()
        except Error:
            if _is_daemon_thread_at_exit():
                raise SystemExit from None  # It ends the thread without a traceback.
            raise
        result: T = self._output if value is None else value
        return result


class _ContinuationFuture(Future[Any]):
    """The future of `then`. Dropping it after an unfinished wait cancels its chain's receives."""

    __slots__ = ("_was_awaited",)
    _producer: Continuation

    def __del__(self) -> None:
        if hasattr(self, "_was_awaited") and not self._producer.done():
            self._producer.cancel(Cancel.RECEIVES)

    def _await(self, cancellation: Any) -> Generator[Any, None, Any]:
        self._was_awaited = True
        return super()._await(cancellation)

    def _block(self, timeout: float | None) -> bool:
        if timeout is not None and (not isinstance(timeout, numbers.Real) or math.isnan(timeout)):
            reason = f"`timeout` is {describe(timeout)}; expected a number of seconds"
            raise invalid_argument("", reason)
        self._was_awaited = True
        is_limited = timeout is not None and timeout < threading.TIMEOUT_MAX
        try:
            return self.done() or super()._block(timeout if is_limited else None)
        finally:
            del self  # As in `wait`.


def begin_exit() -> None:
    global _is_exiting
    _is_exiting = True


def _is_daemon_thread_at_exit() -> bool:
    """Python aborts if a daemon thread is printing a traceback when the interpreter ends."""
    return _is_exiting and not _threads.this_thread.is_worker and threading.current_thread().daemon
