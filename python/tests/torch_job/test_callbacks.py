"""Collectives that the callbacks of futures start."""

import threading
import time
import weakref

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook as power
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close


def all_reduce(tensor, group=None):
    return dist.all_reduce(tensor, group=group, async_op=True).get_future()


def gradients(hook=None, state=None):
    """After a few steps of a model whose buckets all have the same shape."""
    torch.manual_seed(0)
    layers = nn.Sequential(*(nn.Linear(32, 32, bias=False) for _ in range(6)))
    model = DistributedDataParallel(layers, bucket_cap_mb=0.001)
    if hook:
        model.register_comm_hook(state, hook)
    torch.manual_seed(1 + dist.get_rank())
    for _ in range(6):
        model.zero_grad()
        model(torch.randn(4, 32)).square().sum().backward()
    return [each.grad for each in model.parameters()]


@pytest.mark.parametrize(
    "hook", [power.powerSGD_hook, default_hooks.fp16_compress_wrapper(power.powerSGD_hook)]
)
def test_torchs_powersgd_gives_each_bucket_its_own_gradient(hook):
    def one_bucket_at_a_time(state, bucket):
        future = hook(state, bucket)
        future.wait()
        return future

    def state():
        return power.PowerSGDState(None, matrix_approximation_rank=2, start_powerSGD_iter=2)

    expected = gradients(one_bucket_at_a_time, state())
    assert_close(gradients(hook, state()), expected, rtol=0, atol=0)


def test_a_hooks_callbacks_may_use_other_groups_and_any_futures(size, rank):
    other, last_is_done = dist.new_group(), threading.Event()

    def hook(_state, bucket):
        data, is_first, is_last = bucket.buffer(), bucket.index() == 0, bucket.is_last()

        def reduce_again(_):
            dist.all_reduce(data, group=other)
            return data.div_(size**2)

        promise = torch.futures.Future()
        result = promise.then(reduce_again)
        first = all_reduce(data)

        def fulfil():
            first.wait()
            if rank == 0 and is_first and not is_last:  # Only here, the first bucket comes last.
                assert last_is_done.wait(60)
                last_is_done.clear()
            promise.set_result(None)
            if is_last and not is_first:
                last_is_done.set()

        threading.Thread(target=fulfil).start()
        return result

    assert_close(gradients(hook), gradients())


def test_callbacks_match_by_their_future_whatever_their_order(size, rank):
    tensors = [torch.full((2,), 10.0**index) for index in range(3)]
    futures = [all_reduce(torch.ones(1)) for _ in tensors]
    torch.futures.wait_all(futures)
    if rank == 0:
        futures[0].add_done_callback(lambda _: None)
    for index in [2, 1, 0] if rank else [0, 1, 2]:
        futures[index].then(lambda _, data=tensors[index]: dist.all_reduce(data, async_op=True))
    dist.barrier()
    assert [each[0] for each in tensors] == [size, 10 * size, 100 * size]


def test_the_callbacks_of_one_future_run_in_the_order_attached(gloo, size, rank):
    tensors = torch.ones(1), torch.full((1,), 10.0)
    second_is_attached = threading.Event()

    def first(_):
        assert rank or second_is_attached.wait(60)
        dist.all_reduce(tensors[0])

    if rank:
        dist.barrier(gloo)
    future = all_reduce(torch.ones(1))
    results = [future.then(first)]
    if not rank:
        dist.barrier(gloo)
    future.wait()
    results.append(future.then(lambda _: dist.all_reduce(tensors[1])))
    second_is_attached.set()
    torch.futures.wait_all(results)
    assert tensors == (size, 10 * size)


def test_more_callbacks_may_block_than_there_are_completion_threads(gloo, size, rank):
    if rank:
        dist.barrier(gloo)
    futures = [all_reduce(torch.ones(1)) for _ in range(300)]
    results = [each.then(lambda done: all_reduce(done.value()[0]).wait()[0]) for each in futures]
    if not rank:
        dist.barrier(gloo)
    assert all(each.wait() == size**2 for each in results)


def test_futures_pass_on_errors_and_free_their_tensors(size):
    data = torch.ones(1)
    reference = weakref.ref(data)
    future = all_reduce(data)
    failed = future.then(lambda _: 1 / 0)
    assert (
        future.then(lambda done: done.then(lambda same: same.value()[0].item()).wait()).wait()
        == size
    )
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        failed.wait()
    del data, future, failed
    for _ in range(6000):  # Until the completion thread has let go too.
        if reference() is None:
            break
        time.sleep(0.01)
    assert reference() is None
