import datetime
import threading

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import antiphon

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def numbers(*shape, seed=0):
    generator = torch.Generator().manual_seed(1000 * seed + dist.get_rank())
    return torch.randint(1, 5, shape, generator=generator).float()


def zeros(count, *shape):
    return [torch.zeros(shape) for _ in range(count)]


def calls(size, rank):
    """Arguments for each collective. The first argument receives the results."""
    blocks = [numbers(2, 3, seed=each) for each in range(size)]
    splits = [(rank + other) % 3 for other in range(size)]
    sparse = (numbers(6, 4) * (numbers(6, 1, seed=1) > 2)).to_sparse(1)
    return {
        "all_reduce": (dist.all_reduce, numbers(70_000)),
        "all_reduce, product": (dist.all_reduce, numbers(5).long(), ReduceOp.PRODUCT),
        "all_reduce, complex": (dist.all_reduce, torch.complex(numbers(3), numbers(3, seed=1))),
        "all_reduce, bool": (dist.all_reduce, numbers(9) > 3, ReduceOp.MAX),
        "all_reduce, bf16": (dist.all_reduce, numbers(9).bfloat16(), ReduceOp.MIN),
        "all_reduce, scalar": (dist.all_reduce, numbers()),
        "all_reduce, empty": (dist.all_reduce, numbers(0, 3)),
        "all_reduce, sparse": (dist.all_reduce, sparse),
        "all_reduce_coalesced": (dist.all_reduce_coalesced, blocks),
        "broadcast": (dist.broadcast, numbers(4, 4), size - 1),
        "all_gather": (dist.all_gather, zeros(size, 2, 3), blocks[0]),
        "all_gather_into_tensor": (
            dist.all_gather_into_tensor,
            torch.zeros(2 * size, 3),
            blocks[0],
        ),
        "all_gather_coalesced": (
            dist.all_gather_coalesced,
            [zeros(2, 2, 3) for _ in blocks],
            blocks[:2],
        ),
        "gather": (
            lambda out, own, **rest: dist.gather(own, out, 0, **rest),
            None if rank else zeros(size, 2, 3),
            blocks[0],
        ),
        "scatter": (dist.scatter, torch.zeros(2, 3), None if rank else blocks, 0),
        "reduce_scatter": (dist.reduce_scatter, torch.zeros(2, 3), blocks),
        "reduce_scatter_tensor": (dist.reduce_scatter_tensor, torch.zeros(2, 3), torch.cat(blocks)),
        "all_to_all_single": (dist.all_to_all_single, torch.zeros(2 * size, 3), torch.cat(blocks)),
        "all_to_all_single, splits": (
            dist.all_to_all_single,
            torch.zeros(sum(splits), 3),
            numbers(sum(splits), 3),
            splits,
            splits,
        ),
        "all_gather_object": (dist.all_gather_object, [None] * size, {"rank": [rank] * rank}),
        "broadcast_object_list": (dist.broadcast_object_list, [rank, 7], size - 1),
        "scatter_object_list": (dist.scatter_object_list, [None], list(range(size))),
    }


def test_every_collective_gives_what_gloo_does(gloo, size, rank):
    for name in calls(size, rank):
        results = []
        for group in None, gloo:
            function, *arguments = calls(size, rank)[name]
            function(*arguments, group=group)
            first = arguments[0]
            results.append(first.to_dense() if torch.is_tensor(first) else first)
        assert_close(*results, rtol=0, atol=0, msg=name)


def test_reduce_all_to_all_and_strided_tensors(size, rank):
    data = torch.ones(3)
    dist.reduce(data, 0)
    assert data[0] == (1 if rank else size)
    received = zeros(size, 1)
    dist.all_to_all(received, [torch.full((1,), float(rank))] * size)
    assert torch.cat(received).tolist() == list(range(size))
    grid = torch.arange(12.0).reshape(3, 4)
    view = grid.T if rank else grid.T.contiguous()
    dist.all_reduce(view)
    assert_close(view, size * torch.arange(12.0).reshape(3, 4).T)
    with torch.inference_mode():
        column = torch.ones(3, 2)[:, 0]
        dist.all_reduce(column)
    assert column.sum() == 3 * size


def test_an_all_gather_may_read_its_own_block_of_the_output(size, rank):
    whole = torch.full((size, 2), rank)
    dist.all_gather_into_tensor(whole.view(-1), whole[rank])
    assert whole[:, 1].tolist() == list(range(size))


@pytest.mark.parametrize("dtype", [torch.int16, torch.uint16, torch.uint32, torch.uint64])
def test_the_integers_that_gloo_lacks(size, dtype):
    data = torch.tensor([3], dtype=dtype)
    dist.all_reduce(data)
    assert data.item() == 3 * size


def test_premul_sum_and_avg(size, rank):
    for factor in rank + 1.0, torch.tensor([rank + 1.0]):
        data = torch.full((2,), 2.0)
        dist.all_reduce(data, dist._make_nccl_premul_sum(factor))
        assert data[0] == size * (size + 1)
    dist.all_reduce(data, ReduceOp.AVG)
    assert data[0] == size * (size + 1)


def test_messages_complete_by_themselves_and_have_futures(size, rank):
    after, before = (rank + 1) % size, (rank - 1) % size
    data, arrived = torch.zeros(50_000), threading.Event()
    received = dist.irecv(data, before, tag=1)
    assert not received.is_completed()
    received.get_future().then(lambda _: arrived.set())
    dist.barrier()
    sent = dist.isend(torch.full_like(data, rank), after, tag=1)
    assert arrived.wait(60)
    assert received.is_completed()
    assert received.get_future().value()[0][-1] == before
    sent.get_future().wait()

    dist.isend(torch.full_like(data, rank + 1), after, tag=2)  # Its tensor outlives the work.
    assert dist.recv(data, tag=2) == before
    assert data[-1] == before + 1
    batch = [
        dist.P2POp(dist.irecv, data[::2], after),
        dist.P2POp(dist.isend, torch.full((25_000,), -1.0), before),
    ]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    assert data[:2].tolist() == [-1, before + 1]


