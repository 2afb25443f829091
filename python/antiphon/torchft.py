"""A process group for torchft, to use in place of its `ProcessGroupGloo`."""

from typing import Any

import torch
import torch.distributed as dist
from torchft.process_group import ProcessGroupWrapper

from .torch._membership import Membership
from .torch._native import backend

__all__ = ["ProcessGroupAntiphon"]


class ProcessGroupAntiphon(ProcessGroupWrapper):  # type: ignore[misc]
    """Pass it to torchft's `Manager` as `pg`. Its argument `timeout` is that of each operation."""

    _pg: Any

    def _create_pg(self, store: Any, rank: int, world_size: int) -> Any:
        seconds = self._timeout.total_seconds()
        membership = Membership(store, rank, world_size, seconds)
        launched = membership.launch(store, rank, world_size, seconds)
        own = backend.Backend(launched, self._timeout, is_fault_tolerant=True)
        group = dist.ProcessGroup(store, rank, world_size)
        kind = dist.ProcessGroup.BackendType.CUSTOM
        group._set_default_backend(kind)
        for device in "cpu", "cuda":
            group._register_backend(torch.device(device), kind, own)
        group._set_group_desc(f"torchft quorum {self._quorum_id}")
        return group

    def abort(self, errored: bool = True) -> None:
        """torchft calls this with `errored` false for a new quorum, which is no failure to log."""
        if errored:
            super().abort()
        elif self._pg is not None:
            self._pg._get_backend(torch.device("cpu")).membership.close(is_abrupt=True)
            self._pg = None

    def shutdown(self) -> None:
        if self._pg is not None:
            self._pg.shutdown()
        super().shutdown()

    def getBackendName(self) -> str:
        return "torchft-antiphon"
