"""Times the changes of an elastic job, beside torchft on Gloo. It starts its own processes.

docs/performance.md has the method.
"""

import argparse
import contextlib
import ctypes
import importlib.util
import itertools
import multiprocessing
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

import numpy as np

import antiphon

GRADIENT_FLOATS = 200_000  # As in the Fashion-MNIST example.
SPAWN = multiprocessing.get_context("spawn")


class Progress(ctypes.Structure):
    """What one process and the benchmark tell each other, in shared memory."""

    _fields_ = (
        ("has_imported", ctypes.c_bool),
        ("may_start", ctypes.c_bool),
        ("must_die", ctypes.c_bool),
        ("size", ctypes.c_int),  # Of the last step's group.
        ("steps", ctypes.c_int),  # With that size.
        ("committed_at", ctypes.c_double),
        ("longest_step", ctypes.c_double),  # Since the benchmark last set it to 0.
    )

    def await_start(self) -> None:
        self.has_imported = True
        wait_until(lambda: self.may_start)

    def commit(self, size: int) -> None:
        # Between steps, since a kill inside Gloo's all-reduce can hold a survivor for its timeout.
        if self.must_die:
            os.kill(os.getpid(), signal.SIGKILL)
        now = time.monotonic()
        self.steps = self.steps + 1 if size == self.size else 0
        self.longest_step = max(self.longest_step, now - self.committed_at)
        self.size, self.committed_at = size, now


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the job makes no progress")
        time.sleep(0.02)


def standalone() -> antiphon.Runtime:
    return antiphon.standalone(network_interface="lo", log_level="off", timeout=120)


def train_with_antiphon(progress: Progress, address: Any, index: int) -> NoReturn:
    progress.await_start()
    runtime = standalone()
    if index == 0:
        listener = runtime.listen("127.0.0.1:0")
        address.value = listener.address.encode()
    group = runtime.join_job(address.value.decode()).result() if index else runtime.world
    gradient = np.zeros(GRADIENT_FLOATS, "float32")
    state = [np.zeros(1)]
    step = antiphon.sync_state(group, state, 0).result()
    while True:
        try:
            ok = group.all_reduce(gradient).wait()
        except antiphon.Error:
            ok = False
        decision = group.agree(ok).result()
        if decision.ok:
            step += 1
            progress.commit(group.size)
        if decision.should_regroup:
            group = group.regroup().result().group
            step = antiphon.sync_state(group, state, step).result()


def silence_torchft() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def run_lighthouse(address: Any, join_timeout_ms: int) -> None:
    silence_torchft()
    from torchft.coordination import LighthouseServer

    server = LighthouseServer("127.0.0.1:0", min_replicas=1, join_timeout_ms=join_timeout_ms)
    address.value = f"http://127.0.0.1:{server.address().rpartition(':')[2]}".encode()
    signal.pause()


def train_with_torchft(progress: Progress, address: Any, index: int) -> NoReturn:
    silence_torchft()
    import torch
    import torchft

    progress.await_start()
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    state = {"weights": torch.zeros(1)}
    manager = torchft.Manager(
        pg=torchft.ProcessGroupGloo(),
        load_state_dict=state.update,
        state_dict=lambda: state,
        min_replica_size=1,
        replica_id=str(index),
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        lighthouse_addr=address.value.decode(),
        hostname="127.0.0.1",
    )
    gradient = torch.zeros(GRADIENT_FLOATS)
    while True:
        manager.start_quorum()
        manager.allreduce(gradient).wait()
        if manager.should_commit():
            progress.commit(manager.num_participants())


@contextlib.contextmanager
def processes() -> Iterator[Callable[..., BaseProcess]]:
    started: list[BaseProcess] = []

    def start(function: Callable[..., object], *arguments: object) -> BaseProcess:
        started.append(SPAWN.Process(target=function, args=arguments))
        started[-1].start()
        return started[-1]

    try:
        yield start
    finally:
        for process in started:
            process.kill()
            process.join()


def time_pauses(train: Callable[..., object], address: Any, rounds: int) -> list[float]:
    """The median pause in ms after a kill, and for a newcomer, in a job of four."""
    indices = itertools.count()
    members: list[Progress] = []
    kills, joins = [], []

    def pause_for(changed: Progress, flag: str, older: list[Progress]) -> float:
        """The longest step of the `older` members, until all have made ten with the new size."""
        for each in older:
            each.longest_step = 0
        setattr(changed, flag, True)
        wait_until(lambda: all(each.size == len(members) and each.steps >= 10 for each in members))
        return max((each.longest_step for each in older), default=0)

    with processes() as start:

        def add() -> float:
            members.append(newcomer := SPAWN.RawValue(Progress))
            start(train, newcomer, address, next(indices))
            wait_until(lambda: newcomer.has_imported)
            return pause_for(newcomer, "may_start", members[:-1])

        for _ in range(4):
            add()
        for _ in range(rounds):
            kills.append(pause_for(members.pop(), "must_die", members))
            joins.append(add())
    return [1e3 * statistics.median(kills), 1e3 * statistics.median(joins)]


