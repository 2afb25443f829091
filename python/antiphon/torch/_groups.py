"""Makes a backend for each of torch's process groups."""

import contextlib
import hashlib
import os
from typing import Any

import antiphon

from ._native import backend
from ._store import TorchStore, agree_on_job

_MIN_HEARTBEAT_SECONDS = 30.0
"""The library's default. A program may start with a short timeout, and raise it later."""
_HURRIED_SHUTDOWN_SECONDS = 0.5
"""The shutdown timeout after an abort or an abandoned wait. It lets responsive ranks be told."""


class _SharedRuntime:
    """A runtime that shuts down when the last of its process groups is destroyed or aborted."""

    def __init__(self, runtime: antiphon.Runtime) -> None:
        self.runtime = runtime
        self.open_groups: set[antiphon.Group] = set()

    def make_backend(self, group: antiphon.Group, options: Any) -> Any:
        def close(is_hurried: bool) -> None:
            self.open_groups.discard(group)
            if not self.open_groups:
                self.shut_down(is_hurried)

        self.open_groups.add(group)
        return backend.Backend(group._native.address(), options.timeout, close)

    def shut_down(self, is_hurried: bool) -> None:
        global _default
        if _default is self:
            _default = None
        self.runtime.shutdown(_HURRIED_SHUTDOWN_SECONDS if is_hurried else None)


_default: _SharedRuntime | None = None


def create_backend(options: Any, _backend_options: object) -> Any:
    """Called on each member. Groups share the default group's runtime, if that is Antiphon's."""
    global _default
    seconds = options.timeout.total_seconds()
    ranks = list(options.global_ranks_in_group)
    if ranks and _default is not None:
        key = int.from_bytes(hashlib.sha256(options.group_id.encode()).digest()[:8])
        group = _default.runtime.world.keyed(key).subgroup(ranks, timeout=seconds).result()
        return _default.make_backend(group, options)

    shared = _SharedRuntime(_launch(options, seconds))
    if not ranks:
        _default = shared
    return shared.make_backend(shared.runtime.world, options)


def unwrapped_backend(group: Any, device: Any) -> Any:
    """The backend of `group`, without the wrapper that TORCH_DISTRIBUTED_DEBUG=DETAIL adds."""
    found = group._get_backend(device)
    return getattr(found, "wrapped_pg", found)


def own_backend(group: Any, device: Any) -> Any:
    """The backend of `group` for `device` if that is Antiphon's, and otherwise None."""
    found = unwrapped_backend(group, device)
    return found if isinstance(found, backend.Backend) else None


def _launch(options: Any, seconds: float) -> antiphon.Runtime:
    name, agreed = agree_on_job(options.store, options.group_rank, options.group_size, seconds)
    has_own_heartbeat = bool(os.environ.get("ANTIPHON_HEARTBEAT_TIMEOUT"))
    runtime = antiphon.launch(
        rank=options.group_rank,
        world_size=options.group_size,
        store=TorchStore(options.store, seconds),
        job_name=name,
        launch_timeout=seconds,
        heartbeat_timeout=None if has_own_heartbeat else max(agreed, _MIN_HEARTBEAT_SECONDS),
    )
    # Any rank may serve the store, and must not leave while another still reads it. A rank that
    # aborts has passed this barrier already.
    with contextlib.suppress(antiphon.AbortedError):
        runtime.world.keyed(0).barrier(timeout=seconds).wait()
    return runtime
