"""Makes the library's group for each of torch's process groups. The C++ backend calls this."""

from __future__ import annotations

import collections
import contextlib
import os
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
_ABRUPT_SHUTDOWN_SECONDS = 0.5
"""The shutdown timeout after an abort or an abandoned wait. It is enough to tell live ranks."""


class _SharedRuntime:
    """A runtime that shuts down when the last of its process groups is destroyed or aborted."""

    def __init__(self, runtime: antiphon.Runtime, root: antiphon.Group) -> None:
        self.runtime = runtime
        self.root = root
        """All ranks. It is used only to make subgroups, so no process group's abort affects it."""
        self.pool = TensorPool(runtime)
        self.open_groups: set[Membership] = set()
        self._attempts: collections.Counter[frozenset[int]] = collections.Counter()

    def make_group(self, ranks: list[int], seconds: float) -> antiphon.Group:
        """Calls for the same ranks match in order. Each has a key, so a failure spares the next.

        torch's own names for groups would not do, since they differ on a process that joins later.
        """
        members = frozenset(ranks)
        self._attempts[members] += 1
        return self.root.keyed(self._attempts[members]).subgroup(ranks, timeout=seconds).result()

    def release(self, membership: Membership, is_abrupt: bool) -> None:
        self.open_groups.discard(membership)
        if not self.open_groups:
            self.shut_down(is_abrupt)

    def shut_down(self, is_abrupt: bool) -> None:
        self.pool.clear()
        self.runtime.shutdown(_ABRUPT_SHUTDOWN_SECONDS if is_abrupt else None)


class Membership:
    """The members of one process group, until that is shrunk, reconfigured or destroyed."""

    default: Membership | None = None
    """The default group's membership. None if there is none, or it has another backend."""

    def __init__(self, store: Any, rank: int, size: int, seconds: float) -> None:
        """Not yet connected: call `launch` or `reconfigure`. `seconds` is the group's timeout."""
        self.rank, self.size = rank, size
        self.global_ranks: list[int] = []
        """Each member's rank in the default group. Empty for that group itself, or if unknown."""
        self.group_pointer = 0
        """The address of the C++ `Group`, or 0."""
        self.is_default = False
        self._store, self._seconds = store, seconds
        self._shared: _SharedRuntime | None = None
        self._group: antiphon.Group | None = None
        self._root_ranks: list[int] = []
        self._endpoint: Endpoint | None = None

    @property
    def runtime(self) -> antiphon.Runtime:
        return self._require_shared().runtime

    def launch(self, store: Any, rank: int, size: int, seconds: float) -> Membership:
        """A group of the processes that meet at `store`, with a runtime of its own."""
        name, agreed = agree_on_job(store, rank, size, seconds)
        with _as_torch_error("starting a process group"):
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
        return self._with_members(_SharedRuntime(runtime, runtime.world), group, range(size))

    def subgroup(self, name: str, ranks: Sequence[int], seconds: float) -> Membership:
        """The group of these `ranks` of this group. Only they call it. Errors use `name`."""
        shared = self._require_shared()
        if not all(0 <= rank < self.size for rank in ranks):
            raise ValueError(f"antiphon: {list(ranks)} are not all ranks of a group of {self.size}")
        root_ranks = [self._root_ranks[rank] for rank in ranks]
        with _as_torch_error(f'making the process group "{name}"'):
            group = shared.make_group(root_ranks, seconds)
        child = self._with_members(shared, group, root_ranks)
        if self.global_ranks or self.is_default:
            child.global_ranks = [(self.global_ranks or range(self.size))[rank] for rank in ranks]
        return child

    def shrink(self, excluded: Sequence[int], seconds: float) -> Membership:
        remaining = sorted(set(range(self.size)) - set(excluded))
        return self._hand_over(self.subgroup("shrunk", remaining, seconds))

    def handle(self) -> str:
        return self._get_endpoint().handle

    def reconfigure(self, uuid: int, handles: list[str], seconds: float) -> Membership:
        """The group of the processes with these `handles`, with a runtime of its own."""
        endpoint = self._get_endpoint()
        runtime = endpoint.start_runtime(uuid, handles)
        with _as_torch_error("reconfigure"), _shut_down_on_error(runtime):
            root = endpoint.join(runtime, handles, seconds)
            group = root.duplicate(timeout=seconds).result()
        successor = self._hand_over(
            self._with_members(_SharedRuntime(runtime, root), group, range(root.size))
        )
        self._end_operations()
        if successor.is_default and dist.is_initialized():  # torch leaves this table as it was.
            ranks = dist.distributed_c10d._world.pg_group_ranks
            ranks[dist.group.WORLD] = {rank: rank for rank in range(successor.size)}
        return successor

    def allocate(self, size: int) -> torch.Tensor:
        return self._require_shared().pool.allocate(size)

    def close(self, is_abrupt: bool) -> None:
        if self is Membership.default:
            Membership.default = None
        if self._shared is not None:
            self._shared.release(self, is_abrupt)

    def _end_operations(self) -> None:
        """Fails this group's operations. For the default group, those of its subgroups fail too."""
        if self._shared is None or self._group is None:
            return
        if self.is_default or self._shared.open_groups <= {self}:
            self._shared.shut_down(is_abrupt=True)
        else:
            self._group.abort("its process group was reconfigured")

    def _require_shared(self) -> _SharedRuntime:
        if self._shared is None:
            raise dist.DistBackendError("antiphon: the process group has not been reconfigured yet")
        return self._shared

    def _get_endpoint(self) -> Endpoint:
        if self._endpoint is None:
            self._endpoint = Endpoint(local_address(self._store), _heartbeat_timeout(self._seconds))
        return self._endpoint

    def _with_members(
        self, shared: _SharedRuntime, group: antiphon.Group, root_ranks: Sequence[int]
    ) -> Membership:
        membership = Membership(self._store, group.rank, group.size, self._seconds)
        membership._shared, membership._group = shared, group
        membership._root_ranks = list(root_ranks)
        membership.group_pointer = group._native.address()
        shared.open_groups.add(membership)
        return membership

    def _hand_over(self, successor: Membership) -> Membership:
        """Gives `successor` this group's handle, and its role as the default group."""
        successor._endpoint, self._endpoint = self._endpoint, None
        if self.is_default and Membership.default in (self, None):
            Membership.default, successor.is_default, successor.global_ranks = successor, True, []
        return successor


