"""Checks the keywords of runtimes, servers, channels and workers, and converts them for `_core`."""

import datetime
import inspect
import numbers
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from ._errors import InvalidArgumentError, describe, invalid_argument

Checks: TypeAlias = Mapping[str, Callable[[str, Any, str], object]]
"""For each option, a function of its name, its value and the operation that was called."""


def checked(keywords: Mapping[str, Any], operation: str, checks: Checks) -> dict[str, Any]:
    """The options that are not None. The others are left to the environment and the defaults."""
    if unknown := keywords.keys() - checks.keys():
        raise TypeError(f"{operation}() got an unexpected keyword argument {min(unknown)!r}")
    return {
        name: checks[name](name, value, operation)
        for name, value in keywords.items()
        if value is not None
    }


def checked_seconds(name: str, value: Any, operation: str, allow_zero: bool = False) -> float:
    """Converts a number or a timedelta to seconds."""
    seconds = value.total_seconds() if isinstance(value, datetime.timedelta) else value
    is_number = isinstance(seconds, numbers.Real) and not isinstance(seconds, bool)
    if is_number and (seconds > 0 or (allow_zero and seconds == 0)):
        return float(min(seconds, 1e300))
    expected = "a number of seconds, 0 or more" if allow_zero else "a positive number of seconds"
    raise bad_option(name, value, f"{expected}, or math.inf", operation)


def _choice(names: tuple[str, ...], name: str, value: Any, operation: str) -> int:
    if isinstance(value, str) and (word := value.strip().lower()) in names:
        return names.index(word)
    raise bad_option(name, value, "one of " + ", ".join(names), operation)


def integer(maximum: int, name: str, value: Any, operation: str) -> int:
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if is_integer and 0 <= int(value) <= maximum:
        return int(value)
    raise bad_option(name, value, f"an int from 0 to {maximum}", operation)


def _flag(name: str, value: Any, operation: str) -> bool:
    if isinstance(value, numbers.Integral) and int(value) in (0, 1):
        return bool(value)
    raise bad_option(name, value, "True or False", operation)


def _text(name: str, value: Any, operation: str) -> bytes:
    """The bytes that an environment variable with this value would have."""
    try:
        if b"\0" not in (encoded := os.fsencode(value)):
            return encoded
    except (TypeError, UnicodeError):
        pass
    raise bad_option(name, value, "a valid str or path without a NUL", operation)


def function(name: str, value: Any, operation: str) -> object:
    if callable(value) and not inspect.iscoroutinefunction(value):
        return value
    raise bad_option(name, value, "a plain function", operation)


def _secret(name: str, value: Any, operation: str) -> bytes:
    try:
        return os.fsencode(value)
    except (TypeError, UnicodeError):
        pass  # That exception would show the secret.
    raise invalid_argument(operation, f"`{name}` is neither a valid str nor bytes")


def bad_option(name: str, value: Any, expected: str, operation: str) -> InvalidArgumentError:
    return invalid_argument(operation, f"`{name}` is {describe(value)}; expected {expected}")


RUNTIME: Checks = {
    # The choices are in the order of their enums in C++.
    "transport": partial(_choice, ("auto", "shm", "mpi", "tcp")),
    "log_level": partial(_choice, ("info", "warning", "off")),
    "timeout": checked_seconds,
    "launch_timeout": checked_seconds,
    "shutdown_timeout": partial(checked_seconds, allow_zero=True),
    "heartbeat_timeout": checked_seconds,
    "inline_bytes": partial(integer, 2**64 - 1),
    "backlog_bytes": partial(integer, 2**64 - 1),
    "max_message_bytes": partial(integer, 2**64 - 1),
    "rank": partial(integer, 2**31 - 1),
    "world_size": partial(integer, 2**31 - 1),
    "master_address": _text,
    "master_port": partial(integer, 2**16 - 1),
    "job_name": _text,
    "network_interface": _text,
    "secret": _secret,
    "insecure": _flag,
    "tls": _flag,
    "nccl": _flag,
    "nccl_library": _text,
    "trace_directory": _text,
    "flight_record_directory": _text,
}
SERVER: Checks = {
    "max_in_flight_per_client": partial(integer, 2**64 - 1),
    "max_request_bytes": partial(integer, 2**64 - 1),
    "on_disconnect": function,
    "secret": _secret,
}
CHANNEL: Checks = {
    "name": _text,
    "secret": _secret,
    "timeout": checked_seconds,
    "wait_for_server": _flag,
}
TABLE: Checks = {
    "name": _text,
    "width": partial(integer, 2**64 - 1),
    "size": partial(integer, 2**64 - 1),
    "max_age": checked_seconds,
    "optimizer_name": _text,
    "state_per_value": partial(integer, 2**64 - 1),
    "state_per_row": partial(integer, 2**64 - 1),
}
SHARD: Checks = {
    "shard": partial(integer, 2**31 - 1),
    "shards": partial(integer, 2**31 - 1),
    "consistency": partial(_choice, ("asynchronous", "bounded_staleness", "synchronous")),
    "staleness": partial(integer, 2**31 - 1),
    "workers": partial(integer, 2**31 - 1),
    "worker_timeout": checked_seconds,
    "checkpoint_directory": _text,
    "checkpoint_interval": checked_seconds,
    "replicas": partial(integer, 2**31 - 1),
    "replica": partial(integer, 2**31 - 1),
    "partner_address": _text,
    "partner_rank": partial(integer, 2**31 - 1),
    "failover_timeout": checked_seconds,
    "secret": _secret,
    "on_lost_updates": function,
    "on_error": function,
}
WORKER: Checks = {
    "replicas": partial(integer, 2**31 - 1),
    "read_only": _flag,
    "timeout": checked_seconds,
    "name": _text,
    "secret": _secret,
}
