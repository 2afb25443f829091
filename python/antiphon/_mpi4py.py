"""Takes a communicator from mpi4py, which may use another MPI library than this package."""

import re
import sys
from typing import Any

from . import _core
from ._errors import Error, describe, invalid_argument


def is_imported() -> bool:
    return "mpi4py.MPI" in sys.modules


def handle_of(comm: Any) -> int:
    """The Fortran handle of `comm`. MPI would end the process for a handle of another library."""
    mpi = sys.modules.get("mpi4py.MPI")
    build = dict(_core.build_info())
    own = build["MPI"]
    if "mpi" not in build["transports"]:
        raise Error("unsupported", "launch", "`comm` needs MPI, and this build has none")
    if mpi is None or not hasattr(comm, "py2f"):
        raise _bad_communicator(comm)
    theirs = " ".join(re.split(r"[,\n\0]", mpi.Get_library_version())[0].split())
    # Open MPI and MPICH have different ABIs. Most other libraries have one of those.
    is_same_kind = theirs.startswith("Open MPI") == own.startswith("Open MPI")
    if is_same_kind and (not mpi.Is_initialized() or mpi.Is_finalized()):
        raise invalid_argument("launch", "`comm` cannot be used before MPI_Init or after its end")
    if not is_same_kind or not _core.is_mpi_running():
        raise Error(
            "unsupported",
            "launch",
            f"`comm` belongs to mpi4py's MPI library, {theirs}, but Antiphon uses another, {own}; "
            "build both with the same one, or launch with `rank`, `world_size` and an address",
        )
    if not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise _bad_communicator(comm)
    return int(comm.py2f())


def _bad_communicator(comm: Any) -> Error:
    return invalid_argument(
        "launch", f"`comm` is {describe(comm)}; expected an intracommunicator of mpi4py, not null"
    )
