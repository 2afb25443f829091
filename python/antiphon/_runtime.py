"""Joining a job, and leaving it."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, Unpack

from . import _child_process, _core, _future, _mpi4py, _options, _threads
from ._errors import Error, describe, invalid_argument
from ._future import Future
from ._group import Group
from .rpc import Channel, ChannelOptions, Server, ServerOptions

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


class Store(Protocol):
    """A key-value store that all ranks can reach, and only the job can read.

    It may also have a `local_address()`, at which the other ranks will look for this one.
    """

    def insert(self, key: str, value: bytes, /) -> bool:
        """Sets `key` unless it has a value, atomically. Returns whether it did."""

    def get(self, key: str, /) -> bytes | None:
        """The value of `key`, or None. It must not wait for a value."""


@dataclass(frozen=True, slots=True)
class Counters:
    """What a rank has done since its launch."""

    operations_started: int
    operations_succeeded: int
    operations_failed: int
    frames_sent: int
    frames_received: int
    bytes_sent: int
    bytes_received: int
    unmatched_messages: int
    unmatched_bytes: int
    send_stalls: int
    ranks_lost: int
    nccl_operations: int
    cuda_ipc_bytes: int


@dataclass(frozen=True, slots=True)
class OperationRecord:
    """An entry of the flight recorder. Its `str` is one line: the call, and how it ended."""

    call: str
    operation: str
    key: int | None
    number: int
    """A collective's position in its group, from 1. It is 0 on a key, and for other operations."""
    duration: float
    """In seconds: until it ended, or until now if it is pending."""
    pending: bool
    error: Error | None
    _line: str = field(repr=False)

    def __str__(self) -> str:
        return self._line


class Listener:
    """A port for newcomers and for clients. It closes at `close`, or when it is collected."""

    def __init__(self, native: _core.Listener, runtime: _core.Runtime) -> None:
        self._native, self._runtime = native, runtime

    @property
    def address(self) -> str:
        """What to pass to `Runtime.join_job`, such as "10.0.0.1:7000"."""
        return self._native.address

    def publish(self, store: Store) -> None:
        """Adds `address` to the job's list in `store`, where `Runtime.join_job` can find it."""
        self._native.publish(store)

    def serve(self, **options: Unpack[ServerOptions]) -> Server:
        """Starts a server for the clients of this port. A listener has one server at a time."""
        return Server(self._native, **options)

    def close(self) -> None:
        """Closes the port. The newcomers that are waiting try their other addresses."""
        self._native.close()

    def __enter__(self) -> Listener:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Runtime:
    """One rank's links and threads. It runs until `shutdown`, the end of a `with`, or the exit.

    If an exception leaves the `with` block or ends the program, the other ranks get a
    `PeerLostError`. Exit handlers cannot see the exit status, so call `sys.exit(1)` inside the
    block. At the exit, continuations get a second to finish, and a daemon thread that is still
    waiting ends with `SystemExit`.
    """

    def __init__(self, native: _core.Runtime) -> None:
        self._native = native
        self.world: Group = native.world()
        """All ranks that were launched together."""
        self._stores: list[Store] = []  # A thread of the library may read them until the shutdown.
        _running.append(self)
        _child_process.call_at_exit(_shut_down_if_failing)

    def allocate(self, shape: int | Sequence[int], dtype: DTypeLike = "float32") -> NDArray[Any]:
        """A zeroed array that ranks on this host read without a copy. Allocating is slow."""
        import numpy

        try:
            # Has NumPy check both arguments, without allocating the array.
            model = numpy.broadcast_to(numpy.zeros((), dtype), shape)
        except (TypeError, ValueError) as error:
            raise invalid_argument("allocate", f"bad `shape` or `dtype`: {error}") from error
        if model.dtype.hasobject:
            raise invalid_argument("allocate", f"`dtype` is {model.dtype}, which holds pointers")
        memory: NDArray[Any] = self._native.allocate(model.nbytes)
        return memory.view(model.dtype).reshape(model.shape)

    def listen(self, address: str) -> Listener:
        """Opens a port for newcomers and clients, such as "0.0.0.0:7000". Port 0 is any port."""
        if not isinstance(address, str):
            raise invalid_argument("listen", f"`address` is {describe(address)}; expected a str")
        return Listener(self._native.listen(address), self._native)

    def join_job(
        self, members: str | Sequence[str] | Store, *, timeout: float | None = None
    ) -> Future[Group]:
        """Asks to join a running job, and gives the group into which its next `regroup` admits it.

        `members` is the address of a listener, several addresses, or the store to which the members
        have published theirs. Only a runtime from `standalone` can join, and only once.
        """
        given: Any = [members] if isinstance(members, str) else members
        if isinstance(given, Sequence) and all(isinstance(each, str) for each in given):
            return Future(self._native.join_job(list(given), timeout))
        if not hasattr(given, "insert") or not hasattr(given, "get"):
            reason = f"`members` is {describe(given)}; expected addresses as str, or a store"
            raise invalid_argument("join_job", reason)
        self._stores.append(given)
        return Future(self._native.join_job_at_store(given, timeout))

    def connect(self, address: str, **options: Unpack[ChannelOptions]) -> Channel:
        """A channel to the server that listens at "host:port". It connects in the background."""
        if not isinstance(address, str):
            raise _options.bad_option("address", address, "a str", "connect")
        checked = _options.checked(options, "connect", _options.CHANNEL)
        return Channel(_core.Channel.connect(self._native, address, checked))

    def sleep(self, seconds: float) -> Future[None]:
        """A future that completes after `seconds`, and blocks no thread. It can be cancelled."""
        seconds = _options.checked_seconds("seconds", seconds, "sleep", allow_zero=True)
        return Future(self._native.sleep(seconds))

    def transport_to(self, rank: int, group: Group | None = None) -> str:
        """The transport to `rank` of `group`, or of the world: "shm", "tcp", "mpi" or "self"."""
        return self._native.transport_to((group or self.world)._native, rank)

    def transport_reason(self, rank: int) -> str:
        """Why the transport to `rank` was chosen, in words."""
        return self._native.transport_reason(rank)

    def counters(self) -> Counters:
        """What this rank has done so far."""
        return self._native.counters()

    def flight_record(self) -> list[OperationRecord]:
        """The last 256 operations to end, and then all that are pending."""
        return self._native.flight_record()

    def shutdown(self, timeout: float | None = None, *, failed: bool | None = None) -> None:
        """Fails the pending receives and collectives, and delivers sends until `timeout`.

        With `failed`, the other ranks get a `PeerLostError` after this rank's last message. It is
        true by default while an exception is being raised or handled, as in a `finally`.

        Ctrl-C does not interrupt it. It takes at most half a second more than `timeout`.
        """
        if timeout is not None:
            timeout = _options.checked_seconds("timeout", timeout, "shutdown", allow_zero=True)
        self._native.shutdown(timeout, _is_failing() if failed is None else bool(failed))
        if self in _running:
            _running.remove(self)

    def __enter__(self) -> Runtime:
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()


