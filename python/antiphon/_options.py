"""Checks the keywords of `launch`, and converts them for the compiled module."""

import datetime
import numbers
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ._errors import InvalidArgumentError, describe, invalid_argument


def checked(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not None. The others are left to the environment and the defaults."""
    return {
        name: check(name, keywords[name])
        for name, check in _CHECKS.items()
        if keywords.get(name) is not None
    }


def checked_seconds(
    name: str, value: Any, operation: str = "launch", allow_zero: bool = False
) -> float:
    """Converts a number or a timedelta to seconds."""
    seconds = value.total_seconds() if isinstance(value, datetime.timedelta) else value
    is_number = isinstance(seconds, numbers.Real) and not isinstance(seconds, bool)
    if is_number and (seconds > 0 or (allow_zero and seconds == 0)):
        return float(min(seconds, 1e300))
    expected = "a number of seconds, 0 or more" if allow_zero else "a positive number of seconds"
    raise _bad_option(name, value, f"{expected}, or math.inf", operation)


def _choice(names: tuple[str, ...], name: str, value: Any) -> int:
    if isinstance(value, str) and (word := value.strip().lower()) in names:
        return names.index(word)
    raise _bad_option(name, value, "one of " + ", ".join(names))


def _integer(maximum: int, name: str, value: Any) -> int:
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if is_integer and 0 <= int(value) <= maximum:
        return int(value)
    raise _bad_option(name, value, f"an int from 0 to {maximum}")


def _flag(name: str, value: Any) -> bool:
    if isinstance(value, numbers.Integral) and int(value) in (0, 1):
        return bool(value)
    raise _bad_option(name, value, "True or False")


def _text(name: str, value: Any) -> bytes:
    """The bytes that an environment variable with this value would have."""
    try:
        if b"\0" not in (encoded := os.fsencode(value)):
            return encoded
    except (TypeError, UnicodeError):
        pass
    raise _bad_option(name, value, "a valid str or path without a NUL")


def _secret(name: str, value: Any) -> bytes:
    try:
        return os.fsencode(value)
    except (TypeError, UnicodeError):
        pass  # That exception would show the secret.
    raise invalid_argument("launch", f"`{name}` is neither a valid str nor bytes")


def _bad_option(
    name: str, value: Any, expected: str, operation: str = "launch"
) -> InvalidArgumentError:
    return invalid_argument(operation, f"`{name}` is {describe(value)}; expected {expected}")


_CHECKS: dict[str, Callable[[str, Any], object]] = {
    # The choices are in the order of their enums in C++.
    "transport": partial(_choice, ("auto", "shm", "mpi", "tcp")),
    "log_level": partial(_choice, ("info", "warning", "off")),
    "timeout": checked_seconds,
    "launch_timeout": checked_seconds,
    "shutdown_timeout": partial(checked_seconds, allow_zero=True),
    "heartbeat_timeout": checked_seconds,
    "inline_bytes": partial(_integer, 2**64 - 1),
    "backlog_bytes": partial(_integer, 2**64 - 1),
    "max_message_bytes": partial(_integer, 2**64 - 1),
    "rank": partial(_integer, 2**31 - 1),
    "world_size": partial(_integer, 2**31 - 1),
    "master_address": _text,
    "master_port": partial(_integer, 2**16 - 1),
    "job_name": _text,
    "network_interface": _text,
    "secret": _secret,
    "insecure": _flag,
    "tls": _flag,
    "nccl": _flag,
    "nccl_library": _text,
    "trace_directory": _text,
}
NAMES = _CHECKS.keys()
