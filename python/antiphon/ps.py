"""A parameter server.

Each `Server` holds one shard of some tables of float32, and applies an optimiser to them. A
`Worker`, from `connect`, pulls values and pushes gradients.
"""

from ._ps_server import Server, ServerOptions
from ._ps_tables import (
    BuiltInInitializer,
    BuiltInOptimizer,
    Initializer,
    Optimizer,
    Rows,
    ShardStatistics,
    Table,
    adagrad,
    adam,
    normal,
    sgd,
    shard_of,
    uniform,
)
from ._ps_worker import DenseTable, SparseTable, Worker, WorkerOptions, connect, failed_shards

__all__ = [
    "BuiltInInitializer",
    "BuiltInOptimizer",
    "DenseTable",
    "Initializer",
    "Optimizer",
    "Rows",
    "Server",
    "ServerOptions",
    "ShardStatistics",
    "SparseTable",
    "Table",
    "Worker",
    "WorkerOptions",
    "adagrad",
    "adam",
    "connect",
    "failed_shards",
    "normal",
    "sgd",
    "shard_of",
    "uniform",
]
