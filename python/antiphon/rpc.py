"""Requests and replies.

    server = listener.serve()
    server.on(1, lambda request: request.data * 2)

    reply = runtime.connect(listener.address).call(1, array).result()

`Listener.serve` and `Group.serve` make a `Server`. `Runtime.connect` and `Group.channel` make a
`Channel`.
"""

from __future__ import annotations

import contextlib
import inspect
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeAlias, TypedDict, Unpack

from . import _core, _options, _threads
from ._arrays import Array
from ._errors import failure_of, invalid_argument
from ._future import Future
from ._messages import Message, Status

if TYPE_CHECKING:
    import asyncio

__all__ = [
    "CallStatistics",
    "Channel",
    "ChannelOptions",
    "ChannelStatus",
    "Executor",
    "Handler",
    "LatencyHistogram",
    "Peer",
    "Request",
    "Server",
    "ServerOptions",
    "Statistics",
]


@dataclass(frozen=True, slots=True)
class Peer:
    """The other end of a call."""

    id: int
    """A server gives each connection a new id."""
    name: str
    """For a client, its `name`, or else its process id and IP address. For a server, its address.

    On a group, a text such as "rank 3".
    """
    rank: int | None
    """None unless the server serves on a group."""


@dataclass(frozen=True, slots=True)
class LatencyHistogram:
    """Durations in seconds, in four buckets for each doubling."""

    buckets: Mapping[float, int]
    """The count of each bucket that is not empty, by its upper bound, in ascending order."""
    sum: float

    @property
    def count(self) -> int:
        return sum(self.buckets.values())

    def quantile(self, fraction: float) -> float:
        """The upper bound of the bucket that holds this quantile, such as 0.99. 0 if empty."""
        missing = min(fraction, 1) * self.count
        for bound, count in self.buckets.items():
            if (missing := missing - count) <= 0:
                return bound
        return 0


@dataclass(frozen=True, slots=True)
class CallStatistics:
    """Each call is in exactly one of the first five counters."""

    pending: int
    succeeded: int
    not_executed: int
    unknown: int
    handler_failed: int
    request_bytes: int
    reply_bytes: int
    latency: LatencyHistogram


@dataclass(frozen=True, slots=True)
class Statistics:
    """The calls of one server or one channel, since it was made."""

    total: CallStatistics
    by_method: Mapping[int, CallStatistics]
    by_peer: Mapping[Peer, CallStatistics]
    """A server lists the clients that are connected now, and a channel its server."""


@dataclass(frozen=True, slots=True)
class ChannelStatus:
    """The state of a channel's connection."""

    is_connected: bool
    restarts: int
    """How often the channel has reconnected and found another server than before."""
    transport: str
    """One of "shm", "tcp", "mpi" and "self". Empty before the first connection."""


class ChannelOptions(TypedDict, total=False):
    """The keywords of `Runtime.connect`."""

    name: str | None
    """What the server calls this client, in `Request.peer` and in its statistics."""
    secret: str | bytes | None
    """The server's secret. By default, ANTIPHON_SERVICE_SECRET."""
    timeout: float | None
    """The timeout of a call that gives none. By default, the runtime's."""
    wait_for_server: bool
    """If false, a call fails as soon as one attempt to connect has failed. True by default."""


class Channel:
    """A client's connection to one server. It reconnects by itself, and any thread may use it.

    A call has one `timeout`, which covers connecting, waiting at the server, the handler and the
    reply. Its future reports every failure, with an `Error.outcome`. Unlike a send, a call does not
    wait for an earlier collective that writes its data.
    """

    __slots__ = ("_native",)

    def __init__(self, native: _core.Channel) -> None:
        self._native = native

    def call(
        self, method: int, data: Array = (), *, timeout: float | None = None
    ) -> Future[Message]:
        """Calls `method` with an array, or a list of arrays, and gives the reply's parts."""
        return Future(self._native.call(method, data, timeout))

    def call_into(
        self, reply: Array, method: int, data: Array = (), *, timeout: float | None = None
    ) -> Future[Status]:
        """Like `call`, but the reply's one part goes straight into `reply`, on the host or a GPU.

        That part must have the type of `reply`, and at most its size.
        """
        return Future(self._native.call_into(reply, method, data, timeout))

    def status(self) -> ChannelStatus:
        """Whether the channel is connected now, and by which transport."""
        return ChannelStatus(*self._native.status())

    def statistics(self) -> Statistics:
        """The counters and latency histograms of this channel's calls."""
        return self._native.statistics()