def time_torchft(join_timeout_ms: int, rounds: int) -> list[float]:
    address = SPAWN.RawArray("c", 100)
    with processes() as start:
        start(run_lighthouse, address, join_timeout_ms)
        wait_until(lambda: bool(address.value))
        return time_pauses(train_with_torchft, address, rounds)


def run_job(size: int, body: Callable[[antiphon.Group, bool], list[float]], quick: bool) -> Any:
    """Runs `body` on a job of `size`, whose rank 0 is this process, and returns its result."""
    with processes() as start, standalone() as runtime, runtime.listen("127.0.0.1:0") as listener:
        for _ in range(size - 1):
            start(join_and_run, listener.address, body, quick)
        return body(runtime.world.regroup(min_size=size).result().group, quick)


def join_and_run(address: str, body: Callable[[antiphon.Group, bool], object], quick: bool) -> None:
    body(standalone().join_job(address).result(), quick)


def timed(group: antiphon.Group, work: Callable[[], object]) -> float:
    """In ms, of the slowest rank."""
    group.barrier().wait()
    start = time.perf_counter()
    work()
    return float(
        group.all_reduce(np.array([1e3 * (time.perf_counter() - start)]), "max").result()[0]
    )


def time_state(group: antiphon.Group, quick: bool) -> list[float]:
    """The time of `sync_state` for the last rank, and of a plain send of the same state."""
    state = np.ones((1 if quick else 256) << 20, "uint8")
    last = group.size - 1

    def send() -> None:
        if group.rank in (0, last):
            (group.recv(state, 0) if group.rank else group.send(state, last)).wait()

    def sync() -> None:
        antiphon.sync_state(group, [state], int(group.rank != last)).wait()

    times: list[list[float]] = [[], []]
    for _ in range(1 if quick else 9):
        for work, own in zip((sync, send), times, strict=True):
            state[:] = group.rank != last
            own.append(timed(group, work))
            assert state.all()
    return [statistics.median(own) for own in times]


def time_steps(group: antiphon.Group, quick: bool) -> list[float]:
    """The time of a step with `agree`, and without. A step is a layer's two matrix products."""
    weights, images = np.ones((784, 256), "float32"), np.ones((100, 784), "float32")
    steps = 2 if quick else 20

    def train(agrees: bool) -> None:
        for _ in range(steps):
            ok = group.all_reduce(images.T @ (images @ weights), "avg").wait()
            assert not agrees or group.agree(ok).result().ok

    pairs = [
        (timed(group, lambda: train(True)), timed(group, lambda: train(False)))
        for _ in range(1 if quick else 150)
    ]
    without = statistics.median(pair[1] for pair in pairs) / steps
    return [without * statistics.median(first / second for first, second in pairs), without]


def report(what: str, own: float, other: float | None, peer: str) -> None:
    compared = f"{other:10.3f} ms {peer}, ratio {own / other:.4g}" if other else ""
    print(f"{what:36} {own:8.3f} ms {compared}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    quick = parser.parse_args().quick
    os.environ["ANTIPHON_SECRET"] = os.urandom(16).hex()

    pauses = time_pauses(train_with_antiphon, SPAWN.RawArray("c", 100), 1 if quick else 15)
    peers: dict[str, list[float] | list[None]] = {"": [None, None]}
    if importlib.util.find_spec("torchft") is not None:
        # 60 s is the default of the program torchft_lighthouse, and 100 ms that of the class.
        peers = {
            f"with torchft, join timeout {milliseconds} ms": time_torchft(milliseconds, 3)
            for milliseconds in (60_000, 100)
        }
    for index, what in enumerate(["pause after a kill, 4 ranks", "pause for a newcomer, 4 ranks"]):
        for peer, theirs in peers.items():
            report(what, pauses[index], theirs[index], peer)
    for size in (4, 2):
        report(f"state to a newcomer, {size} ranks", *run_job(size, time_state, quick), "to send")
    size = min(4, len(os.sched_getaffinity(0)))
    report(f"step with agree, {size} ranks", *run_job(size, time_steps, quick), "without")


if __name__ == "__main__":
    main()
