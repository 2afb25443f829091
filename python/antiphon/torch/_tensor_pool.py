"""Tensors in shared memory, for the backend's `allocate_tensor`."""

import collections
import weakref
from typing import Any

import torch

import antiphon

_MAX_SIZES = 64
"""The pool is cleared once it has seen this many different sizes."""


class TensorPool:
    """Reuses freed blocks, since FSDP2 allocates for every collective, and allocating is slow.

    It caches a size only after a block of that size has been freed, and another is requested.
    So the buckets that DDP drops after its first step go back to the system.
    """

    def __init__(self, runtime: antiphon.Runtime) -> None:
        self._runtime = runtime
        self._freed_sizes: set[int] = set()
        self._free_blocks: dict[int, collections.deque[Any]] = {}

    def allocate(self, size: int) -> torch.Tensor:
        """A tensor of `size` bytes, with unspecified contents."""
        if len(self._freed_sizes) > _MAX_SIZES:
            self.clear()
        if size in self._freed_sizes:
            self._free_blocks.setdefault(size, collections.deque())
        try:
            block = self._free_blocks[size].pop()
        except (KeyError, IndexError):
            block = self._runtime.allocate(size, "uint8")
        view = block.view()
        weakref.finalize(view, self._free, block).atexit = False
        return torch.from_numpy(view)

    def clear(self) -> None:
        self._freed_sizes.clear()
        self._free_blocks.clear()

    def _free(self, block: Any) -> None:
        self._freed_sizes.add(block.size)
        if (blocks := self._free_blocks.get(block.size)) is not None:
            blocks.append(block)
