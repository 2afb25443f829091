"""The definitions of a parameter server's tables."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, TypeAlias

from . import _core, _options
from ._arrays import Array


@dataclass(frozen=True, slots=True)
class Rows:
    """The rows that an optimiser is to update, as NumPy arrays with one row for each key."""

    keys: Array
    """No key occurs twice. A dense table is cut into numbered rows of at most 256 values."""
    values: Array
    gradients: Array
    state: Array
    """`width * state_per_value + state_per_row` floats in each row. They are zero in a new row."""


@dataclass(frozen=True, slots=True)
class Optimizer:
    """An update rule in Python."""

    name: str
    """Is stored in checkpoints. A checkpoint that was written with another name is refused."""
    update: Callable[[Rows], object]
    """Changes `values` and `state` in place. If it raises, the push fails and changes nothing.

    It returns None, runs on another thread, one call at a time, and must not call the server. Each
    replica calls it, so the same input must give the same result.
    """
    state_per_value: int = 0
    state_per_row: int = 0


class BuiltInOptimizer(NamedTuple):
    """The result of `sgd`, `adagrad` or `adam`. It runs without Python."""

    name: str
    settings: tuple[float, ...]


def sgd(learning_rate: float) -> BuiltInOptimizer:
    """`value -= learning_rate * gradient`."""
    return BuiltInOptimizer("sgd", (float(learning_rate),))


def adagrad(learning_rate: float, epsilon: float = 1e-10) -> BuiltInOptimizer:
    """The formula of `torch.optim.Adagrad`."""
    return BuiltInOptimizer("adagrad", (float(learning_rate), float(epsilon)))


def adam(
    learning_rate: float, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8
) -> BuiltInOptimizer:
    """The formula of `torch.optim.Adam`. Each row counts its own steps for the bias correction."""
    return BuiltInOptimizer("adam", tuple(map(float, (learning_rate, beta1, beta2, epsilon))))


class BuiltInInitializer(NamedTuple):
    """The result of `uniform` or `normal`. Its values depend only on the seed and the key."""

    name: str
    settings: tuple[float, float]
    seed: int


def uniform(low: float, high: float, seed: int = 0) -> BuiltInInitializer:
    """Fills new rows with random numbers between `low` and `high`."""
    return BuiltInInitializer("uniform", (float(low), float(high)), seed)


def normal(mean: float, deviation: float, seed: int = 0) -> BuiltInInitializer:
    """Fills new rows with normally distributed numbers."""
    return BuiltInInitializer("normal", (float(mean), float(deviation)), seed)


Initializer: TypeAlias = Callable[[int, Array], object]
"""`initializer(key, values)` fills a new, zeroed row in place, and the same way for the same key.

It returns None, and must not call the server. It is called once for each new row, which is slow for
a large table. For a dense table, each server calls it with key 0 and the whole table.
"""


@dataclass(frozen=True, slots=True)
class Table:
    """Defines a table. Give `width` for a sparse table, or `size` for a dense table."""

    name: str
    _: KW_ONLY
    optimizer: BuiltInOptimizer | Optimizer
    width: int | None = None
    """The floats in each row of a sparse table."""
    size: int | None = None
    """The floats in a dense table."""
    initializer: BuiltInInitializer | Initializer | None = None
    """By default, zeros."""
    max_age: float | None = None
    """A sparse row that nobody has pulled or pushed for this many seconds is evicted."""


def shard_of(key: int, shards: int) -> int:
    """The shard that holds `key` of any sparse table. A negative key counts modulo 2**64."""
    if _options.integer(2**31 - 1, "shards", shards, "shard_of") == 0:
        raise _options.bad_option("shards", shards, "at least 1", "shard_of")
    return _core.shard_of(operator.index(key) % 2**64, shards)


@dataclass(frozen=True, slots=True)
class ShardStatistics:
    """The counters of one shard."""

    rows: int
    """Of all sparse tables."""
    updates: int
    """The pushes applied, including those in the loaded checkpoint."""
    lost_updates: int
    """The acknowledged pushes that were later than the checkpoint from which a server took over."""
    evicted_rows: int
    checkpoints: int
    workers: int
    """Those that are connected and not read-only."""
    is_primary: bool
    is_replicated: bool
    """Whether both replicas have every acknowledged push."""