def test_groups_have_their_own_ranks_and_failures(size, rank):
    pair = dist.new_group([0, size - 1])
    if rank in (0, size - 1):
        with pytest.raises(dist.DistBackendError, match=r"f32\[1\].*i32\[1\]"):
            dist.all_reduce(torch.ones(1, dtype=torch.int32 if rank else torch.float32), group=pair)
        dist.destroy_process_group(pair)
    with pytest.raises(dist.DistBackendError, match="split equally"):
        dist.all_to_all_single(torch.ones(size), torch.ones(size if rank else size + 1))
    dist.monitored_barrier()


def test_timeouts_name_the_rank_that_never_came(size, rank):
    brief = datetime.timedelta(milliseconds=50)
    group, pair = dist.new_group(), dist.new_group([0, 1])
    # A timeout names every rank that is late, so rank 0, which alone has one, starts last.
    if rank > 1:
        work = group.allreduce([torch.ones(1)])
    dist.barrier()
    if rank == 0:
        with pytest.raises(RuntimeError, match="rank 1"):
            dist.monitored_barrier(pair, brief)
        options = dist.AllreduceOptions()
        options.timeout = brief
        work = group.allreduce([torch.ones(1)], options)
    if rank != 1:
        with pytest.raises(RuntimeError, match=r"timed out.*rank 1"):
            work.wait()
    never = dist.irecv(torch.ones(1), (rank + 1) % size, group)
    with pytest.raises(RuntimeError, match="timed out"):
        never.wait(brief)
    dist.barrier()


def test_a_messages_timeout_runs_from_its_wait(size, rank):
    group = dist.new_group()
    after, before = (rank + 1) % size, (rank - 1) % size
    group._get_backend(torch.device("cpu")).options._timeout = datetime.timedelta(milliseconds=50)
    data = torch.zeros(1)
    early = dist.irecv(data, before, group, tag=1)
    with pytest.raises(RuntimeError, match=f"timed out after 0.05 s.*tag 2 from rank {before}"):
        dist.recv(torch.zeros(1), before, group, tag=2)
    dist.isend(torch.ones(1), after, group, tag=1)
    early.wait(datetime.timedelta(seconds=60))
    assert data == 1


def test_a_refused_collective_of_several_parts_counts_as_one(size, rank):
    inputs = [torch.ones(1), torch.ones(1)]
    with pytest.raises(dist.DistBackendError, match="2 inputs"):
        dist.all_gather_coalesced([zeros(2 if rank else 1, 1) for _ in range(size)], inputs)
    outputs = [zeros(2, 1) for _ in range(size)]
    dist.all_gather_coalesced(outputs, [torch.full((1,), rank + 7.0)] * 2)
    assert [second.item() for _, second in outputs] == list(range(7, 7 + size))


def test_functional_collectives_and_the_coalescing_manager(size, rank):
    world = dist.group.WORLD
    assert functional.all_reduce(torch.ones(2), "sum", world)[0] == size
    first, second = functional.all_reduce_coalesced(
        [torch.ones(1), torch.ones(1).long()], "sum", world
    )
    assert first.item() == second.item() == size
    assert functional.all_gather_into_tensor_coalesced([torch.ones(1)], world)[0].sum() == size
    assert functional.reduce_scatter_tensor_coalesced([torch.ones(size)], "avg", [0], world)[0] == 1
    tensors = [torch.ones(2), torch.ones(3)]
    with dist._coalescing_manager():
        for tensor in tensors:
            dist.all_reduce(tensor)
    assert tensors[1][2] == size


def test_the_profiler_sees_operations():
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(4, 5))
    (event,) = (each for each in profile.events() if each.name == "antiphon:all_reduce")
    assert event.input_shapes == [[4, 5]]


def test_an_operators_boxed_op_opens():
    ops = []

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            if function is torch.ops.c10d.allreduce_.default:
                ops.append(antiphon.ReduceOp.unbox(arguments[2]))
            return function(*arguments, **(options or {}))

    with Spy():
        dist.all_reduce(torch.ones(1))
        dist.all_reduce(torch.ones(1), ReduceOp.MAX)
        for factor in 0.25, torch.tensor([0.5]):
            dist.all_reduce(torch.ones(1), dist._make_nccl_premul_sum(factor))
    assert [(op.op.name, op.factor) for op in ops] == [
        ("SUM", None),
        ("MAX", None),
        ("PREMUL_SUM", 0.25),
        ("PREMUL_SUM", 0.5),
    ]


def test_the_package_itself_takes_tensors_and_torchs_ops():
    with antiphon.launch(rank=0, world_size=1) as runtime:
        world = runtime.world
        weights = torch.nn.Parameter(torch.ones(3, 2, dtype=torch.bfloat16))
        world.all_reduce(weights.T, dist._make_nccl_premul_sum(3.0)).wait()
        assert weights.sum() == 18
        assert (
            antiphon.ReduceOp(ReduceOp.MIN)
            == antiphon.ReduceOp(ReduceOp(ReduceOp.MIN))
            == antiphon.RedOpType.MIN
        )
        world.send(weights, 0)
        assert_close(torch.from_dlpack(world.recv_message(0).result().data), weights.view(-1))
        with pytest.raises(antiphon.InvalidArgumentError, match="conjugated"):
            world.all_reduce(torch.ones(1, dtype=torch.cfloat).conj()).wait()
