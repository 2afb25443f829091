"""Orders the library's CUDA streams with those of the program."""

import sys
import threading
from collections.abc import Iterable
from typing import Any

from . import _core

LEGACY_DEFAULT_STREAM = 1
_NO_SYNCHRONIZATION = -1


def handle_of(stream: Any) -> int:
    """The handle of a stream of torch or CuPy. A handle is returned as it is."""
    return int(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))


def current_streams(device: int) -> set[int]:
    """This thread's current stream in torch and in CuPy, or else the default stream."""
    streams = set()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        streams.add(handle_of(torch.cuda.current_stream(device)))
    if cupy := sys.modules.get("cupy"):
        streams.add(handle_of(cupy.cuda.get_current_stream(device)))
    return streams or {LEGACY_DEFAULT_STREAM}


def order_after(device: int, waiting: Iterable[int], streams: Iterable[int]) -> None:
    """Makes each stream of `waiting` wait for the work that is queued on `streams`."""
    sources = {each or LEGACY_DEFAULT_STREAM for each in streams}
    for target in {each or LEGACY_DEFAULT_STREAM for each in waiting}:
        for source in sources - {target}:
            _core.order_stream_after(device, target, source)


class CudaArray:
    """A view of the library's memory on a GPU. Convert it with a library's `from_dlpack`.

    The stream that is passed to `__dlpack__` waits for the library's work on the memory.
    """

    def __init__(self, view: Any, device: int, stream: int) -> None:
        self._view, self._device, self._stream = view, device, stream
        self._lock = threading.Lock()
        self._consumers: set[int] = set()

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, index = self._view.__dlpack_device__()
        return kind, index

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> object:
        if stream != _NO_SYNCHRONIZATION:
            consumer = stream or LEGACY_DEFAULT_STREAM
            with self._lock:
                order_after(self._device, [consumer], {self._stream, *self._consumers})
                self._consumers.add(consumer)
        return self._view.__dlpack__(**options)

    def wait_for_consumers(self) -> tuple[Any, int]:
        """Orders the library's stream after the program's. Returns a plain view and that stream."""
        with self._lock:
            streams = self._consumers | current_streams(self._device) if self._consumers else ()
            order_after(self._device, [self._stream], streams)
        return self._view, self._stream
