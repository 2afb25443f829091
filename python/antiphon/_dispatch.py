"""The threads on which Python hears from the library, whose own threads never take the GIL."""

import functools
import itertools
import os
import select
import threading
from collections.abc import Callable

from . import _core
from ._errors import Error
from ._workers import Pool, start_thread

_LONGEST_POLL_SECONDS = 3600  # poll() takes milliseconds of 32 bits.

_callbacks: dict[int, Callable[..., object]] = {}
_tokens = itertools.count()


def file(callback: Callable[..., object]) -> int:
    """Gives a token by which the library can have `callback` called. It must not block."""
    token = next(_tokens)
    _callbacks[token] = callback
    return token


def forget(token: int) -> None:
    _callbacks.pop(token, None)


def call_back(token: int, arguments: tuple[object, ...]) -> None:
    if callback := _callbacks.get(token):
        callback(*arguments)


def _listen(bell: int) -> None:
    """Makes the library's calls, and starts or times out the operations that were deferred."""
    poller = select.poll()
    poller.register(bell, select.POLLIN)
    while True:
        seconds = _core.advance()
        if poller.poll(None if seconds is None else 1000 * min(seconds, _LONGEST_POLL_SECONDS)):
            os.eventfd_read(bell)
            _core.deliver()


_pool: Pool | None = None
_bell: int | None = None
_is_listening = False
_starting = threading.Lock()


def start() -> Pool:
    """Starts whichever of the threads is not running yet."""
    global _pool, _bell, _is_listening
    with _starting:
        try:
            if _bell is None:
                _bell = os.eventfd(0, os.EFD_CLOEXEC)
                _core.open_mailbox(_bell)
            if not _is_listening:
                start_thread(functools.partial(_listen, _bell), "antiphon-dispatch")
                _is_listening = True
            _pool = _pool or Pool()
        except (OSError, RuntimeError) as error:
            raise Error("resource_exhausted", "launch", str(error)) from error
        return _pool


def submit(task: Callable[[], object]) -> None:
    """Runs `task`, which may block and must not raise, on another thread."""
    (_pool or start()).submit(task)


def drain(seconds: float) -> None:
    """Lets the continuations of what has completed run."""
    if _pool is not None:
        _core.advance()
        _core.deliver()
        _pool.drain(seconds)


def _forget_the_parents_threads() -> None:
    global _pool, _bell, _is_listening, _starting
    _pool, _bell, _is_listening, _starting = None, None, False, threading.Lock()


os.register_at_fork(after_in_child=_forget_the_parents_threads)
