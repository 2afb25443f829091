"""The built-in hooks, on torch's DistributedDataParallel."""

import functools
import weakref
import zlib
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.join import JoinHook
from torch.nn.parallel import DistributedDataParallel

from . import _python_reducer
from ._groups import unwrapped_backend
from ._native import backend


class RegisteredHook:
    """A built-in hook that `register_comm_hook` has registered on a model."""

    def __init__(self, model: Any, name: str) -> None:
        self._model = weakref.proxy(model)
        self._group = model.process_group
        parameters, are_sparse = model._build_params_for_reducer()
        self._native = backend.DdpHook(
            unwrapped_backend(self._group, torch.device(model.device_type)),
            name,
            [each for each, is_sparse in zip(parameters, are_sparse, strict=True) if not is_sparse],
            _uses_python_reducer(model) or getattr(model, "skip_all_reduce_unused_params", False),
        )
        self._last_index: int | None = None
        self._has_data = True
        self._awaits_update = False

    def __getstate__(self) -> dict[str, Any]:
        """Empty, since a copy of the model has no hook, as with torch's own."""
        return {}

    @property
    def loss_scale(self) -> float:
        """The last scale that was set or loaded; after DDP's `join`, that of the last step."""
        return float(self._native.loss_scale())

    def set_loss_scale(self, scale: float) -> None:
        """Says by what factor the loss is multiplied, so that the error feedback can follow it.

        Call it before the backward pass, with `GradScaler.get_scale()` for example.
        """
        self._native.set_loss_scale(scale)

    def after_update(self) -> None:
        """Lets the hook see the weights after the optimiser's step, as post-local SGD needs."""
        self._start_after_update().wait()

    def save_state(self) -> bytes:
        """This rank's hook state, step count and loss scale, between steps."""
        return bytes(self._native.save_state())

    def load_state(self, saved: bytes) -> None:
        """Loads what `save_state` returned on this rank. All ranks load theirs, or none does.

        Raises ValueError, and changes nothing, if `saved` is damaged, or is from another rank,
        model or hook.
        """
        self._native.load_state(bytes(memoryview(saved)))

    def _start_after_update(self) -> Any:
        self._awaits_update = False
        return self._native.after_update()

    def _start_bucket(self, bucket: dist.GradBucket) -> Any:
        """DDP's buckets come in the order of their indices, so a lower index begins a new step."""
        index = bucket.index()
        begins_step = self._last_index is None or index <= self._last_index
        return self._start(bucket.buffer(), bucket.parameters(), index, begins_step)

    def _start(
        self, buffer: torch.Tensor, parameters: list[torch.Tensor], index: int, begins_step: bool
    ) -> Any:
        """Starts to average the flat gradients of `parameters`, and returns the `Work`."""
        if begins_step:
            if self._last_index is None or self._model._join_config.enable:
                self._exchange_progress()
            self._native.begin_step(self._has_data)
            self._awaits_update = True
        self._last_index = index
        if buffer.is_sparse:
            return dist.all_reduce(buffer, dist.ReduceOp.AVG, self._group, async_op=True)
        return self._native.run(buffer, parameters, index)

    def _exchange_progress(self) -> None:
        """Checks that the ranks have the same hook and step, and tells joined ranks the scale."""
        steps = self._native.steps()
        checksum = zlib.crc32(self._native.name().encode())
        greatest = torch.tensor(
            [checksum, -checksum, steps, -steps, self.loss_scale if self._has_data else 0],
            dtype=torch.float64,
            device=self._model.device,
        )
        dist.all_reduce(greatest, dist.ReduceOp.MAX, group=self._group)
        highest, minus_lowest, most, minus_fewest, scale = greatest.tolist()
        if highest != -minus_lowest:
            raise ValueError(
                f"this rank has the hook {self._native.name()}, but another has a different one"
            )
        if most != -minus_fewest:
            raise ValueError(
                f"the ranks' hooks have made between {-minus_fewest:.0f} and {most:.0f} steps; "
                "all must load states of the same step"
            )
        if not self._has_data:
            self._native.set_loss_scale(scale)


def register_comm_hook(model: Any, hook: str) -> RegisteredHook:
    """Makes a DistributedDataParallel average its gradients by a built-in hook, such as "int8".

    `model` may be wrapped, as by `torch.compile` or Fabric; under Lightning, pass `trainer.model`.
    Every rank calls this before the first step, and for its models in the same order. The hooks
    work under DDP's `join()`, and like torch's own hooks, still divide by the full world size.

    DDP rebuilds its buckets after the first step. So that a hook's state lasts, every hook but
    "allreduce" and "noop" has buckets of its own: one for each gradient of 1 MiB or more, and
    shared ones of about 1 MiB for the rest. With `find_unused_parameters`, DDP discards the result
    for a parameter that no rank has used, and with it the error feedback that was sent.

    For compiled autograd, set `torch._dynamo.config.optimize_ddp = "python_reducer"` before you
    construct the DDP. The hook then averages each gradient by itself, and the backward pass waits
    for each. A state that was saved with one of DDP's two reducers does not load with the other.
    """
    modules = model.modules() if isinstance(model, torch.nn.Module) else []
    found = [each for each in modules if isinstance(each, DistributedDataParallel)]
    if len(found) != 1:
        raise TypeError(
            f"`model` is a {type(model).__name__}, not a DistributedDataParallel or a module that "
            "wraps exactly one. Under Lightning, pass `trainer.model`"
        )
    ddp = found[0]
    registered = RegisteredHook(ddp, hook)
    if _uses_python_reducer(ddp):
        _python_reducer.register(ddp, registered._start)
    else:
        ddp.register_comm_hook(registered, _run)
    ddp.join_hook = _JoinHookFactory(ddp, registered)
    return registered


def _uses_python_reducer(model: Any) -> bool:
    return bool(getattr(model, "_use_python_reducer", False))


def _run(state: RegisteredHook, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    return backend.future_of_first_tensor(state._start_bucket(bucket))


class _JoinHook(JoinHook):  # type: ignore[misc]
    """Extends DDP's own join hook by the calls that the built-in hooks need."""

    def __init__(self, ddp_hook: JoinHook, registered: RegisteredHook) -> None:
        self._ddp_hook = ddp_hook
        self._registered = registered
        self._update: Any = None

    def main_hook(self) -> None:
        """Takes part in one step of the ranks that still have data."""
        self._finish_update()
        self._registered._has_data = False
        try:
            self._ddp_hook.main_hook()
        finally:
            self._registered._has_data = True
        # No wait yet: before their update, the others may need this rank for another joinable.
        if self._registered._awaits_update:
            self._update = self._registered._start_after_update()

    def post_hook(self, is_last_joiner: bool) -> None:
        """Lets the hook combine the ranks' weights, before DDP gives all ranks those of one."""
        self._finish_update()
        self._registered._native.before_broadcast().wait()
        self._ddp_hook.post_hook(is_last_joiner)

    def _finish_update(self) -> None:
        if self._update is not None:
            self._update.wait()
            self._update = None
        elif self._registered._awaits_update:
            self._registered.after_update()


class _JoinHookFactory:
    """Replaces one model's `join_hook` method, without keeping the model alive."""

    def __init__(self, model: Any, registered: RegisteredHook) -> None:
        self._model = weakref.ref(model)
        self._ddp_hook = type(model).join_hook
        self._registered = registered

    def __call__(self, **options: Any) -> JoinHook:
        return _JoinHook(self._ddp_hook(self._model(), **options), self._registered)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model has no hook, so it gets DDP's own method."""
        return functools.partial, (self._ddp_hook, self._model())
