"""The package on arrays that are on a GPU. Every process of a job runs these tests."""

import sys
import threading
import types

import driver
import numpy as np
import pytest
from driver import LARGE, Array, Stream

import antiphon


@pytest.fixture
def gpu(world):
    return driver.use_gpu(world.rank)


@pytest.fixture
def stream(gpu):
    return Stream()


def filled(value, stream, count=LARGE, **options):
    return Array(np.full(count, value), stream, **options)


def warm_up(group, stream):
    """Creates the communicator. On a real GPU, doing so later could wait for a held stream."""
    group.all_reduce(filled(1, stream)).result()


def test_a_collective_follows_the_stream_of_its_array(world, stream):
    warm_up(world, stream)
    data = filled(-1, stream)
    with stream.held():
        data.write(world.rank + 1)
        future = world.all_reduce(data)
        with pytest.raises(TimeoutError):
            future.result(timeout=0.01)
    future.result()
    assert (data.read() == world.size * (world.size + 1) / 2).all()


def test_a_stream_can_be_ordered_after_a_collective(world, stream):
    warm_up(world, stream)
    consumer = Stream()
    data, copy = filled(1, stream), filled(0, consumer)
    future = world.all_reduce(data)
    future.order_after(consumer).result()
    consumer.copy(copy.address, data.address, 4 * LARGE)
    assert (copy.read() == world.size).all()
    future.result()


@pytest.mark.parametrize("count", [3, LARGE])
def test_a_receive_from_any_source_fills_an_array(world, stream, count):
    data = filled(world.rank, stream, count)
    if world.rank > 0:
        world.send(data, 0).result()
        return
    for _ in range(world.size - 1):
        source = world.recv(data, antiphon.ANY_SOURCE).result().source
        assert (data.read() == source).all()


def test_managed_memory_is_on_the_current_gpu(runtime, world, stream):
    data = filled(1, stream, is_managed=True)
    before = runtime.counters().nccl_operations
    world.all_reduce(data).result()
    assert (data.read() == world.size).all()
    # On GPU 0, which DLPack names, the ranks would share a GPU and be staged.
    assert runtime.counters().nccl_operations - before == driver.has_nccl_for(world.size)


def make_reducer(world, stream, **options):
    gradient = filled(0, stream)
    parameters, gradients = {"w": filled(0, stream)}, {"w": gradient}
    created = antiphon.GradientReducer.create(world, parameters, gradients=gradients, **options)
    return created.result(), gradient


def run_step(reducer):
    reducer.mark_ready("w")
    return reducer.finish_step()


@pytest.mark.parametrize(
    "hook",
    ["allreduce", "f16", "bf16", "int8", "topk(fraction=1)", "powersgd", "postlocalsgd(start=5)"],
)
def test_a_built_in_hook_averages(world, stream, hook):
    reducer, gradient = make_reducer(world, stream, hook=hook)
    assert reducer.gradient("w") is gradient
    gradient.write(2 * world.rank)
    stream.synchronize()
    run_step(reducer).result()
    assert gradient.read() == pytest.approx(np.full(LARGE, world.size - 1), abs=0.02)


def test_a_python_hook_is_ordered_with_its_bucket_both_ways(world, stream, gpu):
    backward, own = Stream(), Stream()
    seen, result = filled(0, own), filled(7, own)
    has_returned = threading.Event()

    def hook(bucket):
        driver.use_gpu(gpu)
        address = driver.address_of(bucket.buffer, own)
        own.copy(seen.address, address, 4 * LARGE)
        own.hold()
        own.copy(address, result.address, 4 * LARGE)
        has_returned.set()

    reducer, gradient = make_reducer(world, stream, hook=hook)
    source = filled(5, stream)
    with backward.held():
        backward.copy(gradient.address, source.address, 4 * LARGE)
        reducer.mark_ready("w", stream=backward)
        step = reducer.finish_step()
        assert has_returned.wait(60)
    with pytest.raises(TimeoutError):
        step.result(timeout=0.05)
    own.release()
    step.result()
    assert (seen.read() == 5).all()
    assert (gradient.read() == 7).all()


def test_a_hook_s_collective_follows_the_hook_s_own_stream(world, stream, gpu):
    own = Stream()
    replacement = filled(3, own)

    def hook(bucket):
        driver.use_gpu(gpu)
        with own.held():
            own.copy(driver.address_of(bucket.buffer, own), replacement.address, 4 * LARGE)
            future = bucket.group.all_reduce(bucket.buffer)
            with pytest.raises(TimeoutError):
                future.result(timeout=0.01)
        return future

    reducer, gradient = make_reducer(world, stream, hook=hook)
    run_step(reducer).result()
    assert (gradient.read() == 3 * world.size).all()


def test_the_reducer_follows_the_stream_that_is_current_at_each_call(world, stream, monkeypatch):
    reducer, gradient = make_reducer(world, stream)
    run_step(reducer).result()
    current = Stream()
    source, copy = filled(4, current), filled(-1, current)
    cuda = types.SimpleNamespace(get_current_stream=lambda _device: current)
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(cuda=cuda))
    with current.held():
        current.copy(gradient.address, source.address, 4 * LARGE)
        step = run_step(reducer)
        with pytest.raises(TimeoutError):
            step.result(timeout=0.05)
    step.result()
    assert (gradient.read() == 4).all()
    reducer.zero_gradients()
    current.copy(copy.address, gradient.address, 4 * LARGE)
    assert (copy.read() == 0).all()
