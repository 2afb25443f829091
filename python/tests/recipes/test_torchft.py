"""The recipe for torchft. scripts/test-recipes runs this in a network namespace of its own."""

import os
import signal
import subprocess
import sys

import pytest
from conftest import RECIPES
from torch.distributed import TCPStore
from torchft.coordination import LighthouseServer


@pytest.fixture
def start_replica():
    lighthouse = LighthouseServer(bind="127.0.0.1:0", min_replicas=2, heartbeat_timeout_ms=2000)
    started = []

    def start(name, backend="antiphon"):
        store = TCPStore("127.0.0.1", 0, is_master=True)  # As torchrun would.
        variables = {"RANK": "0", "WORLD_SIZE": "1", "TORCHFT_LIGHTHOUSE": lighthouse.address()}
        variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port)}
        command = [sys.executable, RECIPES / "with_torchft.py", name, backend]
        replica = subprocess.Popen(
            command, env=os.environ | variables, stdout=subprocess.PIPE, text=True
        )
        started.append((replica, store))
        return replica

    yield start
    for replica, _ in started:
        replica.kill()
        replica.wait()
    lighthouse.shutdown()


def common_result(*replicas):
    (result,) = {each.communicate(timeout=600)[0].splitlines()[-1] for each in replicas}
    assert [each.returncode for each in replicas] == [0] * len(replicas)
    assert float(result.removeprefix("result: loss ")) < 0.1
    return result


def await_steps(replica, count):
    for _ in range(count):
        assert replica.stdout.readline().startswith("step ")


def test_it_learns_exactly_as_on_gloo(start_replica):
    results = [
        common_result(start_replica("a", backend), start_replica("b", backend))
        for backend in ("antiphon", "gloo")
    ]
    assert results[0] == results[1]


def test_a_killed_replica_is_replaced_by_one_that_catches_up(start_replica):
    first, second = start_replica("a"), start_replica("b")
    await_steps(first, 5)
    first.kill()
    assert first.wait() == -signal.SIGKILL
    replacement = start_replica("c")
    assert int(replacement.stdout.readline().split()[1].rstrip(",")) >= 3
    common_result(second, replacement)
