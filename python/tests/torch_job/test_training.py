import copy
import pickle
import weakref
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import antiphon.torch


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(40, 300), nn.Tanh(), nn.Linear(300, 300), nn.Tanh(), nn.Linear(300, 1)
    )


def losses_of(model, steps=12, after_update=lambda: None):
    generator = torch.Generator().manual_seed(dist.get_rank())
    optimiser = torch.optim.SGD(model.parameters(), lr=0.02)
    losses = []
    for _ in range(steps):
        inputs = torch.randn(64, 40, generator=generator)
        loss = nn.functional.mse_loss(model(inputs), inputs[:, :5].sum(1, keepdim=True))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        after_update()
        losses.append(loss.item())
    return torch.tensor(losses)


def is_the_same_everywhere(model):
    weights = torch.cat([each.detach().flatten() for each in model.parameters()])
    greatest = weights.clone()
    dist.all_reduce(greatest, dist.ReduceOp.MAX)
    return torch.equal(weights, greatest)


@pytest.fixture(scope="module")
def gloos_losses(gloo):
    losses = losses_of(DistributedDataParallel(network(), process_group=gloo))
    assert losses[-1] < losses[0] / 2
    return losses


def test_ddp_gives_gloos_losses(gloos_losses):
    assert_close(losses_of(DistributedDataParallel(network(), bucket_cap_mb=0.1)), gloos_losses)


def test_fsdp2_gives_gloos_losses(gloo, size):
    def sharded(mesh):
        model = network()
        for module in model[0], model[2], model:
            fully_shard(module, mesh=mesh)
        return model

    expected = losses_of(sharded(DeviceMesh.from_group(gloo, "cpu")))
    assert_close(losses_of(sharded(init_device_mesh("cpu", (size,)))), expected)


def test_dtensor_on_a_mesh_of_two_dimensions(size):
    mesh = init_device_mesh("cpu", (size, 1), mesh_dim_names=("rows", "columns"))
    torch.manual_seed(0)
    left, right = torch.randn(7, 8), torch.randn(8, 5)
    product = distribute_tensor(left, mesh, [Shard(1), Replicate()]) @ distribute_tensor(
        right, mesh, [Shard(0), Replicate()]
    )
    assert_close(
        product.redistribute(placements=[Shard(0), Replicate()]).full_tensor(), left @ right
    )


def test_ddp_with_sparse_gradients_and_uneven_inputs(rank):
    model = DistributedDataParallel(nn.Embedding(10, 3, sparse=True))
    model(torch.tensor([rank])).sum().backward()
    assert model.module.weight.grad.to_dense().sum().item() == pytest.approx(3)
    model = DistributedDataParallel(network())
    with model.join():
        losses_of(model, steps=2 + rank)
    assert is_the_same_everywhere(model)


@pytest.mark.parametrize(
    ("hook", "tolerance"),
    [
        ("allreduce", 1e-4),
        ("f16", 0.01),
        ("int8", 0.02),
        ("powersgd(rank=4)", 0.3),
        ("topk(fraction=0.2)", 0.5),
        ("postlocalsgd(period=2)", 0.3),
    ],
)
def test_the_hooks_work_on_ddp(gloos_losses, hook, tolerance):
    model = DistributedDataParallel(network(), bucket_cap_mb=0.1)
    registered = antiphon.torch.register_comm_hook(model, hook)
    losses = losses_of(model, after_update=registered.after_update)
    assert_close(losses, gloos_losses, rtol=tolerance, atol=0)
    assert hook == "allreduce" or not torch.equal(losses, gloos_losses)
    assert is_the_same_everywhere(model)


def test_a_hook_keeps_nothing_of_an_overflow(rank):
    model = DistributedDataParallel(network(), bucket_cap_mb=0.1)
    antiphon.torch.register_comm_hook(model, "topk(fraction=0.1)")
    for scale in 1, 1, 1 if rank else torch.inf, 0:
        model.zero_grad()
        (scale * model(torch.ones(1, 40))).sum().backward()
    assert not any(each.grad.any() for each in model.parameters())


