"""Times `antiphon.ps` beside the same server on `torch.distributed.rpc`, from one worker.

A server applies SGD to a table whose rows all exist. A call has 1,000 random rows of 32 floats, and
the worker waits for each. torch's server indexes a plain tensor, so it pays for no hash map.

The contenders run one after another, each with a new worker process and a new server process,
because TensorPipe's threads spin even while they are idle.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle
from multiprocessing.connection import Connection

import numpy as np
import torch
from torch.distributed import rpc

import antiphon
from antiphon import ps

KEYS_PER_CALL = 1000
WIDTH = 32
BATCHES = 512
WORKLOADS = {"pull": (True, False), "push": (False, True), "pull, then push": (True, True)}
TORCH_SETTINGS = {
    # torch's default spins on shared memory. With few cores, sockets can be faster than that.
    "shm": {"torch": {}, "torch, uv+cma": {"_transports": ["uv"], "_channels": ["cma"]}},
    "tcp": {"torch": {"_transports": ["uv"], "_channels": ["basic"]}},
}
FORK = multiprocessing.get_context("fork")

Rates = dict[str, float]
"""The rows a second of each workload."""


def measure(pull: Callable, push: Callable, rows: int, seconds: float) -> Rates:
    """The median of several rounds. It also checks that every push has been applied."""
    for keys in torch.arange(rows).split(10_000):
        pull(keys)  # Creates the rows.
    batches = torch.from_numpy(np.random.default_rng(0).integers(0, rows, (BATCHES, KEYS_PER_CALL)))
    next_batch = cycle(enumerate(batches)).__next__
    gradients, push_counts = torch.ones(KEYS_PER_CALL, WIDTH), [0] * BATCHES

    def run_round(pulls: bool, pushes: bool, length: float) -> float:
        steps, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < length or steps < 3:
            index, keys = next_batch()
            if pulls:
                pull(keys)
            if pushes:
                push(keys, gradients)
                push_counts[index] += 1
            steps += 1
        return steps * KEYS_PER_CALL / elapsed

    rounds = 7
    rates = {
        name: statistics.median(run_round(*calls, seconds / rounds) for _ in range(rounds))
        for name, calls in WORKLOADS.items()
    }
    expected = -np.bincount(batches.flatten(), np.repeat(push_counts, KEYS_PER_CALL))
    if not all(np.all(pull(keys).numpy() == expected[keys, None]) for keys in batches[:100]):
        raise RuntimeError("a row is wrong")
    return rates


def serve_by_antiphon(to_worker: Connection, transport: str) -> None:
    listener = antiphon.standalone(transport=transport).listen("127.0.0.1:0")
    server = ps.Server(listener, [ps.Table("rows", width=WIDTH, optimizer=ps.sgd(1))])
    to_worker.send(listener.address)
    server.ended().wait()


def time_antiphon(transport: str, rows: int, seconds: float) -> Rates:
    from_server, to_worker = FORK.Pipe(duplex=False)
    FORK.Process(target=serve_by_antiphon, args=(to_worker, transport), daemon=True).start()
    to_worker.close()
    with antiphon.standalone(transport=transport) as runtime:
        table = ps.connect(runtime, from_server.recv()).result().sparse("rows")
        return measure(
            lambda keys: table.pull(keys).result(),
            lambda keys, gradients: table.push(keys, gradients).wait(),
            rows,
            seconds,
        )


class TorchTable:
    """The state and the handlers of torch's server, whose handlers run on several threads."""

    values: torch.Tensor
    lock = threading.Lock()

    @staticmethod
    def pull(keys: torch.Tensor) -> torch.Tensor:
        with TorchTable.lock:
            return TorchTable.values.index_select(0, keys)

    @staticmethod
    def push(keys: torch.Tensor, gradients: torch.Tensor) -> None:
        with TorchTable.lock:
            TorchTable.values.index_add_(0, keys, gradients, alpha=-1)


def serve_by_torch(join: Callable, rows: int) -> None:
    TorchTable.values = torch.zeros(rows, WIDTH)
    join("server", rank=0)
    rpc.shutdown()  # It waits for the worker's.


def time_torch(settings: dict, rows: int, seconds: float) -> Rates:
    os.environ["TP_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    warnings.filterwarnings("ignore", module="torch")
    with tempfile.TemporaryDirectory() as directory:
        options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{directory}/id", **settings)
        join = partial(rpc.init_rpc, world_size=2, rpc_backend_options=options)
        server = FORK.Process(target=serve_by_torch, args=(join, rows), daemon=True)
        server.start()
        join("worker", rank=1)
        rates = measure(
            lambda keys: rpc.rpc_sync("server", TorchTable.pull, (keys,)),
            lambda keys, gradients: rpc.rpc_sync("server", TorchTable.push, (keys, gradients)),
            rows,
            seconds,
        )
        rpc.shutdown()
        server.join()
    return rates


def in_new_process(function: Callable[..., Rates], *arguments: object) -> Rates:
    with ProcessPoolExecutor(1, FORK) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transport", choices=TORCH_SETTINGS, default="shm", help="for both")
    parser.add_argument("--rows", type=int, default=1_000_000, help="the size of the table")
    parser.add_argument("--seconds", type=float, default=3, help="for each figure")
    parser.add_argument("--quick", action="store_true", help="only check that it works")
    arguments = parser.parse_args()
    size = (10_000, 0) if arguments.quick else (arguments.rows, arguments.seconds)
    torch.set_num_threads(1)

    own = in_new_process(time_antiphon, arguments.transport, *size)
    peers = {
        name: in_new_process(time_torch, settings, *size)
        for name, settings in TORCH_SETTINGS[arguments.transport].items()
    }
    columns = ["Antiphon", *peers, "ratio to best"]
    print(f"{'million rows a second':<22}" + "".join(f"{name:>15}" for name in columns))
    for workload, rate in own.items():
        theirs = [rates[workload] for rates in peers.values()]
        figures = [each / 1e6 for each in (rate, *theirs)] + [rate / max(theirs)]
        print(f"{workload:<22}" + "".join(f"{figure:>15.2f}" for figure in figures))


if __name__ == "__main__":
    main()
