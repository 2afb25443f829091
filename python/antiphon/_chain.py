"""Continuations: what runs after a future has completed, and where its outcome goes."""

from __future__ import annotations

import abc
import functools
import os
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from . import _core, _dispatch
from ._errors import CancelledError, Error, ShutdownError, describe

_lock = threading.RLock()
"""Guards the links' completion, merging and callbacks, and the search for a deadlock."""


class _ThisThread(threading.local):
    link: Link | None = None
    """The link whose function is running here."""


_this_thread = _ThisThread()


class Raised:
    """A continuation's exception. It warns if nobody has looked at it by the time it is dropped."""

    __slots__ = ("_exception", "_is_seen")

    def __init__(self, exception: BaseException) -> None:
        self._exception = exception
        self._is_seen = isinstance(exception, CancelledError | ShutdownError)

    def value(self) -> NoReturn:
        self._is_seen = True
        raise self._exception

    def dismiss_failure(self) -> None:
        self._is_seen = True

    def report_unseen_failure(self) -> None:
        if not self._is_seen:
            self._is_seen = True
            text = f"a continuation raised {describe(self._exception)}"
            for frame, line in list(traceback.walk_tb(self._exception.__traceback__))[-1:]:
                text += f" (at {frame.f_code.co_filename}:{line})"
            _core.log_as_unhandled(text)

    __del__ = report_unseen_failure


Failure: TypeAlias = Raised | _core.Pending
"""Its `value` raises. A chain passes one such object down, so a failure has at most one warning."""


class Source(abc.ABC):
    """A future, as a link sees it."""

    __slots__ = ("_pending",)
    _pending: _core.Pending | Link

    @abc.abstractmethod
    def _take(self) -> Any:
        """Once it has completed: returns its value, or raises its failure."""


