"""Measures each speed target, and prints the tables of docs/performance.md.

scripts/bench-targets builds the programs, and runs this.
"""

from __future__ import annotations

import argparse
import json
import math
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mpis import Mpi, installed_mpis

KIB, MIB = 1 << 10, 1 << 20
SMALL = (8, KIB)
LARGE = (64 * KIB, MIB, 16 * MIB, 128 * MIB)
ALL = SMALL + LARGE
MAIN_OPERATIONS = (
    "all_reduce",
    "reduce_scatter",
    "all_gather",
    "all_to_all",
    "broadcast",
    "send_recv",
    "server_recv",
)
OTHER_OPERATIONS = (
    "reduce",
    "scan",
    "exclusive_scan",
    "gather",
    "scatter",
    "all_to_all_counts",
    "all_reduce_coalesced",
    "all_reduce_custom",
    "batch_send_recv",
    "recv_message",
)
# One size for each power of two, each with an odd count of f32.
SWEEP = tuple(4 * (2**step | 1) for step in range(1, 26))
OVER_TCP = {
    "ANTIPHON_TRANSPORT": "tcp",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "tcp,self",
    "OMPI_MCA_btl_tcp_if_include": "lo",
}


@dataclass(frozen=True)
class Case:
    operation: str
    sizes: Sequence[int] = ALL
    ranks: int = 2
    options: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """One size of a case, beside the MPI that does best."""

    ratio: float
    microseconds: float
    mpi: str


class Bench:
    def __init__(self, runs: int, scratch: Path) -> None:
        self.mpis, self.runs, self.scratch = installed_mpis(), runs, scratch

    def results(self, case: Case) -> list[Result]:
        """The MPIs take turns. Each ratio is the median, over the runs, of a ratio within a run."""
        # MPICH and Intel MPI never yield a core, and the TCP targets name Open MPI.
        needs_open_mpi = case.ranks > 2 or bool(case.variables)
        mpis = [mpi for mpi in self.mpis if mpi.is_open_mpi or not needs_open_mpi]
        runs = [[self.rows(mpi, case) for mpi in mpis] for _ in range(self.runs)]

        def result(index: int, size: int) -> Result:
            rows = [run[index][size] for run in runs]
            return Result(
                statistics.median(row["mpi_blocking_us"] / row["time_us"] for row in rows),
                statistics.median(row["time_us"] for row in rows),
                mpis[index].name,
            )

        return [
            min((result(index, size) for index in range(len(mpis))), key=lambda each: each.ratio)
            for size in range(len(runs[0][0]))
        ]

    def ratios(self, case: Case) -> list[float]:
        return [result.ratio for result in self.results(case)]

    def time_ratios(self, case: Case, baseline: Case) -> list[float]:
        """Compares two of Antiphon's own cases, which take turns."""

        def times(each: Case) -> list[float]:
            return [row["time_us"] for row in self.rows(self.mpis[0], each, "--only", "antiphon")]

        return medians(
            [a / b for a, b in zip(times(case), times(baseline), strict=True)]
            for _ in range(self.runs)
        )

    def scenario(self, name: str, sizes: Sequence[int]) -> list[float]:
        options = ("--scenarios", name, "--sizes", ",".join(map(str, sizes)))
        return medians(
            [figure["value"] for figure in self.report(self.mpis[0], 2, options, {})["figures"]]
            for _ in range(self.runs)
        )

    def startup_overhead(self, ranks: int) -> tuple[float, float]:
        """The milliseconds, and the MiB for each rank, that it takes beyond MPI's own."""

        def cost(program: str) -> tuple[float, float]:
            start = time.perf_counter()
            kibibytes = int(self.mpis[0].run(ranks, program))
            return 1000 * (time.perf_counter() - start), kibibytes / KIB

        pairs = [(*cost("shortest-job"), *cost("shortest-mpi-job")) for _ in range(15)]
        duration, memory, mpi_duration, mpi_memory = medians(pairs)
        return duration - mpi_duration, memory - mpi_memory

    def rows(self, mpi: Mpi, case: Case, *more_options: str) -> list[dict[str, float]]:
        options = [*case.options, *more_options, "--against", "blocking", "--seconds", "0.05"]
        options += ["--ops", case.operation, "--sizes", ",".join(map(str, case.sizes))]
        return list(self.report(mpi, case.ranks, options, case.variables)["results"])

    def report(
        self, mpi: Mpi, ranks: int, options: Sequence[str], variables: Mapping[str, str]
    ) -> dict[str, Any]:
        file = self.scratch / "report.json"
        mpi.run(ranks, "antiphon-bench", *options, "--json", file, **variables)
        return dict(json.loads(file.read_text()))


def medians(runs: Iterable[Sequence[float]]) -> list[float]:
    return [statistics.median(values) for values in zip(*runs, strict=True)]


def size_text(size: int) -> str:
    for unit, name in (MIB, "MiB"), (KIB, "KiB"):
        if size >= unit:
            return f"{size // unit} {name}"
    return f"{size} B"


