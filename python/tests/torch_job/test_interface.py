"""The parts of c10d's backend interface that are not operations."""

import copy
import gc

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch._C._distributed_c10d import WorkResult
from torch.distributed.distributed_c10d import _coalescing_manager
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

CPU = torch.device("cpu")


def is_in_shared_memory(tensor):
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        for line in maps:
            begin, end = (int(each, 16) for each in line.split()[0].split("-"))
            if begin <= tensor.data_ptr() < end:
                return "memfd" in line
    return False


def test_the_name_is_antiphon_and_other_groups_keep_theirs(gloo):
    world = dist.group.WORLD
    assert dist.get_backend() == world.name() == world._get_backend(CPU).name() == "antiphon"
    assert world._get_backend_name() == "antiphon"
    assert gloo.name() == "gloo"


def test_the_default_backends_are_still_torchs():
    defaults = dist.Backend.default_device_backend_map
    assert (defaults["cpu"], defaults["cuda"]) == ("gloo", "nccl")


@pytest.mark.parametrize("is_asynchronous", [False, True])
def test_the_coalescing_manager_takes_a_device(rank, size, is_asynchronous):
    summed, sent, received = [torch.ones(2), torch.ones(3)], torch.full((2,), rank), torch.zeros(2)
    received = received.long()
    with _coalescing_manager(device=CPU, async_ops=is_asynchronous) as manager:
        dist.irecv(received, (rank - 1) % size)
        dist.isend(sent, (rank + 1) % size)
        for each in summed:
            dist.all_reduce(each)
    if is_asynchronous:
        (work,) = manager.works
        assert len(work.get_future().wait()) == 4
        assert work.get_future_result().wait() == WorkResult.SUCCESS.value
        manager.wait()
        assert work.is_completed()
    assert torch.cat(summed).tolist() == [size] * 5
    assert received.tolist() == [(rank - 1) % size] * 2


def test_a_failure_inside_the_coalescing_manager_is_raised(rank):
    group = dist.new_group()
    with pytest.raises(dist.DistBackendError, match="different calls"):  # noqa: SIM117
        with _coalescing_manager(group, CPU):
            dist.all_reduce(torch.ones(1 + rank), group=group)


def test_a_batch_of_messages_has_a_work_for_each_as_on_gloo(rank, size):
    send = dist.P2POp(dist.isend, torch.ones(1), (rank + 1) % size)
    receive = dist.P2POp(dist.irecv, torch.ones(1), (rank - 1) % size)
    works = dist.batch_isend_irecv([send, receive])
    assert [each.wait() for each in works] == [True, True]


def test_result_futures_complete_with_nobody_waiting(rank, size):
    works = [
        dist.all_reduce(torch.ones(1), async_op=True),
        dist.irecv(torch.ones(1), (rank - 1) % size),
        dist.isend(torch.ones(1), (rank + 1) % size),
    ]
    assert [each.get_future_result().wait() for each in works] == [WorkResult.SUCCESS.value] * 3


def test_sequence_numbers_count_each_groups_collectives():
    group = dist.new_group()
    # Before version 2.14, torch refuses to ask a backend that is not its own.
    counter = group if torch.__version__ >= "2.14" else group._get_backend(CPU)
    assert counter._get_sequence_number_for_group() == 0
    works = [dist.barrier(group, async_op=True) for _ in range(3)]
    works[-1].wait()
    assert counter._get_sequence_number_for_group() == 3
    if hasattr(works[0], "_get_sequence_number"):
        assert [each._get_sequence_number() for each in works] == [1, 2, 3]


def test_timing_gives_durations_and_calls_the_completion_hook():
    group, seen = dist.new_group(), torch.futures.Future()
    with pytest.raises(RuntimeError, match="_enable_collectives_timing"):
        dist.barrier(group, async_op=True)._get_duration()
    group._enable_collectives_timing()
    group._register_on_completion_hook(lambda info: seen.set_result(info.seq))
    work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
    assert seen.wait() == 2
    assert work._get_duration() > 0


def test_the_options_can_be_copied():
    options = dist.group.WORLD._get_backend(CPU).options
    copied = copy.deepcopy(options)
    copied._timeout *= 2
    assert copied._timeout == 2 * options._timeout


def test_the_mean_of_bools_is_true_if_any_is(rank):
    flags = torch.tensor([True, rank == 1, False])
    dist.all_reduce(flags, dist.ReduceOp.AVG)
    assert flags.view(torch.uint8).tolist() == [1, 1, 0]


def test_allocated_tensors_are_shared_and_reused_only_once_freed(size):
    backend = dist.group.WORLD._get_backend(CPU)
    assert backend.supports_tensor_alloc(CPU)

    def allocate(count=100_000):
        return backend.allocate_tensor(count, dtype=torch.float64, device=CPU)

    assert allocate(0).numel() == 0
    allocate()
    view = allocate().fill_(1)[10:]
    assert is_in_shared_memory(view)
    other = allocate().fill_(5)
    dist.all_reduce(view)
    assert (view.shape, view.dtype, view.unique().item()) == ((99_990,), torch.float64, size)
    del other
    gc.collect()
    assert allocate().unique().item() == 5  # A new block would hold zeros.


def test_ddp_and_fsdp_give_the_same_gradients_in_shared_memory(rank, monkeypatch):
    def gradients(wrap):
        torch.manual_seed(0)
        model = wrap(nn.Linear(300, 300))
        for step in range(3):
            model.zero_grad()
            model(torch.full((2, 300), rank + step + 0.5)).square().mean().backward()
        return next(model.parameters()).grad

    def ddp(module):
        return DistributedDataParallel(module, gradient_as_bucket_view=True)

    def fsdp_in_shared_memory(module):
        fully_shard(module).set_allocate_memory_from_process_group_for_comm(True)
        return module

    plain = gradients(ddp)
    monkeypatch.setenv("DDP_DISABLE_COMM_MEM", "0")
    shared = gradients(ddp)
    assert (is_in_shared_memory(plain), is_in_shared_memory(shared)) == (False, True)
    assert torch.equal(plain, shared)
    sharded = [gradients(wrap).to_local() for wrap in (fully_shard, fsdp_in_shared_memory)]
    assert torch.equal(*sharded)