def make_membership(options: Any) -> Membership:
    """For a new process group. It shares the default group's runtime, if that is Antiphon's."""
    seconds = options.timeout.total_seconds()
    ranks = list(options.global_ranks_in_group)
    membership = Membership(options.store, options.group_rank, options.group_size, seconds)
    if ranks and Membership.default is not None:
        description = getattr(options, "group_desc", "undefined")
        name = options.group_id if description == "undefined" else description
        return Membership.default.subgroup(name, ranks, seconds)
    if not getattr(options, "enable_reconfigure", False):
        membership = membership.launch(
            options.store, options.group_rank, options.group_size, seconds
        )
    membership.global_ranks = ranks
    if not ranks:
        Membership.default, membership.is_default = membership, True
    return membership


def _heartbeat_timeout(seconds: float) -> float | None:
    is_set = bool(os.environ.get("ANTIPHON_HEARTBEAT_TIMEOUT"))
    return None if is_set else max(seconds, _MIN_HEARTBEAT_SECONDS)


@contextlib.contextmanager
def _shut_down_on_error(runtime: antiphon.Runtime) -> Iterator[None]:
    try:
        yield
    except BaseException:
        runtime.shutdown(_ABRUPT_SHUTDOWN_SECONDS)
        raise


@contextlib.contextmanager
def _as_torch_error(action: str) -> Iterator[None]:
    try:
        yield
    except antiphon.Error as error:
        text = f"antiphon: {action} failed: {error.reason}."
        if error.code == "timeout":
            text += " If a rank is only slow, give the call a longer `timeout`."
        raise dist.DistBackendError(text) from None