def test_a_hook_follows_weights_that_have_moved_and_lets_the_model_be_copied(rank, size):
    model = DistributedDataParallel(network())
    registered = antiphon.torch.register_comm_hook(model, "postlocalsgd(period=1)")
    for _ in range(3):
        model(torch.ones(1, 40)).sum().backward()
        for each in model.parameters():
            each.data = torch.full_like(each, rank)
        registered.after_update()
        assert all(each.eq((size - 1) / 2).all() for each in model.parameters())
    assert is_the_same_everywhere(copy.deepcopy(model))


class Tensors(nn.Module):
    """Zeros, whose gradients are the inputs."""

    def __init__(self, *shapes):
        super().__init__()
        self.all = nn.ParameterList(torch.zeros(shape) for shape in shapes)

    def forward(self, *gradients):
        return sum((each * given).sum() for each, given in zip(self.all, gradients, strict=True))


# The second is a bucket by itself. DDP splits the others after its first step.
SHAPES = (30, 20), (520, 512), (7,), (40, 50)


def hooked(hook, shapes=SHAPES, **options):
    model = DistributedDataParallel(Tensors(*shapes), bucket_cap_mb=0.001, **options)
    return model, antiphon.torch.register_comm_hook(model, hook)


def noise(step, shapes=SHAPES):
    generator = torch.Generator().manual_seed(100 * step + dist.get_rank())
    return [torch.randn(shape, generator=generator) for shape in shapes]


def ascend(model, registered, gradients, scale=1):
    """Adds the hook's results to the weights."""
    model.zero_grad()
    (scale * model(*gradients)).backward()
    with torch.no_grad():
        for each in model.parameters():
            each += each.grad / scale
    registered.after_update()


