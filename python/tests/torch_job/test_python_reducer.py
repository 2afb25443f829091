"""The built-in hooks under DDP's Python reducer, which compiled autograd uses."""

import pytest
import torch
from torch import nn
from torch._dynamo import compiled_autograd
from torch.nn.parallel import DistributedDataParallel

import antiphon.torch


def trained(hook, rank, reducer, is_compiled=False):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Conv2d(4, 32, 3), nn.Flatten(), nn.Linear(32, 64))
    with torch._dynamo.config.patch(optimize_ddp=reducer):
        model = DistributedDataParallel(layers.to(memory_format=torch.channels_last))
    registered = antiphon.torch.register_comm_hook(nn.ModuleList([model]), hook)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(rank)
    for _ in range(3):
        optimiser.zero_grad()
        loss = model(torch.randn(2, 4, 3, 3)).square().mean()
        if is_compiled:
            with compiled_autograd._enable(torch.compile(backend="aot_eager", fullgraph=True)):
                loss.backward()
        else:
            loss.backward()
        optimiser.step()
        registered.after_update()
    assert registered._native.steps() == 3
    return torch.cat([each.detach().flatten() for each in model.parameters()])


@pytest.mark.parametrize("hook", ["allreduce", "bf16", "powersgd(rank=2, start=1)"])
def test_a_hook_gives_the_weights_that_it_gives_with_buckets(rank, hook):
    weights = trained(hook, rank, "python_reducer")
    expected = trained(hook, rank, "ddp_optimizer")
    # PowerSGD's random start depends on the buckets.
    torch.testing.assert_close(weights, expected, rtol=0, atol=0.02 if "power" in hook else 0)


def test_steps_that_use_different_parameters_are_counted():
    class Experts(nn.ModuleList):
        def forward(self, index):
            return self[index](torch.ones(2)).sum()

    with torch._dynamo.config.patch(optimize_ddp="python_reducer"):
        model = DistributedDataParallel(Experts(nn.Linear(2, 2) for _ in range(3)))
    registered = antiphon.torch.register_comm_hook(model, "int8")
    for index in range(3):
        model(index).backward()
    assert registered._native.steps() == 3


def test_a_hook_with_state_runs_inside_one_compiled_graph(rank):
    compiled = trained("topk", rank, "python_reducer", is_compiled=True)
    torch.testing.assert_close(compiled, trained("topk", rank, "python_reducer"))
    assert not torch.allclose(compiled, trained("allreduce", rank, "python_reducer"))
