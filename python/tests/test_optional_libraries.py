"""The package works without MPI and CUDA's libraries, and loads each only when it is needed."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

from antiphon import _core, _cuda_libraries

HELLO = Path(__file__).parents[2] / "examples/hello.py"
OUTPUTS = ["2 ranks, whose numbers add up to 1\n", ""]


def start_hello(variables, **options):
    command = [sys.executable, HELLO]
    return subprocess.Popen(
        command, env=os.environ | variables, stdout=subprocess.PIPE, text=True, **options
    )


def test_a_job_without_mpirun_loads_neither_mpi_nor_cuda(start):
    text = """
        import antiphon
        antiphon.launch().world.barrier().wait()
        print(antiphon.build_info(), open("/proc/self/maps").read())
    """
    output, _ = start(text).communicate()
    assert "libantiphon" in output
    assert not re.search("libmpi|libcuda|libnccl|libcublas", output)


def test_the_library_is_told_the_folders_of_pips_nvidia_packages(tmp_path, monkeypatch):
    expected, added = [tmp_path / "nvidia" / name / "lib" for name in ("cu13", "nccl")], []
    for folder in expected:
        folder.mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)
    monkeypatch.setattr(_core, "add_library_folder", added.append)
    _cuda_libraries.add_folders_of_pip_packages()
    assert added[:2] == [str(folder) for folder in expected]


def test_ranks_of_a_newer_open_mpis_launcher_meet_without_mpi():
    variables = {"OMPI_VERSION": "99.0.0", "PMIX_NAMESPACE": f"test-{os.getpid()}"}
    variables |= {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}
    ranks = [start_hello(variables | {"OMPI_COMM_WORLD_RANK": rank}) for rank in "01"]
    assert [each.communicate()[0] for each in ranks] == OUTPUTS


def test_ranks_of_mpichs_launcher_on_one_host_need_no_address():
    """Like that launcher, this gives each rank a socket. scripts/test-wheel runs the real one."""
    ranks = []
    for rank in range(2):
        own, theirs = socket.socketpair()
        variables = {"PMI_RANK": str(rank), "PMI_SIZE": "2", "MPI_LOCALNRANKS": "2"}
        with own, theirs:
            variables["PMI_FD"] = str(theirs.fileno())
            ranks.append(start_hello(variables, pass_fds=[theirs.fileno()]))
    assert [each.communicate()[0] for each in ranks] == OUTPUTS
