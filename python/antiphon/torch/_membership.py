"""Makes the library's group for each of torch's process groups. The C++ backend calls this."""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

import antiphon

from ._reconfiguration import Endpoint
from ._store import TorchStore, agree_on_job, local_address
from ._tensor_pool import TensorPool

_MIN_HEARTBEAT_SECONDS = 30.0
"""The library's default. A program may start with a short timeout, and raise it later."""
_HURRIED_SHUTDOWN_SECONDS = 0.5
"""The shutdown timeout after an abort or an abandoned wait. It lets responsive ranks be told."""


class _Job:
    """A runtime that shuts down when the last of its process groups is destroyed or aborted."""

    def __init__(self, runtime: antiphon.Runtime, root: antiphon.Group) -> None:
        self.runtime = runtime
        self.root = root
        """All ranks. It serves only to make groups, which therefore works after any abort."""
        self.pool = TensorPool(runtime)
        self.open_groups: set[Membership] = set()

    def release(self, membership: Membership, is_hurried: bool) -> None:
        self.open_groups.discard(membership)
        if not self.open_groups:
            self.pool.clear()
            self.runtime.shutdown(_HURRIED_SHUTDOWN_SECONDS if is_hurried else None)


class Membership:
    """The members of one process group, until that is shrunk, reconfigured or destroyed."""

    default: Membership | None = None
    """That of torch's default group, if that is Antiphon's and has members."""

    def __init__(self, store: Any, rank: int, size: int, seconds: float) -> None:
        """A membership without members, which can only `launch` or `reconfigure`."""
        self.rank, self.size = rank, size
        self.global_ranks: list[int] = []
        """Each member's rank in the default group. Empty if it is the same, or there is none."""
        self.group_address = 0
        """The address of the C++ `Group`, or 0."""
        self._store, self._seconds = store, seconds
        self._job: _Job | None = None
        self._group: antiphon.Group | None = None
        self._root_ranks: list[int] = []
        self._endpoint: Endpoint | None = None

    @property
    def runtime(self) -> antiphon.Runtime:
        return self._require_job().runtime

    def launch(self, store: Any, rank: int, size: int, seconds: float) -> Membership:
        """A group of the processes that meet at `store`, with a runtime of its own."""
        name, agreed = agree_on_job(store, rank, size, seconds)
        runtime = antiphon.launch(
            rank=rank,
            world_size=size,
            store=TorchStore(store, seconds),
            job_name=name,
            launch_timeout=seconds,
            heartbeat_timeout=_heartbeat_timeout(agreed),
        )
        # This is also a barrier. Any rank may serve the store, and must not leave while another
        # still reads it.
        with _shut_down_on_error(runtime):
            group = runtime.world.duplicate(timeout=seconds).result()
        return self._with_members(_Job(runtime, runtime.world), group, range(size))

    def subgroup(self, name: str, ranks: Sequence[int], seconds: float) -> Membership:
        """The group of these `ranks` of this group. Only they call it, with the same `name`."""
        job = self._require_job()
        if not all(0 <= rank < self.size for rank in ranks):
            raise ValueError(f"antiphon: {list(ranks)} are not all ranks of a group of {self.size}")
        root_ranks = [self._root_ranks[rank] for rank in ranks]
        key = zlib.crc32(name.encode())
        with _as_torch_error("making a process group"):
            group = job.root.keyed(key).subgroup(root_ranks, timeout=seconds).result()
        child = self._with_members(job, group, root_ranks)
        if self.global_ranks or self is Membership.default:
            child.global_ranks = [(self.global_ranks or range(self.size))[rank] for rank in ranks]
        return child

    def shrink(self, excluded: Sequence[int], seconds: float) -> Membership:
        remaining = sorted(set(range(self.size)) - set(excluded))
        return self._hand_over(self.subgroup("shrink", remaining, seconds))

    def handle(self) -> str:
        return self._get_endpoint().handle

    def reconfigure(self, uuid: int, handles: list[str], seconds: float) -> Membership:
        """The group of the processes with these `handles`, with a runtime of its own."""
        endpoint = self._get_endpoint()
        runtime = endpoint.start_runtime(uuid, handles)
        with _as_torch_error("reconfigure"), _shut_down_on_error(runtime):
            root = endpoint.join(runtime, handles, seconds)
            group = root.duplicate(timeout=seconds).result()
        return self._hand_over(self._with_members(_Job(runtime, root), group, range(root.size)))

    def allocate(self, size: int) -> torch.Tensor:
        return self._require_job().pool.allocate(size)

    def close(self, is_hurried: bool) -> None:
        if self is Membership.default:
            Membership.default = None
        if self._endpoint is not None:
            self._endpoint.close()
        if self._job is not None:
            self._job.release(self, is_hurried)

    def _require_job(self) -> _Job:
        if self._job is None:
            raise dist.DistBackendError("antiphon: the process group has not been reconfigured yet")
        return self._job

    def _get_endpoint(self) -> Endpoint:
        if self._endpoint is None:
            self._endpoint = Endpoint(local_address(self._store), _heartbeat_timeout(self._seconds))
        return self._endpoint

    def _with_members(
        self, job: _Job, group: antiphon.Group, root_ranks: Sequence[int]
    ) -> Membership:
        made = Membership(self._store, group.rank, group.size, self._seconds)
        made._job, made._group, made._root_ranks = job, group, list(root_ranks)
        made.group_address = group._native.address()
        job.open_groups.add(made)
        return made

    def _hand_over(self, successor: Membership) -> Membership:
        """Gives `successor` this group's handle, and its role as the default group."""
        successor._endpoint, self._endpoint = self._endpoint, None
        if self is Membership.default:
            Membership.default, successor.global_ranks = successor, []
        return successor


def make_membership(options: Any) -> Membership:
    """For a new process group. It shares the default group's runtime, if that is Antiphon's."""
    seconds = options.timeout.total_seconds()
    ranks = list(options.global_ranks_in_group)
    made = Membership(options.store, options.group_rank, options.group_size, seconds)
    if ranks and Membership.default is not None:
        return Membership.default.subgroup(options.group_id, ranks, seconds)
    if not getattr(options, "enable_reconfigure", False):
        made = made.launch(options.store, options.group_rank, options.group_size, seconds)
    made.global_ranks = ranks
    if not ranks:
        Membership.default = made
    return made


def _heartbeat_timeout(seconds: float) -> float | None:
    is_set = bool(os.environ.get("ANTIPHON_HEARTBEAT_TIMEOUT"))
    return None if is_set else max(seconds, _MIN_HEARTBEAT_SECONDS)


@contextlib.contextmanager
def _shut_down_on_error(runtime: antiphon.Runtime) -> Iterator[None]:
    try:
        yield
    except BaseException:
        runtime.shutdown(_HURRIED_SHUTDOWN_SECONDS)
        raise


@contextlib.contextmanager
def _as_torch_error(action: str) -> Iterator[None]:
    try:
        yield
    except antiphon.Error as error:
        raise dist.DistBackendError(f"antiphon: {action} failed: {error.reason}.") from None
