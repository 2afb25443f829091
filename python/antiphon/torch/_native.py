"""Loads the compiled backend, and compiles it first if necessary."""

import importlib.util
import os
import subprocess
from pathlib import Path
from typing import Any

import torch

from . import _build


def _find() -> Path:
    folder = Path(torch.__file__).parent
    installed = Path(__file__).with_name(_build.file_name(folder))
    if installed.exists():
        return installed
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "antiphon"
    try:
        return _build.build(cache, folder)
    except (OSError, subprocess.CalledProcessError) as error:
        prebuilt = sorted(each.name.split("-")[1] for each in installed.parent.glob("_backend-*-*"))
        alternative = f", or install torch {' or '.join(prebuilt)} from PyPI" if prebuilt else ""
        raise ImportError(
            f"Antiphon's backend is not prebuilt for torch {torch.__version__}, and could not be "
            f"compiled into {cache}. Install a C++20 compiler (`c++`, or name it in CXX) and "
            f"Python's headers{alternative}."
        ) from error


def load() -> Any:
    if not torch.distributed.is_available() or not torch.compiled_with_cxx11_abi():
        raise ImportError("Antiphon's backend needs torch.distributed, of torch 2.7 or later")
    spec = importlib.util.spec_from_file_location("antiphon.torch._backend", _find())
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


backend = load()
