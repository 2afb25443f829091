"""Importing this makes "antiphon" a backend of torch.distributed."""

import atexit as _atexit

from torch.distributed import Backend as _Backend

from . import _callbacks, _compatibility, _groups, _native, _views
from ._hooks import RegisteredHook, register_comm_hook

__all__ = ["RegisteredHook", "register_comm_hook"]

_Backend.register_backend(
    "antiphon", _groups.create_backend, extended_api=True, devices=["cpu", "cuda"]
)
_compatibility.allow_monitored_barrier()
_compatibility.allow_set_timeout()
_compatibility.allow_mpirun()
_callbacks.install()
_views.install()
# It runs before the package's own handler, whose shutdown wakes every thread that is in a wait.
_atexit.register(_native.backend.begin_exit)
