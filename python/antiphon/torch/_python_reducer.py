"""Runs a built-in hook under DDP's Python reducer, which compiled autograd uses.

That reducer has no buckets. It calls a hook with each gradient, which the hook must average before
it returns. The hook is a custom operator, so that it does not break the compiled graph.
"""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import torch

StartAveraging = Callable[[torch.Tensor, list[torch.Tensor], int, bool], Any]
"""`RegisteredHook._start`."""

_hooks: weakref.WeakValueDictionary[int, "_Hook"] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class _Hook:
    def __init__(self, parameters: list[torch.Tensor], start: StartAveraging) -> None:
        self.parameters, self.start = parameters, start
        self.indices = {id(parameter): index for index, parameter in enumerate(parameters)}
        self.number = next(_numbers)
        _hooks[self.number] = self
        self.has_run_forward = False
        self.averaged: set[int] = set()  # The indices of the current step's gradients.

    def note_forward(self, _model: Any, _inputs: Any) -> None:
        self.has_run_forward = True

    def average(self, gradient: torch.Tensor, index: int) -> None:
        """A step begins after a forward pass, or with a second backward pass."""
        begins_step = self.has_run_forward or not self.averaged or index in self.averaged
        if begins_step:
            self.has_run_forward = False
            self.averaged.clear()
        self.averaged.add(index)
        self.start(gradient, [self.parameters[index]], index, begins_step).wait()

    def __getstate__(self) -> dict[str, Any]:
        """Empty, since a copy of the model has no hook."""
        return {}


def register(model: Any, start: StartAveraging) -> None:
    parameters, _ = model._build_params_for_reducer()
    hook = _Hook(parameters, start)
    model.register_comm_hook(hook, _run)
    model.register_forward_pre_hook(hook.note_forward)


def _run(state: _Hook, bucket):  # type: ignore[no-untyped-def]  # DDP allows only its own types.
    gradient, parameter = bucket
    torch.ops.antiphon.average_gradient(gradient, state.number, state.indices[id(parameter)])


def _average_gradient(gradient: torch.Tensor, hook_number: int, index: int) -> None:
    hook = _hooks[hook_number]
    parameter = hook.parameters[index]
    if gradient.is_sparse:
        hook.average(gradient, index)
        return
    # As in DDP's buckets, the flat gradient has the order of its parameter's memory.
    has_parameter_strides = gradient.stride() == parameter.stride()
    dense = gradient if has_parameter_strides else torch.empty_like(parameter).copy_(gradient)
    hook.average(dense.as_strided((dense.numel(),), (1,)), index)
    if not has_parameter_strides:
        gradient.copy_(dense)


_library = torch.library.Library("antiphon", "DEF")
_library.define("average_gradient(Tensor(a!) gradient, int hook_number, int index) -> ()")
_library.impl("average_gradient", _average_gradient, "CompositeExplicitAutograd")
_library.impl("average_gradient", lambda *_arguments: None, "Meta")
