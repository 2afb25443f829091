"""Continuations that block, loop or fail, in a job of one."""

import threading
import tracemalloc

import pytest

import antiphon

LAUNCH = """
import gc, sys, threading, numpy as np, antiphon
world = antiphon.launch(log_level=sys.argv[1] if sys.argv[1:] else None).world
"""


def test_many_continuations_can_each_wait_for_another(world):
    def wait_for_inner(message):
        return world.recv_message(0, 1).then(lambda _: 1).result()

    outer = [world.recv_message(0).then(wait_for_inner) for _ in range(300)]
    for tag in 0, 1:
        for _ in outer:
            world.send(b"", 0, tag)
    assert sum(each.result(120) for each in outer) == 300


def test_a_wait_fails_once_1024_continuations_are_blocked(start):
    program = start(
        LAUNCH
        + """
gate, outcomes, refused = world.recv_message(0).then(lambda _: "ok"), [], threading.Event()
def wait_for_gate(_):
    try:
        outcomes.append(gate.result())
    except antiphon.Error as error:
        outcomes.append(error.code)
        refused.set()
waiting = [world.barrier().then(wait_for_gate) for _ in range(1025)]
refused.wait()
world.send(b"", 0)
for each in waiting:
    each.wait()
print(outcomes.count("ok"), outcomes.count("deadlock"))
"""
    )
    assert program.communicate(timeout=120) == ("1024 1\n", "")


@pytest.mark.parametrize(
    "use",
    [
        lambda future: future.result(),
        lambda future: future.then(str).wait(),
        lambda future: future,
        lambda future: future.then(str),
    ],
)
def test_a_continuation_that_needs_its_own_result_fails(world, use):
    future = world.recv_message(0).then(lambda _: use(future))
    world.send(b"", 0)
    with pytest.raises(antiphon.Error) as caught:
        future.result(30)
    assert caught.value.code == "deadlock"


def test_two_continuations_that_wait_for_each_other_fail(world):
    first = world.recv_message(0).then(lambda _: second.result())
    second = world.recv_message(0).then(lambda _: first.result())
    for _ in range(2):
        world.send(b"", 0)
    for future in first, second:
        with pytest.raises(antiphon.Error) as caught:
            future.result(30)
        assert caught.value.code == "deadlock"


@pytest.mark.parametrize(
    ("failures", "outcome"), [(1, "2 1\n"), (10**9, "2 resource_exhausted\n")], ids=["once", "ever"]
)
def test_continuations_run_or_fail_when_a_thread_cannot_start(start, failures, outcome):
    program = start(
        LAUNCH
        + f"""
failures, start = iter(range({failures})), threading.Thread.start
def failing_start(thread):
    if next(failures, None) is not None:
        raise RuntimeError("can't start new thread")
    start(thread)
threading.Thread.start = failing_start
def nested(_):
    try:
        return world.barrier().then(lambda _: 1).result()
    except antiphon.Error as error:
        return error.code
print(world.barrier().then(lambda _: 2).result(), world.barrier().then(nested).result())
"""
    )
    assert program.communicate(timeout=60) == (outcome, "")


def test_a_loop_of_continuations_runs_in_constant_memory(world):
    sizes = {}

    def loop(turn):
        if turn in (200, 2200):
            sizes[turn] = tracemalloc.get_traced_memory()[0]
        return turn if turn == 2200 else world.barrier().then(lambda _: loop(turn + 1))

    tracemalloc.start()
    try:
        assert loop(0).result(120) == 2200
    finally:
        tracemalloc.stop()
    assert sizes[2200] - sizes[200] < 16 * 2000


def test_two_continuations_may_return_the_same_future(world):
    inner, returned = world.recv_message(0).then(lambda _: 5), threading.Semaphore(0)
    outers = [world.barrier().then(lambda _: returned.release() or inner) for _ in range(2)]
    for _ in outers:
        returned.acquire()
    world.send(b"", 0)
    assert [each.result(30) for each in (*outers, inner)] == [5, 5, 5]


UNSEEN_FAILURES = """
def fail(_):
    raise KeyError("missing")
def fail_oddly(_):
    raise OSError("odd\\0\\n\\udcff")
world.send(b"", 7)
world.send(b"", "eight").then(print).then(print)
world.barrier().then(fail).then(print)
world.barrier().then(lambda _: world.barrier().then(fail_oddly))
world.all_reduce(None)
held = world.recv(np.ones(1), 0, 5, timeout=0), world.barrier().then(lambda _: 1 / 0)
while not all(each.done() for each in held):
    pass
"""


def test_each_failure_that_nobody_looks_at_gives_one_warning(start):
    output, errors = start(LAUNCH + UNSEEN_FAILURES).communicate(timeout=60)
    lines = errors.splitlines()
    causes = ["`to` is 7", "eight", "KeyError", r"odd\x00\n\\udcff", "NoneType", "timed", "Zero"]
    assert [sum(cause in line for line in lines) for cause in causes] == [1] * len(causes), errors
    assert all(line.startswith("antiphon: rank 0: warning: ") for line in lines)
    assert (output, len(lines)) == ("", len(causes))


def test_the_warnings_are_off_with_the_log(start):
    assert start(LAUNCH + UNSEEN_FAILURES, "OFF").communicate(timeout=60) == ("", "")


def test_seen_failures_cancellations_and_stops_give_no_warning(start):
    program = start(
        LAUNCH
        + """
import contextlib
for future in world.send(b"", 7), world.all_reduce(None), world.barrier().then(lambda _: 1 / 0):
    future.then(print)
    with contextlib.suppress(ValueError, ZeroDivisionError):
        future.wait()
world.send(b"", 7).then_result(lambda _: None).wait()
world.recv(np.ones(1), 0).cancel()
world.recv_message(0).then(print).cancel()
stream = world.recv_stream(0)
ended = stream.next().then(lambda _: None)
stream.stop()
world.recv(np.ones(1), 0, 1)
world.recv_message(0, 1).then(print)
"""
    )
    assert program.communicate(timeout=60) == ("", "")
