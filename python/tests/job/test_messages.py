import asyncio
import math
import os
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import antiphon
from antiphon import ANY_SOURCE, ANY_TAG, NO_RANK, Status


def neighbours(world):
    return (world.rank + 1) % world.size, (world.rank - 1) % world.size


def test_the_links_are_those_asked_for(runtime):
    after, _ = neighbours(runtime.world)
    expected = "self" if runtime.world.size == 1 else os.environ.get("ANTIPHON_TRANSPORT", "shm")
    assert runtime.transport_to(after) == expected
    runtime.world.barrier().wait()
    assert runtime.counters().operations_succeeded > 0
    last = runtime.flight_record()[-1]
    assert (last.operation, last.pending, last.error) == ("barrier", False, None)
    assert str(last).startswith(f"{last.call} took")
    with pytest.raises(antiphon.TimeoutError):
        runtime.world.recv_message(after, timeout=0).wait()
    assert isinstance(runtime.flight_record()[-1].error, antiphon.TimeoutError)
    runtime.world.barrier().wait()


@pytest.mark.parametrize("count", [0, 3, 100_000])
def test_a_ring(world, count):
    after, before = neighbours(world)
    sent = world.send(np.arange(count) + world.rank, after, tag=2**63)
    assert world.probe(before, ANY_TAG).result() == antiphon.Envelope(
        before, 2**63, count, "i64", 1
    )
    data = np.zeros((2, count + 1), int).T
    assert world.recv(data, before, 2**63).result() == antiphon.Status(before, 2**63, count)
    assert_array_equal(data.ravel()[:count], np.arange(count) + before)
    assert sent.result() is None


def test_any_source_and_a_set_of_sources(world):
    for tag in 1, 2:
        world.send(np.array([world.rank]), 0, tag)
    for _ in range(world.size if world.rank == 0 else 0):
        data = np.array([-1])
        assert world.recv_any_source(data, 2).result().source == data[0]
        assert world.recv(data, set(range(world.size)), 1).result().source == data[0]
    assert world.recv(np.ones(1), NO_RANK).result().count == 0


def test_a_message_of_parts_is_sized_by_its_sender(world):
    after, before = neighbours(world)
    world.send([b"key", np.ones((2, 2), "f2"), np.zeros(0, "c8"), np.zeros(1, "i2,i2")], after)
    world.send(b"unwanted", after)
    message = world.recv_message(ANY_SOURCE).result()
    assert (message.source, bytes(message.data)) == (before, b"key")
    assert [(part.dtype, part.size) for part in message.parts[1:]] == [
        ("f2", 4),
        ("c8", 0),
        ("u1", 4),
    ]
    assert world.discard(before).result().count == 8


def test_a_batch_exchanges_columns(world):
    after, before = neighbours(world)
    grid = np.full((5, 3), world.rank)
    batch = antiphon.Batch().send(grid[:, 1], after).recv(grid[:, 0], before)
    assert world.batch_send_recv(batch).result() == [Status(before, 0, 5)]
    assert_array_equal(grid[:, 0], before)


def test_bad_messages(world):
    world.send(np.ones(2, "i8"), world.rank)
    with pytest.raises(antiphon.InvalidArgumentError, match=r"recv: .*read-only"):
        world.recv(b"12", world.rank).wait()
    with pytest.raises(antiphon.MismatchError, match=r"i64\[2\]"):
        world.recv(np.ones(2, "f4"), world.rank).wait()
    with pytest.raises(ValueError, match="`to`"):
        world.send(b"", world.size).wait()


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda runtime: runtime.world.send(b"", "0").wait(), "to"),
        (lambda runtime: runtime.world.send(b"", 0, -1).wait(), "tag"),
        (lambda runtime: runtime.world.send(b"", 0, timeout=math.nan).wait(), "timeout"),
        (lambda runtime: runtime.world.recv_message([0, 1.5]).wait(), "source"),
        (lambda runtime: runtime.world.recv_stream(0, timeout="1"), "timeout"),
        (lambda runtime: runtime.world.subgroup(0).wait(), "ranks"),
        (lambda runtime: runtime.world.send(b"", NO_RANK).wait(math.nan), "timeout"),
        (lambda runtime: runtime.world.send(b"", NO_RANK).then(str).wait(math.nan), "timeout"),
        (lambda runtime: runtime.world.keyed(-1), "key"),
        (lambda runtime: runtime.world.with_name(None), "name"),
        (lambda runtime: runtime.world.with_timeout(math.nan), "timeout"),
        (lambda runtime: runtime.world.with_timeout(-1), "timeout"),
        (lambda runtime: runtime.transport_to(None), "rank"),
        (lambda runtime: runtime.allocate((-2, -3)), "shape"),
        (lambda runtime: runtime.allocate(1, object), "dtype"),
        (lambda runtime: runtime.shutdown(math.nan), "timeout"),
    ],
)
def test_a_bad_argument_is_named(runtime, call, name):
    with pytest.raises(antiphon.InvalidArgumentError, match=f"`{name}`"):
        call(runtime)


