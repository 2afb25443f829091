"""The exceptions."""

import builtins
import reprlib
import traceback
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

CallOutcome: TypeAlias = Literal["not_executed", "unknown", "handler_failed"]


class Error(Exception):
    """The base class of every failure that the library reports.

    In its text, a surrogate or a byte that is not UTF-8 appears as a backslash escape.
    """

    code: str
    """The name of C++'s `ErrorCode`, such as "peer_lost". The rarer codes have no subclass."""
    operation: str
    reason: str
    ranks: tuple[int, ...]
    """The ranks that the reason names, in the group that was called. They need not be at fault."""
    outcome: CallOutcome | None
    """What became of a failed call on a channel. It is None for all other failures."""

    def __init__(
        self,
        code: str,
        operation: str,
        reason: str,
        ranks: Iterable[int] = (),
        outcome: CallOutcome | None = None,
    ) -> None:
        super().__init__(f"{operation}: {reason}" if operation else reason)
        self.code, self.operation, self.reason, self.ranks = code, operation, reason, tuple(ranks)
        self.outcome = outcome

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.operation, self.reason, self.ranks, self.outcome)


class InvalidArgumentError(Error, ValueError):
    """A bad argument or setting, here or on another rank of a collective."""


class MismatchError(Error):
    """Ranks made different calls, or a message does not fit its receive."""


class TimeoutError(Error, builtins.TimeoutError):
    """An operation's deadline has passed."""


class CancelledError(Error):
    """Cancelled here, or by a rank that the operation needed."""


class AbortedError(Error):
    """A member has called `Group.abort`."""


class ShutdownError(Error):
    """This rank's runtime has shut down."""


class PeerError(Error):
    """A rank that the operation needed has gone. `Group.regroup` goes on without it."""


class PeerLeftError(PeerError):
    """A rank has shut down."""


class PeerLostError(PeerError):
    """A rank has died, or has stopped responding."""


_CLASSES: dict[str, type[Error]] = {
    "invalid_argument": InvalidArgumentError,
    "mismatch": MismatchError,
    "timeout": TimeoutError,
    "cancelled": CancelledError,
    "aborted": AbortedError,
    "shutdown": ShutdownError,
    "peer_left": PeerLeftError,
    "peer_lost": PeerLostError,
}


def error_for(
    code: str, operation: str, reason: str, ranks: Iterable[int], outcome: CallOutcome | None
) -> Error:
    """The exception for an error of the library, with Python's names in place of C++'s."""
    reason = reason.replace("; see ReduceOp::custom", "")
    reason = reason.replace("ReduceOp::premul_sum", "ReduceOp.PREMUL_SUM")
    if operation in ("pull", "lookup", "push_pull"):
        reason = reason.replace("`values`", "`output`")
    return _CLASSES.get(code, Error)(code, operation.replace("::", "."), reason, ranks, outcome)


def failure_of(error: BaseException) -> tuple[str, str, tuple[int, ...]]:
    """The code, reason and ranks by which the library reports what a user's function has raised."""
    if isinstance(error, Error):
        return error.code, str(error), error.ranks
    return "exception", "".join(traceback.format_exception_only(error)).rstrip("\n"), ()


_short = reprlib.Repr()
_short.maxstring = _short.maxother = 300


def describe(value: object) -> str:
    """The text of an exception or a bad argument, even if its own methods raise."""
    try:
        if isinstance(value, BaseException):
            return f"{type(value).__name__}: {value}"
        return _short.repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def invalid_argument(operation: str, reason: str) -> InvalidArgumentError:
    return InvalidArgumentError("invalid_argument", operation, reason)
