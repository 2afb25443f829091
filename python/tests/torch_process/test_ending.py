import contextlib
import ctypes
import datetime
import gc
import os
import signal
import threading
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist


def resources():
    gc.collect()
    return [len(list(Path("/proc/self", name).iterdir())) for name in ("fd", "task")]


@pytest.mark.parametrize(
    "end", [dist.distributed_c10d._abort_process_group, dist.destroy_process_group]
)
def test_ending_and_starting_again_leaks_nothing(run_job, end):
    def body(rank):
        counts = []
        for _ in range(10):
            rank.init()
            dist.all_reduce(torch.ones(2, 2).T, group=dist.new_group())
            rank.meet()
            end()
            counts.append(resources())
        # A thread that has been joined can still be listed for a moment.
        descriptors, threads = zip(*counts, strict=True)
        assert descriptors[-1] == descriptors[0]
        assert min(threads[-3:]) <= threads[0]

    run_job(body)


def test_aborting_the_default_group_leaves_another_group_working(run_job):
    def body(rank):
        rank.init()
        group, data = dist.new_group(), torch.ones(1)
        rank.meet()
        dist.group.WORLD.abort()
        dist.all_reduce(data, group=group)
        assert data == 2

    run_job(body)


def interrupt_soon():
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()


def interrupt_a_collective():
    work = dist.all_reduce(torch.ones(1), async_op=True)
    interrupt_soon()
    work.wait()


def interrupt_a_future():
    future = dist.all_reduce(torch.ones(2, 2).T, async_op=True).get_future().then(lambda _: None)
    interrupt_soon()
    future.wait()


def interrupt_other_code():
    dist.all_reduce(torch.ones(1), group=dist.group.WORLD, async_op=True)
    raise KeyboardInterrupt


def interrupt_and_recover():
    dist.isend(torch.ones(1_000_000), 1)
    with pytest.raises(KeyboardInterrupt):
        interrupt_a_collective()


def time_out():
    with pytest.raises(dist.DistBackendError, match="timed out"):
        dist.all_reduce(torch.ones(1), async_op=True).wait(datetime.timedelta(milliseconds=10))


@pytest.mark.parametrize(
    "give_up",
    [
        interrupt_a_collective,
        interrupt_a_future,
        interrupt_other_code,
        interrupt_and_recover,
        time_out,
    ],
)
def test_destroying_does_not_wait_after_an_abandoned_wait(run_job, give_up, monkeypatch):
    monkeypatch.setenv("ANTIPHON_SHUTDOWN_TIMEOUT", "1000")

    def body(rank):
        rank.init()
        if rank.index == 0:
            with contextlib.suppress(KeyboardInterrupt):
                try:
                    give_up()
                finally:
                    dist.destroy_process_group()
        rank.meet()
        if rank.index == 1:
            with pytest.raises(dist.DistBackendError, match="rank 0"):
                dist.all_reduce(torch.ones(1))

    run_job(body)


def test_destroying_completes_the_work_that_was_started(run_job):
    def body(rank):
        rank.init()
        data, received = torch.ones(3, 2).T, torch.zeros(2, 3)
        if rank.index == 1:
            rank.meet()
        for _ in range(2):
            dist.all_reduce(data, async_op=True)
        if rank.index == 0:
            dist.isend(data, 1)
            rank.meet()
        else:
            dist.recv(received, 0)
            assert received.eq(4).all()
        dist.destroy_process_group()
        assert data.eq(4).all()

    run_job(body)


def test_the_interpreter_may_exit_while_daemon_threads_wait(run_job):
    def body(rank):
        rank.init()
        own_group = dist.new_group([0, 1])
        waits = [
            lambda: dist.recv(torch.ones(1), 1 - rank.index),
            lambda: dist.irecv(torch.ones(1), 1 - rank.index).get_future().wait(),
            lambda: torch.futures.wait_all(
                [dist.irecv(torch.ones(1), 1 - rank.index).get_future()]
            ),
        ]
        if rank.index == 0:
            waits.append(lambda: dist.barrier(own_group))
        for wait in waits:
            threading.Thread(target=ignoring_failure, args=(wait,), daemon=True).start()
        time.sleep(0.05)
        rank.meet()
        ctypes.pythonapi.Py_Exit(0)  # A forked rank would otherwise skip the finalisation.

    def ignoring_failure(wait):
        with contextlib.suppress(RuntimeError):  # The other rank may exit first.
            wait()

    for _ in range(15):
        run_job(body)