def test_an_operation_keeps_its_array_until_it_ends_and_no_longer(world):
    data, room = np.arange(100_000), bytearray(3)
    freed = threading.Event()
    weakref.finalize(data, freed.set)
    world.send(data, world.rank)
    pending = world.recv(room, world.rank, 1)
    del data
    with pytest.raises(BufferError):
        room.clear()
    assert not freed.is_set()
    assert_array_equal(world.recv_message(world.rank).result().data, np.arange(100_000))
    assert freed.wait(60)
    pending.cancel()
    with pytest.raises(antiphon.CancelledError):
        pending.wait()
    room.clear()


def test_a_wait_can_run_out_and_lets_other_threads_run(world):
    data = np.zeros(1)
    received = world.recv(data, world.rank)
    assert not received.done()
    assert not received.wait(0.001)
    with pytest.raises(TimeoutError):
        received.result(0)
    threading.Timer(0.01, world.send, (np.ones(1), world.rank)).start()
    assert received.wait()
    assert received.done()
    assert data == 1


def test_continuations_chain_unwrap_and_may_block(world):
    def twice(total):
        return world.all_reduce(total).then(lambda again: again[0]).result()

    chain = world.all_reduce(np.ones(1)).then(twice).then(lambda x: world.all_reduce(np.array([x])))
    assert chain.result() == world.size**3
    assert (
        world.barrier().then(lambda _: threading.current_thread()).result()
        is not threading.current_thread()
    )


def test_a_failure_or_a_cancellation_goes_down_a_chain(world):
    with pytest.raises(ZeroDivisionError):
        world.barrier().then(lambda _: 1 / 0).then(pytest.fail).wait()
    chain = world.barrier().then(lambda _: world.recv_message(world.rank)).then(pytest.fail)
    chain.cancel()
    with pytest.raises(antiphon.CancelledError):
        chain.wait()
    assert chain.then_result(lambda done: done is chain).result()


def test_asyncio_awaits_many_at_once(world):
    after, before = neighbours(world)

    async def echo(number):
        request = await world.recv_message(before, number)
        await world.send(request.data * 2, before, 100 + number)

    async def ask(number):
        await world.send(np.array([number]), after, number)
        return await world.recv_message(after, 100 + number).then(lambda reply: reply.data[0])

    async def main():
        return await asyncio.gather(*map(ask, range(50)), *map(echo, range(50)))

    assert asyncio.run(main())[:50] == list(range(0, 100, 2))


def test_a_task_that_is_cancelled_loses_no_message(world):
    async def main():
        for has_arrived in False, True:
            task = asyncio.ensure_future(world.recv_message(world.rank))
            await asyncio.sleep(0)
            task.cancel()
            if has_arrived:
                world.send(b"kept", world.rank).wait()
                world.keyed(1).barrier().wait()
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled()
        return await world.recv_message(world.rank)

    assert bytes(asyncio.run(main()).data) == b"kept"


def test_two_threads_can_take_one_message(world):
    for _ in range(20):
        received = world.recv_message(world.rank)
        seen = received.then(lambda message: bytes(message.data))
        world.send(b"both", world.rank)
        assert bytes(received.result().data) == seen.result() == b"both"


def test_a_stream_is_an_iterator_of_both_kinds(world):
    for number in range(4):
        world.send(np.array([number]), world.rank)
    stream = world.recv_stream(world.rank)
    assert next(iter(stream)).data == 0

    async def rest():
        seen = []
        async for message in stream:
            seen.append(message.data[0])
            if len(seen) == 3:
                stream.stop()
        return seen

    assert asyncio.run(rest()) == [1, 2, 3]


def test_ranks_call_each_others_servers(world):
    def handle(request):
        return np.array([world.rank, request.peer.rank, request.data[0]])

    with world.serve().on(1, handle):
        calls = [world.channel(rank).call(1, np.array([7])) for rank in range(world.size)]
        replies = [list(call.result().data) for call in calls]
        assert replies == [[rank, world.rank, 7] for rank in range(world.size)]
        world.barrier().wait()
