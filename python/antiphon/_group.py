"""Groups, and their operations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, overload

from . import _core
from ._arrays import Array
from ._errors import describe
from ._future import Future
from ._messages import Batch, Envelope, Message, MessageStream, Source, Status, ranks_of
from ._options import checked_seconds
from ._record import Record
from ._reduce_op import Op

A = TypeVar("A")
Blocks: TypeAlias = Array
"""One block for each rank: an array of equal blocks, an array with counts, or a list of arrays."""
Counts: TypeAlias = Iterable[int] | None
"""Of elements, for each rank."""
Seconds: TypeAlias = float | None


@dataclass(frozen=True, slots=True)
class LostRank(Record):
    """A member that has gone, and is not known to have shut down."""

    rank: int
    exited: bool
    """Its process is known to have ended. Otherwise it may be frozen, or cut off."""
    reason: str


class Group:
    """A set of ranks that communicate. Any thread may use it.

    Operations never block, and report failures through their futures, a bad array or op too. The
    value of a collective's future is its output. Arrays count as flat, in the order of C. Until
    then, only later collectives and sends of the same group and key may use an output.
    An `op` is SUM by default, and a `timeout` is in seconds.

    Collectives match in the order in which each rank issues them. A reduction of `data` is in
    place, unless it has an `output`. A peer may be NO_RANK, a source ANY_SOURCE or several ranks,
    and a tag ANY_TAG.
    """

    __slots__ = ("_native",)

    def __init__(self, native: _core.LibraryGroup) -> None:
        self._native = native if isinstance(native, _core.Group) else _core.Group(native)

    @property
    def rank(self) -> int:
        return self._native.rank

    @property
    def size(self) -> int:
        return self._native.size

    def __repr__(self) -> str:
        return f"<antiphon.Group, rank {self.rank} of {self.size}>"

    # Views, which take no communication.

    def keyed(self, key: int) -> Group:
        """A view with an order of collectives, and messages, of its own. `key` has 64 bits."""
        return Group(self._native.keyed(key))

    def with_timeout(self, timeout: float) -> Group:
        """This group with another default timeout, which may be `math.inf`."""
        return Group(
            self._native.with_timeout(
                checked_seconds("timeout", timeout, "with_timeout", zero=True)
            )
        )

    def with_name(self, name: str) -> Group:
        """This group under a name, which its operations bear in errors and traces."""
        return Group(self._native.with_name(name))

    def reproducible(self) -> Group:
        """This group, but its reductions give the same bits on GPUs as on the host."""
        return Group(self._native.reproducible())

    def translate(self, rank: int, other: Group) -> int | None:
        """What `rank` of this group is called in `other`, if it is a member."""
        return self._native.translate(rank, other._native)

    # New groups, and failure.

    @overload
    def split(self, color: int, key: int = 0, *, timeout: Seconds = None) -> Future[Group]: ...
    @overload
    def split(
        self, color: int | None, key: int = 0, *, timeout: Seconds = None
    ) -> Future[Group | None]: ...
    def split(
        self, color: int | None, key: int = 0, *, timeout: Seconds = None
    ) -> Future[Group | None]:
        """A collective. Ranks of one color form a group, ordered by `key`. None gives no group."""
        return Future(self._native.split(color, key, timeout), None, _group_or_none)

    def subgroup(self, ranks: Iterable[int], *, timeout: Seconds = None) -> Future[Group]:
        """The group of `ranks`, in that order. Only they call it."""
        return Future(self._native.subgroup(ranks, timeout), None, Group)

    def duplicate(self, *, timeout: Seconds = None) -> Future[Group]:
        """A collective. The same ranks, as a new group."""
        return Future(self._native.duplicate(timeout), None, Group)

    def shrink(self, *, timeout: Seconds = None) -> Future[Group]:
        """Every member that is still there calls it, and gets a new group of those."""
        return Future(self._native.shrink(timeout), None, Group)

    def next_lost_rank(self, *, timeout: Seconds = None) -> Future[LostRank]:
        """The first lost member that no earlier call has given."""
        return Future(self._native.next_lost_rank(timeout), None, LostRank._make)

    def abort(self, reason: str = "") -> None:
        """Fails the pending and later operations of this group, or key, on every member."""
        self._native.abort(reason if isinstance(reason, str) else describe(reason))

    # Reductions.

    def all_reduce(
        self, data: A, op: Op = None, *, output: A | None = None, timeout: Seconds = None
    ) -> Future[A]:
        """Every rank gets the reduction of all ranks' `data`."""
        return Future(
            self._native.all_reduce(data, output, op, timeout), data if output is None else output
        )

    def reduce(
        self, data: A, root: int, op: Op = None, *, output: A | None = None, timeout: Seconds = None
    ) -> Future[A]:
        """Only `root` gets it, and the others' arrays stay as they are."""
        return Future(
            self._native.reduce(data, output, root, op, timeout), data if output is None else output
        )

    def scan(
        self, data: A, op: Op = None, *, output: A | None = None, timeout: Seconds = None
    ) -> Future[A]:
        """Rank r gets the reduction of ranks 0 to r."""
        return Future(
            self._native.scan(data, output, op, timeout), data if output is None else output
        )

    def exclusive_scan(
        self, data: A, op: Op = None, *, output: A | None = None, timeout: Seconds = None
    ) -> Future[A]:
        """Rank r gets the reduction of ranks 0 to r - 1, and rank 0 the identity of `op`."""
        return Future(
            self._native.exclusive_scan(data, output, op, timeout),
            data if output is None else output,
        )

    def reduce_scatter(
        self,
        output: A,
        input: Blocks | None = None,
        *,
        op: Op = None,
        counts: Counts = None,
        timeout: Seconds = None,
    ) -> Future[A]:
        """Rank r gets the reduction of all ranks' block r.

        Without an `input`, `output` has all the blocks, and the result replaces this rank's.
        """
        return Future(self._native.reduce_scatter(output, input, counts, op, timeout), output)

    # Collectives that only move data.

    def barrier(self, *, timeout: Seconds = None) -> Future[None]:
        """Completes once every rank has called it."""
        return Future(self._native.barrier(timeout))

    def broadcast(self, data: A, root: int, *, timeout: Seconds = None) -> Future[A]:
        """Replaces `data` by `root`'s."""
        return Future(self._native.broadcast(data, root, timeout), data)

    def all_gather(
        self,
        output: A,
        input: Array | None = None,
        *,
        counts: Counts = None,
        timeout: Seconds = None,
    ) -> Future[A]:
        """Block r of `output` gets rank r's `input`; without one, rank r's own block."""
        return Future(self._native.all_gather(output, input, counts, timeout), output)

    def gather(
        self, output: A, input: Array, root: int, *, counts: Counts = None, timeout: Seconds = None
    ) -> Future[A]:
        """The same on `root` alone. The others' `output` is ignored, and may be None."""
        return Future(self._native.gather(output, input, counts, root, timeout), output)

    def scatter(
        self,
        output: A,
        input: Blocks | None,
        root: int,
        *,
        counts: Counts = None,
        timeout: Seconds = None,
    ) -> Future[A]:
        """Rank r gets block r of `root`'s `input`. The others' is ignored, and may be None."""
        return Future(self._native.scatter(output, input, counts, root, timeout), output)

    def all_to_all(
        self,
        output: A,
        input: Blocks | None = None,
        *,
        output_counts: Counts = None,
        input_counts: Counts = None,
        timeout: Seconds = None,
    ) -> Future[A]:
        """Block r of `output` gets this rank's block of rank r's `input`, or `output`.

        If any rank gives counts or a list, all do.
        """
        pending = self._native.all_to_all(output, input, output_counts, input_counts, timeout)
        return Future(pending, output)

    # The operation on each array of a list, as one collective.

    def all_reduce_coalesced(
        self, data: Sequence[A], op: Op = None, *, timeout: Seconds = None
    ) -> Future[Sequence[A]]:
        """`all_reduce` of each array, as one collective. They have one type."""
        return Future(self._native.all_reduce_coalesced(data, op, timeout), data)

    def reduce_coalesced(
        self, data: Sequence[A], root: int, op: Op = None, *, timeout: Seconds = None
    ) -> Future[Sequence[A]]:
        """`reduce` of each array, as one collective. They have one type."""
        return Future(self._native.reduce_coalesced(data, root, op, timeout), data)

    def broadcast_coalesced(
        self, data: Sequence[A], root: int, *, timeout: Seconds = None
    ) -> Future[Sequence[A]]:
        """`broadcast` of each array, as one collective."""
        return Future(self._native.broadcast_coalesced(data, root, timeout), data)

    def all_gather_coalesced(
        self, outputs: Sequence[A], inputs: Sequence[Array], *, timeout: Seconds = None
    ) -> Future[Sequence[A]]:
        """`all_gather` of each input, as one collective. Each output has equal blocks."""
        return Future(self._native.all_gather_coalesced(outputs, inputs, timeout), outputs)

    def reduce_scatter_coalesced(
        self,
        outputs: Sequence[A],
        inputs: Sequence[Array],
        op: Op = None,
        *,
        timeout: Seconds = None,
    ) -> Future[Sequence[A]]:
        """`reduce_scatter` of each input's equal blocks, as one collective. They have one type."""
        return Future(self._native.reduce_scatter_coalesced(outputs, inputs, op, timeout), outputs)

    # Messages.

    def send(self, data: Array, to: int, tag: int = 0, *, timeout: Seconds = None) -> Future[None]:
        """Completes when `data` is free again. A list of arrays is one message of several parts."""
        return Future(self._native.send(data, to, tag, timeout))

    def recv(
        self, data: Array, source: Source, tag: int | None = 0, *, timeout: Seconds = None
    ) -> Future[Status]:
        """Receives a message of `data`'s type, and at most its size.

        A receive that is cancelled or times out consumes nothing. One from several ranks has no
        timeout by default.
        """
        return Future(self._native.recv(data, ranks_of(source), tag, timeout), None, Status._make)

    def recv_any_source(
        self, data: Array, tag: int | None = 0, *, timeout: Seconds = None
    ) -> Future[Status]:
        """Senders that have a message waiting take turns."""
        return self.recv(data, None, tag, timeout=timeout)

    def recv_message(
        self, source: Source, tag: int | None = 0, *, timeout: Seconds = None
    ) -> Future[Message]:
        """Receives a message of any size, types and number of parts."""
        return Future(
            self._native.recv_message(ranks_of(source), tag, timeout), None, Message._make
        )

    def recv_stream(
        self, source: Source, tag: int | None = 0, *, timeout: Seconds = None
    ) -> MessageStream:
        """The messages that such receives would get. `timeout` is for each."""
        return MessageStream(self._native.recv_stream(ranks_of(source), tag, timeout))

    def probe(
        self, source: Source, tag: int | None = 0, *, timeout: Seconds = None
    ) -> Future[Envelope]:
        """Completes when such a message is there, and leaves it there."""
        return Future(self._native.probe(ranks_of(source), tag, timeout), None, Envelope._make)

    def discard(
        self, source: Source, tag: int | None = 0, *, timeout: Seconds = None
    ) -> Future[Envelope]:
        """A receive that throws its message away."""
        return Future(self._native.discard(ranks_of(source), tag, timeout), None, Envelope._make)

    def batch_send_recv(self, batch: Batch, *, timeout: Seconds = None) -> Future[list[Status]]:
        """Starts all of `batch` at once, and completes with its receives' statuses.

        If it times out or is cancelled, its receives consume nothing.
        """
        return Future(
            self._native.batch_send_recv(batch._sends, batch._receives, timeout), None, _statuses
        )


def _group_or_none(native: _core.LibraryGroup | None) -> Group | None:
    return None if native is None else Group(native)


def _statuses(fields: Any) -> list[Status]:
    return [Status._make(each) for each in fields]
