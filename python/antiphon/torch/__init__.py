"""Importing this makes "antiphon" a backend of torch.distributed."""

import atexit as _atexit

from . import _callbacks, _compatibility, _groups, _native, _views
from ._groups import get_runtime
from ._hooks import RegisteredHook, register_comm_hook

__all__ = ["RegisteredHook", "get_runtime", "register_comm_hook"]

_groups.register_backend()
_compatibility.show_backend_name()
_compatibility.allow_monitored_barrier()
_compatibility.allow_set_timeout()
_compatibility.allow_mpirun()
_callbacks.install()
_views.install()
# It runs before the package's own handler, whose shutdown wakes every thread that is in a wait.
_atexit.register(_native.backend.begin_exit)
