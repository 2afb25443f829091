"""Continuations: the functions that `Future.then` attaches, and their outcomes.

The library's own continuations do not fit. A Python future can be read any number of times, and a
thread that runs Python code must be one that the interpreter can stop at its exit.
"""

from __future__ import annotations

import enum
import os
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeAlias

from . import _core, _threads
from ._errors import CancelledError, Error, ShutdownError, describe

_lock = threading.RLock()
"""Guards all continuations, so that a search for a deadlock sees a consistent graph."""


class _ThreadState(threading.local):
    running: Continuation | None = None


_this_thread = _ThreadState()


class Cancel(enum.Enum):
    """Which operations of a chain to cancel, now and as its functions start more."""

    ALL = enum.auto()
    UNLESS_MESSAGE_CONSUMED = enum.auto()
    """All, except that a chain goes on once a function has been given a message."""
    RECEIVES = enum.auto()
    """Only the receives, since nobody will take the outcome."""


class _Raised:
    """A continuation's exception. Like an operation's failure, it is logged if nobody sees it."""

    def __init__(self, exception: BaseException) -> None:
        text = f"a continuation raised {describe(exception)}"
        for frame, line in list(traceback.walk_tb(exception.__traceback__))[-1:]:
            text += f" (at {frame.f_code.co_filename}:{line})"
        self._exception = exception
        self.dismiss_failure = _core.failed_operation(text).dismiss_failure
        if isinstance(exception, CancelledError | ShutdownError):
            self.dismiss_failure()

    def value(self) -> NoReturn:
        self.dismiss_failure()
        raise self._exception


_Failure: TypeAlias = _Raised | _core.Operation
"""Its `value` raises. A chain passes the same object on, so a failure has at most one warning."""


class BaseFuture:
    """The part of a `Future` that a continuation uses."""

    __slots__ = ("_producer",)
    _producer: Producer
    _take: Callable[[], Any]
    """Returns the value of a completed future, or raises its failure."""


