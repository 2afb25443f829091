"""Draws the manual's timeline, from the trace of a job in which one rank is late.

python bench/plot_timeline.py docs/timeline.svg     needs antiphon and matplotlib
"""

import json
import socket
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy

import antiphon

RANKS, STEPS = 4, 5
LATE_RANK, LATE_STEP = 2, 2


def train(port: int, folder: str, rank: int) -> None:
    with antiphon.launch(
        rank=rank,
        world_size=RANKS,
        master_address="127.0.0.1",
        master_port=port,
        trace_directory=folder,
    ) as runtime:
        gradients = numpy.ones(2**21, numpy.float32)
        for step in range(STEPS):
            time.sleep(0.2 if (rank, step) == (LATE_RANK, LATE_STEP) else 0.05)
            runtime.world.all_reduce(gradients).wait()


def read_slices(file: Path) -> list[tuple[float, float]]:
    """The start and the end of each operation, in milliseconds."""
    times = [event["ts"] / 1000 for event in json.loads(file.read_text()) if "ts" in event]
    return list(zip(times[::2], times[1::2], strict=True))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        with ThreadPoolExecutor(RANKS) as pool:
            list(pool.map(partial(train, reservation.getsockname()[1], folder), range(RANKS)))
        slices = [read_slices(file) for file in sorted(Path(folder).iterdir())]

    origin = min(own[0][0] for own in slices)
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 2.4), layout="constrained")
    for rank, own in enumerate(slices):
        axes.broken_barh([(start - origin, end - start) for start, end in own], (rank - 0.35, 0.7))
    late = slices[LATE_RANK][LATE_STEP][0] - origin
    axes.text(late - 4, LATE_RANK, "calls late \N{RIGHTWARDS ARROW}", ha="right", va="center")
    axes.set_yticks(range(RANKS), [f"rank {rank}" for rank in range(RANKS)])
    axes.invert_yaxis()
    axes.set_xlabel("milliseconds; each bar is one all_reduce")
    figure.savefig(sys.argv[1], metadata={"Date": None})


if __name__ == "__main__":
    main()
