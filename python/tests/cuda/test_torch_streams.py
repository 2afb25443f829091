"""How the torch backend orders streams, and what happens when it fails after a wait."""

import ctypes
import multiprocessing
import os
import re
import resource
import signal
import threading
import time

import driver
import pytest
import torch
import torch.distributed as dist
from torch.multiprocessing.reductions import StorageWeakRef
from torch_rank import Rank

# This process must not use CUDA, or its children could not.
FORK = multiprocessing.get_context("fork")

# Real NCCL may report the loss before the library has found it.
LOSS = "rank 1" if driver.IS_EMULATED else "rank 1|asynchronous NCCL operation"

pytestmark = pytest.mark.skipif(
    driver.IS_EMULATED and torch.__version__ < "2.16",
    reason="an older torch gives its current stream only through its own CUDA library",
)


@pytest.fixture
def run_job(tmp_path):
    """Runs `body(rank)` in two processes that NCCL can join, and returns their exit codes."""

    def run(body, seconds=None, **variables):
        def main(index):
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.environ.pop("TORCH_NCCL_ASYNC_ERROR_HANDLING", None)
            os.environ.update(variables, NCCL_HOSTID=f"rank-{index}", NCCL_SOCKET_IFNAME="lo")
            body(Rank(index, str(tmp_path / "store"), barrier, seconds))
            dist.destroy_process_group()

        barrier = FORK.Barrier(2)
        processes = [FORK.Process(target=main, args=(index,)) for index in range(2)]
        try:
            for process in processes:
                process.start()
            deadline = time.monotonic() + (100 if driver.IS_EMULATED else 30)
            for process in processes:
                process.join(max(deadline - time.monotonic(), 0))
            return [process.exitcode for process in processes]
        finally:
            for process in processes:
                process.kill()

    return run


def test_wait_orders_the_current_stream_and_releases_the_tensors(run_job):
    def body(rank):
        consumer = driver.Stream()
        (tensor, array), (_, copy) = rank.tensor(0), rank.tensor(0, consumer)
        gathered, output = rank.tensor(0, count=2 * driver.LARGE)
        input_storage = StorageWeakRef(tensor.untyped_storage())
        output_storage = StorageWeakRef(gathered.untyped_storage())
        with rank.stream.held():
            array.write(rank.index + 1)
            work = dist.all_gather_into_tensor(gathered, tensor, async_op=True)
            del tensor, gathered
            assert not input_storage.expired()
            rank.use(consumer)
            work.wait()
            assert not work.is_completed()
            assert input_storage.expired()
            del work
            assert output_storage.expired()
            consumer.copy(copy.address, output.address + 4 * driver.LARGE, 4 * driver.LARGE)
        assert (copy.read() == 2).all()

    assert run_job(body) == [0, 0]


def test_a_future_completes_at_the_launch_and_its_callback_s_stream_follows(run_job):
    def body(rank):
        (tensor, array), (result, copy) = rank.tensor(0), rank.tensor(0)

        def callback(_future):
            driver.use_gpu(rank.gpu)
            to, source = ctypes.c_void_p(copy.address), ctypes.c_void_p(array.address)
            size, stream = ctypes.c_size_t(4 * driver.LARGE), ctypes.c_void_p(rank.current_stream())
            driver.call("cuMemcpyAsync", to, source, size, stream)
            return result

        consumer = driver.Stream()
        producer, copy.stream = rank.stream, consumer
        with producer.held():
            array.write(3)
            work = dist.all_reduce(tensor, async_op=True)
            rank.use(consumer)
            work.get_future().then(callback).wait()
            assert not work.is_completed()
        assert (copy.read() == 6).all()

    assert run_job(body) == [0, 0]


def test_a_coalesced_future_orders_its_user_s_stream(run_job):
    def body(rank):
        consumer = driver.Stream()
        (tensor, array), (_, copy) = rank.tensor(0), rank.tensor(0, consumer)
        group, device = dist.group.WORLD, torch.device("cuda")
        with rank.stream.held():
            array.write(3)
            group._start_coalescing(device)
            group.allreduce([tensor])
            work = group._end_coalescing(device)
            future = work.get_future()
            while not future.done():
                time.sleep(0.001)
            rank.use(consumer)
            future.wait()
            consumer.copy(copy.address, array.address, 4 * driver.LARGE)
            assert not work.get_future_result().done()
        assert (copy.read() == 6).all()

    assert run_job(body) == [0, 0]


def test_an_unmatched_receive_does_not_hold_up_the_group_s_destruction(run_job):
    def body(rank):
        assert not dist.irecv(rank.tensor(0)[0], 1 - rank.index).get_future().done()
        rank.meet()

    assert run_job(body, seconds=1000) == [0, 0]


def test_a_receive_from_any_source_names_its_sender(run_job):
    def body(rank):
        tensor, array = rank.tensor(rank.index + 5)
        if rank.index == 1:
            dist.send(tensor, 0, tag=3)
        else:
            assert dist.recv(tensor, src=None, tag=3) == 1
            assert (array.read() == 6).all()

    assert run_job(body) == [0, 0]


