"""What a torch program is told about a failure."""

import datetime
import json
import os
import signal

import pytest
import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as core

import antiphon.torch

SHORT = datetime.timedelta(milliseconds=50)


def backend_of(group):
    return group._get_backend(torch.device("cpu"))


def failure_of(function, *arguments, **options):
    with pytest.raises(RuntimeError) as caught:
        function(*arguments, **options)
    text = str(caught.value)
    assert "\n" not in text
    assert "ANTIPHON_" not in text
    assert len(text) < 500
    return text


def test_a_timeout_names_the_call_the_group_and_the_ranks_once(run_job):
    def body(rank):
        rank.init()
        group = dist.new_group([1, 2], group_desc="größe")
        if rank.index == 1:
            backend_of(group).options._timeout = SHORT
            work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
            assert work.get_future_result().wait() == core.WorkResult.TIMEOUT.value
            assert backend_of(group).get_error() == core.ErrorType.TIMEOUT
            assert backend_of(dist.group.WORLD).get_error() == core.ErrorType.SUCCESS
            text = failure_of(work.wait)
            assert text.startswith(
                'antiphon: in process group "größe" (global ranks 1, 2), all_reduce #1 '
                "timed out after 0.05 s at rank 0, waiting "
            )
            assert text.endswith("give init_process_group or new_group a longer `timeout`.")
            assert text.count("all_reduce") == text.count("größe") == 1
            assert text in failure_of(work.get_future().wait)
            assert "broadcast failed: " in failure_of(dist.broadcast, torch.ones(1), 1, group)
            group.abort()
            assert backend_of(group).get_error() == core.ErrorType.TIMEOUT
        rank.meet()

    run_job(body, 3)


def test_a_mismatch_shows_both_calls_and_no_advice_for_cpp(run_job):
    def body(rank):
        rank.init()
        group, data = dist.new_group(), torch.ones(2)
        if rank.index:
            text = failure_of(dist.all_to_all_single, torch.ones(2), data, group=group)
        else:
            text = failure_of(dist.all_reduce, data, group=group)
        assert f'process group "{group.group_name}"' in text
        assert "rank 0 called all_reduce(f32[2], SUM); rank 1 called all_to_all(" in text
        assert "gives counts" not in text
        rank.meet()

    run_job(body)


def test_a_bad_argument_leaves_the_group_without_an_error(run_job):
    def body(rank):
        rank.init()
        assert "split equally" in failure_of(dist.all_to_all_single, torch.ones(3), torch.ones(3))
        assert backend_of(dist.group.WORLD).get_error() == core.ErrorType.SUCCESS
        dist.barrier()

    run_job(body)


def test_get_error_sees_a_loss_that_nobody_has_waited_for(run_job):
    def body(rank):
        rank.init()
        rank.meet()
        if rank.index:
            os.kill(os.getpid(), signal.SIGKILL)
        work, backend = dist.barrier(async_op=True), backend_of(dist.group.WORLD)
        while backend.get_error() == core.ErrorType.SUCCESS:
            os.sched_yield()
        assert backend.get_error() == core.ErrorType.COMM_ERROR
        for text in failure_of(work.wait), failure_of(dist.recv, torch.ones(1), 1):
            assert '"default_pg"' in text
            assert "rank 1" in text

    run_job(body, killed=[1])


def test_a_loss_under_a_built_in_hook_is_a_backend_error_too(run_job):
    def body(rank):
        rank.init()
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        antiphon.torch.register_comm_hook(model, "int8")
        for _ in range(2):
            model(torch.ones(2)).sum().backward()
        loss = model(torch.ones(2)).sum()
        rank.meet()
        if rank.index:
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(dist.DistBackendError, match=r"^antiphon: .*rank 1 was lost"):
            loss.backward()

    run_job(body, killed=[1])


def test_a_receive_that_times_out_names_the_sender(run_job):
    def body(rank):
        rank.init()
        backend_of(dist.group.WORLD).options._timeout = SHORT
        text = failure_of(dist.recv, torch.ones(1), 1 - rank.index, tag=2)
        assert f"tag 2 from rank {1 - rank.index}" in text
        assert "timed out after 0.05 s" in text
        rank.meet()

    run_job(body)


@pytest.mark.torch_from("2.16")
def test_abort_hooks_run_once_for_the_first_error(run_job):
    def body(rank):
        rank.init()
        backend, calls = backend_of(dist.group.WORLD), []
        for name in 1001, 1002:
            backend.register_abort_hook(name, lambda name=name: calls.append(name))
        backend.unregister_abort_hook(1002)
        for _ in range(2):
            failure_of(dist.all_reduce, torch.ones(1 + rank.index))
        assert calls == [1001]
        rank.meet()

    run_job(body)


@pytest.mark.torch_from("2.15")
@pytest.mark.parametrize("is_asked", [False, True])
def test_torch_dumps_its_flight_record_at_a_failure_only_if_asked(
    run_job, monkeypatch, tmp_path, is_asked
):
    monkeypatch.setenv("TORCH_FR_DUMP_TEMP_FILE", str(tmp_path / "rank"))
    monkeypatch.setenv("TORCH_INCLUDE_STACK_TRACE", "0")
    if is_asked:
        monkeypatch.setenv("TORCH_FR_DUMP_ON_TIMEOUT", "1")

    def body(rank):
        rank.init()
        failure_of(dist.all_reduce, torch.ones(1 + rank.index))
        assert (tmp_path / f"rank{rank.index}").exists() == is_asked
        rank.meet()

    run_job(body)


@pytest.mark.torch_from("2.15")
def test_torchs_flight_recorder_shows_which_operation_is_pending(run_job):
    def entries():
        dump = json.loads(core._dump_fr_trace_json(backend="antiphon"))
        return [(each["profiling_name"], each["state"]) for each in dump["entries"]]

    def body(rank):
        rank.init()
        dist.all_reduce(torch.ones(1))
        first = ("antiphon:all_reduce", "completed")
        if rank.index == 0:
            work = dist.broadcast(torch.ones(1), 1, async_op=True)
            assert entries() == [first, ("antiphon:broadcast", "scheduled")]
            rank.meet()
            work.wait()
        else:
            rank.meet()
            dist.broadcast(torch.ones(1), 1)
        assert entries() == [first, ("antiphon:broadcast", "completed")]

    run_job(body)


@pytest.mark.skipif(not torch.__version__.startswith("2.14."), reason="it is for torch 2.14 alone")
def test_a_flight_recorder_that_the_program_attaches_has_the_operations(run_job):
    def body(rank):
        rank.init()
        recorder = core.FlightRecorderHook.attach(dist.group.WORLD)
        dist.all_reduce(torch.ones(3))
        recorder.remove()
        (entry,) = json.loads(core._dump_fr_trace_json())["entries"]
        assert entry["input_sizes"] == [[3]]
        assert entry["process_group"] == ["0", "default_pg"]

    run_job(body)


def test_the_librarys_own_flight_record_names_the_group(run_job):
    def body(rank):
        rank.init()
        dist.all_reduce(torch.ones(3), group=dist.new_group(group_desc="data parallel"))
        last = antiphon.torch.get_runtime().flight_record()[-1]
        assert last.call == 'all_reduce(f32[3], SUM) #1 in "data parallel"'
        with pytest.raises(ValueError, match="does not use"):
            antiphon.torch.get_runtime(dist.new_group(backend="gloo"))
        rank.meet()

    run_job(body)
