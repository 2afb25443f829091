"""Futures."""

from __future__ import annotations

import builtins
import gc
import math
import numbers
import threading
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar, overload

from . import _core
from ._chain import Link, Source
from ._errors import Error, describe, invalid_argument
from ._workers import this_thread

T = TypeVar("T", covariant=True)
U = TypeVar("U")

_is_exiting = False


class Future(Source, Generic[T]):
    """The outcome of an operation, which completes whether or not anybody waits for it.

    The operation keeps its arrays alive. Dropping the future cancels nothing, except a receive
    whose message would be lost. A failure that nobody looks at is a warning on stderr. asyncio can
    await it. A wait lets other threads run, and Ctrl-C ends it; the operation then goes on.
    """

    __slots__ = ("__weakref__", "_convert", "_tasks", "_value")

    def __init__(
        self,
        pending: _core.Pending | Link,
        value: Any = None,
        convert: Callable[[Any], T] | None = None,
    ) -> None:
        self._pending, self._value, self._convert = pending, value, convert

    def done(self) -> bool:
        """Whether it has completed, well or badly. Never blocks."""
        return self._pending.done()

    def wait(self, timeout: float | None = None) -> bool:
        """Raises its failure. Returns False if it is still pending after `timeout` seconds."""
        try:
            if not self._block(timeout):
                return False
            self._take()
            return True
        finally:
            del self  # Or a traceback would keep the future, and so its receive posted.

    def result(self, timeout: float | None = None) -> T:
        """Returns its value, or raises its failure.

        If it is still pending after `timeout` seconds, this raises Python's own TimeoutError.
        """
        try:
            if not self._block(timeout):
                raise builtins.TimeoutError(f"the future is still pending after {timeout} s")
            return self._take()
        finally:
            del self  # As in `wait`.

    def cancel(self) -> None:
        """Asks it to fail with `CancelledError`. Its arrays stay in use until it has completed.

        A receive that fails so consumes nothing.
        """
        self._pending.cancel()

    @overload
    def then(self, function: Callable[[T], Future[U]]) -> Future[U]: ...
    @overload
    def then(self, function: Callable[[T], U]) -> Future[U]: ...
    def then(self, function: Callable[[T], Any]) -> Future[Any]:
        """The future of `function(value)`, which runs on another thread, and may block.

        A future that it returns is unwrapped. What it raises fails the result, and so does a
        failure here, which skips it.
        """
        return _Chain(Link(self, function, False))

    def then_result(self, function: Callable[[Future[T]], Any]) -> Future[Any]:
        """The same for `function(self)`, which runs after a success and a failure alike."""
        return _Chain(Link(self, function, True))

    def order_after(self, stream: Any) -> Future[None]:
        """Orders a CUDA stream, of torch or CuPy or as a handle, after the operation.

        Once the result has succeeded, later work on `stream` follows the operation. That need not
        wait for the transfer, and does not mean that the operation will succeed.
        """
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
        ordered = None if isinstance(self._pending, Link) else self._pending.order(handle)
        return self.then(lambda _: None) if ordered is None else Future(ordered)

    def __await__(self) -> Generator[Any, None, T]:
        return self._await(None)

    # With these three it is a coroutine to asyncio, whose task then runs it without a wrapper. A
    # wrapper that is cancelled before its first step would never tell the operation.

    def send(self, value: None) -> Any:
        """For asyncio's tasks."""
        return self._step(None)

    def throw(self, error: BaseException) -> Any:
        """For asyncio's tasks."""
        return self._step(error)

    def close(self) -> None:
        """For asyncio's tasks. It does nothing."""

    def __repr__(self) -> str:
        return f"<antiphon.Future, {'done' if self._pending.poll() else 'pending'}>"

    def _await(self, cancellation: Any) -> Generator[Any, None, T]:
        try:
            if cancellation is not None or not self._pending.poll():
                from ._awaiting import until_done  # asyncio is slow to import.

                yield from until_done(self._pending, cancellation)
            if _is_daemon_thread_at_exit():
                from ._awaiting import until_cancelled

                yield from until_cancelled()
            return self._take()
        except BaseException:
            self._give_up()
            del self  # As in `wait`.
            raise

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
            if (pool := this_thread.pool) is None or timeout == 0 or self._pending.poll():
                return self._pending.wait(timeout)
            with pool.blocked():
                return self._pending.wait(timeout)
        finally:
            del self  # As in `wait`.

    def _take(self) -> T:
        try:
            value = self._pending.value()
        except Error:
            if _is_daemon_thread_at_exit():
                raise SystemExit from None  # Which ends a thread without a traceback.
            raise
        result: T = self._value if self._convert is None else self._convert(value)
        return result

    def _give_up(self) -> None:
        """Notes that a wait has ended without the outcome."""


class _Chain(Future[Any]):
    """The future of a continuation."""

    __slots__ = ("_is_given_up",)

    def __init__(self, link: Link) -> None:
        super().__init__(link, None, _identity)
        self._is_given_up = False

    def __del__(self) -> None:
        if self._is_given_up:
            self._pending.abandon_receive()

    def _block(self, timeout: float | None) -> bool:
        if timeout is not None and (not isinstance(timeout, numbers.Real) or math.isnan(timeout)):
            reason = f"`timeout` is {describe(timeout)}; expected a number of seconds"
            raise invalid_argument("", reason)
        self._is_given_up = True  # It has no effect once the chain has completed.
        is_limited = timeout is not None and timeout < threading.TIMEOUT_MAX
        try:
            return super()._block(timeout if is_limited else None)
        finally:
            del self  # As in `wait`.

    def _give_up(self) -> None:
        self._is_given_up = True


def _identity(value: Any) -> Any:
    return value


def begin_exit() -> None:
    global _is_exiting
    _is_exiting = True


def _is_daemon_thread_at_exit() -> bool:
    """Python aborts if such a thread is printing a traceback when the interpreter ends."""
    return _is_exiting and this_thread.pool is None and threading.current_thread().daemon


def report_unseen_failures() -> None:
    """At the exit, for the futures that the program still holds."""
    for each in gc.get_objects():
        if type(each) is Future or type(each) is Link:
            # A daemon thread may be in the middle of its constructor.
            held = getattr(each, "_pending" if type(each) is Future else "_failure", None)
            if held is not None:
                held.report_unseen_failure()
