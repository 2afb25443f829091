"""Lets the library find NCCL and cuBLAS in pip's `nvidia-*` packages. It loads neither."""

import importlib.util
from pathlib import Path

from . import _core


def add_folders_of_pip_packages() -> None:
    spec = importlib.util.find_spec("nvidia")
    for root in (spec and spec.submodule_search_locations) or []:
        for folder in sorted(Path(root).glob("*/lib")):
            _core.add_library_folder(str(folder))
