"""Unusual arguments give the right result, or an error on every rank."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


def with_storage_of(size):
    tensor = torch.ones(100_000)
    tensor.untyped_storage().resize_(size)
    return tensor


BAD_TENSORS = {
    "freed": (lambda: with_storage_of(0), "no memory"),
    "shrunk": (lambda: with_storage_of(8), "400000 bytes"),
    "expanded": (lambda: torch.ones(1).expand(4), "expanded"),
    "meta": (lambda: torch.ones(4, device="meta"), "no memory"),
    "zero": (lambda: torch._efficientzerotensor(4), "no memory"),
    "nested": (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "not dense"),
    "compressed": (lambda: torch.ones(2, 2).to_sparse_csr(), "not dense"),
}


@pytest.mark.parametrize("name", BAD_TENSORS)
def test_a_tensor_without_usable_memory_fails_on_every_rank(rank, name):
    make, reason = BAD_TENSORS[name]
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    with pytest.raises(dist.DistBackendError, match=reason):
        backend.allreduce([torch.ones(4) if rank else make()]).wait()
    with pytest.raises(RuntimeError, match=reason):
        backend.recv([make()], 0, 0)
    dist.barrier()


def test_numbers_that_would_wrap_are_refused(size):
    options = dist.BroadcastOptions()
    options.rootRank = 2**32
    with pytest.raises(dist.DistBackendError, match="4294967296"):
        dist.group.WORLD.broadcast([torch.ones(1)], options).wait()
    splits = [2**62 + 1] + [1] * (size - 1)
    with pytest.raises(dist.DistBackendError, match="a split has"):
        dist.all_to_all_single(torch.ones(size, 4), torch.ones(size, 4), splits, splits)


def test_a_factor_that_torch_may_have_rounded_is_refused_for_integers(size, rank):
    data = torch.tensor([0 if rank else 1])
    with pytest.raises(dist.DistBackendError, match=r"2\*\*53"):
        # `ReduceOp.PREMUL_SUM(2**53 + 1)` makes the same conversion.
        dist.all_reduce(data, dist._make_nccl_premul_sum(float(2**53 + 1)))
    dist.all_reduce(data, dist._make_nccl_premul_sum(float(2**53 - 1)))
    assert data.item() == 2**53 - 1
    real = torch.ones(1)
    dist.all_reduce(real, dist._make_nccl_premul_sum(2.0**60))
    assert real == size * 2.0**60


def test_a_factor_in_a_tensor_is_exact(rank):
    data = torch.tensor([0 if rank else 1])
    dist.all_reduce(data, dist._make_nccl_premul_sum(torch.tensor([2**53 + 1])))
    assert data.item() == 2**53 + 1


def test_a_sparse_average_counts_missing_entries_as_zeros(size, rank):
    dense = torch.zeros(size + 2, 2)
    dense[0], dense[1 + rank] = 6, size * (rank + 1)
    sparse = dense.to_sparse(1)
    dist.all_reduce(sparse, ReduceOp.AVG)
    assert sparse.to_dense()[:, 1].tolist() == [6, *range(1, size + 1), 0]
    empty = torch.zeros(3).to_sparse()
    dist.all_reduce(empty, ReduceOp.AVG)
    assert empty._nnz() == 0


@pytest.mark.parametrize(
    ("value", "dtype"), [(200, torch.uint8), (torch.finfo(torch.float32).min, torch.float32)]
)
def test_a_sparse_average_does_not_overflow(value, dtype):
    sparse = torch.tensor([0, value], dtype=dtype).to_sparse()
    dist.all_reduce(sparse, ReduceOp.AVG)
    assert sparse.to_dense().tolist() == [0, pytest.approx(value)]
