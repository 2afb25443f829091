"""The package's threads: a dispatcher that takes completions from the library, and workers."""

import collections
import contextlib
import os
import queue
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator

from . import _core
from ._errors import Error

_MAX_BLOCKED_WORKERS = 1024
_MAX_RUNNING_WORKERS = 256
_IDLE_SECONDS = 10
_START_ATTEMPTS = 20
_RETRY_SECONDS = 0.005


class _ThreadState(threading.local):
    is_worker = False


this_thread = _ThreadState()


class WorkerPool:
    """Runs continuations and hooks, which may block, with one thread for each unfinished task.

    `ThreadPoolExecutor` will not do: it refuses tasks before the exit handlers have run, and the
    exit waits for its threads without a limit.
    """

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._state = threading.Condition()
        self._workers = self._blocked = self._unfinished = 0
        self._start_worker()

    def submit(self, task: Callable[[], object]) -> None:
        """`task` must not raise. If no thread can be started, it waits for a busy worker."""
        with self._state:
            self._unfinished += 1
            self._tasks.put(task)
            self._grow()

    def drain(self, seconds: float) -> None:
        with self._state:
            self._state.wait_for(lambda: self._unfinished == 0, seconds)

    @contextlib.contextmanager
    def blocked(self) -> Iterator[None]:
        """Counts this worker as waiting for a future. Raises if no free worker would be left."""
        with self._state:
            for attempts_left in reversed(range(_START_ATTEMPTS)):
                if self._blocked >= _MAX_BLOCKED_WORKERS:
                    raise _wait_error(
                        "deadlock", f"{self._blocked} continuations are blocked already"
                    )
                try:
                    if self._blocked + 1 == self._workers:
                        self._start_worker()
                    break
                except (RuntimeError, MemoryError) as error:
                    if not attempts_left:
                        reason = f"no thread is left for continuations ({error})"
                        raise _wait_error("resource_exhausted", reason) from None
                    self._state.wait(_RETRY_SECONDS)
            self._blocked += 1
            self._grow()
        try:
            yield
        finally:
            with self._state:
                self._blocked -= 1

    def _grow(self) -> None:
        if self._workers < min(self._unfinished, self._blocked + _MAX_RUNNING_WORKERS):
            with contextlib.suppress(RuntimeError, MemoryError):
                self._start_worker()

    def _start_worker(self) -> None:
        threading.Thread(target=self._work, name="antiphon-then", daemon=True).start()
        self._workers += 1

    def _work(self) -> None:
        this_thread.is_worker = True
        while True:
            with contextlib.suppress(queue.Empty):
                self._tasks.get(timeout=_IDLE_SECONDS)()
                with self._state:
                    self._unfinished -= 1
                    if self._unfinished == 0:
                        self._state.notify_all()
                continue
            with self._state:
                if self._workers > self._unfinished + 1:
                    self._workers -= 1
                    return


class SerialQueue:
    """Runs tasks on the workers, one at a time and in order."""

    def __init__(self) -> None:
        self._tasks: collections.deque[Callable[[], object]] = collections.deque()
        self._lock = threading.Lock()
        self._is_running = False

    def submit(self, task: Callable[[], object]) -> None:
        """`task` must not raise."""
        with self._lock:
            self._tasks.append(task)
            was_running, self._is_running = self._is_running, True
        if not was_running:
            pool().submit(self._run)

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._tasks:
                    self._is_running = False
                    return
            self._tasks.popleft()()


def _wait_error(code: str, reason: str) -> Error:
    return Error(code, "Future.wait", f"{reason}; return the future instead of waiting")


def weakly(method: Callable[..., object]) -> Callable[..., None]:
    """A callback for the compiled module, which calls `method` while its object lives.

    The garbage collector cannot see a cycle that passes through the compiled module.
    """
    reference = weakref.WeakMethod(method)

    def call(*arguments: object) -> None:
        if (alive := reference()) is not None:
            alive(*arguments)

    return call


def call_and_print_errors(function: Callable[..., object], *arguments: object) -> None:
    """Calls a user's function whose outcome nobody waits for."""
    try:
        function(*arguments)
    except BaseException:
        traceback.print_exc()


def _dispatch() -> None:
    while True:
        try:
            if call := _core.next_callback():
                call[0](*call[1:])
            del call  # It must not keep a future alive while this thread waits.
        except Exception:
            traceback.print_exc()


_pool: WorkerPool | None = None
_is_dispatching = False
_starting = threading.Lock()


def pool() -> WorkerPool:
    """The workers. The first call starts the package's threads."""
    global _pool, _is_dispatching
    if _pool is not None:
        return _pool
    with _starting:
        try:
            if not _is_dispatching:
                _core.reset_dispatcher()
                threading.Thread(target=_dispatch, name="antiphon-dispatch", daemon=True).start()
                _is_dispatching = True
            _pool = _pool or WorkerPool()
        except RuntimeError as error:
            raise Error("resource_exhausted", "launch", str(error)) from error
        return _pool


def program_daemon_threads() -> list[int]:
    """The ids of the running daemon threads, except this package's own."""
    return [
        thread.ident
        for thread in threading.enumerate()
        if thread.daemon and thread.ident and not thread.name.startswith("antiphon-")
    ]


def drain(seconds: float) -> None:
    """Waits up to `seconds` for the continuations of the operations that have completed."""
    if _pool is not None:
        deadline, dispatched = time.monotonic() + seconds, threading.Event()
        _core.post(dispatched.set)
        dispatched.wait(seconds)
        _pool.drain(deadline - time.monotonic())


def _forget_parents_threads() -> None:
    global _pool, _is_dispatching, _starting
    _pool, _is_dispatching, _starting = None, False, threading.Lock()


os.register_at_fork(after_in_child=_forget_parents_threads)
