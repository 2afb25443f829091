"""Loads the compiled backend, and compiles it first if necessary."""

import importlib.util
import os
import subprocess
from pathlib import Path
from typing import Any

import torch

from . import _build


def _find() -> Path:
    installed = Path(__file__).with_name(_build.file_name())
    if installed.exists():
        return installed
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "antiphon"
    try:
        return _build.build(cache)
    except (OSError, subprocess.CalledProcessError) as error:
        raise ImportError(
            f"Antiphon's backend is not built for torch {torch.__version__}, and could not be "
            f"compiled into {cache}. With a C++20 compiler, in Antiphon's source folder, run: "
            "pip install scikit-build-core nanobind && pip install --no-build-isolation ."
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
