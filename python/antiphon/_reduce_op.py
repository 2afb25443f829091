"""Reductions, with c10d's names and numbers."""

from __future__ import annotations

import enum
import importlib
import numbers
import sys
from typing import Any, Final, TypeAlias

from . import _core
from ._arrays import Array
from ._errors import describe, invalid_argument


class RedOpType(enum.Enum):
    """The kind of a reduction. Each also counts as a `ReduceOp` without a factor."""

    SUM = 0
    AVG = 1
    PRODUCT = 2
    MIN = 3
    MAX = 4
    BAND = 5
    BOR = 6
    BXOR = 7
    PREMUL_SUM = 8

    def __call__(self, factor: float | Array) -> ReduceOp:
        """`PREMUL_SUM(factor)`: the sum over ranks of each one's own factor times its data."""
        return ReduceOp(self, factor)

    @property
    def op(self) -> RedOpType:
        return self

    @property
    def factor(self) -> None:
        return None

    def boxed(self) -> bytes:
        """As `ReduceOp.boxed`."""
        return ReduceOp(self).boxed()

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return RedOpType, (self.value,)


Op: TypeAlias = "ReduceOp | RedOpType | str | Any"
"""Also a name in any letter case, such as "avg" or "premul_sum(0.5)", or torch's own ReduceOp."""


class _ReduceOpType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        """`ReduceOp.SUM` is a `RedOpType`, and a `ReduceOp` too, as in torch."""
        is_bare_type = cls is ReduceOp and isinstance(instance, RedOpType)
        return is_bare_type or super().__instancecheck__(instance)


class ReduceOp(metaclass=_ReduceOpType):
    """A `RedOpType` and, for PREMUL_SUM, this rank's factor. It is immutable.

    A factor that is a number is kept as a double, and an integer that a double cannot hold is
    refused. An array of one int64 is exact. A pickle holds the result of `boxed`.
    """

    SUM: Final = RedOpType.SUM
    AVG: Final = RedOpType.AVG
    PRODUCT: Final = RedOpType.PRODUCT
    MIN: Final = RedOpType.MIN
    MAX: Final = RedOpType.MAX
    BAND: Final = RedOpType.BAND
    BOR: Final = RedOpType.BOR
    BXOR: Final = RedOpType.BXOR
    PREMUL_SUM: Final = RedOpType.PREMUL_SUM

    __slots__ = ("_factor", "_op")

    def __init__(self, op: Op = RedOpType.SUM, factor: float | Array | None = None) -> None:
        code, own_factor = parts_of(op)
        self._op = RedOpType(code)
        self._factor = own_factor if factor is None else _checked_factor(factor)
        if self._factor is not None and self._op is not RedOpType.PREMUL_SUM:
            raise invalid_argument("ReduceOp", f"{self._op.name} takes no factor")

    @property
    def op(self) -> RedOpType:
        return self._op

    @property
    def factor(self) -> float | Array | None:
        """A number, or a one-element array that is read when an operation starts."""
        return self._factor

    def boxed(self) -> bytes:
        """Bytes that every later release reads, in C++ too. An array factor is read now."""
        return _core.box_op(self._op.value, _value_of(self._factor))

    @staticmethod
    def unbox(boxed: bytes | Any) -> ReduceOp:
        """Restores the result of `boxed`, or the torch.ScriptObject that a c10d operator gets."""
        if isinstance(boxed, bytes | bytearray | memoryview):
            code, factor = _core.unbox_op(bytes(boxed))
            return ReduceOp(RedOpType(code), factor)
        torch = sys.modules.get("torch")
        is_script_object = torch is not None and isinstance(boxed, torch.ScriptObject)
        if torch is None or not is_script_object or boxed._type().name() != "ReduceOp":
            raise invalid_argument("ReduceOp.unbox", f"{boxed!r} is not a boxed ReduceOp")
        if hasattr(torch.distributed.ReduceOp, "unbox"):
            return ReduceOp(torch.distributed.ReduceOp.unbox(boxed))
        if hasattr(boxed, "op") and (kind := RedOpType(boxed.op())) is not RedOpType.PREMUL_SUM:
            return ReduceOp(kind)
        # In such a torch, only C++ can read the factor, and in 2.7 even the kind.
        backend = importlib.import_module("antiphon.torch._native").backend
        return ReduceOp(backend.unbox_reduce_op(boxed))

    def __eq__(self, other: object) -> bool:
        """Compares numbers by value, and arrays by identity. A bare type ignores the factor."""
        if isinstance(other, RedOpType):
            return self._op is other
        if not isinstance(other, ReduceOp):
            return NotImplemented
        mine, theirs = self._factor, other._factor
        are_numbers = isinstance(mine, float) and isinstance(theirs, float)
        return self._op is other._op and (mine is theirs or (are_numbers and mine == theirs))

    def __hash__(self) -> int:
        return hash(self._op)

    def __copy__(self) -> ReduceOp:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return ReduceOp.unbox, (self.boxed(),)

    def __repr__(self) -> str:
        if self._factor is None:
            return f"ReduceOp({self._op})"
        return f"ReduceOp.PREMUL_SUM({self._factor!r})"


# Pickles name the public module, so that this one can move.
RedOpType.__module__ = ReduceOp.__module__ = ReduceOp.unbox.__module__ = "antiphon"


def parts_of(op: Op) -> tuple[int, float | Array | None]:
    """The number and the factor of anything that stands for a reduction."""
    if isinstance(op, RedOpType):
        return op.value, None
    if isinstance(op, ReduceOp):
        return op.op.value, op.factor
    if isinstance(op, str):
        code, number = _core.parse_op(op)
        return code, None if number is None else _as_float(number)
    if distributed := sys.modules.get("torch.distributed"):
        if type(op) is distributed.ReduceOp.RedOpType and int(op) < len(RedOpType):
            return int(op), None
        if type(op) is distributed.ReduceOp:
            kind, factor = op.__getstate__()
            return int(kind), factor
    raise invalid_argument(
        "", f"`op` is {describe(op)}; expected a ReduceOp, a RedOpType or a name"
    )


def _checked_factor(factor: float | Array) -> float | Array:
    if isinstance(factor, numbers.Real):
        return _as_float(factor)
    if not hasattr(factor, "__dlpack__"):
        raise invalid_argument("ReduceOp", f"`factor` is {factor!r}; expected a number or an array")
    return factor


def _value_of(factor: float | Array | None) -> float | None:
    return factor if factor is None or isinstance(factor, float) else _as_float(factor.item())


def _as_float(number: Any) -> float:
    """Refuses a number that would round to a different integer, and so give wrong integer sums."""
    if not isinstance(number, numbers.Real):
        raise invalid_argument("ReduceOp", f"`factor` is {describe(number)}, which is not real")
    try:
        value = float(number)
        if not value.is_integer() or int(value) == number:
            return value
    except OverflowError:
        pass
    raise invalid_argument(
        "ReduceOp",
        f"`factor` is {describe(number)}, which a double cannot hold exactly; round it with "
        "float(), or give an array of one int64, which is exact but cannot be boxed",
    )
