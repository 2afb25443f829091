"""A program for mpirun, in which mpi4py comes first or second."""

import sys

import numpy as np

import antiphon

runtime = antiphon.launch() if sys.argv[1] == "second" else None
from mpi4py import MPI  # noqa: E402

world = (runtime or antiphon.launch()).world
pending = world.all_reduce(np.ones(100_000))
assert MPI.COMM_WORLD.allreduce(1) == world.size == pending.result()[-1]

half = MPI.COMM_WORLD.Split(world.rank % 2, -world.rank)
own = antiphon.launch(comm=half).world
assert (own.rank, own.all_reduce(np.ones(1)).result()) == (half.rank, half.size)

try:
    antiphon.launch(comm=MPI.COMM_NULL)
except antiphon.InvalidArgumentError:
    pass
else:
    raise AssertionError("a null communicator was accepted")
