import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

PROGRAM = """
import sys, torch.distributed as dist
for backend in None, "antiphon", None:
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    print(dist.group.WORLD.name(), "antiphon" in sys.modules)
    dist.destroy_process_group()
"""


@pytest.mark.torch_from("2.14")
def test_torch_imports_the_package_only_when_its_backend_is_named(tmp_path):
    """The build tree is not installed, so this writes the metadata that pip would."""
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    ((group, entries),) = project["entry-points"].items()
    metadata = tmp_path / "antiphon-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: antiphon\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\nantiphon = {entries['antiphon']}\n")

    path = f"{tmp_path}:{os.environ['PYTHONPATH']}"
    variables = os.environ | {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], env=variables, text=True)
    before, named, after = output.splitlines()
    assert before.endswith(" False")
    assert named == "antiphon True"
    assert after == before.replace("False", "True")
