"""Torch's own settings reach the backend and the built-in hooks."""

import datetime

import pytest
import torch
import torch.distributed as dist
from torch.distributed.distributed_c10d import _set_pg_timeout
from torch.nn.parallel import DistributedDataParallel

import antiphon.torch


def test_hooks_and_timeouts_work_under_detailed_debugging(size, rank):
    level = dist.get_debug_level()
    dist.set_debug_level(dist.DebugLevel.DETAIL)  # As TORCH_DISTRIBUTED_DEBUG=DETAIL does.
    try:
        group = dist.new_group()
    finally:
        dist.set_debug_level(level)
    _set_pg_timeout(datetime.timedelta(seconds=77), group)
    wrapper = group._get_backend(torch.device("cpu"))
    assert wrapper.wrapped_pg.options._timeout.total_seconds() == 77

    model = DistributedDataParallel(torch.nn.Linear(1, 1), process_group=group)
    antiphon.torch.register_comm_hook(model, "allreduce")
    model(torch.tensor([2.0 * rank])).backward()
    assert model.module.weight.grad.item() == pytest.approx(size - 1)
    dist.monitored_barrier(group)
    dist.destroy_process_group(group)


def test_a_changed_timeout_applies_to_a_registered_hook(rank):
    group = dist.new_group()
    model = DistributedDataParallel(torch.nn.Linear(1, 1), process_group=group)
    antiphon.torch.register_comm_hook(model, "f16")
    for _ in range(2):  # DDP itself communicates in its first two steps.
        model(torch.ones(1)).backward()
    if rank == 0:
        _set_pg_timeout(datetime.timedelta(milliseconds=50), group)
        with pytest.raises(RuntimeError, match="timed out"):
            model(torch.ones(1)).backward()
    dist.barrier()
