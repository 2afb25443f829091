"""Groups, and their operations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar, Unpack, overload

from . import _core
from ._arrays import Array
from ._errors import describe
from ._future import Future
from ._messages import Batch, Envelope, Message, MessageStream, Source, Status, ranks_of
from ._options import checked_seconds
from ._reduce_op import Op
from .rpc import Channel, Server, ServerOptions

A = TypeVar("A")
Blocks: TypeAlias = Array
"""One block for each rank: an array of equal blocks, an array with counts, or a list of arrays."""
Counts: TypeAlias = Iterable[int] | None
"""The number of elements for each rank."""
Seconds: TypeAlias = float | None


@dataclass(frozen=True, slots=True)
class LostRank:
    """A member that has gone, and is not known to have shut down."""

    rank: int
    exited: bool
    """Its process is known to have ended. Otherwise it may be frozen, or cut off."""
    reason: str


@dataclass(frozen=True, slots=True)
class Decision:
    """The result of `Group.agree`, which is the same on every member that gets one."""

    ok: bool
    """Every surviving member passed True."""
    should_regroup: bool
    """A member has gone, the group has failed, or a newcomer waits and the group has room."""


@dataclass(frozen=True, slots=True)
class RegroupResult:
    """The result of `Group.regroup`."""

    group: Group
    left: list[int]
    """The members that were dropped, by their ranks in the old group."""
    joined: list[int]
    """The newcomers, by their ranks in the new group."""
    former_ranks: list[int | None]
    """For each rank of the new group, its rank in the old group, or None for a newcomer."""


class Group:
    """A set of ranks that communicate. Any thread may use it.

    Operations never block. They report every failure through their futures, bad arguments too. The
    value of a collective's future is its output. Until the future has completed, only later
    collectives and sends of the same group and key may use that output. Arrays count as flat, in C
    order. An `op` is SUM by default, and a `timeout` is in seconds.

    Collectives match in the order in which each rank issues them. A reduction of `data` is in
    place, unless it has an `output`. A peer may be NO_RANK, a source ANY_SOURCE or several ranks,
    and a tag ANY_TAG.

    An array is not copied if it is contiguous, or made of evenly spaced rows, such as a column. Any
    other array, such as `x.T`, is copied in and out; on a GPU it is refused. Records, strings,
    `longdouble` and swapped byte orders can be moved, but not reduced. Arrays of pointers or Python
    objects are refused, and so is `datetime64`: send `x.view("i8")`.

    A send of a collective's output waits for that collective, and fails if the collective fails.
    Later sends to the same rank stay behind that send.

    In a job with C++ ranks, `bytes` are `std::uint8_t`, and `gather` and `scatter` match the C++
    forms that take counts.
    """

    __slots__ = ("_native",)

    def __init__(self, native: _core.Group) -> None:
        self._native = native

    @property
    def rank(self) -> int:
        """This rank's number in the group, from 0."""
        return self._native.rank

    @property
    def size(self) -> int:
        """The number of ranks in the group."""
        return self._native.size

    def __repr__(self) -> str:
        return f"<antiphon.Group, rank {self.rank} of {self.size}>"

    # Views. Making one needs no communication.

    def keyed(self, key: int) -> Group:
        """A view with its own order of collectives and its own messages. `key` has 64 bits."""
        return Group(self._native.keyed(key))

    def with_timeout(self, timeout: float) -> Group:
        """This group with another default timeout, which may be `math.inf`."""
        seconds = checked_seconds("timeout", timeout, "with_timeout", allow_zero=True)
        return Group(self._native.with_timeout(seconds))

    def with_name(self, name: str) -> Group:
        """This group under a name, which appears in errors and traces."""
        return Group(self._native.with_name(name))

    def reproducible(self) -> Group:
        """This group, but its reductions give the same bits on GPUs as on the host."""
        return Group(self._native.reproducible())

    def translate(self, rank: int, other: Group) -> int | None:
        """The rank in `other` of this group's `rank`, or None if it is not a member."""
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
        return Future(self._native.split(color, key, timeout))

    def subgroup(self, ranks: Iterable[int], *, timeout: Seconds = None) -> Future[Group]:
        """The group of `ranks`, in that order. Only they call it."""
        return Future(self._native.subgroup(ranks, timeout))

    def duplicate(self, *, timeout: Seconds = None) -> Future[Group]:
        """A collective. The same ranks, as a new group."""
        return Future(self._native.duplicate(timeout))

    def agree(self, ok: bool, *, timeout: Seconds = None) -> Future[Decision]:
        """Tells every surviving member whether all of them passed True. All must call it."""
        return Future(self._native.agree(bool(ok), timeout))

    def regroup(
        self, *, min_size: int = 1, max_size: int | None = None, timeout: Seconds = None
    ) -> Future[RegroupResult]:
        """Every surviving member calls it, and gets a group of the survivors and the newcomers.

        It waits until that would have `min_size` members, and admits newcomers up to `max_size`.
        """
        return Future(self._native.regroup(min_size, max_size, timeout))

    def shrink(self, *, timeout: Seconds = None) -> Future[Group]:
        """A `regroup` that admits nobody."""
        return Future(self._native.shrink(timeout))

    def next_lost_rank(self, *, timeout: Seconds = None) -> Future[LostRank]:
        """Completes with the next lost member that no earlier call has reported."""
        return Future(self._native.next_lost_rank(timeout))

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
        """Only `root` gets the reduction. The other ranks' arrays do not change."""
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
        """Like `all_gather`, but only on `root`. Other ranks' `output` may be None."""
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
        """Rank r gets block r of `root`'s `input`. Other ranks' `input` may be None."""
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

        If any rank gives counts or a list, all must.
        """
        operation = self._native.all_to_all(output, input, output_counts, input_counts, timeout)
        return Future(operation, output)

    # Coalesced collectives.

    def all_reduce_coalesced(
        self, data: Sequence[A], op: Op = None, *, timeout: Seconds = None
    ) -> Future[Sequence[A]]:
        """`all_reduce` of each array, as one collective. All must have one type."""
        return Future(self._native.all_reduce_coalesced(data, op, timeout), data)

    def reduce_coalesced(
        self, data: Sequence[A], root: int, op: Op = None, *, timeout: Seconds = None
    ) -> Future[Sequence[A]]:
        """`reduce` of each array, as one collective. All must have one type."""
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
        """`reduce_scatter` of each input's equal blocks, as one collective of one type."""
        return Future(self._native.reduce_scatter_coalesced(outputs, inputs, op, timeout), outputs)

    # Messages.

    def send(self, data: Array, to: int, tag: int = 0, *, timeout: Seconds = None) -> Future[None]:
        """Completes when `data` is free again. A list of arrays is one message of several parts."""
        return Future(self._native.send(data, to, tag, timeout))

    def recv(
        self, data: Array, source: Source, tag: int | None = 0, *, timeout: Seconds = None
    ) -> Future[Status]:
        """Receives a message of `data`'s type, and at most its size.

        A receive that is cancelled or times out consumes nothing. A receive from several ranks has
        no timeout by default.
        """
        return Future(self._native.recv(data, ranks_of(source), tag, timeout))

    def recv_any_source(
        self, data: Array, tag: int | None = 0, *, timeout: Seconds = None
    ) -> Future[Status]:
        """Receives from any rank. Senders that have a message waiting are served in turn."""
        return self.recv(data, None, tag, timeout=timeout)

    def recv_message(
        self, source: Source, tag: int | None = 0, *, timeout: Seconds = None
    ) -> Future[Message]:
        """Receives a message of any size, types and number of parts."""
        return Future(self._native.recv_message(ranks_of(source), tag, timeout))

    def recv_stream(
        self, source: Source, tag: int | None = 0, *, timeout: Seconds = None
    ) -> MessageStream:
        """The messages that repeated `recv_message` calls would get. `timeout` applies to each."""
        return MessageStream(self._native.recv_stream(ranks_of(source), tag, timeout))

    def probe(
        self, source: Source, tag: int | None = 0, *, timeout: Seconds = None
    ) -> Future[Envelope]:
        """Completes when a matching message has arrived, without consuming it."""
        return Future(self._native.probe(ranks_of(source), tag, timeout))

    def discard(
        self, source: Source, tag: int | None = 0, *, timeout: Seconds = None
    ) -> Future[Envelope]:
        """A receive that throws its message away."""
        return Future(self._native.discard(ranks_of(source), tag, timeout))

    def batch_send_recv(self, batch: Batch, *, timeout: Seconds = None) -> Future[list[Status]]:
        """Starts all of `batch` at once, and completes with its receives' statuses.

        If the batch times out or is cancelled, its receives consume nothing.
        """
        return Future(self._native.batch_send_recv(batch._sends, batch._receives, timeout))

    # Requests and replies. Neither is a collective.

    def serve(self, **options: Unpack[ServerOptions]) -> Server:
        """Starts a server for this group's members. A rank can have one on each group or key."""
        return Server(self._native, **options)

    def channel(self, rank: int) -> Channel:
        """A channel to the server of `rank`. While that rank has no server, calls wait for one."""
        return Channel(_core.Channel.to_rank(self._native, rank))


def sync_state(
    group: Group, state: Sequence[Array], step: int, *, timeout: Seconds = None
) -> Future[int]:
    """Gives every member the `state` of the lowest rank with the highest `step`, and that step.

    Every surviving member calls it, with arrays of the same types and sizes. Only arrays
    that differ are sent. `timeout` applies to each of its operations. An array that would have to
    be copied, such as `x.T`, is refused.
    """
    return Future(group._native.sync_state(state, step, timeout))
