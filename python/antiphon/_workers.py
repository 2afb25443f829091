"""The threads that run continuations and hooks."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator

from ._errors import Error


class _ThisThread(threading.local):
    pool: "Pool | None" = None
    """Set on the threads of a pool."""
    refusal: tuple[str, str] | None = None
    """The code and reason with which a wait fails, on a thread that must not block."""


this_thread = _ThisThread()


def start_thread(body: Callable[[], object], name: str) -> None:
    """Raises RuntimeError if the system has no thread to give."""
    threading.Thread(target=body, name=name, daemon=True).start()


class Pool:
    """Runs tasks on as many threads as keep its queue moving.

    A supervisor adds a worker whenever tasks are waiting and none has begun for a while. If it
    cannot, and every worker is waiting for a future, the supervisor runs the next task itself.
    That task may not wait for a future, so the queue never stops for good.
    """

    _MOST_WORKERS = 1024
    _MOST_UNBLOCKED_WORKERS = 256
    _STALL_SECONDS = 0.005
    _IDLE_SECONDS = 10
    _MOST_FAILED_STARTS = 20

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._state = threading.Condition()
        self._workers = self._blocked = self._failed_starts = 0
        self._submitted = self._begun = self._finished = 0
        start_thread(self._supervise, "antiphon-supervise")

    def submit(self, task: Callable[[], object]) -> None:
        with self._state:
            self._submitted += 1
            self._tasks.put(task)
            if self._has_backlog():
                self._state.notify_all()

    def drain(self, seconds: float) -> None:
        with self._state:
            self._state.wait_for(lambda: self._finished == self._submitted, seconds)

    @contextlib.contextmanager
    def blocked(self) -> Iterator[None]:
        """Counts the calling worker as waiting for a future."""
        if this_thread.refusal is not None:
            code, reason = this_thread.refusal
            raise Error(code, "Future.wait", f"{reason}; return the future instead of waiting")
        with self._state:
            self._blocked += 1
        try:
            yield
        finally:
            with self._state:
                self._blocked -= 1

    def _has_backlog(self) -> bool:
        return self._submitted - self._finished > self._workers

    def _supervise(self) -> None:
        this_thread.pool = self
        while True:
            with self._state:
                self._state.wait_for(self._has_backlog)
                if (self._workers or self._failed_starts) and self._task_begins_soon():
                    continue
                this_thread.refusal = self._add_worker()
                is_stuck = this_thread.refusal is not None and self._blocked == self._workers
            if is_stuck:
                self._run_next(timeout=0)

    def _task_begins_soon(self) -> bool:
        begun = self._begun
        return self._state.wait_for(lambda: self._begun != begun, self._STALL_SECONDS)

    def _add_worker(self) -> tuple[str, str] | None:
        """Returns an error's code and reason if it is no use to try again."""
        if self._workers >= self._MOST_WORKERS:
            return "deadlock", f"{self._workers} continuations are blocked already"
        if self._workers - self._blocked >= self._MOST_UNBLOCKED_WORKERS:
            return None
        try:
            start_thread(self._work, "antiphon-then")
        except (RuntimeError, MemoryError) as error:
            self._failed_starts += 1
            if self._failed_starts >= self._MOST_FAILED_STARTS:
                return "resource_exhausted", f"no thread is left for continuations ({error})"
        else:
            self._workers += 1
            self._failed_starts = 0
        return None

    def _work(self) -> None:
        this_thread.pool = self
        while True:
            if not self._run_next(self._IDLE_SECONDS):
                with self._state:
                    if self._workers > 1 and self._tasks.empty():
                        self._workers -= 1
                        return

    def _run_next(self, timeout: float) -> bool:
        try:
            task = self._tasks.get(timeout=timeout)
        except queue.Empty:
            return False
        with self._state:
            self._begun += 1
        task()
        del task
        with self._state:
            self._finished += 1
            if self._finished == self._submitted:
                self._state.notify_all()
        return True
