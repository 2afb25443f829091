"""Times an all-reduce by Antiphon, Open MPI and Gloo, and checks Antiphon's bits.

scripts/bench-hosts runs it under mpirun. docs/performance.md has the method.
"""

import numpy as np
import torch
import torch.distributed as dist
from mpi4py import MPI
from timing import WORLD, median_times

import antiphon.torch


def pairwise_tree(values: list[np.ndarray]) -> np.ndarray:
    """The sum in Antiphon's order, of a number of values that is a power of two."""
    half = len(values) // 2
    return pairwise_tree(values[:half]) + pairwise_tree(values[half:]) if half else values[0]


def time_all_reduce(size: int, gloo: dist.ProcessGroup) -> list[float]:
    generators = [np.random.default_rng(rank) for rank in range(WORLD.size)]
    inputs = [each.standard_normal(size // 4, np.float32) for each in generators]
    expected, data = pairwise_tree(inputs), inputs[WORLD.rank].copy()
    tensor = torch.from_numpy(data)

    dist.all_reduce(tensor)
    if data.tobytes() != expected.tobytes():
        raise RuntimeError("Antiphon's bits differ from those of the pairwise tree")

    def check() -> None:
        if np.abs(data - expected).max() > 1e-4:
            raise RuntimeError("a sum is wrong")

    contenders = [
        lambda: dist.all_reduce(tensor),
        lambda: WORLD.Allreduce(MPI.IN_PLACE, data),
        lambda: dist.all_reduce(tensor, group=gloo),
    ]
    return median_times(contenders, lambda: np.copyto(data, inputs[WORLD.rank]), check, seconds=1)


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("antiphon")
    gloo = dist.new_group(backend="gloo")
    if WORLD.rank == 0:
        runtime = antiphon.torch.get_runtime()
        print("# rank 0's links:", *(runtime.transport_to(rank) for rank in range(WORLD.size)))
        print(f"{'bytes':>10}{'Antiphon, ms':>14}{'Open MPI':>10}{'Gloo':>10}")
    for size in 1 << 10, 64 << 10, 256 << 10, 1 << 20, 8 << 20:
        own, *others = time_all_reduce(size, gloo)
        if WORLD.rank == 0:
            ratios = "".join(f"{each / own:>9.2f}x" for each in others)
            print(f"{size:>10}{own / 1000:>14.2f}{ratios}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