class Request:
    """A call, as its handler sees it."""

    __slots__ = ("_call", "deadline", "method", "parts", "peer")

    def __init__(
        self, call: _core.IncomingCall, method: int, message: Message, peer: Peer, deadline: float
    ) -> None:
        self._call = call
        self.method = method
        self.parts = message.parts
        """Flat arrays in host memory, as in a `Message`. The handler may change and keep them."""
        self.peer = peer
        self.deadline = deadline
        """The caller's deadline, on the clock of `time.monotonic`, or `math.inf`."""

    @property
    def data(self) -> Array:
        """The first part."""
        if not self.parts:
            raise invalid_argument("Request.data", "the request has no parts")
        return self.parts[0]

    @property
    def cancelled(self) -> bool:
        """Whether the caller has cancelled or gone, the deadline passed, or the server stopped."""
        return self._call.is_cancelled()

    def time_remaining(self) -> float:
        """The seconds until the deadline, as the `timeout` of the handler's own calls."""
        return max(0, self.deadline - time.monotonic())


Handler: TypeAlias = Callable[[Request], Any]
"""It returns an array, a list of arrays, a `Message`, None, or a future or awaitable of these."""


class Executor(Protocol):
    """Runs functions on other threads, as a `concurrent.futures.ThreadPoolExecutor` does."""

    def submit(self, task: Callable[[], Any], /) -> object: ...


class ServerOptions(TypedDict, total=False):
    """The keywords of `Listener.serve` and `Group.serve`."""

    max_in_flight_per_client: int
    """How many calls of one client the server holds at once. 8 by default."""
    max_request_bytes: int
    """A larger request is refused. 1 GiB by default."""
    secret: str | bytes | None
    """What the clients of a listener must prove. By default, ANTIPHON_SERVICE_SECRET."""
    executor: Executor | None
    """Where plain functions run. By default they run one at a time, in order, on another thread."""
    on_disconnect: Callable[[Peer], object] | None
    """A plain function, which is called in the same way as a handler when a client has gone."""