class Link:
    """The outcome of one continuation. It has the methods of an operation's `_core.Pending`.

    If the function returns the future of another link, that link is merged into this one, which
    takes over its work. Nothing here refers to it afterwards, so a loop of continuations that each
    return the next runs in constant memory.
    """

    __slots__ = (
        "_awaited",
        "_blocked_on",
        "_callbacks",
        "_failure",
        "_has_message",
        "_is_abandoned",
        "_is_cancelled",
        "_is_done",
        "_is_interrupted",
        "_merged_into",
        "_value",
    )

    def __init__(self, source: Source, function: Callable[[Any], Any], takes_future: bool) -> None:
        self._awaited: Link | _core.Pending | None = source._pending
        """None while the function runs, and after the end."""
        self._blocked_on: Link | None = None
        """What the running function waits for, without a limit."""
        self._callbacks: list[Callable[[], object]] = []
        self._failure: Failure | None = None
        self._has_message = self._is_done = False
        self._is_abandoned = self._is_cancelled = self._is_interrupted = False
        self._merged_into: Link | None = None
        self._value: Any = None
        self._after(_Step(self, source, function, takes_future))

    def done(self) -> bool:
        return self._root()._is_done

    poll = done

    def value(self) -> Any:
        root = self._root()
        return root._value if root._failure is None else root._failure.value()

    def has_message(self) -> bool:
        """Whether a function of the chain has been given a received message."""
        links, operation = self._upstream()
        return any(link._has_message for link in links) or (
            operation is not None and operation.poll() and operation.has_message()
        )

    def awaits_operation(self) -> bool:
        """Whether the chain is waiting for an operation, rather than running a function."""
        operation = self._upstream()[1]
        return operation is not None and not operation.poll()

    def cancel(self) -> None:
        """Cancels the operations that the chain waits for, now or later."""
        with _lock:
            links, operation = self._upstream()
            for link in links:
                link._is_cancelled = True
        if operation is not None:
            operation.cancel()

    def interrupt(self) -> None:
        """The same, except that a chain which has consumed a message goes on."""
        with _lock:
            links, operation = self._upstream()
            if any(link._has_message for link in links):
                return
            for link in links:
                link._is_interrupted = True
        if operation is not None:
            operation.cancel()

    def abandon_receive(self) -> None:
        """Cancels only the receives, now or later, since nobody will take the outcome."""
        with _lock:
            if self._merged_into is not None:
                return  # Another link's future has the outcome.
            links, operation = self._upstream()
            for link in links:
                link._is_abandoned = True
        if operation is not None:
            operation.abandon_receive()

    def add_callback(self, callback: Callable[[], object]) -> None:
        with _lock:
            if not (root := self._root())._is_done:
                root._callbacks.append(callback)
                return
        callback()

    def wait(self, timeout: float | None) -> bool:
        if self.done():
            return True
        running = _this_thread.link if timeout is None else None
        if running is None:
            return self._sleep(timeout)
        with _lock:
            if self._depends_on(running):
                raise _deadlock("is waiting for")
            running._root()._blocked_on = self
        try:
            return self._sleep(None)
        finally:
            with _lock:
                running._root()._blocked_on = None

    def _sleep(self, timeout: float | None) -> bool:
        start = time.monotonic()
        # A thread that waits for an operation makes it go faster.
        awaited = self._root()._awaited
        if isinstance(awaited, _core.Pending) and not awaited.wait(timeout):
            return False
        signal = threading.Lock()
        signal.acquire()
        self.add_callback(signal.release)
        try:
            if timeout is None:
                return signal.acquire()
            return signal.acquire(timeout=max(0, timeout - (time.monotonic() - start)))
        finally:
            with _lock:
                if signal.release in (callbacks := self._root()._callbacks):
                    callbacks.remove(signal.release)

    def _root(self) -> Link:
        while self._merged_into is not None:
            self = self._merged_into
        return self

    def _upstream(self) -> tuple[list[Link], _core.Pending | None]:
        """This link and those that it waits for, and the operation at their start, if any."""
        links = []
        awaited: Link | _core.Pending | None = self
        while isinstance(awaited, Link):
            links.append(root := awaited._root())
            awaited = root._awaited
        return links, awaited

    def _depends_on(self, other: Link) -> bool:
        link: Link | None = self
        while link is not None:
            links = link._upstream()[0]
            if other._root() in links:
                return True
            link = links[-1]._blocked_on
        return False

    def _after(self, step: _Step) -> None:
        when_done(step.source._pending, functools.partial(_dispatch.submit, step))

    def _begin(self, source: Link | _core.Pending) -> Failure | None:
        """Notes that `source`, which has completed, is being consumed, and returns its failure."""
        source.done()  # From here on, a cancellation no longer gives its message back.
        has_message = source.has_message()
        with _lock:
            root = self._root()
            root._has_message |= has_message
            root._awaited = None
        if isinstance(source, Link):
            return source._root()._failure
        return source if source.has_failed() else None

    def _forward(self, inner: Source) -> None:
        """Has this link end as `inner` does, which its function has returned."""
        awaited = inner._pending
        with _lock:
            root = self._root()
            other = awaited._root() if isinstance(awaited, Link) else None
            if other is not None and other._depends_on(root):
                raise _deadlock("has returned")
            is_merged = other is not None and not other._is_done
            if other is not None and is_merged:
                root._awaited, root._blocked_on = other._awaited, other._blocked_on
                root._callbacks += other._callbacks
                root._has_message |= other._has_message
                root._is_cancelled |= other._is_cancelled
                root._is_interrupted |= other._is_interrupted
                other._merged_into = root
                other._awaited, other._callbacks = None, []
            else:
                root._awaited = awaited
        if root._is_cancelled:
            root.cancel()
        elif root._is_interrupted:
            root.interrupt()
        if root._is_abandoned:
            root.abandon_receive()
        if not is_merged:
            self._after(_Step(root, inner, lambda value: value, False))

    def _complete(self, value: Any, failure: Failure | None) -> None:
        with _lock:
            root = self._root()
            root._value, root._failure, root._is_done = value, failure, True
            callbacks, root._callbacks = root._callbacks, []
        for callback in callbacks:
            callback()


class _Step:
    """The task that runs a link's function."""

    __slots__ = ("function", "link", "source", "takes_future")

    def __init__(
        self, link: Link, source: Source, function: Callable[[Any], Any], takes_future: bool
    ) -> None:
        self.link, self.source, self.function = link, source, function
        self.takes_future = takes_future

    def __call__(self) -> None:
        link, source, function = self.link, self.source, self.function
        # A traceback keeps this frame alive. If that led back to the exception, its warning would
        # have to wait for the garbage collector.
        del self.link, self.source, self.function
        value, failure = None, link._begin(source._pending)
        try:
            if failure is not None and self.takes_future:
                failure.dismiss_failure()
                failure = None
            if failure is None:
                _this_thread.link = link
                value = function(source if self.takes_future else source._take())
                if isinstance(value, Source):
                    link._forward(value)
                    return
        except BaseException as exception:
            value, failure = None, Raised(exception)
        finally:
            _this_thread.link = None
        link._complete(value, failure)
        del link, source, function, failure


def when_done(pending: Link | _core.Pending, callback: Callable[[], object]) -> None:
    """Calls `callback`, which must not block, on any thread."""
    if isinstance(pending, Link):
        pending.add_callback(callback)
        return

    def once() -> None:
        _dispatch.forget(token)
        pending.poll()  # Which lets go of the arrays.
        callback()

    token = _dispatch.file(once)
    pending.notify(token)


def _deadlock(verb: str) -> Error:
    reason = f"a continuation {verb} a future that cannot complete before it does"
    return Error("deadlock", "Future.then", reason)


def _replace_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_replace_lock)