def test_a_barrier_waits_for_every_rank_s_current_stream(run_job):
    is_released = FORK.Event()

    def body(rank):
        if rank.index == 0:
            rank.stream.hold()
            threading.Timer(0.2, lambda: (is_released.set(), rank.stream.release())).start()
        dist.barrier()
        assert is_released.is_set()

    assert run_job(body) == [0, 0]


def test_a_collective_is_captured_and_replayed(run_job):
    def body(rank):
        tensor, array = rank.tensor(1)
        graph = rank.stream.capture(lambda: dist.all_reduce(tensor))
        for expected in 2, 4:
            graph.replay()
            assert (array.read() == expected).all()
        graph.destroy()
        rank.meet()

    assert run_job(body) == [0, 0]


def test_a_lost_rank_ends_a_process_that_has_graphs(run_job, capfd):
    def body(rank):
        tensor, _ = rank.tensor(1)
        rank.stream.capture(lambda: dist.all_reduce(tensor))
        rank.meet()
        os.kill(os.getpid(), signal.SIGKILL) if rank.index == 1 else time.sleep(100)

    assert run_job(body) == [-signal.SIGABRT, -signal.SIGKILL]
    assert "no longer valid" in capfd.readouterr().err


def lose_rank_1_after_the_wait(rank, start):
    """Returns rank 0's work, on which rank 1 has died before its stream got that far."""
    tensor, _ = rank.tensor(1)
    if rank.index == 1:
        rank.stream.hold()
    work = start(tensor, rank)
    work.wait()
    rank.meet()
    if rank.index == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return work


def all_reduce(tensor, _rank):
    return dist.all_reduce(tensor, async_op=True)


def message(tensor, rank):
    return dist.isend(tensor, 0) if rank.index == 1 else dist.irecv(tensor, 1)


@pytest.mark.parametrize("start", [all_reduce, message])
@pytest.mark.parametrize("variables", [{}, {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}])
def test_a_failure_after_the_wait_ends_the_process_before_its_stream_goes_on(
    run_job, capfd, start, variables
):
    def body(rank):
        lose_rank_1_after_the_wait(rank, start)
        rank.stream.synchronize()
        os._exit(3)

    assert run_job(body, **variables) == [-signal.SIGABRT, -signal.SIGKILL]
    error = capfd.readouterr().err
    assert re.search(LOSS, error)
    assert "TORCH_NCCL_BLOCKING_WAIT=1" in error


@pytest.mark.parametrize("mode", ["0", "2"])
def test_the_process_can_be_told_to_go_on(run_job, mode):
    def body(rank):
        work = lose_rank_1_after_the_wait(rank, message)
        rank.stream.synchronize()
        while not work.is_completed():
            time.sleep(0.001)
        with pytest.raises(dist.DistBackendError, match=LOSS):
            work.wait()
        with pytest.raises(dist.DistBackendError, match="aborted" if mode == "2" else LOSS):
            dist.all_reduce(rank.tensor(1)[0])

    assert run_job(body, TORCH_NCCL_ASYNC_ERROR_HANDLING=mode) == [0, -signal.SIGKILL]


def test_a_message_has_the_group_s_timeout(run_job):
    def body(rank):
        tensor, _ = rank.tensor(1)
        if rank.index == 1:
            rank.stream.hold()
        try:
            message(tensor, rank).wait()
        except dist.DistBackendError:  # A slow machine has reached the deadline before the launch.
            os.abort()
        time.sleep(100)

    assert run_job(body, seconds=1) == [-signal.SIGABRT] * 2


def test_a_blocking_wait_raises_the_failure(run_job):
    def body(rank):
        tensor, _ = rank.tensor(1)
        if rank.index == 1:
            rank.stream.hold()
            work = all_reduce(tensor, rank)
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGKILL)).start()
            work.wait()
        with pytest.raises(dist.DistBackendError, match=LOSS):
            dist.all_reduce(tensor)

    assert run_job(body, TORCH_NCCL_BLOCKING_WAIT="1") == [0, -signal.SIGKILL]


def test_destroying_the_group_waits_for_a_message_whose_wait_has_returned(run_job):
    def body(rank):
        tensor, array = rank.tensor(rank.index)
        if rank.index == 1:
            rank.stream.hold()
            threading.Timer(0.2, rank.stream.release).start()
        message(tensor, rank).wait()
        if rank.index == 0:
            assert (array.read() == 1).all()

    assert run_job(body) == [0, 0]


def test_an_invalid_setting_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "yes")
    store = dist.FileStore(str(tmp_path / "store"), 1)
    with pytest.raises(ValueError, match='TORCH_NCCL_ASYNC_ERROR_HANDLING is "yes"'):
        dist.init_process_group("antiphon", store=store, rank=0, world_size=1)