class Server:
    """Answers calls. It stops at `close`, at the end of a `with`, or when it is collected."""

    def __init__(
        self, where: _core.Listener | _core.Group, **options: Unpack[ServerOptions]
    ) -> None:
        """For the package; programs call `serve`."""
        self._where = where  # A listener would close its port when it is collected.
        self._executor: Executor = options.pop("executor", None) or _threads.SerialQueue()
        self._handlers: dict[int, Callable[[Request], object]] = {}
        if not hasattr(self._executor, "submit"):
            raise _options.bad_option(
                "executor", self._executor, "an object with `submit`", "serve"
            )
        checked = _options.checked(options, "serve", _options.SERVER)
        self._on_disconnect: Any = checked.get("on_disconnect")
        self._native = _core.Server(
            where,
            checked,
            _threads.weakly(self._take_call),
            _threads.weakly(self._report_disconnect) if self._on_disconnect else None,
        )

    def on(self, method: int, handler: Handler) -> Self:
        """Sets the handler of `method`, a number of 32 bits, and returns the server.

        An `async def` runs as a task of the event loop that is running now. When the request is
        cancelled, so is that task, or the future that a plain function has returned. The arrays of
        a reply are not copied, so they must not change afterwards.

        The handler returns an array, a list of arrays, a `Message` or None, or a future of one of
        these. An exception fails the call with the code "exception"; an `Error` keeps its code.
        """
        import asyncio  # It is slow to import.

        if not callable(handler):
            raise _options.bad_option("handler", handler, "a function", "Server.on")
        loop = None
        with contextlib.suppress(RuntimeError):
            loop = asyncio.get_running_loop()
        submit: Callable[[Callable[[], None]], object] = self._executor.submit
        if inspect.iscoroutinefunction(handler):
            if loop is None:
                raise invalid_argument("Server.on", _NEEDS_LOOP)
            submit = loop.call_soon_threadsafe
        number = _options.integer(2**32 - 1, "method", method, "Server.on")
        self._handlers[number] = lambda request: submit(partial(_run, handler, request, loop))
        self._native.on(number)
        return self

    def drain(self, timeout: float | None = None) -> Future[None]:
        """Takes no more requests, and completes once the calls in flight have been answered.

        After `timeout` seconds, it cancels the remaining calls and fails.
        """
        return Future(self._native.drain(timeout, self))

    def ended(self) -> Future[None]:
        """Completes once the server has been drained or closed. Cancelling it stops the server."""
        return Future(self._native.ended(self))

    def statistics(self) -> Statistics:
        """The counters and latency histograms of this server's calls."""
        return self._native.statistics()

    def close(self) -> None:
        """Stops at once, and cancels the calls in flight. It does not wait for their handlers."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # The dispatcher calls these two.

    def _take_call(self, call: _core.IncomingCall, method: int, *fields: Any) -> None:
        try:
            self._handlers[method](Request(call, method, *fields))
        except Exception as error:  # The event loop or the executor has been closed.
            _fail(call, error)

    def _report_disconnect(self, peer: Peer) -> None:
        with contextlib.suppress(RuntimeError):  # The executor has been shut down.
            self._executor.submit(
                partial(_threads.call_and_print_errors, self._on_disconnect, peer)
            )


_NEEDS_LOOP = "an asynchronous handler needs an event loop; call `on` inside a coroutine"


def _run(handler: Handler, request: Request, loop: asyncio.AbstractEventLoop | None) -> None:
    if request.cancelled or request.deadline <= time.monotonic():
        code = "timeout" if request.deadline <= time.monotonic() else "cancelled"
        request._call.fail(code, "the caller gave up before the handler could start")
    else:
        _answer(request._call, partial(handler, request), loop)


def _answer(
    call: _core.IncomingCall, produce: Callable[[], Any], loop: asyncio.AbstractEventLoop | None
) -> None:
    """Answers `call` with the outcome of `produce`, or of the future or awaitable that it gives."""
    try:
        result = produce()
        if isinstance(result, Future):
            call.notify_cancel(result.cancel)
            result.then_result(lambda done: _answer(call, done.result, loop))
        elif inspect.isawaitable(result):
            if loop is None:
                raise invalid_argument("", _NEEDS_LOOP)
            loop.call_soon_threadsafe(_start_task, call, result, loop)
        elif isinstance(result, Message):
            call.reply(result.parts)
        else:
            call.reply(() if result is None else result)
    except BaseException as error:
        _fail(call, error)


def _start_task(
    call: _core.IncomingCall, awaitable: Awaitable[Any], loop: asyncio.AbstractEventLoop
) -> None:
    import asyncio

    def cancel() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(task.cancel)

    def finish(_: object) -> None:
        if task.cancelled():
            call.fail("cancelled", "the handler's task was cancelled")
        else:
            _answer(call, task.result, loop)

    task = asyncio.ensure_future(awaitable, loop=loop)
    task.add_done_callback(finish)
    call.notify_cancel(cancel)  # This also keeps the task alive.


def _fail(call: _core.IncomingCall, error: BaseException) -> None:
    code, reason, _ = failure_of(error)
    call.fail(code, reason)
