"""Every process of a job runs the same tests. ctest starts such jobs, on each transport."""

import contextlib
import gc
import socket
import subprocess
import sys
import textwrap

import pytest

import antiphon


@pytest.fixture(scope="session")
def runtime():
    with antiphon.launch(timeout=60) as launched:
        yield launched
        launched.world.barrier().wait()


@pytest.fixture
def world(runtime):
    """A new group, which the test may break."""
    yield runtime.world.duplicate().result()
    gc.collect(0)
    runtime.world.barrier().wait()


@pytest.fixture
def standalone():
    """Starts a runtime of one rank, and ends it with the test."""
    with contextlib.ExitStack() as runtimes:
        defaults = {"secret": "for tests", "network_interface": "lo", "log_level": "off"}
        yield lambda **own: runtimes.enter_context(antiphon.standalone(**(defaults | own)))


@pytest.fixture
def free_port():
    """A port that is bound but not listening: the library can use it, and nobody else gets it."""
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


@pytest.fixture
def start():
    """Starts a Python program, and ends it with the test."""
    processes = []

    def start_program(text, *arguments):
        command = [sys.executable, "-u", "-c", textwrap.dedent(text), *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen(command, text=True, **pipes))
        return processes[-1]

    yield start_program
    for process in processes:
        process.kill()
        process.communicate()
