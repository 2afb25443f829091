"""The arguments and results of sends and receives."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final, Self, TypeAlias

from . import _core
from ._arrays import Array
from ._errors import invalid_argument
from ._future import Future

ANY_SOURCE: Final = None
ANY_TAG: Final = None

Source: TypeAlias = int | Iterable[int] | None
"""One rank, several, or `ANY_SOURCE`."""


def ranks_of(source: Source) -> int | Sequence[int] | None:
    is_several = isinstance(source, Iterable) and getattr(source, "ndim", 1) > 0
    return list(source) if is_several else source  # type: ignore[arg-type, return-value]


@dataclass(frozen=True, slots=True)
class Status:
    """The result of a receive."""

    source: int
    tag: int
    count: int
    """The number of elements received, which may be fewer than the array has."""


@dataclass(frozen=True, slots=True)
class Envelope:
    """The result of a probe. `count` and `type`, such as "f32", are those of the first part."""

    source: int
    tag: int
    count: int
    type: str
    part_count: int


@dataclass(frozen=True, slots=True)
class Message:
    """A received message that owns its data."""

    source: int
    tag: int
    parts: tuple[Array, ...]
    """Flat NumPy arrays. Elements that are not numbers come as bytes, and bf16 only by DLPack."""

    @property
    def data(self) -> Array:
        """The first part."""
        if not self.parts:
            raise invalid_argument("Message.data", "the message has no parts")
        return self.parts[0]


class Batch:
    """Sends and receives for `Group.batch_send_recv`. It can be started any number of times."""

    def __init__(self) -> None:
        self._sends: list[tuple[Array, int, int]] = []
        self._receives: list[tuple[Array, int | Sequence[int] | None, int | None]] = []

    def send(self, data: Array, to: int, tag: int = 0) -> Batch:
        """Adds a send, and returns the batch."""
        self._sends.append((data, to, tag))
        return self

    def recv(self, data: Array, source: Source, tag: int | None = 0) -> Batch:
        """Adds a receive, and returns the batch."""
        self._receives.append((data, ranks_of(source), tag))
        return self


class MessageStream:
    """An iterator of messages, for `for` or `async for`. It receives each only on demand.

    The stream ends after `stop`, or once every sender has shut down.
    """

    def __init__(self, native: _core.MessageStream) -> None:
        self._native = native

    def next(self) -> Future[Message | None]:
        """The next message, or None at the end."""
        return Future(self._native.next())

    def stop(self) -> None:
        """Ends the stream. Any thread may call it."""
        self._native.stop()

    # These are not generators, because a timeout or a cancellation would end a generator.

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        if (message := self.next().result()) is None:
            raise StopIteration
        return message

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        if (message := await self.next()) is None:
            raise StopAsyncIteration
        return message
