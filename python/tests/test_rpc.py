"""Requests and replies on a listener. Most tests have the server and the client in this process."""

import asyncio
import gc
import math
import pickle
import queue
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import antiphon

TIMEOUT = 60


@pytest.fixture
def host(standalone):
    return standalone(timeout=TIMEOUT)


@pytest.fixture
def client(standalone):
    return standalone(timeout=TIMEOUT)


@pytest.fixture
def listener(host):
    with host.listen("127.0.0.1:0") as opened:
        yield opened


@pytest.fixture
def server(listener):
    with listener.serve() as serving:
        yield serving


@pytest.fixture
def channel(client, listener):
    return client.connect(listener.address, name="tester")


class Gate:
    """A handler that blocks until it is opened, and then echoes its request."""

    def __init__(self):
        self.requests, self.opened = queue.SimpleQueue(), threading.Event()

    def __call__(self, request):
        self.requests.put(request)
        assert self.opened.wait(TIMEOUT)
        return request.parts

    def next_request(self):
        return self.requests.get(timeout=TIMEOUT)


def failure(future):
    with pytest.raises(antiphon.Error) as caught:
        future.wait()
    return caught.value


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_call_carries_parts_both_ways(standalone, transport):
    requests = []

    def handle(request):
        requests.append(request)
        return [request.parts[1] * 2, request.data]

    host, client = standalone(transport=transport), standalone(transport=transport)
    listener = host.listen("127.0.0.1:0")
    with listener.serve().on(2**32 - 1, handle):
        channel = client.connect(listener.address, name="tester", timeout=math.inf)
        values = numpy.arange(300_000.0).reshape(600, 500).T
        doubled, text = channel.call(2**32 - 1, [b"text", values]).result().parts
        assert numpy.array_equal(doubled, 2 * values.ravel())
        assert bytes(text) == b"text"
        assert channel.status() == antiphon.rpc.ChannelStatus(True, 0, transport)
    (request,) = requests
    assert (request.method, request.peer.name, request.peer.rank) == (2**32 - 1, "tester", None)
    assert request.deadline == request.time_remaining() == math.inf


def test_a_reply_lands_in_the_callers_array(server, channel):
    table = numpy.arange(12, dtype=numpy.float32).reshape(3, 4)
    server.on(1, lambda _: table.T).on(2, lambda _: None)
    flat, transposed = numpy.zeros(20, numpy.float32), numpy.zeros((3, 4), numpy.float32)
    assert channel.call_into(flat, 1).result().count == 12
    assert numpy.array_equal(flat[:12], table.T.ravel())
    channel.call_into(transposed.T, 1).wait()
    assert numpy.array_equal(transposed, table)
    assert channel.call(2).result().parts == ()
    assert failure(channel.call_into(numpy.zeros(12, int), 1)).code == "mismatch"


def test_the_arrays_of_a_reply_are_released_once_it_is_sent(server, channel):
    released = threading.Event()

    def handle(_):
        reply = numpy.ones(1 << 20)
        weakref.finalize(reply, released.set)
        return reply

    server.on(1, handle)
    assert channel.call(1).result().data.sum() == 1 << 20
    assert released.wait(TIMEOUT)


def test_a_failure_has_an_outcome(server, channel, client, free_port):
    def refuse(_):
        raise antiphon.Error("resource_exhausted", "lookup", "the table is full")

    server.on(1, lambda _: 1 / 0).on(2, refuse).on(3, lambda _: "text")
    server.on(5, lambda request: request.data).on(6, lambda _: None)
    server.ended()
    unreachable = client.connect(f"127.0.0.1:{free_port}", wait_for_server=False)
    for future, code, outcome, text in [
        (channel.call(1), "exception", "handler_failed", "ZeroDivisionError"),
        (channel.call(2), "resource_exhausted", "handler_failed", "lookup: the table is full"),
        (channel.call(3), "invalid_argument", "handler_failed", "`reply` is of the type str"),
        (channel.call(4), "unsupported", "not_executed", "4"),
        (channel.call(-1), "invalid_argument", "not_executed", "call: `method` is -1"),
        (channel.call(1, [b"", 2]), "invalid_argument", "not_executed", "`data[1]` is of the type"),
        (channel.call(5), "invalid_argument", "handler_failed", "the request has no parts"),
        (channel.call_into(b"", 1), "invalid_argument", "not_executed", "`reply` is read-only"),
    ]:
        error = pickle.loads(pickle.dumps(failure(future)))
        assert (error.code, error.outcome) == (code, outcome)
        assert text in str(error)
    with pytest.raises(antiphon.InvalidArgumentError, match="the message has no parts"):
        _ = channel.call(6).result().data
    assert failure(unreachable.call(1)).outcome == "not_executed"
    assert failure(client.world.send(b"", to=5)).outcome is None


