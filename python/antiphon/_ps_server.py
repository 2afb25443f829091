"""The server of one shard of a parameter server."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, Self, TypedDict, Unpack

from . import _core, _options, _threads
from ._arrays import Array
from ._errors import Error, failure_of
from ._future import Future
from ._group import Group
from ._ps_tables import (
    BuiltInInitializer,
    BuiltInOptimizer,
    Initializer,
    Optimizer,
    Rows,
    ShardStatistics,
    Table,
)
from ._runtime import Listener

_OPERATION = "ps.Server"


class ServerOptions(TypedDict, total=False):
    """The keywords of `Server`, with the meanings and defaults of C++. Times are in seconds."""

    shard: int
    """The shard that this server holds."""
    shards: int
    consistency: Literal["asynchronous", "bounded_staleness", "synchronous"]
    """How far workers may run ahead of each other. By default, "asynchronous"."""
    staleness: int
    """In steps, for "bounded_staleness"."""
    workers: int
    """The first step waits until this many workers have connected."""
    worker_timeout: float
    """How long a step waits for a worker that is stuck or has never connected."""
    checkpoint_directory: str | os.PathLike[str] | None
    """Where checkpoints are written. A new server loads its shard from there."""
    checkpoint_interval: float | None
    replicas: int
    """1 or 2. With 2, a push is acknowledged once both servers of the shard have applied it."""
    replica: int
    """0 for one server of the shard, and 1 for the other."""
    partner_address: str | None
    """The other replica, for a server on a listener."""
    partner_rank: int | None
    """The other replica, for a server on a group."""
    failover_timeout: float
    """How long a replica may be silent before its partner carries on alone."""
    secret: str | bytes | None
    on_lost_updates: Callable[[int], object] | None
    """Is called on another thread with the number of pushes that a worker has found missing."""
    on_error: Callable[[Error], object] | None
    """Is called on another thread when an automatic checkpoint or the replication fails, and when
    steps go on without a worker after `worker_timeout`. By default, the error goes to stderr.
    """


class Server:
    """Holds one shard of each table. It stops at `close`, after a `with`, or when it is collected.

    To replace a server that has died, start another with the same options at the same address.
    """

    def __init__(
        self, where: Listener | Group, tables: Iterable[Table], **options: Unpack[ServerOptions]
    ) -> None:
        """Loads the shard's checkpoint, if there is one, and starts to serve."""
        if not isinstance(where, Listener | Group):
            raise _options.bad_option("where", where, "a Listener or a Group", _OPERATION)
        self._where = where  # A listener would close its port when it is collected.
        self._functions: list[Callable[..., object]] = []
        checked = _options.checked(options, _OPERATION, _options.SHARD)
        for name in checked.keys() & {"on_lost_updates", "on_error"}:
            checked[name] = self._on_worker(partial(_threads.call_and_print_errors, checked[name]))
        checked["tables"] = [self._fields_of(table) for table in tables]
        runtime = [where._runtime] if isinstance(where, Listener) else []
        self._native = _core.ShardServer(checked, *runtime, where._native)

    def checkpoint(self) -> Future[None]:
        """Writes this shard as it is now, in the background, while pushes go on."""
        return Future(self._native.checkpoint(self))

    def ready(self) -> Future[None]:
        """Completes once the server is a primary or an up-to-date backup."""
        return Future(self._native.ready(self))

    def drain(self, timeout: float | None = None) -> Future[None]:
        """Answers the calls in flight and stops, like `rpc.Server.drain`. Writes no checkpoint."""
        return Future(self._native.drain(timeout, self))

    def ended(self) -> Future[None]:
        """Completes once the server has been drained or closed. Cancelling it stops the server."""
        return Future(self._native.ended(self))

    def statistics(self) -> ShardStatistics:
        """This shard's counters."""
        return self._native.statistics()

    def close(self) -> None:
        """Stops at once, and abandons a checkpoint that is being written."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _fields_of(self, table: Table) -> dict[str, Any]:
        """A table as the compiled module takes it."""
        if not isinstance(table, Table):
            raise _options.bad_option("tables", table, "objects of `ps.Table`", _OPERATION)
        given = {name: getattr(table, name) for name in ("name", "width", "size", "max_age")}
        fields = _options.checked(given, _OPERATION, _options.TABLE)

        rule = table.optimizer
        if isinstance(rule, BuiltInOptimizer):
            fields["optimizer"] = (rule.name, *rule.settings)
        elif isinstance(rule, Optimizer):
            given = {name: getattr(rule, name) for name in ("state_per_value", "state_per_row")}
            given["optimizer_name"] = rule.name
            fields |= _options.checked(given, _OPERATION, _options.TABLE)
            _options.function("update", rule.update, _OPERATION)
            fields["optimizer"] = self._on_worker(partial(_settle, partial(_update, rule)))
        else:
            expected = "the result of sgd, adagrad or adam, or a `ps.Optimizer`"
            raise _options.bad_option("optimizer", rule, expected, _OPERATION)

        fill = fields["initializer"] = table.initializer
        if isinstance(fill, BuiltInInitializer):
            fields["initializer"] = (fill.name, *fill.settings, fill.seed)
        elif fill is not None:
            _options.function("initializer", fill, _OPERATION)
            fields["initializer"] = self._on_worker(partial(_settle, partial(_initialize, fill)))
        return fields

    def _on_worker(self, function: Callable[..., object]) -> Callable[..., None]:
        """A callback for the dispatcher, which calls `function` on a worker thread."""
        self._functions.append(function)
        return partial(_threads.weakly(self._submit), len(self._functions) - 1)

    def _submit(self, index: int, *arguments: object) -> None:
        _threads.pool().submit(partial(self._functions[index], *arguments))


def _update(optimizer: Optimizer, keys: Array, *arrays: Array) -> None:
    if count := len(keys):
        rows = Rows(keys, *(each.reshape(count, each.size // count) for each in arrays))
        _check_result(optimizer.update(rows), "rows.values", rows, rows.values)


def _initialize(initializer: Initializer, key: Array, values: Array) -> None:
    _check_result(initializer(int(key[0]), values), "values", values)


def _check_result(result: object, name: str, *arguments: object) -> None:
    """Refuses a result that the user may have meant as the new values."""
    if result is not None and not any(result is each for each in arguments):
        raise TypeError(
            f"it returned an object of the type {type(result).__name__}; "
            f"write to `{name}[:]` in place, and return None"
        )


def _settle(function: Callable[..., object], promise: _core.Promise, arrays: list[Array]) -> None:
    try:
        function(*arrays)
    except BaseException as error:
        promise.fail(*failure_of(error))
    else:
        promise.succeed()
