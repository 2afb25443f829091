"""Training with torch's own CUDA kernels. Every process of a job runs these tests.

The emulator cannot run those kernels, so there the same tests run on the host.
"""

import datetime
import os

import driver
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import antiphon
import antiphon.torch

RANK, SIZE = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
needs_cuda = pytest.mark.skipif(driver.IS_EMULATED, reason="torch cannot use the emulator for it")


@pytest.fixture(scope="module", autouse=True)
def device():
    if not driver.IS_EMULATED:
        torch.cuda.set_device(RANK % torch.cuda.device_count())
    dist.init_process_group("antiphon", timeout=datetime.timedelta(seconds=40))
    yield torch.device("cpu" if driver.IS_EMULATED else "cuda")
    dist.barrier()
    dist.destroy_process_group()


def make_model(device):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 512), nn.Tanh(), nn.Linear(512, 600), nn.Linear(600, 1)).to(
        device
    )


def loss_of(model, ranks, step, device):
    """The mean loss on the batches of `ranks`."""
    generators = [torch.Generator().manual_seed(step * SIZE + rank) for rank in ranks]
    inputs = torch.cat([torch.randn(32, 64, generator=each) for each in generators]).to(device)
    return nn.functional.mse_loss(model(inputs), inputs[:, :4].sum(1, keepdim=True))


def train(model, ranks, device, after_update=lambda: None):
    """Returns the loss on a batch that all ranks share, before and after training."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with torch.no_grad():
        before = loss_of(model, [0], 1000, device).item()
    for step in range(20):
        optimizer.zero_grad()
        loss_of(model, ranks, step, device).backward()
        optimizer.step()
        after_update()
    with torch.no_grad():
        return before, loss_of(model, [0], 1000, device).item()


@pytest.fixture(scope="module")
def expected(device):
    """The last loss of one process that trains on the batches of all ranks."""
    before, after = train(make_model(device), range(SIZE), device)
    assert after < before / 2
    return after


def test_ddp(device, expected):
    model = DistributedDataParallel(make_model(device), bucket_cap_mb=0.1)
    assert train(model, [RANK], device)[1] == pytest.approx(expected, rel=1e-3)


def test_fsdp2(device, expected):
    model, mesh = make_model(device), init_device_mesh(device.type, (SIZE,))
    for module in model[0], model[2], model:
        fully_shard(module, mesh=mesh)
    assert train(model, [RANK], device)[1] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("hook", "tolerance"),
    [
        ("allreduce", 1e-3),
        ("f16", 0.01),
        ("bf16", 0.01),
        ("int8", 0.02),
        ("topk(fraction=0.25)", 0.2),
        ("powersgd(rank=4,start=2)", 0.2),
        ("postlocalsgd(start=10,period=2)", 0.2),
    ],
)
def test_a_built_in_hook(device, expected, hook, tolerance):
    model = DistributedDataParallel(make_model(device))
    registered = antiphon.torch.register_comm_hook(model, hook)
    loss = train(model, [RANK], device, registered.after_update)[1]
    assert loss == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("name", ["fp16", "powersgd"])
def test_a_hook_of_torch_s(device, expected, name):
    model = DistributedDataParallel(make_model(device), bucket_cap_mb=0.1)
    if name == "fp16":
        model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    else:
        state = powerSGD_hook.PowerSGDState(
            None, matrix_approximation_rank=4, start_powerSGD_iter=2
        )
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    assert train(model, [RANK], device)[1] == pytest.approx(expected, rel=0.2)


def test_a_python_hook_of_the_package_may_return_a_new_tensor(device):
    def hook(bucket):
        return torch.from_dlpack(bucket.buffer) + 1

    weights = torch.zeros(1000, dtype=torch.bfloat16, device=device)
    with antiphon.standalone(secret="for tests", network_interface="lo") as runtime:
        reducer = antiphon.GradientReducer.create(runtime.world, {"w": weights}, hook=hook).result()
        gradient = torch.from_dlpack(reducer.gradient("w"))
        gradient.fill_(2)
        reducer.mark_ready("w")
        reducer.finish_step().result()
        assert (gradient == 3).all()


@pytest.mark.parametrize("count", [3, driver.LARGE])
def test_a_receive_from_any_source(device, count):
    data = torch.full((count,), float(RANK), device=device)
    if RANK > 0:
        dist.send(data, 0)
    for _ in range(SIZE - 1 if RANK == 0 else 0):
        source = dist.recv(data, src=None)
        assert (data == source).all()
    dist.barrier()


def test_a_tensor_that_is_not_contiguous(device):
    data = torch.arange(6.0, device=device).reshape(2, 3)
    expected = data * SIZE
    dist.all_reduce(data.T)
    assert torch.equal(data, expected)


@needs_cuda
def test_a_cuda_graph(device):
    if not driver.has_nccl_for(SIZE):
        pytest.skip("only NCCL's collectives can be captured")
    data, graph = torch.ones(1000, device=device), torch.cuda.CUDAGraph()
    dist.all_reduce(data)
    with torch.cuda.graph(graph):
        data += 1
        dist.all_reduce(data, async_op=True).wait()
    data.zero_()
    graph.replay()
    assert (data == SIZE).all()
    dist.barrier()
