"""Arrays such as `x.T`, of which the library sees a copy, in operations that are queued."""

import asyncio
import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import antiphon

VIEWS = {
    "whole": lambda grid: grid,
    "transposed": lambda grid: grid.T,
    "reversed": lambda grid: grid[::-1, ::-2],
    "column": lambda grid: grid[:, 1],
}


def behind_rank_0(world):
    """Keeps rank 0's next collectives pending until it calls the function that is returned."""
    if world.rank > 0:
        world.recv_message(0, 99).wait()
    others = range(1, world.size) if world.rank == 0 else ()
    return lambda: [world.send(b"go", rank, 99) for rank in others]


@pytest.mark.parametrize("rows", [3, 20_000])
def test_each_collective_sees_the_output_of_the_one_before(world, rows):
    for views in itertools.product(VIEWS.values(), repeat=2):
        grid, expected = np.ones((rows, 4)), np.ones((rows, 4))
        let_others_start = behind_rank_0(world)
        futures = [world.all_reduce(view(grid)) for view in views]
        let_others_start()
        futures[-1].wait()
        for view in views:
            view(expected)[...] *= world.size
        assert_array_equal(grid, expected)


def test_every_kind_of_collective_queues_as_on_contiguous_arrays(world):
    def run(layout):
        size = world.size
        data = layout(np.arange(6.0 * size).reshape(2 * size, 3) + world.rank)
        block, other = layout(np.zeros((2, 3))), layout(np.zeros((2 * size, 3)))
        let_others_start = behind_rank_0(world)
        world.scan(data)
        world.all_to_all(other, data)
        world.reduce_scatter(block, other)
        world.all_gather(data, block)
        world.reduce(data, 0)
        world.scatter(block, data, 0)
        world.gather(other, block, size - 1)
        world.broadcast(other, size - 1)
        world.all_reduce_coalesced([other, block])
        world.exclusive_scan(other, output=data)
        let_others_start()
        world.barrier().wait()
        return np.concatenate([data, block, other])

    assert_array_equal(run(np.asfortranarray), run(np.ascontiguousarray))


def test_views_of_one_key_share_their_order(world):
    grid = np.ones((3, 4))
    let_others_start = behind_rank_0(world)
    world.keyed(5).all_reduce(grid.T)
    world.with_name("again").keyed(5).with_timeout(60).reproducible().all_reduce(grid.T)
    last = world.keyed(5).duplicate()
    let_others_start()
    assert last.result().size == world.size
    assert_array_equal(grid, world.size**2)


def test_a_reducer_is_created_after_deferred_collectives(world):
    grid = np.ones((3, 4))
    let_others_start = behind_rank_0(world)
    for _ in range(2):
        world.all_reduce(grid if world.rank else grid.T)
    created = antiphon.GradientReducer.create(world, {"w": np.ones(3, "f4")})
    let_others_start()
    assert created.result().steps == 0
    assert_array_equal(grid, world.size**2)


@pytest.mark.parametrize("reduced", ["whole", "transposed"])
@pytest.mark.parametrize("sent", VIEWS)
def test_a_send_waits_for_its_data_and_keeps_its_place(world, reduced, sent):
    grid = np.ones((3, 4))
    let_others_start = behind_rank_0(world)
    world.all_reduce(VIEWS[reduced](grid))
    world.send(VIEWS[sent](grid), world.rank)
    world.batch_send_recv(antiphon.Batch().send(b"second", world.rank))
    let_others_start()
    assert_array_equal(world.recv_message(world.rank).result().data, world.size)
    assert bytes(world.recv_message(world.rank).result().data) == b"second"


def test_a_send_of_interleaved_elements_does_not_wait(world):
    grid = np.ones((4, 8))
    let_others_start = behind_rank_0(world)
    reduced = world.all_reduce(grid[::2, ::2].T)
    world.send(grid[::2, 1::2].T, world.rank)
    assert_array_equal(world.recv_message(world.rank).result().data, 1)
    let_others_start()
    reduced.wait()


def test_a_receive_is_copied_back_before_a_later_one_is_seen_to_complete(world):
    grid = np.zeros((3, 4))
    first = world.recv(grid.T, world.rank)
    for _ in range(2):
        world.send(np.ones(12), world.rank)
    world.recv_message(world.rank).wait()
    assert_array_equal(grid, 1)
    grid[:] = 2
    first.wait()
    assert_array_equal(grid, 2)


@pytest.mark.parametrize("error", [antiphon.CancelledError, antiphon.TimeoutError])
def test_a_waiting_collective_can_be_cancelled_or_time_out(world, error):
    if world.size == 1:
        pytest.skip("it needs two ranks")
    grid = np.ones((3, 4))
    let_others_start = behind_rank_0(world)
    first = world.all_reduce(grid.T)
    times_out = error is antiphon.TimeoutError and world.rank == 0
    second = world.all_reduce(grid.T, timeout=0.2 if times_out else None)
    sent = world.send(grid, world.rank)
    # If this process stalled past the timeout, the send waits for `first` instead.
    follows_second = not second.done()
    if world.rank == 0:
        if error is antiphon.CancelledError:
            second.cancel()
        with pytest.raises(error):
            asyncio.run(asyncio.wait_for(second, 60))
        if follows_second:
            with pytest.raises(error, match="output of a collective that failed"):
                sent.wait()
    else:
        sent.then_result(lambda _: None)
    let_others_start()
    first.wait()
    with pytest.raises(error if world.rank == 0 else antiphon.Error):
        second.wait()
    assert_array_equal(grid, world.size)