def test_bad_settings_are_named(listener, client):
    async def asynchronous(_):
        pass

    with pytest.raises(TypeError, match="'limit'"):
        listener.serve(limit=1)
    for call, text in [
        (lambda: listener.serve(max_request_bytes=-1), "serve: `max_request_bytes` is -1"),
        (lambda: listener.serve(executor=4), "`executor` is 4"),
        (lambda: listener.serve(on_disconnect=asynchronous), "a plain function"),
        (lambda: listener.serve().on("name", print), "`method` is 'name'"),
        (lambda: listener.serve().on(1, None), "`handler` is None"),
        (lambda: client.world.serve().on(1, asynchronous), "needs an event loop"),
        (lambda: client.connect(7000), "`address` is 7000"),
        (lambda: client.connect(listener.address, timeout=0), "connect: `timeout` is 0"),
    ]:
        with pytest.raises(antiphon.InvalidArgumentError, match=text):
            call()


def test_a_client_needs_the_secret_and_keeps_the_size_limit(listener, client):
    with listener.serve(secret="of the service", max_request_bytes=1000).on(1, lambda _: b"ok"):
        admitted = client.connect(listener.address, secret="of the service")
        assert bytes(admitted.call(1).result().data) == b"ok"
        assert failure(admitted.call(1, bytes(2000))).code == "resource_exhausted"
        refused = client.connect(listener.address, secret="a guess", wait_for_server=False)
        assert failure(refused.call(1)).outcome == "not_executed"


def test_plain_handlers_run_in_order_and_skip_expired_calls(server, channel):
    gate = Gate()
    server.on(1, gate)
    first = channel.call(1, b"0", timeout=TIMEOUT)
    running = gate.next_request()
    assert 0 < running.time_remaining() <= TIMEOUT
    assert not running.cancelled
    first.cancel()
    assert isinstance(failure(first), antiphon.CancelledError)
    eventually(lambda: running.cancelled)

    server.on(2, gate).on(3, gate)
    before, expiring = channel.call(1, b"1"), channel.call(2, b"2", timeout=0.05)
    after = channel.call(3, b"3")
    eventually(lambda: server.statistics().by_method[3].pending == 1)
    time.sleep(0.05)  # The server has taken `expiring` earlier, so that call has now expired there.
    gate.opened.set()
    assert isinstance(failure(expiring), antiphon.TimeoutError)
    assert [bytes(call.result().data) for call in (before, after)] == [b"1", b"3"]
    assert [bytes(gate.next_request().data) for _ in range(2)] == [b"1", b"3"]


def test_an_executor_runs_handlers_side_by_side(listener, channel):
    both = threading.Barrier(2, timeout=TIMEOUT)
    with ThreadPoolExecutor(2) as pool, listener.serve(executor=pool) as server:
        server.on(1, lambda _: bytes([both.wait()]))
        calls = [channel.call(1), channel.call(1)]
        assert {call.result().data[0] for call in calls} == {0, 1}


def test_a_handlers_future_gives_the_reply_and_is_cancelled_with_the_call(host, server, channel):
    sleeps = queue.SimpleQueue()

    def sleep(_):
        sleeps.put(future := host.sleep(math.inf))
        return future

    server.on(1, lambda request: host.sleep(0.001).then(lambda _: request.data + 1)).on(2, sleep)
    server.on(3, lambda request: channel.call(1, request.parts, timeout=request.time_remaining()))
    assert channel.call(3, b"\1").result().data[0] == 2
    call = channel.call(2)
    sleeping = sleeps.get(timeout=TIMEOUT)
    call.cancel()
    assert failure(call).outcome == "unknown"
    assert isinstance(failure(sleeping), antiphon.CancelledError)


def test_asynchronous_handlers_run_as_tasks_that_the_caller_cancels(server, channel):
    async def main():
        started, cancelled, both = asyncio.Queue(), asyncio.Queue(), asyncio.Barrier(2)

        async def meet(request):
            await both.wait()
            return request.data

        async def hang(request):
            started.put_nowait(request)
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.put_nowait(request)

        async def fail(_):
            await started.get()
            raise KeyError("absent")

        server.on(1, meet).on(2, hang).on(3, fail).on(4, lambda request: meet(request))
        replies = await asyncio.gather(channel.call(1, b"a"), channel.call(4, b"b"))
        assert [bytes(reply.data) for reply in replies] == [b"a", b"b"]

        # The first failure in a task group cancels the other calls, and waits for them.
        hanging = channel.call(2)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(hanging)
                group.create_task(channel.call(3))
        except* antiphon.Error as errors:
            assert ["KeyError" in str(each) for each in errors.exceptions] == [True]  # noqa: PT017
        assert hanging.done()
        assert isinstance(failure(hanging), antiphon.CancelledError)
        assert (await cancelled.get()).cancelled

        # Closing does not wait for a handler, which here needs the closing thread.
        call = channel.call(2)
        await started.get()
        server.close()
        await cancelled.get()
        with pytest.raises(antiphon.Error) as caught:
            await call
        assert caught.value.outcome == "unknown"

    asyncio.run(asyncio.wait_for(main(), TIMEOUT))


