"""Operations that are queued without a wait between them give what they would with waits."""

import contextlib
import datetime

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture
def queued(gloo, rank):
    """Rank 0 runs the block before the others, so none of its collectives can end meanwhile."""

    @contextlib.contextmanager
    def block():
        if rank:
            dist.barrier(gloo)
        yield
        if not rank:
            dist.barrier(gloo)

    return block


def all_reduce(tensor):
    """Unlike `dist.all_reduce`, it takes conjugate views."""
    return dist.group.WORLD.allreduce([tensor])


def all_reduce_of_mixed_types(tensors, async_op):
    work = dist.group.WORLD.allreduce_coalesced(tensors)
    if not async_op:
        work.wait()


VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "column": lambda x: x[:, 1],
    "conjugate": lambda x: x.conj(),
    "negative": lambda x: x.conj().imag,
}


@pytest.mark.parametrize("first", VIEWS.values(), ids=VIEWS)
def test_all_reduces_on_views_of_one_tensor(queued, size, first):
    for second in VIEWS.values():
        data, expected = torch.full((2, 3, 3), 1 + 2j)
        with queued():
            works = [all_reduce(view(data)) for view in (first, second, first)]
        works[-1].wait()
        for view in first, second, first:
            view(expected).copy_(view(expected) * size)
        assert_close(data, expected)


def test_a_result_that_arrives_while_the_next_call_copies_its_tensor_is_not_missed(size):
    data = torch.empty(1000, 1000)
    for _ in range(10):
        data.fill_(1)
        dist.all_reduce(data[0], async_op=True)  # It takes less time than the next one's copy.
        dist.all_reduce(data.T)
        assert data[0].eq(size**2).all()


def test_negative_views_are_read_and_written(gloo, size, rank):
    data = torch.zeros(2, dtype=torch.cfloat)
    send = dist.isend(torch.full((2,), 1 + 2j).conj().imag, (rank + 1) % size)
    dist.recv(data.conj().imag, (rank - 1) % size)
    send.wait()
    assert data.tolist() == [2j, 2j]
    for group in dist.group.WORLD, gloo:
        gathered = [torch.zeros(2) for _ in range(size)]
        dist.all_gather(gathered, data.conj().imag, group)
        assert gathered[-1].tolist() == [-2, -2]


def every_collective(size, rank, wait):
    """Runs collectives that each read the previous one's results. Returns all the tensors."""
    a, b, c, d = (torch.full((2, size), rank + 1.0).T for _ in range(4))
    counts, plain = torch.ones(2, 2).long().T, torch.zeros(size, 2)
    calls = [
        (dist.all_reduce, a),
        (dist.reduce_scatter, b[0], list(a)),
        (dist.all_gather, list(c), b[0]),
        (dist.all_to_all, list(d), list(c)),
        (dist.reduce, d, 0),
        (dist.scatter, a[1], None if rank else list(d), 0),
        (dist.gather, a[1], None if rank else list(b), 0),
        (dist.broadcast, b, 0),
        (dist.all_to_all_single, plain, b),
        (all_reduce_of_mixed_types, [plain, counts]),
        (dist.all_reduce_coalesced, [plain[0], plain[1]]),
        (dist.reduce_scatter_tensor, c[0], plain.view(-1)),
        (dist.all_gather_coalesced, [[row] for row in plain], [c[0]]),
        (dist.all_gather_into_tensor, d, plain[1:2]),
        (dist.all_reduce, counts),
    ]
    for function, *arguments in calls:
        function(*arguments, async_op=not wait)
    return a, b, c, d, counts, plain


def test_every_collective_sees_the_results_of_the_one_before(queued, size, rank):
    expected = every_collective(size, rank, wait=True)
    with queued():
        results = every_collective(size, rank, wait=False)
    dist.barrier()
    assert_close(results, expected)


def test_sparse_all_reduces_and_a_factor_see_earlier_results(queued, size):
    sparse, factors, data = torch.ones(3).to_sparse(), torch.ones(2, 2), torch.ones(1)
    with queued():
        for tensor in sparse, sparse, factors.T:
            dist.all_reduce(tensor, async_op=True)
        dist.all_reduce(data, dist._make_nccl_premul_sum(factors[0, :1]), async_op=True)
    dist.barrier()
    assert sparse.to_dense().tolist() == [size**2] * 3
    assert data == size**2


