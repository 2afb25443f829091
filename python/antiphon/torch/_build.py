"""Compiles the backend against the torch that is installed.

Run as a script with the path of libantiphon, it builds the backend into the package's folder.
"""

import fcntl
import hashlib
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch

_HERE = Path(__file__).parent
_PACKAGE = _HERE.parent
_SOURCES = sorted([*(_HERE / "src").iterdir(), *(_PACKAGE / "common").iterdir()])


def file_name() -> str:
    """The module's file name, which is unique to the torch, the Python and the sources."""
    digest = hashlib.sha256(
        f"{torch.__version__} {torch.__config__.show().splitlines()[:3]}".encode()
    )
    for path in _SOURCES + sorted((_PACKAGE / "include").resolve().rglob("*.hpp")):
        digest.update(path.read_bytes())
    return f"_backend-{digest.hexdigest()[:16]}{sysconfig.get_config_var('EXT_SUFFIX')}"


def compiler_options() -> list[str]:
    from torch.utils import cpp_extension

    options = ["-std=c++20", f"-I{_PACKAGE / 'include'}"]
    options.append(f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}")
    for folder in [*cpp_extension.include_paths(), sysconfig.get_path("include")]:
        options += ["-isystem", folder]
    # Before torch 2.9, pybind11 shares types only between modules that agree in these.
    for name in "COMPILER_TYPE", "STDLIB", "BUILD_ABI":
        if value := getattr(torch._C, f"_PYBIND11_{name}", None):
            options.append(f'-DPYBIND11_{name}="{value}"')
    return options


def build(folder: Path, library: Path = _PACKAGE / "libantiphon.so") -> Path:
    """Compiles the module into `folder` unless it is there. Several ranks may call it at once."""
    folder.mkdir(parents=True, exist_ok=True)
    module = folder / file_name()
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        if not module.exists():
            print(f"antiphon: compiling the backend for torch {torch.__version__}", file=sys.stderr)
            _compile(module.with_suffix(".partial"), library).rename(module)
    finally:
        os.close(handle)
    return module


def _compile(output: Path, library: Path) -> Path:
    # One translation unit, since torch's headers take most of the time. The module needs no rpath,
    # because its libraries are loaded before it.
    unit = "".join(f'#include "{path}"\n' for path in _SOURCES if path.suffix == ".cpp")
    command = shlex.split(os.environ.get("CXX", "c++")) + compiler_options()
    command += ["-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden", "-o", str(output)]
    command += ["-x", "c++", "-", "-x", "none", str(library)]
    command += [
        f"-L{Path(torch.__file__).parent / 'lib'}",
        "-lc10",
        "-ltorch_cpu",
        "-ltorch_python",
    ]
    subprocess.run(command, input=unit, text=True, check=True)
    return output


if __name__ == "__main__":
    built = build(_HERE, Path(sys.argv[1]))
    for stale in set(_HERE.glob("_backend-*")) - {built}:
        stale.unlink()