def launch(
    *,
    transport: Literal["auto", "shm", "tcp", "mpi"] | None = None,
    timeout: float | None = None,
    launch_timeout: float | None = None,
    shutdown_timeout: float | None = None,
    heartbeat_timeout: float | None = None,
    inline_bytes: int | None = None,
    backlog_bytes: int | None = None,
    max_message_bytes: int | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    master_address: str | None = None,
    master_port: int | None = None,
    store: Store | None = None,
    comm: Any = None,
    job_name: str | None = None,
    network_interface: str | None = None,
    secret: str | None = None,
    insecure: bool | None = None,
    tls: bool | None = None,
    nccl: bool | None = None,
    nccl_library: str | os.PathLike[str] | None = None,
    log_level: Literal["info", "warning", "off"] | None = None,
    trace_directory: str | os.PathLike[str] | None = None,
    flight_record_directory: str | os.PathLike[str] | None = None,
) -> Runtime:
    """Joins the job that started this process, or a job of one. Blocks until all ranks join.

    An option that is None comes from the environment, else from its default. Times are in seconds.
    `comm` is an intracommunicator of mpi4py, whose members are then the world. mpi4py must use the
    MPI library that Antiphon was built with.

    Ctrl-C ends the wait, unless the launch uses MPI. The abandoned launch keeps its port until its
    timeout.
    """
    keywords = {name: value for name, value in locals().items() if name in _options.RUNTIME}
    options = _options.checked(keywords, "launch", _options.RUNTIME)
    if store is not None and comm is not None:
        raise invalid_argument("launch", "the ranks meet at a `store` or by a `comm`, not both")
    _threads.pool()
    has_mpi = "OMPI_COMM_WORLD_SIZE" in os.environ or _mpi4py.is_imported()
    if store is not None:
        native = _core.launch_at_store(options, store)
    elif comm is not None:
        native = _core.launch_by_mpi(options, _mpi4py.handle_of(comm))
    elif has_mpi and rank is None and "RANK" not in os.environ:
        native = _core.launch_by_mpi(options, None)
    else:
        native = _core.launch(options)
    return Runtime(native)


def standalone(**options: Any) -> Runtime:
    """Starts a runtime whose world has one rank, and ignores any launcher.

    It can call `join_job`, or start a job by `listen` and `Group.regroup`. The options are those of
    `launch`, except `store` and `comm`.
    """
    _threads.pool()
    return Runtime(_core.standalone(_options.checked(options, "standalone", _options.RUNTIME)))


def build_info() -> dict[str, str]:
    """What this build of the library can do, for people to read."""
    return dict(_core.build_info())


def _is_failing() -> bool:
    exception = sys.exception()
    if isinstance(exception, SystemExit):
        return bool(exception.code)
    return exception is not None and not isinstance(exception, GeneratorExit)


_running: list[Runtime] = []


def _shut_down_if_failing() -> None:
    while _running and (_is_failing() or _child_process.has_failed()):
        _running[-1].shutdown(failed=True)


@atexit.register
def _shut_down_all() -> None:
    """Runs before the interpreter's teardown, which frees the arrays of pending operations."""
    _future.begin_exit()
    _core.set_exiting_threads(_threads.program_daemon_threads())
    # Python sets `last_value` when it prints an uncaught exception, and `ps1` if it goes on then.
    has_crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    while _running:
        _running[-1].shutdown(failed=has_crashed or _child_process.has_failed())
    _threads.drain(seconds=1)
    _core.report_unseen_failures()
