"""Compiles the backend against one torch.

As a script, it builds into the package's folder: `_build.py LIBANTIPHON [TORCH_FOLDER...]`. Without
a folder it takes the torch that is installed. From 2.9, a folder may be an unzipped wheel's.
"""

import fcntl
import hashlib
import importlib.util
import os
import runpy
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

_HERE = Path(__file__).parent
_PACKAGE = _HERE.parent
_SOURCES = sorted([*(_HERE / "src").iterdir(), *(_PACKAGE / "common").iterdir()])


def installed_torch() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise ImportError("torch is not installed")
    return Path(spec.origin).parent


def _version_of(torch: Path) -> dict[str, str]:
    return runpy.run_path(str(torch / "version.py"))


def file_name(torch: Path) -> str:
    """The module's file name, which is unique to the torch, the Python and the sources.

    The official builds of one commit, such as 2.16.0+cpu and 2.16.0+cu132, share an ABI.
    """
    version = _version_of(torch)
    release = version["__version__"].partition("+")[0]
    digest = hashlib.sha256(version["git_version"].encode())
    for path in _SOURCES + sorted((_PACKAGE / "include").resolve().rglob("*.hpp")):
        digest.update(path.read_bytes())
    return f"_backend-{release}-{digest.hexdigest()[:16]}{sysconfig.get_config_var('EXT_SUFFIX')}"


def compiler_options(torch: Path) -> list[str]:
    # conda has torch's headers in the environment's own folder.
    is_wheel = (torch / "include/torch/csrc").exists()
    root = (torch if is_wheel else Path(sys.prefix)) / "include"
    options = ["-std=c++20", f"-I{_PACKAGE / 'include'}"]
    for folder in root, root / "torch/csrc/api/include", sysconfig.get_path("include"):
        options += ["-isystem", str(folder)]
    return options


def build(folder: Path, torch: Path, library: Path = _PACKAGE / "libantiphon.so") -> Path:
    """Compiles the module into `folder` unless it is there. Several ranks may call it at once."""
    folder.mkdir(parents=True, exist_ok=True)
    module = folder / file_name(torch)
    handle = os.open(folder, os.O_RDONLY)
    try:
        # On NFS the lock holds only within a host, so each process has its own temporary file.
        fcntl.flock(handle, fcntl.LOCK_EX)
        if not module.exists():
            print(f"antiphon: compiling the backend for the torch in {torch}", file=sys.stderr)
            partial = module.with_suffix(f".{os.urandom(4).hex()}.partial")
            _compile(partial, torch, library)
            partial.rename(module)
    finally:
        os.close(handle)
    return module


def _pybind11_options(torch: Path) -> list[str]:
    """Before torch 2.9, pybind11 shares types only between modules that agree in these macros."""
    if not _version_of(torch)["__version__"].startswith(("2.7.", "2.8.")):
        return []
    core = importlib.import_module("torch")._C
    names = [f"PYBIND11_{name}" for name in ("COMPILER_TYPE", "STDLIB", "BUILD_ABI")]
    values = {name: getattr(core, f"_{name}", None) for name in names}
    return [f'-D{name}="{value}"' for name, value in values.items() if value]


def _compile(output: Path, torch: Path, library: Path) -> None:
    # One translation unit, since torch's headers take most of the time. The module needs no rpath,
    # because its libraries are loaded before it.
    unit = "".join(f'#include "{path}"\n' for path in _SOURCES if path.suffix == ".cpp")
    command = shlex.split(os.environ.get("CXX", "c++")) + compiler_options(torch)
    command += _pybind11_options(torch)
    command += ["-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden", "-o", str(output)]
    command += ["-x", "c++", "-", "-x", "none", str(library)]
    command += [f"-L{torch / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    subprocess.run(command, input=unit, text=True, check=True)


if __name__ == "__main__":
    folders = [Path(each) for each in sys.argv[2:]] or [installed_torch()]
    built = {build(_HERE, folder, Path(sys.argv[1])) for folder in folders}
    for stale in set(_HERE.glob("_backend-*")) - built:
        stale.unlink()
