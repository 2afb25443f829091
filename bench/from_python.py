"""Times the torch backend beside Gloo and the fake backend, and the package beside mpi4py.

Run it under mpirun. docs/performance.md has the method.
"""

import argparse
import os
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist
from mpi4py import MPI
from timing import WORLD, Step, median_times
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.distributed import fake_pg  # noqa: F401

import antiphon
import antiphon.torch


def report(name: str, peer: str, times: list[float]) -> None:
    if WORLD.rank == 0:
        own, theirs = times
        print(f"{name:<52}{own:>11.1f}{peer:>8}{theirs:>11.1f}{theirs / own:>8.2f}x", flush=True)


def time_all_reduce(
    size: int, world: antiphon.Group, gloo: dist.ProcessGroup, seconds: float
) -> None:
    data = np.ones(size // 4, np.float32)
    tensor = torch.from_numpy(data)

    def check() -> None:
        if not data.min() == data.max() == WORLD.size:
            raise RuntimeError("a sum is wrong")

    measure = partial(median_times, prepare=lambda: data.fill(1), check=check, seconds=seconds)
    by_torch = measure(
        [lambda: dist.all_reduce(tensor), lambda: dist.all_reduce(tensor, group=gloo)]
    )
    report(f"dist.all_reduce, {size} B", "Gloo", by_torch)
    own, blocking, nonblocking = measure(
        [
            lambda: world.all_reduce(data).wait(),
            lambda: WORLD.Allreduce(MPI.IN_PLACE, data),
            lambda: WORLD.Iallreduce(MPI.IN_PLACE, data).Wait(),
        ]
    )
    report(f"Group.all_reduce, {size} B", "mpi4py", [own, blocking])
    report(f"Group.all_reduce, {size} B, against Iallreduce", "mpi4py", [own, nonblocking])


def time_beside_fake(seconds: float) -> None:
    """From version 2.15, torch's flight recorder watches every backend but the fake one."""
    tensor, fake = torch.zeros(2), dist.new_group(backend="fake")
    with patch.dict(os.environ, TORCH_FR_BUFFER_SIZE="0"):
        unrecorded = dist.new_group()
    for name, own in ("", None), (", no flight recorder", unrecorded):
        calls = [partial(dist.all_reduce, tensor, group=each) for each in (own, fake)]
        times = median_times(calls, lambda: None, lambda: None, seconds)
        report(f"dist.all_reduce, 8 B{name}", "fake", times)


def time_ddp(width: int, gloo: dist.ProcessGroup, seconds: float) -> None:
    def stepper(group: dist.ProcessGroup | None, is_shared: bool = False, hook: str = "") -> Step:
        torch.manual_seed(0)
        layers = nn.Sequential(*(nn.Linear(width, width) for _ in range(6)))
        optimiser = torch.optim.SGD(layers.parameters(), lr=0.001)
        batch = torch.randn(8, width)

        def step() -> None:
            optimiser.zero_grad(set_to_none=False)
            model(batch).square().mean().backward()
            optimiser.step()

        with patch.dict(os.environ, DDP_DISABLE_COMM_MEM="0" if is_shared else "1"):
            model = DistributedDataParallel(
                layers, process_group=group, gradient_as_bucket_view=True
            )
            if hook:
                antiphon.torch.register_comm_hook(model, hook)
            step()
            step()  # DDP has now allocated its final buckets.
        return step

    contenders = {
        "": stepper(None),
        ", shared buckets": stepper(None, is_shared=True),
        ", the hook allreduce": stepper(None, hook="allreduce"),
    }
    steps = [*contenders.values(), stepper(gloo)]
    *times, on_gloo = median_times(steps, lambda: None, lambda: None, seconds)
    for name, own in zip(contenders, times, strict=True):
        report(f"DDP step{name}", "Gloo", [own, on_gloo])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only see that it works")
    quick = parser.parse_args().quick
    torch.set_num_threads(1)
    dist.init_process_group("antiphon")
    gloo = dist.new_group(backend="gloo")
    world = antiphon.launch().world
    if WORLD.rank == 0:
        print(
            f"# {WORLD.size} ranks, torch {torch.__version__}. Median times in us, and the ratio."
        )
    for size in (
        [8] if quick else [8, 1 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 128 << 20]
    ):
        time_all_reduce(size, world, gloo, seconds=0 if quick else 0.4)
    time_beside_fake(seconds=0 if quick else 0.4)
    time_ddp(16 if quick else 2048, gloo, seconds=0 if quick else 4)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
