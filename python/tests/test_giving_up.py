"""However a program gives up on a receive, no message is lost or handled twice."""

import asyncio
import contextlib
import threading

import numpy as np
import pytest

import antiphon


def number_of(message):
    return int(message.data[0])


RECEIVES = {
    "recv_message": lambda world: world.recv_message(0),
    "recv": lambda world: world.recv(np.zeros(6, int), 0),
    "recv into a copy": lambda world: world.recv(np.zeros((3, 2), int).T, 0),
    "stream": lambda world: world.recv_stream(0).next(),
    "then": lambda world: world.recv_message(0).then(number_of).then(str),
    "returned": lambda world: world.barrier().then(lambda _: world.recv_message(0)),
    "batch": lambda world: world.batch_send_recv(antiphon.Batch().recv(np.zeros(6, int), 0)),
}
each_receive = pytest.mark.parametrize("receive", RECEIVES.values(), ids=RECEIVES)


def send_and_receive(world):
    world.send(np.arange(7, 13), 0)
    assert list(world.recv_message(0).result(30).data) == list(range(7, 13))


@each_receive
@pytest.mark.parametrize("timeout", [0, 0.001])
def test_asyncio_can_time_out_before_or_after_the_first_step(world, receive, timeout):
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(future, timeout)

    future = receive(world)
    asyncio.run(main())
    send_and_receive(world)
    with pytest.raises(antiphon.CancelledError):
        future.wait()


@each_receive
def test_a_future_that_is_dropped_after_a_timeout_takes_no_message(world, receive):
    with pytest.raises(TimeoutError) as caught:
        receive(world).result(0.001)
    assert not receive(world).wait(0)
    send_and_receive(world)
    assert "still pending" in str(caught.value)


@pytest.mark.parametrize("kind", ["recv_message", "recv", "recv into a copy", "stream"])
def test_a_cancelled_receive_gives_back_a_message_that_has_arrived(world, kind):
    future = RECEIVES[kind](world)
    world.send(np.arange(6), 0)
    world.send(np.arange(1), 0)
    world.barrier().wait()
    future.cancel()
    with pytest.raises(antiphon.CancelledError):
        future.wait()
    assert list(world.recv_message(0).result(30).data) == list(range(6))
    assert world.recv_message(0).result(30).data.size == 1


def test_a_coroutine_that_never_starts_leaves_no_receive_behind(world):
    async def wrapper(future):
        return await future

    async def main():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(wrapper(world.recv_message(0)), 0)

    asyncio.run(main())
    send_and_receive(world)


def test_dropping_a_future_that_nobody_waited_for_stops_no_handler_and_no_buffer(world):
    data, handled = np.zeros(1, int), threading.Event()
    world.recv(data, 0)
    world.recv_message(0).then(lambda _: handled.set())
    for _ in range(2):
        world.send(np.array([5]), 0)
    assert handled.wait(30)
    assert data == 5


@pytest.mark.parametrize("way", ["wait_for", "timeout"])
def test_a_batch_that_is_half_done_consumes_nothing(world, way):
    batch = antiphon.Batch().recv(np.zeros((2, 2), int).T, 0, 1).recv(np.zeros(1), 0, 2)
    world.send(np.arange(4), 0, 1)
    with pytest.raises(TimeoutError):
        asyncio.run(
            asyncio.wait_for(world.batch_send_recv(batch), 0.01)
            if way == "wait_for"
            else world.batch_send_recv(batch, timeout=0.01)
        )
    assert list(world.recv_message(0, 1).result(30).data) == [0, 1, 2, 3]


async def by_wait_for(future, seconds):
    return await asyncio.wait_for(future, seconds)


async def by_timeout_block(future, seconds):
    async with asyncio.timeout(seconds):
        return await future


@pytest.mark.parametrize("limited", [by_wait_for, by_timeout_block])
@pytest.mark.parametrize("replies", [False, True])
def test_a_loop_of_timeouts_decodes_and_returns_every_message_once(world, limited, replies):
    count, decoded, results, attempts = 300, [], [], 0

    def decode(message):
        decoded.append(number := number_of(message))
        return world.barrier().then(lambda _: number) if replies else number

    async def main():
        nonlocal attempts
        while len(decoded) < count:
            if attempts < 2 * count and attempts % 2 == 0:
                asyncio.get_running_loop().call_soon(world.send, np.array([attempts // 2]), 0)
            attempts += 1
            with contextlib.suppress(TimeoutError):
                future = world.recv_message(0).then(decode)
                results.append(await limited(future, 0.0001 * (attempts % 5)))

    asyncio.run(asyncio.wait_for(main(), 120))
    assert results == decoded == list(range(count))


def test_a_task_that_gets_a_running_continuations_result_is_still_cancelled(world):
    has_started, may_return, results = threading.Event(), threading.Event(), []

    def decode(message):
        has_started.set()
        may_return.wait()
        return number_of(message)

    async def serve():
        while True:
            results.append(await world.recv_message(0).then(decode))

    async def main():
        task = asyncio.create_task(serve())
        world.send(np.array([4]), 0)
        await asyncio.to_thread(has_started.wait)
        task.cancel()
        await asyncio.sleep(0)
        may_return.set()
        await asyncio.wait([task], timeout=30)
        assert task.cancelled()

    asyncio.run(main())
    assert results == [4]
    send_and_receive(world)


def test_a_chain_that_has_its_first_message_goes_on_after_a_timeout(world):
    has_header = threading.Event()

    def on_header(header):
        has_header.set()
        return world.recv_message(0).then(lambda body: (number_of(header), number_of(body)))

    both = world.recv_message(0).then(on_header)
    world.send(np.array([1]), 0)
    has_header.wait()
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(both, 0))
    world.send(np.array([2]), 0)
    assert both.result(30) == (1, 2)


def test_a_streams_iterators_go_on_after_a_timeout(world):
    async def main():
        messages = aiter(world.recv_stream(0))
        for timeout in 0, 0.001:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(messages), timeout)
        world.send(np.array([1]), 0)
        return number_of(await anext(messages))

    assert asyncio.run(main()) == 1
    messages = iter(world.recv_stream(0, timeout=0.01))
    with pytest.raises(antiphon.TimeoutError):
        next(messages)
    world.send(np.array([2]), 0).wait()
    assert number_of(next(messages)) == 2


@pytest.mark.parametrize("timeout", [0, -1])
@pytest.mark.parametrize("count", [1, 100_000])
def test_a_send_whose_time_has_passed_sends_nothing(world, timeout, count):
    with pytest.raises(antiphon.TimeoutError):
        world.send(np.zeros(count), 0, timeout=timeout).wait()
    send_and_receive(world)
