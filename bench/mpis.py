"""The MPIs that Antiphon is measured against, and how to start a program under each.

scripts/bench-targets installs them, and builds the programs.
"""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

PREFIXES = Path("build/mpis").resolve()
# Each family of MPIs has one binary interface, so one build serves all of its members.
OPEN_MPI_PROGRAMS = Path("build/release/bin")
MPICH_PROGRAMS = Path("build/release-mpich/bin")


@dataclass(frozen=True)
class Mpi:
    name: str
    launcher: Sequence[str | Path]
    programs: Path
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_open_mpi(self) -> bool:
        return self.programs == OPEN_MPI_PROGRAMS

    def run(self, ranks: int, program: str, *arguments: str | Path, **variables: str) -> str:
        """Runs a program with these environment variables, and returns its output."""
        command = [*self.launcher, "-n", str(ranks)]
        if ranks > len(os.sched_getaffinity(0)):
            command.append("--oversubscribe")
        # Only the ranks get the variables: a launcher has its own libraries.
        command += ["env", *(f"{k}={v}" for k, v in {**self.environment, **variables}.items())]
        command += [self.programs / program, *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def installed_mpis() -> list[Mpi]:
    """Debian's Open MPI first. All of them bind each of two ranks to a core."""
    # Open MPI's TCP is not used by default, but it fills the screen with warnings.
    no_tcp = {"OMPI_MCA_btl": "^tcp"}
    mpis = [
        Mpi("Open MPI 4.1", ["mpirun", "--allow-run-as-root"], OPEN_MPI_PROGRAMS, no_tcp),
        Mpi(
            "Open MPI 5.0",
            [PREFIXES / "openmpi/bin/mpirun", "--allow-run-as-root"],
            OPEN_MPI_PROGRAMS,
            {**no_tcp, "LD_LIBRARY_PATH": str(PREFIXES / "openmpi/lib")},
        ),
        Mpi("MPICH", [PREFIXES / "mpich/bin/mpiexec", "-bind-to", "core"], MPICH_PROGRAMS),
    ]
    if (intel := PREFIXES / "impi-rt").exists():  # It is made only for x86-64.
        environment = {"LD_LIBRARY_PATH": str(intel / "lib"), "I_MPI_FABRICS": "shm"}
        mpis.append(Mpi("Intel MPI", [intel / "bin/mpiexec"], MPICH_PROGRAMS, environment))
    return mpis