class Continuation:
    """One function of a chain, and its outcome. It has the methods of a `_core.Operation`.

    If the function returns the future of another continuation, this one takes over the other's
    work, and the other refers to this one as its `_root`. Nothing here refers back, so a loop of
    continuations that each return the next runs in constant memory.
    """

    def __init__(
        self, source: BaseFuture, function: Callable[[Any], Any], takes_future: bool
    ) -> None:
        self._input: Producer | None = source._producer
        """None while the function runs, and afterwards."""
        self._blocked_on: Continuation | None = None
        """What the running function waits for without a timeout."""
        self._merged_into: Continuation | None = None
        self._callbacks: list[Callable[[], object]] = []
        self._cancellations: set[Cancel] = set()
        self._has_message = self._is_done = False
        self._value: Any = None
        self._failure: _Failure | None = None
        self._run_after(source, function, takes_future)

    def done(self) -> bool:
        return self._root()._is_done

    poll = done

    def value(self) -> Any:
        root = self._root()
        return root._value if root._failure is None else root._failure.value()

    def has_message(self) -> bool:
        """Whether the chain has consumed a message."""
        chain, operation = self._upstream()
        return any(each._has_message for each in chain) or (
            operation is not None and operation.poll() and operation.has_message()
        )

    def awaits_operation(self) -> bool:
        """Whether the chain is waiting for an operation, rather than running a function."""
        operation = self._upstream()[1]
        return operation is not None and not operation.poll()

    def cancel(self, mode: Cancel = Cancel.ALL) -> None:
        with _lock:
            chain, operation = self._upstream()
            if mode is Cancel.UNLESS_MESSAGE_CONSUMED and any(each._has_message for each in chain):
                return
            if mode is Cancel.RECEIVES and self._merged_into is not None:
                return  # Another future will take the outcome.
            for each in chain:
                each._cancellations.add(mode)
        if operation is not None:
            operation.abandon_receive() if mode is Cancel.RECEIVES else operation.cancel()

    def notify(self, callback: Callable[[], object]) -> None:
        with _lock:
            if not (root := self._root())._is_done:
                root._callbacks.append(callback)
                return
        callback()

    def wait(self, timeout: float | None) -> bool:
        running = _this_thread.running
        if running is None or timeout is not None:
            return self._sleep(timeout)
        with _lock:
            self._check_independent_of(running, "is waiting for")
            running._root()._blocked_on = self
        try:
            return self._sleep(None)
        finally:
            with _lock:
                running._root()._blocked_on = None

    def _sleep(self, timeout: float | None) -> bool:
        start = time.monotonic()
        # A thread that waits for an operation drives the library's loop, which is quicker.
        awaited = self._root()._input
        if isinstance(awaited, _core.Operation) and not awaited.wait(timeout):
            return False
        signal = threading.Lock()
        signal.acquire()
        self.notify(signal.release)
        try:
            left = -1 if timeout is None else max(0, timeout - (time.monotonic() - start))
            return signal.acquire(timeout=left)
        finally:
            with _lock:
                if signal.release in (callbacks := self._root()._callbacks):
                    callbacks.remove(signal.release)

    def _root(self) -> Continuation:
        while self._merged_into is not None:
            self = self._merged_into
        return self

    def _upstream(self) -> tuple[list[Continuation], _core.Operation | None]:
        """This continuation and those that it waits for, and the operation before them, if any."""
        chain = []
        producer: Producer | None = self
        while isinstance(producer, Continuation):
            chain.append(root := producer._root())
            producer = root._input
        return chain, producer

    def _check_independent_of(self, running: Continuation, verb: str) -> None:
        awaited: Continuation | None = self
        while awaited is not None:
            chain = awaited._upstream()[0]
            if running._root() in chain:
                reason = f"a continuation {verb} a future that cannot complete before it does"
                raise Error("deadlock", "Future.then", reason)
            awaited = chain[-1]._blocked_on

    def _run_after(
        self, source: BaseFuture, function: Callable[[Any], Any], takes_future: bool
    ) -> None:
        task = partial(self._run, source, function, takes_future)
        source._producer.notify(partial(_threads.pool().submit, task))

    def _run(self, source: BaseFuture, function: Callable[[Any], Any], takes_future: bool) -> None:
        value, failure = None, self._consume(source._producer)
        try:
            if failure is not None and takes_future:
                failure.dismiss_failure()
                failure = None
            if failure is None:
                _this_thread.running = self
                value = function(source if takes_future else source._take())
                if isinstance(value, BaseFuture):
                    self._forward(value)
                    return
        except BaseException as exception:
            value, failure = None, _Raised(exception)
        finally:
            _this_thread.running = None
        self._complete(value, failure)
        # A traceback keeps this frame alive. If the frame led back to the exception, the warning
        # would have to wait for the garbage collector.
        del self, source, function, failure

    def _consume(self, producer: Producer) -> _Failure | None:
        """Takes over the message of a completed `producer`, and returns its failure, if any."""
        producer.done()  # From here on, a cancellation no longer requeues the message.
        has_message = producer.has_message()
        with _lock:
            root = self._root()
            root._has_message |= has_message
            root._input = None
        if isinstance(producer, Continuation):
            return producer._root()._failure
        return producer if producer.has_failed() else None

    def _forward(self, returned: BaseFuture) -> None:
        """Gives this continuation the outcome of the future that its function has `returned`."""
        producer = returned._producer
        with _lock:
            root = self._root()
            if isinstance(producer, Continuation) and not producer.done():
                producer._check_independent_of(root, "has returned")
                root._take_over(producer._root())
            else:
                root._input = producer
            is_merged = isinstance(producer, Continuation) and producer._root() is root
            cancellations = list(root._cancellations)
        for mode in cancellations:
            root.cancel(mode)
        if not is_merged:
            root._run_after(returned, lambda value: value, False)

    def _take_over(self, other: Continuation) -> None:
        self._input, self._blocked_on = other._input, other._blocked_on
        self._callbacks += other._callbacks
        self._has_message |= other._has_message
        self._cancellations |= other._cancellations - {Cancel.RECEIVES}
        other._merged_into, other._input, other._callbacks = self, None, []

    def _complete(self, value: Any, failure: _Failure | None) -> None:
        with _lock:
            root = self._root()
            root._value, root._failure, root._is_done = value, failure, True
            callbacks, root._callbacks = root._callbacks, []
        for callback in callbacks:
            callback()


Producer: TypeAlias = _core.Operation | Continuation
"""What completes a future. A callback for its `notify` runs on any thread, and must not block."""


def _replace_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_replace_lock)