def three_digits(value: float) -> str:
    decimals = 2 - math.floor(math.log10(value))
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def print_row(*cells: str | float) -> None:
    texts = (cell if isinstance(cell, str) else f"{cell:.2f}" for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_main(bench: Bench) -> None:
    print_head("two ranks, shared memory", *map(size_text, ALL))
    table = {}
    for operation in MAIN_OPERATIONS:
        table[operation] = bench.results(Case(operation))
        print_row(f"`{operation}`", *(result.ratio for result in table[operation]))
    columns = list(zip(*table.values(), strict=True))
    means = [statistics.geometric_mean(result.ratio for result in column) for column in columns]
    print_row("geometric mean", *means)
    print_row("`all_reduce`, µs", *(three_digits(r.microseconds) for r in table["all_reduce"]))
    print_row("its fastest MPI", *(result.mpi for result in table["all_reduce"]))
    small, large = means[: len(SMALL)], means[len(SMALL) :]
    print(f"\nThe mean is {statistics.geometric_mean(small):.2f} for small sizes,", end=" ")
    print(f"and {statistics.geometric_mean(large):.2f} for large.")


def print_others(bench: Bench) -> None:
    sizes = ALL[:-1]
    print_head("", *map(size_text, sizes))
    print_row("`barrier`", *bench.ratios(Case("barrier")), *[""] * (len(sizes) - 1))
    blanks = [""] * (len(sizes) - len(SMALL))
    print_row("`server_stream`", *bench.ratios(Case("server_stream", SMALL)), *blanks)
    for operation in OTHER_OPERATIONS:
        print_row(f"`{operation}`", *bench.ratios(Case(operation, sizes)))


def print_oversubscribed(bench: Bench) -> None:
    print_head("all-reduce", *map(size_text, ALL))
    for ranks in 4, 8:
        print_row(f"{ranks} ranks", *bench.ratios(Case("all_reduce", ranks=ranks)))
    duration, memory = bench.startup_overhead(ranks=8)
    print(f"\nBeyond MPI's own, 8 ranks take {duration:.0f} ms, and {memory:.1f} MiB each.")


def print_tcp(bench: Bench) -> None:
    sizes = ALL[:-1]
    print_head("loopback TCP", *map(size_text, sizes))
    for operation in MAIN_OPERATIONS:
        print_row(f"`{operation}`", *bench.ratios(Case(operation, sizes, variables=OVER_TCP)))
    plain = Case("all_reduce", sizes, variables=OVER_TCP)
    encrypted = Case("all_reduce", sizes, variables={**OVER_TCP, "ANTIPHON_TLS": "1"})
    print_row("`all_reduce`, times as long with TLS", *bench.time_ratios(encrypted, plain))


def print_variants(bench: Bench) -> None:
    print_head("all-reduce", *map(size_text, LARGE))
    figures = bench.scenario("bare_loop", LARGE)
    print_row("a bare loop that only reads its peer's buffer, µs", *map(three_digits, figures[::4]))
    print_row("one that writes that buffer too: times as long", *figures[1::4])
    print_row("Antiphon on heap buffers: times as long", *figures[2::4])
    print_row("Antiphon on `allocate`d buffers: times as long", *figures[3::4])
    print_head("all-reduce: times as long as f32 on shared memory", *map(size_text, LARGE))
    plain = Case("all_reduce", LARGE)
    for title, case in {
        "f16": Case("all_reduce", LARGE, options=("--type", "f16")),
        "bf16": Case("all_reduce", LARGE, options=("--type", "bf16")),
        "over MPI links": Case("all_reduce", LARGE, variables={"ANTIPHON_TRANSPORT": "mpi"}),
    }.items():
        print_row(title, *bench.time_ratios(case, plain))


def print_groups(bench: Bench) -> None:
    """Compares ratios to MPI rather than times, since the machine's speed changes between runs."""
    sizes = (8, KIB, 8 * KIB, 32 * KIB, 64 * KIB, MIB, 16 * MIB)
    cases = {
        "an odd count, misaligned": Case(
            "all_reduce", [size + 4 for size in sizes], options=("--offset", "1")
        ),
        "a new group": Case("all_reduce", sizes, options=("--group", "duplicate")),
        "a key": Case("all_reduce", sizes, options=("--group", "key")),
    }

    def relative_times(case: Case) -> list[float]:
        return [row["time_us"] / row["mpi_blocking_us"] for row in bench.rows(bench.mpis[0], case)]

    def slowdowns(case: Case) -> list[float]:
        plain = relative_times(Case("all_reduce", sizes))
        return [a / b for a, b in zip(relative_times(case), plain, strict=True)]

    print_head("all-reduce: times as long", *map(size_text, sizes))
    for title, case in cases.items():
        print_row(title, *medians(slowdowns(case) for _ in range(bench.runs)))


def plot_sweep(bench: Bench, file: Path) -> None:
    ratios = bench.ratios(Case("all_reduce", SWEEP, options=("--offset", "1")))
    table = bench.scratch / "sweep"
    table.write_text("".join(f"{a} {b}\n" for a, b in zip(SWEEP, ratios, strict=True)))
    subprocess.run(
        ["gnuplot", "-c", Path(__file__).with_name("speed.gnuplot"), table, file], check=True
    )
    print(f"\nThe plot is in {file}:", ", ".join(f"{ratio:.2f}" for ratio in ratios))


def main() -> None:
    tables = {
        "main": print_main,
        "others": print_others,
        "oversubscribed": print_oversubscribed,
        "tcp": print_tcp,
        "variants": print_variants,
        "groups": print_groups,
        "sweep": lambda bench: plot_sweep(bench, options.plot),
    }
    parser = argparse.ArgumentParser(prog="scripts/bench-targets", description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--plot", type=Path, default=Path("build/speed.svg"))
    options = parser.parse_args()
    if unknown := set(options.tables) - set(tables):
        parser.error(f"there is no table {min(unknown)}; the tables are {', '.join(tables)}")
    if options.runs < 1:
        parser.error(f"--runs is {options.runs}; expected a positive number")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.runs, Path(scratch))
        for name in options.tables or tables:
            tables[name](bench)


if __name__ == "__main__":
    main()
