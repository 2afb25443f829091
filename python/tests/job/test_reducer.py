import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import antiphon
from antiphon import GradientReducer


def model(world):
    return {"matrix": np.full((40, 30), world.rank, "f4"), "bias": np.full(7, world.rank, "f4")}


def step(reducer, value):
    for name in "bias", "matrix":
        reducer.gradient(name)[...] = value
        reducer.mark_ready(name)
    return reducer.finish_step().result()


@pytest.mark.parametrize(
    "hook", ["allreduce", "f16", "int8", "topk(fraction=1)", "powersgd(rank=1)"]
)
def test_each_hook_averages_from_rank_0s_weights(world, hook):
    weights, own = model(world), np.zeros(7, "f4")
    reducer = GradientReducer.create(world, weights, hook=hook, gradients={"bias": own}).result()
    assert not weights["matrix"].any()
    assert step(reducer, 2 * world.rank + 1) == antiphon.StepSummary(
        world.size, [True, True], False
    )
    assert reducer.gradient(0).shape == (40, 30)
    assert_allclose(reducer.gradient("matrix"), world.size, rtol=0.01)
    assert_allclose(own, world.size, rtol=0.01)

    resumed = GradientReducer.create(world, model(world), hook=hook).result()
    resumed.load_state(reducer.save_state())
    assert resumed.steps == 1
    assert resumed.save_state() == reducer.save_state()


def test_a_hook_in_python_has_stages_and_can_fail(world):
    def hook(bucket):
        if bucket.step == 1 and world.rank == 0:
            raise KeyError(bucket.names[0])
        total = bucket.group.all_reduce(bucket.buffer)
        return total.then(lambda data: bucket.group.all_reduce(data, "avg"))

    reducer = GradientReducer.create(world, model(world), hook=hook, first_bucket_bytes=0).result()
    step(reducer, 1)
    assert reducer.bucket_count == 2
    assert_array_equal(reducer.gradient("matrix"), world.size)
    with pytest.raises(antiphon.Error, match="KeyError"):
        step(reducer, 1)
    reducer.regroup(world.shrink().result()).wait()


ODD_NAME = os.fsdecode(b"caf\xe9\0\n.npy")


@pytest.mark.parametrize("how", ["raise", "raise later", "abort"])
def test_a_reason_that_is_not_utf8_reaches_every_rank(world, how):
    def refuse(_=None):
        raise OSError(f"cannot read {ODD_NAME}")

    def hook(bucket):
        if world.rank == 0 and how == "raise":
            refuse()
        averaged = bucket.group.all_reduce(bucket.buffer, "avg")
        return averaged.then(refuse) if world.rank == 0 else averaged

    reducer = GradientReducer.create(world, model(world), hook=hook).result()
    if world.rank == 0 and how == "abort":
        reducer.abort(f"cannot read {ODD_NAME}")
    with pytest.raises(antiphon.Error, match=r"(?s)cannot read caf\\udce9.*\.npy"):
        step(reducer, 1)
    world.barrier().wait()


def test_a_hook_passes_on_the_code_of_its_operations_error(world):
    alone = world.subgroup([world.rank]).result()
    reducer = GradientReducer.create(
        alone, {"w": np.ones(1)}, hook=lambda bucket: bucket.group.recv_message(0, timeout=0)
    ).result()
    reducer.mark_ready("w")
    with pytest.raises(antiphon.TimeoutError):
        reducer.finish_step().wait()


def test_a_hook_whose_result_would_never_run_fails_the_step(world):
    class Awaitable:
        def __await__(self):
            yield

    reducer = GradientReducer.create(world, model(world), hook=lambda _: Awaitable()).result()
    with pytest.raises(antiphon.Error, match="awaitable"):
        step(reducer, 1)
    world.barrier().wait()


def test_the_residual_follows_the_loss_scale_across_a_resume(world):
    first = GradientReducer.create(world, model(world), hook="topk(fraction=0.5)").result()
    first.set_loss_scale(1024)
    step(first, 1024)
    unsent = first.gradient("matrix") == 0
    resumed = GradientReducer.create(world, model(world), hook="topk(fraction=0.5)").result()
    resumed.load_state(first.save_state())
    assert resumed.loss_scale == 1024
    resumed.set_loss_scale(512)
    step(resumed, 0)
    assert unsent.any()
    assert_allclose(resumed.gradient("matrix"), 512 * unsent, rtol=1e-6)
    with pytest.raises(antiphon.InvalidArgumentError, match="above 0"):
        resumed.set_loss_scale(0)


def test_a_hook_in_python_sees_the_loss_scale(world):
    seen = []
    reducer = GradientReducer.create(
        world, model(world), hook=lambda bucket: seen.append(bucket.loss_scale)
    ).result()
    step(reducer, 1)
    reducer.set_loss_scale(np.float32(0.5))
    step(reducer, 1)
    assert seen == [1, 0.5]


def test_accumulating_skipping_and_joining(world):
    reducer = GradientReducer.create(world, model(world).items()).result()
    gradient = reducer.gradient("bias")
    with reducer.no_sync():
        gradient += world.size
        reducer.mark_ready("bias")
    if world.rank == 0:
        reducer.mark_ready("bias")
        reducer.mark_unused("matrix")
        summary = reducer.finish_step().result()
        assert (summary.ranks_with_data, summary.used) == (1, [False, True])
        assert_array_equal(gradient, 1)
        reducer.after_update().wait()
    else:
        reducer.zero_gradients()
    reducer.join().wait()
    del reducer
    gradient[:] = 0  # The view keeps its memory alive.


def test_a_bad_parameter_on_one_rank_fails_all(world):
    weights = np.ones((4, 4), "f4")
    with pytest.raises(antiphon.InvalidArgumentError, match="not contiguous"):
        GradientReducer.create(world, {"w": weights if world.rank else weights.T}).result()


def test_a_hook_may_return_its_result_as_a_new_array(world):
    def hook(bucket):
        mean = bucket.group.all_reduce(bucket.buffer.astype("f2"), "avg")
        return mean.then(lambda half: half.astype("f4"))

    reducer = GradientReducer.create(world, model(world), hook=hook).result()
    step(reducer, 2 * world.rank + 1)
    assert_array_equal(reducer.gradient("matrix"), world.size)
