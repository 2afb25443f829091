"""Splitting, shrinking and merging."""

import datetime
import gc
import os
import signal

import pytest
import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d
from torch.distributed.device_mesh import init_device_mesh

import antiphon
import antiphon.torch

MINUTE = datetime.timedelta(minutes=1)


def gathered(value, group=None):
    values = [torch.zeros(1) for _ in range(dist.get_world_size(group))]
    dist.all_gather(values, torch.tensor([float(value)]), group)
    return [int(each) for each in values]


@pytest.mark.torch_from("2.16")
def test_split_group_makes_nested_groups_on_the_same_runtime(run_job):
    def body(rank):
        rank.init()
        half = dist.split_group(split_ranks=[[3, 1, 0]], timeout=MINUTE, group_desc="three")
        if rank.index == 2:
            assert half == dist.GroupMember.NON_GROUP_MEMBER
        else:
            assert gathered(rank.index, half) == [3, 1, 0]
            assert half.name() == "antiphon"
            assert half._get_backend(torch.device("cpu")).options._timeout == MINUTE
            assert antiphon.torch.get_runtime(half) is antiphon.torch.get_runtime()
            pair = dist.split_group(half, [[0, 2], [1]])
            assert gathered(rank.index, pair) == ([1] if rank.index == 1 else [3, 0])
        assert gathered(rank.index) == [0, 1, 2, 3]
        dist.destroy_process_group()

    run_job(body, 4)


@pytest.mark.torch_from("2.15")
def test_a_device_id_changes_nothing_for_new_groups_and_meshes(run_job):
    def body(rank):
        rank.init(device_id=torch.device("cpu", 0))
        group = dist.new_group([1, 3])
        if rank.index in (1, 3):
            assert gathered(rank.index, group) == [1, 3]
        rows = init_device_mesh("cpu", (2, 2)).get_group(1)
        assert gathered(rank.index, rows) == ([0, 1] if rank.index < 2 else [2, 3])
        dist.destroy_process_group()

    run_job(body, 4)


@pytest.mark.torch_from("2.10")
@pytest.mark.parametrize("fate", ["is killed", "aborts", "stays idle"])
def test_shrink_group_goes_on_without_a_rank_that(run_job, fate):
    def body(rank):
        rank.init()
        dist.barrier()
        rank.meet()
        if rank.index == 1:
            if fate == "is killed":
                os.kill(os.getpid(), signal.SIGKILL)
            if fate == "aborts":
                c10d._abort_process_group()
            rank.meet()
            return
        if fate != "stays idle":
            with pytest.raises(dist.DistBackendError, match="rank 1"):
                dist.barrier()
        flags = c10d.SHRINK_DEFAULT if fate == "stays idle" else c10d.SHRINK_ABORT
        dist.shrink_group([1], shrink_flags=flags)
        assert gathered(rank.index) == [0, 2, 3]
        pair = dist.new_group([0, 2])  # These are the new ranks.
        if rank.index != 2:
            assert gathered(rank.index, pair) == [0, 3]
        dist.barrier()
        dist.destroy_process_group()
        if fate != "is killed":
            rank.meet()

    run_job(body, 4, killed=[1] if fate == "is killed" else [])


@pytest.mark.torch_from("2.10")
def test_a_shrink_that_has_timed_out_can_be_repeated(run_job):
    def body(rank):
        rank.init()
        options = dist.group.WORLD._get_backend(torch.device("cpu")).options
        for late in False, True:
            if rank.index == late:
                options._timeout = datetime.timedelta(milliseconds=50)
                with pytest.raises(dist.DistBackendError, match="timed out"):
                    dist.shrink_group([2])
            rank.meet()
        if rank.index < 2:
            options._timeout = MINUTE
            dist.shrink_group([2])
            assert gathered(rank.index) == [0, 1]
        rank.meet()

    run_job(body, 3)


@pytest.mark.torch_from("2.9")
def test_separate_jobs_merge_and_the_merged_group_ends_when_it_is_dropped(run_job, tmp_path):
    def body(rank):
        own_store = dist.FileStore(str(tmp_path / f"job{rank.index // 2}"), 2)
        dist.init_process_group("antiphon", store=own_store, rank=rank.index % 2, world_size=2)
        store = dist.FileStore(str(tmp_path / "all"), 4)
        merged = dist.group.WORLD.merge_remote_group(store, 4, MINUTE, "merged")
        data = torch.tensor([10.0**rank.index])
        merged.allreduce([data]).wait()
        assert data == 1111

        world = antiphon.torch.get_runtime(merged).world
        rank.meet()
        del merged
        gc.collect()
        with pytest.raises(antiphon.ShutdownError):
            world.barrier().wait()
        assert gathered(rank.index) == ([0, 1] if rank.index < 2 else [2, 3])

    run_job(body, 4)
