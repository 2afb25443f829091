"""Data-parallel training."""

from __future__ import annotations

import contextlib
import inspect
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from . import _core, _cuda_streams, _threads
from ._arrays import Array
from ._errors import failure_of, invalid_argument
from ._future import Future
from ._group import Group


@dataclass(frozen=True, slots=True)
class StepSummary:
    """What all ranks know of a step that has succeeded."""

    ranks_with_data: int
    """The number of ranks that have not called `join`. The mean is still over all ranks."""
    used: list[bool]
    """Whether any rank has used each parameter. An optimiser should skip unused ones."""
    overflowed: bool
    """Whether any result is infinite or NaN."""


@dataclass(frozen=True)
class GradBucket:
    """The gradients of some parameters, end to end, as a hook gets them.

    A hook runs on another thread. It writes the mean into `buffer`, or returns a new array with the
    same number of elements, or returns a future that does either.

    On a GPU, convert `buffer` with `torch.from_dlpack` or `cupy.from_dlpack`. The stream that is
    current at that call waits for the gradients, and the reducer later waits for that stream.
    """

    buffer: Array
    """The hook replaces it by the mean over the ranks."""
    group: Group
    """A keyed view for this bucket alone."""
    names: list[str]
    index: int
    is_last: bool
    step: int
    loss_scale: float = 1.0
    """What this step's gradients have been multiplied by; see `set_loss_scale`."""


Hook: TypeAlias = str | Callable[[GradBucket], Future[Any] | None]
"""The name of a built-in hook, such as "powersgd(rank=2)", or a function."""