def test_a_call_fails_if_the_handlers_loop_has_closed(server, channel):
    async def handle(_):
        pass

    async def main():
        server.on(1, handle)

    asyncio.run(main())
    assert "loop is closed" in str(failure(channel.call(1)))


def test_a_deadline_covers_the_handler(server, channel):
    gate = Gate()
    server.on(1, gate).on(2, lambda _: None)
    channel.call(2).wait()
    assert isinstance(failure(channel.call(1, timeout=0.05)), antiphon.TimeoutError)
    gate.opened.set()
    assert bytes(channel.call(1, b"next").result().data) == b"next"


def test_drain_answers_the_calls_in_hand_and_the_next_server_takes_over(listener, server, channel):
    gate = Gate()
    ended = server.on(1, gate).ended()
    call = channel.call(1, b"first")
    gate.next_request()
    drained = server.drain()
    assert not drained.wait(0.01)
    gate.opened.set()
    assert bytes(call.result().data) == b"first"
    assert drained.wait()
    assert ended.wait()
    server.close()
    with listener.serve().on(1, lambda _: b"second"):
        assert bytes(channel.call(1).result().data) == b"second"
        assert channel.status().restarts == 1


def test_statistics_count_each_method_and_peer(server, channel):
    server.on(1, lambda _: bytes(100)).on(2, lambda _: 1 / 0)
    for _ in range(3):
        channel.call(1, bytes(10)).wait()
    failure(channel.call(2))
    eventually(lambda: server.statistics().total.pending == 0)
    for statistics in (server.statistics(), channel.statistics()):
        assert (statistics.total.succeeded, statistics.total.handler_failed) == (3, 1)
        calls = statistics.by_method[1]
        assert (calls.request_bytes, calls.reply_bytes, calls.latency.count) == (30, 300, 3)
        assert calls.latency.quantile(0) == min(calls.latency.buckets)
        assert 0 < calls.latency.sum <= 3 * calls.latency.quantile(1)
    assert [peer.name for peer in server.statistics().by_peer] == ["tester"]


def test_metrics_are_prometheus_text(host, server, channel):
    server.on(1, lambda _: b"")
    channel.call(1).wait()
    metrics = antiphon.Metrics()
    metrics.add(host, rank=0)
    metrics.add(server, side="server")
    metrics.add(channel, side='"client"\udcff')
    lines = metrics.prometheus_text().splitlines()
    assert 'antiphon_ranks_lost_total{rank="0"} 0' in lines
    assert 'antiphon_rpc_peer_request_bytes_total{peer="tester",side="server"} 0' in lines
    assert r'antiphon_rpc_latency_seconds_count{side="\"client\"\\\\udcff"} 1' in lines
    with pytest.raises(antiphon.InvalidArgumentError, match='"peer"'):
        metrics.add(server, peer="x")
    with pytest.raises(antiphon.InvalidArgumentError, match="Statistics"):
        metrics.add(server.statistics())


def test_a_server_hears_of_a_client_that_has_gone(listener, client):
    gone = queue.SimpleQueue()
    with listener.serve(on_disconnect=gone.put).on(1, lambda _: None):
        client.connect(listener.address, name="brief").call(1).wait()
        assert gone.get(timeout=TIMEOUT).name == "brief"


def test_a_server_in_a_reference_cycle_is_collected_while_its_handler_runs(listener, channel):
    gate, cycle = Gate(), []
    cycle += [cycle, listener.serve().on(1, gate).on(2, lambda _, own=cycle: None)]
    reference = weakref.ref(cycle[1])
    call = channel.call(1)
    request = gate.next_request()
    del cycle
    eventually(lambda: gc.collect() is None or reference() is None)
    assert failure(call).outcome == "unknown"
    eventually(lambda: request.cancelled)
    gate.opened.set()


def test_a_handler_may_close_its_own_server(server, channel):
    ended = server.on(1, lambda _: server.close()).ended()
    assert failure(channel.call(1)).outcome == "unknown"
    assert ended.wait()


SERVER = """
    import sys, threading, antiphon
    called = threading.Event()
    listener = antiphon.standalone().listen(sys.argv[1])
    server = listener.serve().on(1, lambda request: request.data)
    server.on(2, lambda _: called.set() or threading.Event().wait())
    called.wait()
"""


def test_a_program_exits_quietly_while_a_handler_runs_and_a_channel_reconnects(
    start, client, free_port
):
    address = f"127.0.0.1:{free_port}"
    channel = client.connect(address)
    for restarts in range(2):
        process = start(SERVER, address)
        assert bytes(channel.call(1, b"echo").result().data) == b"echo"
        assert channel.status().restarts == restarts
        assert failure(channel.call(2)).outcome == "unknown"
        assert process.communicate(timeout=TIMEOUT) == ("", "")
        assert process.returncode == 0
