"""Jobs whose ranks are forked from this process, since importing torch takes seconds."""

import datetime
import gc
import itertools
import multiprocessing
import os
import signal
import time
import warnings

import pytest
import torch
import torch.distributed as dist

import antiphon.torch  # noqa: F401

FORK = multiprocessing.get_context("fork")
LIMIT_SECONDS = 120


def pytest_runtest_setup(item):
    for marker in item.iter_markers("torch_from"):
        if torch.__version__ < marker.args[0]:
            pytest.skip(f"torch has this from version {marker.args[0]}")


class Rank:
    """What the body of a job is given."""

    def __init__(self, index, size, store_path, barrier):
        self.index, self.size = index, size
        self._store_path, self._barrier = store_path, barrier
        self._inits = itertools.count()

    def init(self, seconds=1000, store=None, **options):
        """By default the timeout is so long that a job which waits for it fails its test."""
        if store is None:
            store = dist.FileStore(f"{self._store_path}.{next(self._inits)}", self.size)
        timeout = datetime.timedelta(seconds=seconds)
        dist.init_process_group(
            "antiphon",
            store=store,
            rank=self.index,
            world_size=self.size,
            timeout=timeout,
            **options,
        )

    def meet(self):
        """A barrier that does not use the backend."""
        self._barrier.wait(LIMIT_SECONDS)


class Job:
    def __init__(self, body, size, store_path):
        # Kept alive, since otherwise the next job's barrier would reuse its shared memory.
        self._barrier = barrier = FORK.Barrier(size)
        self.processes = [
            FORK.Process(target=self._run, args=(body, Rank(index, size, store_path, barrier)))
            for index in range(size)
        ]
        for process in self.processes:
            process.start()

    @staticmethod
    def _run(body, rank):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        warnings.simplefilter("error", UserWarning)
        torch.set_num_threads(1)
        body(rank)

    def join(self, killed=()):
        """Checks that the ranks in `killed` die of SIGKILL, and that the others succeed."""
        try:
            for index, process in enumerate(self.processes):
                process.join(LIMIT_SECONDS)
                assert process.exitcode == (-signal.SIGKILL if index in killed else 0)
        finally:
            self.kill()

    def kill(self):
        for process in self.processes:
            process.kill()
            process.join()


@pytest.fixture(scope="session")
def start_job(tmp_path_factory):
    gc.freeze()  # So that a rank's collections do not copy this process's memory.
    folder, numbers = tmp_path_factory.mktemp("stores"), itertools.count()
    return lambda body, size=2: Job(body, size, folder / str(next(numbers)))


@pytest.fixture
def run_job(start_job):
    """Runs `body(rank)` on each rank, and checks that all end with status 0."""
    return lambda body, size=2, killed=(): start_job(body, size).join(killed)


@pytest.fixture(scope="session", autouse=True)
def job_with_a_stopped_rank(start_job):
    """This job mostly sleeps, so it starts first and runs beside the other tests."""

    def body(rank):
        rank.init(seconds=120)
        process, data = [os.getpid()], torch.ones(1)
        dist.broadcast_object_list(process, 1)
        if rank.index == 0:
            os.kill(process[0], signal.SIGSTOP)
            work = dist.all_reduce(data, async_op=True)
            time.sleep(42)
            os.kill(process[0], signal.SIGCONT)
            rank.meet()
            work.wait()
        else:
            rank.meet()
            dist.all_reduce(data)
        assert data == 2

    job = start_job(body)
    yield job
    job.kill()
