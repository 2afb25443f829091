import pytest
import torch
import torch.distributed as dist

from antiphon.torch._membership import Membership


def bad_send():
    return dist.group.WORLD.send([torch.ones(1)], 7, 0)


def bad_strided_receive():
    return dist.group.WORLD.recv([torch.ones(2, 2).T], 7, 0)


def bad_collective():
    return dist.all_reduce(torch.ones(1), dist.ReduceOp.BAND, async_op=True)


def bad_tensor():
    return dist.all_reduce(torch.ones(1).expand(2), async_op=True)


def drop(work):
    pass


def poll(work):
    assert work.is_completed()


def wait(work):
    with pytest.raises(dist.DistBackendError):
        work.wait()


def wait_for_future(work):
    with pytest.raises(RuntimeError, match="antiphon"):
        work.get_future().wait()


@pytest.mark.parametrize("start", [bad_send, bad_strided_receive, bad_collective, bad_tensor])
@pytest.mark.parametrize(
    ("use", "warnings"), [(drop, 1), (poll, 1), (wait, 0), (wait_for_future, 0)]
)
def test_a_failure_is_logged_unless_the_program_saw_it(run_job, capfd, start, use, warnings):
    def body(rank):
        rank.init()
        use(start())
        dist.barrier()
        dist.destroy_process_group()

    run_job(body, size=1)
    assert capfd.readouterr().err.count("warning") == warnings


def test_a_healthy_job_prints_nothing(run_job, capfd):
    def body(rank):
        rank.init()
        for tensor in torch.ones(2), torch.ones(2, 2).T, torch.ones(2).to_sparse():
            dist.all_reduce(tensor, async_op=True)
        dist.all_reduce(torch.ones(1), async_op=True).get_future().then(
            lambda _: dist.barrier()
        ).wait()
        dist.destroy_process_group()

    run_job(body)
    assert capfd.readouterr() == ("", "")


def test_an_error_survives_a_nul_and_a_character_that_was_cut(run_job):
    def body(rank):
        rank.init()
        rank.meet()
        if rank.index == 0:
            # A reason is cut at 4 KiB. Torch's own abort takes none.
            Membership.default._group.abort("before\0after " + "\N{EURO SIGN}" * 2000)
        with pytest.raises(dist.DistBackendError, match=r"before.*after"):
            dist.barrier()
        rank.meet()

    run_job(body)
