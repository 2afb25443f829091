"""The workers of a parameter server."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, TypedDict, Unpack

from . import _core, _options
from ._arrays import Array
from ._errors import Error
from ._future import Future
from ._group import Group, Seconds
from ._ps_tables import ShardStatistics
from ._runtime import Runtime
from .rpc import Channel


class SparseTable:
    """A table of rows with 64-bit keys. Any thread may use it.

    `keys` is an array of int64 or uint64. `gradients` and `output` are arrays of float32, with one
    row for each key: flat, or with `width` as the last dimension. All are in host memory. Without
    an `output`, the result is a new array with the shape of `keys` and one more dimension. It is a
    tensor if `keys` is a tensor, and otherwise a NumPy array.
    """

    __slots__ = ("_native", "width")

    def __init__(self, native: _core.SparseTable) -> None:
        self._native = native
        self.width = native.width()

    def pull(self, keys: Array, *, output: Array = None, timeout: Seconds = None) -> Future[Array]:
        """Reads rows, and creates those that do not exist."""
        output = self._rows_for(keys) if output is None else output
        return Future(self._native.pull(keys, output, timeout), output)

    def lookup(
        self, keys: Array, *, output: Array = None, timeout: Seconds = None
    ) -> Future[Array]:
        """Reads rows without creating any, renewing their age, or waiting for other workers."""
        output = self._rows_for(keys) if output is None else output
        return Future(self._native.lookup(keys, output, timeout), output)

    def push(self, keys: Array, gradients: Array, *, timeout: Seconds = None) -> Future[None]:
        """Applies the optimiser once to each row. The gradients of equal keys are summed first."""
        return Future(self._native.push(keys, gradients, timeout))

    def push_pull(
        self, keys: Array, gradients: Array, *, output: Array = None, timeout: Seconds = None
    ) -> Future[Array]:
        """A push and then a pull, in one round trip. `output` must not overlap `gradients`."""
        output = self._rows_for(keys) if output is None else output
        return Future(self._native.push_pull(keys, gradients, output, timeout), output)

    def _rows_for(self, keys: Array) -> Array:
        shape: Any = getattr(keys, "shape", None)
        if shape is None:
            try:
                shape = memoryview(keys).shape
            except TypeError:
                shape = ()  # The operation will refuse `keys`.
        return _new_array((*shape, self.width), like=keys)


class DenseTable:
    """An array, of which each shard holds a part. Any thread may use it.

    `gradients` and `output` have `size` elements of float32, in host memory. Without an `output`,
    the result is a new flat array: a tensor if `gradients` is one, and else NumPy's.
    """

    __slots__ = ("_native", "size")

    def __init__(self, native: _core.DenseTable) -> None:
        self._native = native
        self.size = native.size()

    def pull(self, *, output: Array = None, timeout: Seconds = None) -> Future[Array]:
        """Reads the whole table."""
        output = _new_array((self.size,), like=None) if output is None else output
        return Future(self._native.pull(output, timeout), output)

    def push(self, gradients: Array, *, timeout: Seconds = None) -> Future[None]:
        """Applies the optimiser to the whole table."""
        return Future(self._native.push(gradients, timeout))

    def push_pull(
        self, gradients: Array, *, output: Array = None, timeout: Seconds = None
    ) -> Future[Array]:
        """A push and then a pull, in one round trip. `output` must not overlap `gradients`."""
        output = _new_array((self.size,), like=gradients) if output is None else output
        return Future(self._native.push_pull(gradients, output, timeout), output)


class Worker:
    """One worker's connections to all shards. It leaves when it and its tables are collected."""

    def __init__(self, native: _core.Worker) -> None:
        self._native = native
        self.shards = native.shards()

    def sparse(self, name: str) -> SparseTable:
        """The servers' sparse table of that name."""
        return SparseTable(self._native.sparse(name))

    def dense(self, name: str) -> DenseTable:
        """The servers' dense table of that name."""
        return DenseTable(self._native.dense(name))

    def checkpoint(self, *, timeout: Seconds = None) -> Future[None]:
        """Calls `Server.checkpoint` on every shard."""
        return Future(self._native.checkpoint(timeout))

    def lost_updates(self, *, timeout: Seconds = None) -> Future[int]:
        """How many acknowledged pushes of this worker were lost in takeovers, over all shards."""
        return Future(self._native.lost_updates(timeout))

    def statistics(self, *, timeout: Seconds = None) -> Future[list[ShardStatistics]]:
        """The counters of each shard's primary."""
        return Future(self._native.statistics(timeout))

    def redirect(self, shard: int, channel: Channel) -> None:
        """Sends the calls of `shard` to a replacement at another address or rank."""
        self._native.redirect(shard, channel._native)

    def leave(self, *, timeout: Seconds = None) -> Future[None]:
        """Tells the servers that no step is to wait for this worker until its next pull or push."""
        return Future(self._native.leave(timeout))


class WorkerOptions(TypedDict, total=False):
    """The keywords of `connect`."""

    replicas: int
    """That of the servers."""
    read_only: bool
    """A read-only worker cannot push, and its pulls are lookups. No step waits for it."""
    timeout: float | None
    """Of `connect`, and of each call that gives none. By default, 10 minutes."""
    name: str | None
    secret: str | bytes | None


def connect(
    where: Runtime | Group,
    servers: str | Iterable[str] | Iterable[int],
    **options: Unpack[WorkerOptions],
) -> Future[Worker]:
    """Connects a new worker, and completes once every shard has answered.

    `servers` are addresses for a runtime, and ranks for a group. They are in the order of their
    shards, with the replicas of a shard next to each other.
    """
    if not isinstance(where, Runtime | Group):
        raise _options.bad_option("where", where, "a Runtime or a Group", "ps.connect")
    is_several = isinstance(servers, Iterable) and not isinstance(servers, str)
    listed: list[object] = list(servers) if is_several else [servers]
    if isinstance(where, Runtime) and not all(isinstance(each, str) for each in listed):
        raise _options.bad_option("servers", servers, "addresses as str", "ps.connect")
    checked = _options.checked(options, "ps.connect", _options.WORKER)
    return Future(_core.Worker.connect(where._native, listed, checked))


def failed_shards(error: Error) -> tuple[int, ...]:
    """The shards on which a worker's call has failed. It has succeeded on the other shards.

    Empty if the call was refused before anything was sent.
    """
    return error.ranks


def _new_array(shape: tuple[int, ...], like: Array) -> Array:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(like, torch.Tensor):
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    import numpy  # It is slow to import.

    return numpy.empty(shape, numpy.float32)
