import datetime
import re
import time

import pytest
import torch.distributed as dist
from torch.distributed.distributed_c10d import _set_pg_timeout


def test_a_raised_timeout_applies(run_job):
    def body(rank):
        rank.init(seconds=60)
        default, other = dist.group.WORLD, dist.new_group()
        for seconds in 2, 60:
            _set_pg_timeout(datetime.timedelta(seconds=seconds))
        rank.meet()
        time.sleep(4 * rank.index)
        dist.barrier(default)

        if rank.index == 0:
            _set_pg_timeout(datetime.timedelta(milliseconds=50), other)
            with pytest.raises(dist.DistBackendError, match="timed out"):
                dist.barrier(other)
        rank.meet()

    run_job(body)


@pytest.mark.parametrize(
    ("timeouts", "variable", "heartbeat"),
    [((120, 120), "", 120), ((120, 500), "", 120), ((20, 20), "", 30), ((120, 120), "45", 45)],
)
def test_the_heartbeat_timeout_follows_torchs(
    run_job, monkeypatch, capfd, timeouts, variable, heartbeat
):
    monkeypatch.setenv("ANTIPHON_LOG", "info")
    monkeypatch.setenv("ANTIPHON_HEARTBEAT_TIMEOUT", variable)

    def body(rank):
        rank.init(seconds=timeouts[rank.index])
        dist.destroy_process_group()

    run_job(body)
    assert len(re.findall(rf"heartbeat_timeout={heartbeat}(\.0)?\b", capfd.readouterr().err)) == 2


def test_a_stopped_rank_is_not_lost_before_torchs_timeout(job_with_a_stopped_rank):
    job_with_a_stopped_rank.join()


@pytest.mark.torch_from("2.14")
def test_an_ephemeral_timeout_lasts_until_its_first_collective_completes(run_job):
    def body(rank):
        rank.init(seconds=100)
        dist.group.WORLD._add_ephemeral_timeout(datetime.timedelta(seconds=20))
        works = [dist.barrier(async_op=True) for _ in range(2 if rank.index == 0 else 0)]
        rank.meet()
        works += [dist.barrier(async_op=True) for _ in range(2 - len(works))]
        works[1].wait()
        works.append(dist.barrier(async_op=True))
        works[2].wait()
        if rank.index == 0:
            assert [each.timeout.total_seconds() for each in works] == [120, 120, 100]

    run_job(body)
