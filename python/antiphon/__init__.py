"""Asynchronous collective communication.

    world = antiphon.launch().world
    world.all_reduce(array).wait()

The backend for torch.distributed is in `antiphon.torch`.
"""

from . import _cuda_libraries, ps, rpc
from ._core import NO_RANK, cuda_device_count
from ._errors import (
    AbortedError,
    CancelledError,
    Error,
    InvalidArgumentError,
    MismatchError,
    PeerError,
    PeerLeftError,
    PeerLostError,
    ShutdownError,
    TimeoutError,
)
from ._future import Future
from ._group import Decision, Group, LostRank, RegroupResult, sync_state
from ._messages import ANY_SOURCE, ANY_TAG, Batch, Envelope, Message, MessageStream, Status
from ._metrics import Metrics
from ._reduce_op import RedOpType, ReduceOp
from ._reducer import GradBucket, GradientReducer, StepSummary
from ._runtime import (
    Counters,
    Listener,
    OperationRecord,
    Runtime,
    Store,
    build_info,
    launch,
    standalone,
)

__version__ = build_info()["version"]
_cuda_libraries.add_folders_of_pip_packages()

__all__ = [
    "ANY_SOURCE",
    "ANY_TAG",
    "NO_RANK",
    "AbortedError",
    "Batch",
    "CancelledError",
    "Counters",
    "Decision",
    "Envelope",
    "Error",
    "Future",
    "GradBucket",
    "GradientReducer",
    "Group",
    "InvalidArgumentError",
    "Listener",
    "LostRank",
    "Message",
    "MessageStream",
    "Metrics",
    "MismatchError",
    "OperationRecord",
    "PeerError",
    "PeerLeftError",
    "PeerLostError",
    "RedOpType",
    "ReduceOp",
    "RegroupResult",
    "Runtime",
    "ShutdownError",
    "Status",
    "StepSummary",
    "Store",
    "TimeoutError",
    "build_info",
    "cuda_device_count",
    "launch",
    "ps",
    "rpc",
    "standalone",
    "sync_state",
]
