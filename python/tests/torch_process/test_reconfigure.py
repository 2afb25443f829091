import datetime
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

pytestmark = pytest.mark.torch_from("2.14")


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("ANTIPHON_INTERFACE", "lo")


@pytest.fixture
def start(tmp_path):
    """Starts a group without members, and returns all ranks' handles."""

    def function(rank):
        dist.init_process_group(
            "antiphon", store=dist.HashStore(), rank=0, world_size=1, enable_reconfigure=True
        )
        (tmp_path / str(rank.index)).write_text(c10d._get_reconfigure_handle())
        rank.meet()
        return [(tmp_path / str(index)).read_text() for index in range(rank.size)]

    return function


def reconfigure(uuid, handles, seconds=100):
    c10d._reconfigure(uuid, handles, timeout=datetime.timedelta(seconds=seconds)).wait()


def members(rank):
    indices = [None] * dist.get_world_size()
    dist.all_gather_object(indices, rank.index)
    assert indices[dist.get_rank()] == rank.index
    return indices


def test_a_job_loses_rank_0_and_gains_a_rank(run_job, start):
    survivors = multiprocessing.get_context("fork").Barrier(2)

    def body(rank):
        handles = start(rank)
        if rank.index < 3:
            reconfigure(1, handles[:3])
            assert members(rank) == [0, 1, 2]
            dist.new_group()  # So torch's names for later groups differ on the newcomer.
        rank.meet()
        if rank.index == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        backend = dist.group.WORLD._get_backend(torch.device("cpu"))
        if rank.index < 3:
            with pytest.raises(dist.DistBackendError, match="rank 0"):
                dist.barrier()
            assert backend.get_error().name == "COMM_ERROR"
            survivors.wait(100)  # Otherwise the abort could reach the other before the loss does.
            dist.group.WORLD.abort()

        reconfigure(2, [handles[2], handles[3], handles[1]])
        assert backend.get_error().name == "SUCCESS"
        assert members(rank) == [2, 3, 1]
        assert dist.get_process_group_ranks(dist.group.WORLD) == [0, 1, 2]
        pair = dist.new_group([0, 2])
        if rank.index != 3:
            data = torch.tensor(rank.index)
            dist.all_reduce(data, group=pair)
            assert data == 3
        dist.destroy_process_group()

    run_job(body, 4, killed=[0])


def test_a_set_of_handles_works_repeatedly_and_leaks_nothing(run_job, start):
    def body(rank):
        handles, descriptors = set(start(rank)), []
        for uuid in range(6):
            reconfigure(uuid, handles)
            assert sorted(members(rank)) == [0, 1, 2]
            dist.barrier(dist.new_group())
            descriptors.append(len(os.listdir("/proc/self/fd")))  # noqa: PTH208
            rank.meet()
        assert descriptors[-1] <= descriptors[1]

    run_job(body, 3)


def test_an_ordinary_group_can_be_reconfigured_and_pending_work_fails(run_job):
    def body(rank):
        rank.init()
        handles = [None, None]
        dist.all_gather_object(handles, c10d._get_reconfigure_handle())
        subgroup = dist.new_group()
        pending = dist.barrier(async_op=True) if rank.index else dist.irecv(torch.ones(1), 1)
        reconfigure(1, handles[::-1])
        with pytest.raises(dist.DistBackendError, match="antiphon"):
            pending.wait()
        with pytest.raises(dist.DistBackendError, match="destroyed or reconfigured"):
            dist.barrier(subgroup)
        assert members(rank) == [1, 0]

    run_job(body)


def test_another_thread_may_watch_a_group_while_it_is_reconfigured(run_job, start):
    def body(rank):
        handles, is_done = start(rank), threading.Event()
        backend = dist.group.WORLD._get_backend(torch.device("cpu"))

        def watch():
            while not is_done.wait(0.0001):
                backend.get_error()
                backend._get_sequence_number_for_group()

        with ThreadPoolExecutor() as pool:
            watcher = pool.submit(watch)
            try:
                for uuid in range(20):
                    reconfigure(uuid, handles)
            finally:
                is_done.set()
            watcher.result()
        assert members(rank) == [0, 1]

    run_job(body)


def test_a_process_waits_for_a_listener_that_is_still_in_an_earlier_call(run_job, start):
    def body(rank):
        handles = start(rank)
        if rank.index == 0:
            with pytest.raises(dist.DistBackendError, match="timed out"):
                reconfigure(1, handles, seconds=1)
        reconfigure(2, handles)
        assert members(rank) == [0, 1]

    run_job(body)


def test_a_failed_reconfigure_says_why_and_keeps_the_group(run_job, start):
    def body(rank):
        handles = start(rank)
        own, other = handles[rank.index], handles[1 - rank.index]
        with pytest.raises(dist.DistBackendError, match="until it has been reconfigured"):
            dist.barrier()
        reconfigure(1, handles)
        for bad, words in ([other], "own handle"), ([own, own], "twice"), ([own, "x"], "damaged"):
            with pytest.raises(ValueError, match=words):
                reconfigure(2, bad)
        for uuid, caller in enumerate([0, 1], 3):  # First the listener is alone, then the other.
            if rank.index == caller:
                with pytest.raises(dist.DistBackendError, match=r"timed out.*same 2 handles"):
                    reconfigure(uuid, handles, seconds=0.1)
            rank.meet()
        assert members(rank) == [0, 1]

    run_job(body)
