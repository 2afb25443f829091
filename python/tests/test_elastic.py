"""Ranks that come and go. Several runtimes share this process."""

import os

import numpy
import pytest

import antiphon


class DictStore:
    def __init__(self):
        self.values = {}

    def insert(self, key, value):
        return self.values.setdefault(key, value) is value

    def get(self, key):
        return self.values.get(key)


def results(futures):
    return [future.result() for future in list(futures)]


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_job_grows_and_outlives_its_founder(standalone, transport):
    founder, second, third = (standalone(transport=transport) for _ in range(3))
    store = DictStore()
    with founder.listen("127.0.0.1:0") as listener, second.listen("127.0.0.1:0") as later:
        joined = second.join_job(listener.address)
        grown = founder.world.regroup(min_size=2).result()
        assert (grown.left, grown.joined, grown.former_ranks) == ([], [1], [0, None])
        groups = [grown.group, joined.result()]
        assert second.transport_to(0, groups[1]) == transport

        states = [numpy.arange(100_000.0), numpy.zeros(100_000), numpy.ones(200_000)[::2]]
        steps = [7, 0]
        synced = (antiphon.sync_state(g, [states[g.rank]], steps[g.rank]) for g in groups)
        assert results(synced) == [7, 7]
        decisions = results(group.agree(group.rank == 0) for group in groups)
        assert decisions == [antiphon.Decision(ok=False, should_regroup=False)] * 2

        listener.publish(store)
        later.publish(store)
        founder.shutdown(failed=True)
        assert groups[1].agree(True).result() == antiphon.Decision(ok=True, should_regroup=True)
        joined = third.join_job(store)
        replaced = groups[1].regroup(min_size=2, max_size=2).result()
        assert (replaced.left, replaced.joined, replaced.former_ranks) == ([0], [1], [1, None])
        groups = [replaced.group, joined.result()]
        synced = (antiphon.sync_state(g, [states[g.rank + 1]], steps[g.rank]) for g in groups)
        assert results(synced) == [7, 7]
        assert (states[2] == states[0]).all()


def test_a_reducer_moves_to_a_grown_group(standalone):
    founder, newcomer = standalone(), standalone()
    weights = [numpy.full(4, 3, "float32"), numpy.zeros(4, "float32")]
    first = antiphon.GradientReducer.create(founder.world, {"w": weights[0]}).result()
    with founder.listen("127.0.0.1:0") as listener:
        joined = newcomer.join_job([listener.address])
        moved = first.regroup(founder.world.regroup(min_size=2).result().group)
    reducers = [first, antiphon.GradientReducer.create(joined.result(), {"w": weights[1]}).result()]
    moved.wait()
    for rank, reducer in enumerate(reducers):
        reducer.gradient("w")[:] = rank
        reducer.mark_ready("w")
    results(reducer.finish_step() for reducer in reducers)
    assert list(weights[1]) == [3] * 4
    assert list(first.gradient("w")) == [0.5] * 4


def test_a_refusal_says_why(standalone):
    with standalone(job_name="ours").listen("127.0.0.1:0") as listener:
        with pytest.raises(antiphon.MismatchError, match="a different secret"):
            standalone(job_name="ours", secret="wrong").join_job(listener.address).result()
        with pytest.raises(antiphon.MismatchError, match='the job has the name "ours"'):
            standalone().join_job(listener.address).result()


def test_the_exception_of_a_store_is_passed_on(standalone):
    class BrokenStore(DictStore):
        def get(self, key):
            raise OSError("it is down")

    runtime = standalone()
    with pytest.raises(OSError, match="it is down"):
        runtime.listen("127.0.0.1:0").publish(BrokenStore())
    with pytest.raises(antiphon.Error, match="join_job: the store has raised OSError: it is down"):
        runtime.join_job(BrokenStore()).result()


def test_a_join_can_be_cancelled(standalone):
    joined = standalone().join_job(DictStore())
    joined.cancel()
    with pytest.raises(antiphon.CancelledError):
        joined.result()


def test_bad_arguments_are_named(standalone):
    runtime = standalone()
    world = runtime.world
    transposed = numpy.zeros((4, 3)).T
    for call, words in [
        (lambda: runtime.listen(7000), "`address`"),
        (lambda: runtime.listen("7000"), "a host and a port"),
        (lambda: runtime.join_job(("127.0.0.1", 7000)), "`members`"),
        (lambda: runtime.join_job([]).result(), "empty"),
        (lambda: world.regroup(min_size=2.5).result(), "`min_size`"),
        (lambda: antiphon.sync_state(world, numpy.zeros(3), 0).result(), "a list of arrays"),
        (lambda: antiphon.sync_state(world, [transposed], 0).result(), "contiguous"),
        (lambda: antiphon.sync_state(world, [], -1).result(), "`step`"),
    ]:
        with pytest.raises(antiphon.InvalidArgumentError, match=words):
            call()
    with pytest.raises(TypeError, match="secrets"):
        antiphon.standalone(secrets="x")


def test_the_log_names_a_standalone_process_by_its_id(standalone, capfd):
    founder = standalone(log_level="warning")
    founder.world.abort("on purpose")
    with pytest.raises(antiphon.AbortedError):
        founder.world.barrier().wait()
    founder.shutdown()
    assert f"antiphon: process {os.getpid()}: warning: " in capfd.readouterr().err
