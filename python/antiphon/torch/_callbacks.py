"""Matches the collectives that the callbacks of torch's futures start.

Ranks run the callbacks of different futures in different orders. So the collectives that a
callback starts cannot match in the order of their calls, as the others do. They match those of the
same future's callbacks on the other ranks instead, on a key.

Torch runs a callback inside `then` if the future is already complete, where the backend cannot see
it. So this module wraps the methods of torch's futures, and tells the backend which callback is
running.
"""

import functools
import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ._native import backend

_Future = torch._C.Future
_torch_then = _Future.then
_torch_add_done_callback = _Future.add_done_callback
_torch_wait = _Future.wait
_torch_get_future = dist.Work.get_future
_torch_get_future_result = dist.Work.get_future_result
_torch_register_comm_hook = dist._register_comm_hook


class _Chain:
    """A work's future, and the futures that `then` has derived from it.

    Their callbacks share one key, so they run one at a time, in the order attached.
    """

    def __init__(self, work: Any) -> None:
        self.work = work
        self.has_callbacks = False
        self._lock = threading.RLock()
        self._unfinished = 0
        self._last: Any = None  # The future of the last callback, until that has ended.

    def then(self, future: Any, callback: Callable[[Any], Any]) -> Any:
        scope = _thread.inherited_scope.for_callbacks_of(self.work)
        if _thread.chain is self:  # The running callback may wait for the new one.
            return _torch_then(future, functools.partial(_run, callback, scope, self))

        def run(_predecessor: Any) -> Any:
            try:
                return _run(callback, scope, self, future)
            finally:
                with self._lock:
                    self._unfinished -= 1
                    if not self._unfinished:
                        self._last = None

        with self._lock:
            self.has_callbacks = True
            self._unfinished += 1
            derived = _torch_then(future if self._last is None else self._last, run)
            if self._unfinished:
                self._last = derived
        _chains[derived] = self
        return derived


class _ThreadState(threading.local):
    inherited_scope: Any = backend.CallbackScope()
    """The scope that a callback attached by this thread starts from."""
    chain: _Chain | None = None
    """The chain whose callback this thread is running."""


_thread = _ThreadState()
_chains: weakref.WeakKeyDictionary[Any, _Chain] = weakref.WeakKeyDictionary()


def _run(callback: Callable[[Any], Any], scope: Any, chain: _Chain | None, future: Any) -> Any:
    outer_state = _thread.inherited_scope, _thread.chain
    outer_scope = scope.make_current()
    try:
        _thread.inherited_scope, _thread.chain = scope, chain
        return callback(future)
    finally:
        _thread.inherited_scope, _thread.chain = outer_state
        outer_scope.make_current()


def _in_inherited_scope(callback: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For a future that is in no chain, and may be completed inside an unrelated callback."""
    return functools.partial(_run, callback, _thread.inherited_scope, None)


def get_future(work: Any) -> Any:
    future = _torch_get_future(work)
    if backend.is_own_work(work):
        _chains[future] = _Chain(work)
    return future


def get_future_result(work: Any) -> Any:
    """Has the future complete in the background, without a call of `wait`."""
    if backend.is_own_work(work):
        backend.complete_in_background(work)
    return _torch_get_future_result(work)


def then(future: Any, callback: Callable[[Any], Any]) -> Any:
    if chain := _chains.get(future):
        return chain.then(future, callback)
    return _torch_then(future, _in_inherited_scope(callback))


def add_done_callback(future: Any, callback: Callable[[Any], Any]) -> None:
    if chain := _chains.get(future):
        # Reading the value raises the callback's exception, which torch then logs.
        _torch_add_done_callback(chain.then(future, callback), _Future.value)
    else:
        _torch_add_done_callback(future, _in_inherited_scope(callback))


def wait(future: Any) -> Any:
    """Unlike torch's, it answers Ctrl-C, and needs no other thread if there are no callbacks."""
    if (chain := _chains.get(future)) and not future.done():
        backend.wait_for_operation(chain.work, not chain.has_callbacks)
    return _torch_wait(future)


def register_comm_hook(reducer: Any, state: Any, hook: Callable[[Any, Any], Any]) -> None:
    """Keeps each bucket's callbacks apart in every group, and whatever their futures are."""
    calls = itertools.count(1)

    def run_hook(state: Any, bucket: Any) -> Any:
        outer_scope = _thread.inherited_scope
        try:
            _thread.inherited_scope = backend.CallbackScope(next(calls))
            return hook(state, bucket)
        finally:
            _thread.inherited_scope = outer_scope

    _torch_register_comm_hook(reducer, state, run_hook)


def install() -> None:
    """Replaces each of torch's functions by the one of the same name here."""
    _Future.then = then
    _Future.add_done_callback = add_done_callback
    _Future.wait = wait
    dist.Work.get_future = get_future
    dist.Work.get_future_result = get_future_result
    dist._register_comm_hook = register_comm_hook
