"""Patches for features that torch offers only to its own backends or launchers."""

import datetime
import os
import socket
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch.distributed as dist

import antiphon

from ._groups import antiphon_backends

_LOCAL_VARIABLES = {
    "OMPI_COMM_WORLD": ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    "PMI": ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
}
"""For the prefix of a launcher's rank and size, its variables for the rank and size on a host."""


def show_backend_name() -> None:
    """torch names a process group "custom" unless its backend is one of torch's own."""
    original = dist.ProcessGroup.name

    def name(group: Any) -> Any:
        own = antiphon_backends(group)
        return "antiphon" if own and len(own) == len(group._device_types) else original(group)

    dist.ProcessGroup.name = dist.ProcessGroup._get_backend_name = name


def allow_monitored_barrier() -> None:
    """Up to version 2.13 at least, torch refuses it unless the backend's name is "gloo"."""
    if "GLOO" not in dist.monitored_barrier.__code__.co_names:
        return

    def monitored_barrier(
        group: Any = None, timeout: Any = None, wait_all_ranks: bool = False
    ) -> Any:
        if group == dist.GroupMember.NON_GROUP_MEMBER or "antiphon" not in dist.get_backend(group):
            return original(group, timeout, wait_all_ranks)
        if isinstance(timeout, int | float):
            timeout = datetime.timedelta(seconds=timeout)
        limit = dist.default_pg_timeout if timeout is None else timeout
        return (group or dist.group.WORLD).monitored_barrier(limit, wait_all_ranks=wait_all_ranks)

    original = _redirect(dist.monitored_barrier, monitored_barrier)


def allow_set_timeout() -> None:
    """Up to version 2.13 at least, `_set_pg_timeout` ignores all backends but Gloo and NCCL."""
    function = getattr(dist.distributed_c10d, "_set_pg_timeout", None)
    if function is None or "ProcessGroupGloo" not in function.__code__.co_names:
        return

    def set_timeout(timeout: datetime.timedelta, group: Any = None) -> None:
        chosen = dist.group.WORLD if group is None else group
        own = antiphon_backends(chosen) if isinstance(chosen, dist.ProcessGroup) else []
        for each in own:
            each.options._timeout = timeout
        if not own or len(own) < len(chosen._device_types):
            original(timeout, group)

    original = _redirect(function, set_timeout)


def _redirect(function: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `function` call `replacement`, and returns a copy of `function` as it was.

    It changes the function itself, since a program may have imported it by name already.
    """

    def forward(*arguments: Any, _replacement: Callable[..., Any], **options: Any) -> Any:
        return _replacement(*arguments, **options)

    original = types.FunctionType(
        function.__code__, function.__globals__, argdefs=function.__defaults__
    )
    function.__code__ = forward.__code__
    function.__defaults__ = None
    function.__kwdefaults__ = {"_replacement": replacement}
    function.__wrapped__ = original  # For `inspect.signature`.
    return original


def allow_mpirun() -> None:
    """Under an MPI's launcher, gives torch's default rendezvous the variables of torchrun."""
    prefix = next((each for each in _LOCAL_VARIABLES if f"{each}_SIZE" in os.environ), None)
    if prefix is None or "RANK" in os.environ:
        return
    local_rank, local_size = (os.environ.get(name) for name in _LOCAL_VARIABLES[prefix])
    if local_rank is not None:
        os.environ.setdefault("LOCAL_RANK", local_rank)
    handlers = sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers
    original = handlers["env"]

    def rendezvous(url: str, **options: Any) -> Iterator[Any]:
        size = os.environ[f"{prefix}_SIZE"]
        variables = {"RANK": os.environ[f"{prefix}_RANK"], "WORLD_SIZE": size}
        if "MASTER_ADDR" not in os.environ or "MASTER_PORT" not in os.environ:
            address = _address_of_rank_0(has_one_host=local_size == size)
            variables["MASTER_ADDR"], variables["MASTER_PORT"] = address
        # Set only for this call, since `antiphon.launch` would mistake them for another launcher's.
        missing = {name: value for name, value in variables.items() if name not in os.environ}
        os.environ.update(missing)
        try:
            result = next(original(url, **options))
        finally:
            for name in missing:
                del os.environ[name]
        yield result

    handlers["env"] = rendezvous


def _address_of_rank_0(has_one_host: bool) -> list[str]:
    """Rank 0's host and a free port, which a short-lived runtime broadcasts."""
    with antiphon.launch() as runtime, socket.socket() as probe:
        probe.bind(("127.0.0.1" if has_one_host else "", 0))
        host = "127.0.0.1" if has_one_host else socket.gethostname()
        text = bytearray(f"{host} {probe.getsockname()[1]}".ljust(300).encode())
        return runtime.world.broadcast(text, 0).result().decode().split()
