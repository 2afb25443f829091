"""Times calls that all ranks of an MPI job make together."""

import statistics
import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
Step = Callable[[], object]


def median_times(contenders: list[Step], prepare: Step, check: Step, seconds: float) -> list[float]:
    """In microseconds, of the slowest rank. The contenders take turns."""
    rounds = 5 if seconds else 1
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for perform, own in zip(contenders, times, strict=True):
            time.sleep(0.005)  # Until the other contender's threads have fallen asleep.
            samples: list[float] = []
            end = time.perf_counter() + seconds / rounds
            while len(samples) < 3 or WORLD.bcast(time.perf_counter() < end):
                prepare()
                WORLD.Barrier()
                start = time.perf_counter()
                perform()
                samples.append(1e6 * (time.perf_counter() - start))
                WORLD.Barrier()
                check()
            own += samples[1:]
    return [statistics.median(np.max(WORLD.allgather(own), axis=0)) for own in times]
