import re
import subprocess
import sys
from pathlib import Path

import pytest

RECIPES = Path(__file__).parents[3] / "examples/pytorch"
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]


@pytest.fixture
def run_recipe():
    """Runs a recipe on two ranks, and returns the text of its line "result: "."""

    def run(name, *arguments, starts_itself=False):
        launcher = [] if starts_itself else [*TORCHRUN, "--nproc-per-node", "2"]
        command = [sys.executable, *launcher, RECIPES / f"{name}.py", *arguments]
        # Gloo's threads sometimes abort a process as Python exits, after the result is out.
        must_succeed = "gloo" not in arguments
        output = subprocess.run(
            command, stdout=subprocess.PIPE, text=True, timeout=1200, check=must_succeed
        ).stdout
        print(name, *arguments, *re.findall(r"^(?:result|speed): .*", output, re.MULTILINE))
        (result,) = re.findall(r"^result: (.*)", output, re.MULTILINE)
        return result

    return run