@pytest.mark.parametrize(
    "later", [dist.barrier, dist.monitored_barrier, lambda: dist.all_reduce(torch.ones(1))]
)
def test_a_later_collective_completes_all_earlier_work(size, later):
    for tensors in (
        [torch.ones(1000, 1000).t()],
        [torch.ones(300, 300).to_sparse()],
        [torch.ones(1_000_000), torch.ones(1_000_000).long()],
    ):
        if len(tensors) == 1:
            dist.all_reduce(tensors[0], async_op=True)
        else:
            all_reduce_of_mixed_types(tensors, async_op=True)
        later()
        assert all(each.to_dense().eq(size).all() for each in tensors)


def test_a_barrier_completes_earlier_futures_and_receives_that_have_arrived(size, rank):
    received = torch.zeros(1000, 1000).t()
    receive = dist.irecv(received, (rank - 1) % size)
    dist.send(torch.ones(1000, 1000), (rank + 1) % size)
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    dist.barrier()
    assert future.done()
    assert received[-1, -1] == 1
    receive.wait()


@pytest.mark.parametrize("view", [VIEWS["whole"], VIEWS["transposed"]])
def test_a_send_has_the_result_of_an_earlier_collective_and_is_not_overtaken(
    queued, size, rank, view
):
    data, received = torch.ones(2, 2), torch.zeros(2, 2, 2)
    with queued():
        dist.all_reduce(view(data), async_op=True)
        sends = [dist.isend(each, (rank + 1) % size) for each in (data.T, torch.full((2, 2), -1.0))]
        dist.all_reduce(view(data), async_op=True)
    for each in received:
        dist.recv(each, (rank - 1) % size)
    for send in sends:
        send.wait()
    dist.barrier()
    assert received[:, 0, 0].tolist() == [size, -1]
    assert data.eq(size**2).all()


def test_a_receive_overwrites_the_result_of_an_earlier_collective(queued, size, rank):
    data = torch.ones(2, 2)
    dist.isend(torch.full((2, 2), -1.0), (rank + 1) % size)
    with queued():
        dist.all_reduce(data.T, async_op=True)
        receive = dist.irecv(data, (rank - 1) % size)
    receive.wait()
    dist.barrier()
    assert data.eq(-1).all()


def test_a_message_does_not_wait_for_a_collective_on_another_column(size, rank):
    grid = torch.ones(4, 2)
    if rank == 1:
        dist.recv(grid[:, 1], 0)
    work = dist.all_reduce(grid[:, 0], async_op=True)
    if rank == 0:
        dist.send(grid[:, 1], 1)
    work.wait()
    assert grid.tolist() == [[size, 1]] * 4


def test_an_input_that_is_copied_may_be_changed_after_the_call(queued, size):
    source, gathered = torch.ones(2, 2), torch.zeros(size * 2, 2)
    with queued():
        dist.all_reduce(torch.ones(2, 2).T, async_op=True)
        work = dist.all_gather_into_tensor(gathered, source.T, async_op=True)
        source.zero_()
    work.wait()
    assert gathered.eq(1).all()


def test_a_send_of_a_failed_collectives_tensor_fails(queued, rank):
    group, data = dist.new_group(), torch.ones(2 if rank else 1)
    with queued():
        collective = dist.all_reduce(data, group=group, async_op=True)
        send = None if rank else dist.isend(data, 1, group)
    for work in filter(None, (collective, send)):
        with pytest.raises(dist.DistBackendError, match=r"f32\[1\]"):
            work.wait()


def test_a_receive_that_timed_out_and_was_dropped_takes_no_message(size, rank):
    with pytest.raises(dist.DistBackendError, match="timed out"):
        dist.irecv(torch.zeros(1), (rank - 1) % size).wait(datetime.timedelta(milliseconds=1))
    dist.barrier()
    dist.send(torch.ones(1), (rank + 1) % size)
    received = torch.zeros(1)
    dist.recv(received, (rank - 1) % size)
    assert received == 1


def test_a_message_that_comes_between_a_timeout_and_the_drop_is_kept(size, rank):
    previous, following = (rank - 1) % size, (rank + 1) % size
    work = dist.irecv(torch.zeros(1), previous)
    with pytest.raises(dist.DistBackendError, match="timed out"):
        work.wait(datetime.timedelta(milliseconds=1))
    dist.barrier()
    dist.send(torch.ones(1), following)
    dist.send(torch.zeros(1), following, tag=1)
    received = torch.zeros(1)
    dist.recv(received, previous, tag=1)  # So the first message has come too.
    del work
    dist.recv(received, previous)
    assert received == 1