def weights_of(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


@pytest.mark.parametrize(
    ("hook", "options"),
    [
        ("bf16", {}),
        ("int8", {"static_graph": True}),
        ("topk", {}),
        ("topk", {"find_unused_parameters": True}),
        ("f16(powersgd)", {"gradient_as_bucket_view": True}),
        ("postlocalsgd(start=1, period=3)", {}),
    ],
)
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(hook, options):
    model, registered = hooked(hook, **options)
    checkpoints = []
    for step in range(5):
        checkpoints.append((copy.deepcopy(model.module.state_dict()), registered.save_state()))
        ascend(model, registered, noise(step))
    assert model._has_rebuilt_buckets or "find_unused_parameters" in options

    for first in 1, 3:
        module = Tensors(*SHAPES)
        module.load_state_dict(checkpoints[first][0])
        resumed = DistributedDataParallel(module, bucket_cap_mb=0.001, **options)
        resumed_hook = antiphon.torch.register_comm_hook(resumed, hook)
        resumed_hook.load_state(checkpoints[first][1])
        for step in range(first, 5):
            ascend(resumed, resumed_hook, noise(step))
        assert torch.equal(weights_of(resumed), weights_of(model))
        assert resumed_hook.save_state() == registered.save_state()


def test_the_residual_outlives_ddps_rebuild_and_follows_the_loss_scale():
    model, registered = hooked("topk(fraction=0.5)")
    registered.set_loss_scale(1024)
    ascend(model, registered, [1] * 4, scale=1024)
    assert not weights_of(model).all()
    registered.set_loss_scale(512)
    ascend(model, registered, [0] * 4, scale=512)
    assert model._has_rebuilt_buckets
    assert_close(weights_of(model), torch.ones_like(weights_of(model)))


def test_a_joined_ranks_residual_follows_the_loss_scale(rank):
    model, registered = hooked("topk(fraction=0.5)", [(8,)])
    with model.join():
        registered.set_loss_scale(1024)
        ascend(model, registered, [1], scale=1024)
        if rank == 0:
            registered.set_loss_scale(512)
            ascend(model, registered, [0], scale=512)
    assert_close(weights_of(model), torch.ones(8))
    assert registered.loss_scale == 512


def test_a_state_that_is_saved_after_an_overflow_keeps_nothing_of_it():
    model, registered = hooked("topk", [(200,)])
    model(torch.full((200,), torch.inf)).backward()
    resumed, resumed_hook = hooked("topk", [(200,)])
    resumed_hook.load_state(registered.save_state())
    ascend(resumed, resumed_hook, [0])
    assert not weights_of(resumed).any()


def test_a_state_that_does_not_fit_is_refused(rank):
    model, registered = hooked("int8", [(8,)])
    early = registered.save_state()
    ascend(model, registered, [1])
    saved = registered.save_state()
    for hook, shape, state, words in [
        ("int8", (8,), saved[:-1], "truncated"),
        ("f16", (8,), saved, "the hook int8"),
        ("int8", (2, 4), saved, r"f32\[8\]"),
    ]:
        with pytest.raises(ValueError, match=words):
            hooked(hook, [shape])[1].load_state(state)
    with pytest.raises(ValueError, match="above 0"):
        registered.set_loss_scale(torch.nan)
    model, registered = hooked("int8", [(8,)])
    registered.load_state(saved if rank else early)
    with pytest.raises((ValueError, RuntimeError), match="states of the same step"):
        ascend(model, registered, [1])


def test_a_state_of_version_2_still_opens(rank):
    """The file is the state after the first step of this very test."""
    alone = dist.new_group([0])
    if rank == 0:
        model, registered = hooked("topk(fraction=0.5)", [(2, 3), (2,)], process_group=alone)
        registered.load_state(
            (Path(__file__).parents[3] / "tests/data/reducer-state-2/ddp-topk").read_bytes()
        )
        assert registered.loss_scale == 4
        ascend(model, registered, [0, 0], scale=4)
        assert weights_of(model).tolist() == [0, 0, 1, 1, 1, 1, 0, 0]


@pytest.mark.parametrize(("early_steps", "steps"), [(3, 3), (1, 3), (1, 4), (4, 9)])
def test_post_local_sgd_keeps_every_ranks_steps_under_join(rank, size, early_steps, steps):
    model, registered = hooked("postlocalsgd", [(size,)])
    with model.join():
        for _ in range(early_steps if rank else steps):
            ascend(model, registered, [torch.eye(size)[rank]])
    expected = torch.full((size,), early_steps / size)
    # Once the others' steps have been averaged, rank 0 trains alone.
    expected[0] = 4 / size + 5 if steps == 9 else steps / size
    assert_close(weights_of(model), expected)


def test_post_local_sgd_on_two_models_leaves_out_a_joined_ranks_infinite_weights(rank):
    pairs = [hooked("postlocalsgd(period=2)", [(1,)]) for _ in range(2)]
    with Join([model for model, _ in pairs]):
        for _ in range(3 if rank else 0):
            for model, _ in pairs:
                model(1).backward()
            for model, registered in pairs:
                model.module.all[0].data += 1
                registered.after_update()
        if rank == 0:
            pairs[0][0].module.all[0].data.fill_(torch.inf)
    assert [weights_of(model).item() for model, _ in pairs] == [3, 3]


def test_a_hook_neither_keeps_its_model_alive_nor_spoils_the_join_of_a_copy(rank):
    model, _registered = hooked("f16", [(1,)])
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        with twin.join():
            for _ in range(rank):
                twin(1).backward()
    reference = weakref.ref(model)
    del model
    assert reference() is None


def test_a_hook_beside_sparse_gradients_counts_its_steps():
    module = nn.Sequential(nn.Embedding(4, 3, sparse=True), nn.Linear(3, 1))
    model = DistributedDataParallel(module)
    registered = antiphon.torch.register_comm_hook(model, "postlocalsgd(period=3)")
    for _ in range(3):
        model(torch.tensor([0])).sum().backward()
        module[1].bias.data += dist.get_rank()
        registered.after_update()
    assert is_the_same_everywhere(model)


def test_an_unusable_hook_is_refused(gloo):
    with pytest.raises(ValueError, match="zip"):
        antiphon.torch.register_comm_hook(DistributedDataParallel(network()), "zip")
    with pytest.raises(ValueError, match="gloo"):
        antiphon.torch.register_comm_hook(
            DistributedDataParallel(network(), process_group=gloo), "f16"
        )


def test_ranks_with_different_hooks_fail(rank):
    model = DistributedDataParallel(network())
    antiphon.torch.register_comm_hook(model, f"powersgd(seed={rank})")
    with pytest.raises(Exception, match="another has a different one"):
        losses_of(model, steps=1)
    with pytest.raises(TypeError, match="not a DistributedDataParallel"):
        antiphon.torch.register_comm_hook(network(), "int8")
