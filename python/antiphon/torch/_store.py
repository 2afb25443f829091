"""The rendezvous at torch's store."""

import ipaddress
import os
import socket
import time
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist


class TorchStore:
    """Adapts a store of torch's to `antiphon.Store`.

    Like the rest of this module, it calls only `set`, `get`, `add` and `check`, since a store that
    is written in Python may have little else.
    """

    def __init__(self, store: Any, seconds: float) -> None:
        self._store = store
        self._seconds = seconds

    def insert(self, key: str, value: bytes) -> bool:
        if self._store.add(f"{key}/claims", 1) == 1:
            self._store.set(key, value)
            return True
        # The caller will want to read the first claimant's value.
        if any(self._store.check([key]) for _ in _polls(self._seconds)):
            return False
        raise dist.DistStoreError(f"antiphon: a rank has claimed the key {key}, but never set it")

    def get(self, key: str) -> bytes | None:
        return bytes(self._store.get(key)) if self._store.check([key]) else None

    def local_address(self) -> str:
        return local_address(self._store)


def local_address(store: Any) -> str:
    """The local address of the route to the store, unless that is only loopback."""
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    if not isinstance(store, dist.TCPStore):
        return ""
    try:
        family, kind, _, _, target = socket.getaddrinfo(
            store.host, store.port, type=socket.SOCK_DGRAM
        )[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)  # This sends nothing.
            address: str = probe.getsockname()[0]
    except OSError:
        return ""
    return "" if ipaddress.ip_address(address).is_loopback else address


def agree_on_job(store: Any, rank: int, size: int, seconds: float) -> tuple[str, float]:
    """A name for the job that no earlier one at `store` has had, and rank 0's `seconds`.

    A store can outlive a group, and under torchrun a whole job, whose nodes need not agree on how
    often it has restarted. So each rank publishes a new token, and rank 0 answers it with its own.
    """
    token = os.urandom(8).hex()
    missing = list(range(1, size)) if rank == 0 else [0]
    store.set(f"antiphon/token/{rank}", token)
    for _ in _polls(seconds):
        if rank == 0:
            missing = [each for each in missing if not store.check([f"antiphon/{token}/{each}"])]
            if not missing:
                return token, seconds
            for key in (f"antiphon/token/{each}" for each in missing):
                if store.check([key]):
                    store.set(f"antiphon/answer/{store.get(key).decode()}", f"{token} {seconds}")
        elif store.check([f"antiphon/answer/{token}"]):
            name, agreed = store.get(f"antiphon/answer/{token}").decode().split()
            store.set(f"antiphon/{name}/{rank}", "here")
            return name, float(agreed)
    raise dist.DistStoreError(f"antiphon: ranks {missing} did not arrive within {seconds:g} s")


def _polls(seconds: float) -> Iterator[None]:
    start = time.monotonic()
    while (waited := time.monotonic() - start) < seconds:
        yield
        time.sleep(min(0.001 + waited / 20, 0.1))
