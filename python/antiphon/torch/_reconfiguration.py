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
from typing import Any

import antiphon
from antiphon import _core

_PREFIX = "antiphon:1:"


class Endpoint:
    """A port that is reserved for this process, at which it listens whenever it is the first."""

    def __init__(self, suggested_address: str, heartbeat_timeout: float | None) -> None:
        host = _core.own_address(suggested_address)
        # A listener can bind the same port, since this socket never listens.
        self._socket = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind((host, 0))
        port = self._socket.getsockname()[1]
        fields = {
            "address": f"[{host}]:{port}" if ":" in host else f"{host}:{port}",
            "id": secrets.token_hex(8),
            "secret": None if os.environ.get("ANTIPHON_SECRET") else secrets.token_hex(16),
            "heartbeat_timeout": heartbeat_timeout,
        }
        self.handle = _PREFIX + json.dumps(fields)

    def close(self) -> None:
        self._socket.close()

    def start_runtime(self, uuid: int, handles: list[str]) -> antiphon.Runtime:
        """A runtime that only those with the same arguments can join. Raises ValueError."""
        fields = [_parse(handle) for handle in handles]
        if self.handle not in handles:
            raise ValueError("antiphon: this process's own handle is not among `handles`")
        if len(set(handles)) < len(handles):
            raise ValueError("antiphon: a handle is in `handles` twice")
        digest = hashlib.sha256(json.dumps(handles).encode()).hexdigest()[:8]
        return antiphon.standalone(
            job_name=f"uuid-{uuid}-handles-{digest}",
            secret=fields[0]["secret"],
            heartbeat_timeout=fields[0]["heartbeat_timeout"],
        )

    def join(self, runtime: antiphon.Runtime, handles: list[str], seconds: float) -> antiphon.Group:
        """The group of all processes, in the order of `handles`."""
        deadline = time.monotonic() + seconds
        rank, size = handles.index(self.handle), len(handles)
        address = _parse(handles[0])["address"]
        if rank == 0:
            with runtime.listen(address):
                admission = runtime.world.regroup(min_size=size, max_size=size, timeout=seconds)
                group = admission.result().group
        else:
            group = runtime.join_job(address, timeout=seconds).result()
        return group.split(0, rank, timeout=deadline - time.monotonic()).result()


def _parse(handle: str) -> Any:
    try:
        fields = json.loads(handle.removeprefix(_PREFIX)) if handle.startswith(_PREFIX) else {}
        return {name: fields[name] for name in ("address", "secret", "heartbeat_timeout")}
    except (ValueError, KeyError, TypeError):
        # The text is left out, since it may hold a secret.
        raise ValueError(
            "antiphon: a handle is damaged, or comes from another backend or release"
        ) from None
