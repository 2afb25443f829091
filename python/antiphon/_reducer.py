"""Data-parallel training."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from . import _core, _threads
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
    """The gradients of some parameters, end to end, as a hook gets them."""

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
"""The name of a built-in hook, such as "powersgd(rank=2)", or a function for a worker thread."""


class GradientReducer:
    """Averages a model's gradients over a group, in buckets, during the backward pass.

    A parameter is known by its name or its index. A gradient is the program's until it is marked,
    and then the reducer's until the step's future has completed.
    """

    def __init__(self, native: _core.Reducer, names: Iterable[str]) -> None:
        self._native = native
        self._indices = {name: index for index, name in enumerate(names)}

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
                raise invalid_argument("GradientReducer.create", f"{unknown} are no parameters")
            given = [(name, array, own.get(name)) for name, array in weights.items()]
            reducer = GradientReducer(_core.Reducer(given, list(extra_state)), weights)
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
        """A view of the parameter's shape: a NumPy array, or for bf16 and on a GPU, just DLPack."""
        return self._native.gradient(self._index_of(parameter))

    def zero_gradients(self) -> None:
        """Sets all gradients to 0. Call it between steps."""
        self._native.zero_gradients()

    def mark_ready(self, parameter: str | int) -> None:
        """Marks a gradient as complete. A bucket is sent once all its gradients are marked."""
        self._native.mark_ready(self._index_of(parameter))

    def mark_unused(self, parameter: str | int) -> None:
        """Like `mark_ready`, for a parameter that this rank has not used."""
        self._native.mark_unused(self._index_of(parameter))

    def finish_step(self) -> Future[StepSummary]:
        """Ends the backward pass. Completes when every gradient holds the hook's result."""
        return Future(self._native.finish_step(), self)

    def after_update(self) -> Future[None]:
        """Lets the hook see the weights after the optimiser's step, as post-local SGD needs."""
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
        return Future(self._native.join())

    def regroup(self, group: Group) -> Future[None]:
        """Moves the reducer to `group`, such as the result of `Group.regroup`. A collective."""
        return Future(self._native.regroup(group._native))

    def abort(self, reason: str = "") -> None:
        """Fails this step, or between steps the next, on every rank."""
        self._native.abort(str(reason))

    def save_state(self) -> bytes:
        """This rank's hook state, `steps` and `loss_scale`. Every later release opens it."""
        return self._native.save_state()

    def load_state(self, saved: bytes) -> None:
        """Loads what `save_state` returned on this rank. All ranks load theirs, or none does."""
        self._native.load_state(saved)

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

    def _on_bucket(self, promise: _core.Promise, *fields: Any) -> None:
        bucket = GradBucket(*fields)
        _threads.pool().submit(lambda: _settle(promise, bucket, lambda: self._hook(bucket)))


def _store_result(bucket: GradBucket, result: object) -> None:
    """A hook may return its result as a new array, as torch's hooks do."""
    buffer: Any = bucket.buffer
    if result is buffer or not hasattr(result, "__dlpack__") or not hasattr(buffer, "flat"):
        return
    import numpy

    values = numpy.asarray(result)
    if values.size == buffer.size:
        buffer[...] = values.reshape(buffer.shape)


def _settle(promise: _core.Promise, bucket: GradBucket, call: Callable[[], object]) -> None:
    """Completes `promise` with the outcome of `call`, or of the future that `call` returns."""
    try:
        outcome = call()
        _store_result(bucket, outcome)
    except BaseException as error:
        promise.fail(*failure_of(error))
        return
    if isinstance(outcome, Future):
        outcome.then_result(lambda done: _settle(promise, bucket, done.result))
    elif inspect.isawaitable(outcome):
        reason = "it returned an awaitable that nothing would run; return an antiphon.Future"
        promise.fail("exception", reason, ())
    else:
        promise.succeed()
