"""Forms a group from handles that the program has exchanged, without a store.

Every process starts a new runtime. The first handle's process listens, and the others join it. So
it does not matter which processes were in a group before, or what has become of that group.
"""

import hashlib
import json
import os
import secrets
import socket
import time
import weakref
from typing import Any

import torch.distributed as dist

import antiphon
from antiphon import _core

_PREFIX = "antiphon:1:"
_JOB_NAME_PREFIX = "torch-reconfigure-"
_RETRY_SECONDS = 0.25


class Endpoint:
    """A port that is reserved for this process, where it listens if it is `handles[0]`."""

    def __init__(self, suggested_address: str, heartbeat_timeout: float | None) -> None:
        host = _core.own_address(suggested_address)
        # A listener can bind the same port, since this socket never listens.
        reserved = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        weakref.finalize(self, reserved.close)
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind((host, 0))
        port = reserved.getsockname()[1]
        fields = {
            "address": f"[{host}]:{port}" if ":" in host else f"{host}:{port}",
            "id": secrets.token_hex(8),
            "secret": None if os.environ.get("ANTIPHON_SECRET") else secrets.token_hex(16),
            "heartbeat_timeout": heartbeat_timeout,
        }
        self.handle = _PREFIX + json.dumps(fields)

    def start_runtime(self, uuid: int, handles: list[str]) -> antiphon.Runtime:
        """A runtime for the processes with the same `uuid` and `handles`. Raises ValueError."""
        fields = [_parse(handle) for handle in handles]
        if self.handle not in handles:
            raise ValueError("antiphon: this process's own handle is not among `handles`")
        if len(set(handles)) < len(handles):
            raise ValueError("antiphon: a handle is in `handles` twice")
        digest = hashlib.sha256(json.dumps(handles).encode()).hexdigest()[:8]
        return antiphon.standalone(
            job_name=f"{_JOB_NAME_PREFIX}{uuid}-{digest}",
            secret=fields[0]["secret"],
            heartbeat_timeout=fields[0]["heartbeat_timeout"],
        )

    def join(self, runtime: antiphon.Runtime, handles: list[str], seconds: float) -> antiphon.Group:
        """The group of all processes, in the order of `handles`."""
        deadline = time.monotonic() + seconds
        rank, size = handles.index(self.handle), len(handles)
        address = _parse(handles[0])["address"]
        try:
            group = (
                _join(runtime, address, deadline)
                if rank
                else _admit(runtime, address, size, seconds)
            )
        except antiphon.TimeoutError:
            absent = f"the process of handles[0], at {address}, or another" if rank else "a process"
            raise dist.DistBackendError(
                f"antiphon: reconfigure timed out after {seconds:g} s, since {absent} has not "
                f"called it with the same `uuid` and the same {size} handles, or is unreachable. "
                "Leave out the processes that have died, and try again with a new `uuid`."
            ) from None
        return group.split(0, rank, timeout=deadline - time.monotonic()).result()


def _admit(runtime: antiphon.Runtime, address: str, size: int, seconds: float) -> antiphon.Group:
    with runtime.listen(address):
        return runtime.world.regroup(min_size=size, max_size=size, timeout=seconds).result().group


def _join(runtime: antiphon.Runtime, address: str, deadline: float) -> antiphon.Group:
    while True:
        try:
            return runtime.join_job(address, timeout=deadline - time.monotonic()).result()
        except antiphon.MismatchError as error:
            if _JOB_NAME_PREFIX not in error.reason:
                raise
        time.sleep(_RETRY_SECONDS)  # The listener is still in an earlier call, with another `uuid`.


def _parse(handle: str) -> Any:
    try:
        fields = json.loads(handle.removeprefix(_PREFIX)) if handle.startswith(_PREFIX) else {}
        return {name: fields[name] for name in ("address", "secret", "heartbeat_timeout")}
    except (ValueError, KeyError, TypeError):
        # The text is left out, since it may hold a secret.
        raise ValueError(
            "antiphon: a handle is damaged, or comes from another backend or release"
        ) from None
