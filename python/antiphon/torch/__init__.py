"""Importing this makes "antiphon" a backend of torch.distributed.

To give the callbacks of each future their own order of collectives, the import wraps
`Work.get_future`, the methods `then`, `add_done_callback` and `wait` of torch's futures, and the
registration of DDP's hooks. It also lifts torch's restriction of `monitored_barrier` to Gloo.

Under the launcher of Open MPI, MPICH or Intel MPI, the import sets LOCAL_RANK, and gives torch's
default rendezvous the rank, size, address and port. RANK and WORLD_SIZE stay unset.
"""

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