class GradientReducer:
    """Averages a model's gradients over a group, in buckets, during the backward pass.

    A parameter is known by its name or its index. A gradient is the program's until it is marked,
    and then the reducer's until the step's future has completed. On a GPU, calls that use gradients
    or state start after the work queued on the current stream of torch or CuPy. That stream waits
    for `zero_gradients`.
    """

    def __init__(
        self, native: _core.Reducer, names: Iterable[str], gradients: Mapping[str, Array]
    ) -> None:
        self._native = native
        self._streams = native.cuda_streams()
        self._indices = {name: index for index, name in enumerate(names)}
        self._given_gradients = {self._indices[name]: array for name, array in gradients.items()}

    @staticmethod
    def create(
        group: Group,
        parameters: Mapping[str, Array] | Iterable[tuple[str, Array]],
        *,
        hook: Hook = "allreduce",
        gradients: Mapping[str, Array] | None = None,
        first_bucket_bytes: int = 1 << 20,
        bucket_bytes: int = 25 << 20,
        allow_unused: bool = False,
        extra_state: Iterable[Array] = (),
    ) -> Future[GradientReducer]:
        """A collective. Checks that all ranks have the same model, and gives them rank 0's weights.

        The arrays must be contiguous, and the reducer keeps them. A gradient lives in its bucket,
        unless `gradients` has an array for it. `extra_state` is broadcast whenever the weights are.
        """
        weights, own = dict(parameters), gradients or {}
        try:
            if unknown := own.keys() - weights.keys():
                raise invalid_argument("GradientReducer.create", f"{unknown} are not parameters")
            given = [(name, array, own.get(name)) for name, array in weights.items()]
            reducer = GradientReducer(_core.Reducer(given, list(extra_state)), weights, own)
            native_hook = hook if isinstance(hook, str) else reducer._wrap_hook(hook)
            operation = reducer._native.create(
                group._native, native_hook, first_bucket_bytes, bucket_bytes, allow_unused
            )
        except Exception as error:
            group._native.refuse(str(error))  # Otherwise the other ranks would wait for this rank.
            raise
        return Future(operation, reducer)

    @property
    def steps(self) -> int:
        """The number of steps that have succeeded."""
        return self._native.steps()

    @property
    def bucket_count(self) -> int:
        """How many buckets the parameters fill."""
        return self._native.bucket_count()

    @property
    def loss_scale(self) -> float:
        """The last scale that was set or loaded; after `join`, that of the last step."""
        return self._native.loss_scale()

    def set_loss_scale(self, scale: float) -> None:
        """Says by what factor the loss is multiplied, so that a hook's error feedback follows it.

        Call it between steps, with the same scale on every rank. It is 1 at first.
        """
        self._native.set_loss_scale(float(scale))

    def gradient(self, parameter: str | int) -> Array:
        """The array that `gradients` gave for the parameter, or else a view of its bucket.

        The view has the parameter's shape. It is a NumPy array, or for bf16 and on a GPU, an object
        for `from_dlpack`.
        """
        index = self._index_of(parameter)
        given = self._given_gradients.get(index)
        return self._native.gradient(index) if given is None else given

    def zero_gradients(self) -> None:
        """Sets all gradients to 0. Call it between steps."""
        self._wait_for_current_streams()
        self._native.zero_gradients()
        for device, own in self._streams:
            _cuda_streams.order_after(device, _cuda_streams.current_streams(device), [own])

    def mark_ready(self, parameter: str | int, *, stream: Any = None) -> None:
        """Marks a gradient as complete. A bucket is sent once all its gradients are marked.

        On a GPU, the gradient is complete after the work that the current stream has now, or
        `stream` if that is given.
        """
        self._wait_for_current_streams(stream)
        self._native.mark_ready(self._index_of(parameter))

    def mark_unused(self, parameter: str | int) -> None:
        """Like `mark_ready`, for a parameter that this rank has not used."""
        self._wait_for_current_streams()
        self._native.mark_unused(self._index_of(parameter))

    def finish_step(self) -> Future[StepSummary]:
        """Ends the backward pass. Completes when every gradient holds the hook's result."""
        self._wait_for_current_streams()
        return Future(self._native.finish_step(), self)

    def after_update(self) -> Future[None]:
        """Lets the hook see the weights after the optimiser's step, as post-local SGD needs."""
        self._wait_for_current_streams()
        return Future(self._native.after_update())

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Inside it, marks send nothing and may repeat, so that gradients can accumulate."""
        self._native.begin_no_sync()
        try:
            yield
        finally:
            self._native.end_no_sync()

    def join(self) -> Future[None]:
        """For a rank that is out of data: takes part in the steps until all have called it."""
        self._wait_for_current_streams()
        return Future(self._native.join())

    def regroup(self, group: Group) -> Future[None]:
        """Moves the reducer to `group`, such as the result of `Group.regroup`. A collective."""
        self._wait_for_current_streams()
        return Future(self._native.regroup(group._native))

    def abort(self, reason: str = "") -> None:
        """Fails this step, or between steps the next, on every rank."""
        self._native.abort(str(reason))

    def save_state(self) -> bytes:
        """This rank's hook state, `steps` and `loss_scale`. Every later release opens it."""
        self._wait_for_current_streams()
        return self._native.save_state()

    def load_state(self, saved: bytes) -> None:
        """Loads what `save_state` returned on this rank. All ranks load theirs, or none does."""
        self._wait_for_current_streams()
        self._native.load_state(saved)

    def _wait_for_current_streams(self, stream: Any = None) -> None:
        """Makes the streams that were recorded at `create` wait for `stream` or the current one."""
        for device, own in self._streams:
            if stream is None:
                _cuda_streams.order_after(device, [own], _cuda_streams.current_streams(device))
            else:
                _cuda_streams.order_after(device, [own], [_cuda_streams.handle_of(stream)])

    def _index_of(self, parameter: str | int) -> int:
        if not isinstance(parameter, str):
            return parameter
        if parameter not in self._indices:
            raise invalid_argument("GradientReducer", f"there is no parameter {parameter!r}")
        return self._indices[parameter]

    def _wrap_hook(self, hook: Callable[[GradBucket], Future[Any] | None]) -> Callable[..., None]:
        """The function that the dispatcher calls for each bucket."""
        self._hook = hook
        return _threads.weakly(self._on_bucket)

    def _on_bucket(self, promise: _core.Promise, count: int, *fields: Any) -> None:
        call = _HookCall(promise, GradBucket(*fields), count)
        _threads.pool().submit(lambda: call.settle(lambda: self._hook(call.bucket)))


@dataclass(frozen=True)
class _HookCall:
    """One call of a Python hook, on a bucket of `count` elements."""

    promise: _core.Promise
    bucket: GradBucket
    count: int

    def settle(self, call: Callable[[], object]) -> None:
        """Completes the promise with the outcome of `call`, or of the future that it returns."""
        try:
            try:
                outcome = call()
                self._store_result(outcome)
            finally:
                if isinstance(self.bucket.buffer, _cuda_streams.CudaArray):
                    self.bucket.buffer.wait_for_consumers()
        except BaseException as error:
            self.promise.fail(*failure_of(error))
            return
        if isinstance(outcome, Future):
            outcome.then_result(lambda done: self.settle(done.result))
        elif inspect.isawaitable(outcome):
            reason = "it returned an awaitable that nothing would run; return an antiphon.Future"
            self.promise.fail("exception", reason, ())
        else:
            self.promise.succeed()

    def _store_result(self, result: Any) -> None:
        """A hook may return its result as a new array, as torch's hooks do."""
        buffer = self.bucket.buffer
        if result is buffer or not hasattr(result, "__dlpack__"):
            return
        if math.prod(result.shape) != self.count:
            return
        if hasattr(buffer, "flat"):
            buffer[...] = sys.modules["numpy"].asarray(result).reshape(-1)
        else:  # Only the result's own library can copy it.
            library = sys.modules[type(result).__module__.partition(".")[0]]
            library.from_dlpack(buffer)[...] = result.reshape(-1)
