"""Streams and arrays on a GPU, through CUDA's driver API: the emulator's if it is preloaded."""

import contextlib
import ctypes
import functools
import os
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p

import numpy as np

IS_EMULATED = hasattr(ctypes.CDLL(None), "emulator_adopt_memory")
# More bytes than a message sends eagerly.
LARGE = 70_001


@functools.cache
def _library():
    library = ctypes.CDLL(None if IS_EMULATED else "libcuda.so.1")
    assert library.cuInit(0) == 0
    return library


def call(name, *arguments):
    result = getattr(_library(), name)(*arguments)
    assert result == 0, f"{name} failed with {result}"


def _create(name, *arguments):
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle.value


def gpu_count():
    count = ctypes.c_int()
    call("cuDeviceGetCount", byref(count))
    return count.value


def use_gpu(rank):
    """Makes the GPU of `rank` this thread's current device, and returns its index."""
    index = rank % gpu_count()
    call("cuCtxSetCurrent", c_void_p(_create("cuDevicePrimaryCtxRetain", index)))
    return index


def has_nccl_for(ranks):
    return gpu_count() >= ranks or "NCCL_HOSTID" in os.environ


def _pinned(count, dtype):
    size = count * np.dtype(dtype).itemsize
    address = _create("cuMemHostAlloc", c_size_t(size), 3)
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)


class Stream:
    def __init__(self):
        self.cuda_stream = _create("cuStreamCreateWithPriority", 1, 0)
        # Allocated now, since an allocation could wait for a stream that is held.
        self._flag = _pinned(1, np.uint32)
        self._flag[0] = 0

    def synchronize(self):
        call("cuStreamSynchronize", c_void_p(self.cuda_stream))

    def hold(self):
        """Blocks the stream, as a long kernel would, until `release`."""
        flag, value = c_void_p(self._flag.ctypes.data), c_uint32(int(self._flag[0]) + 1)
        call("cuStreamWaitValue32_v2", c_void_p(self.cuda_stream), flag, value, 0)

    def release(self):
        self._flag[0] += 1

    @contextlib.contextmanager
    def held(self):
        self.hold()
        try:
            yield
        finally:
            self.release()

    def copy(self, to, source, size):
        stream = c_void_p(self.cuda_stream)
        call("cuMemcpyAsync", c_void_p(to), c_void_p(source), c_size_t(size), stream)

    def capture(self, enqueue):
        """Captures what `enqueue()` gives to the stream. Returns a function that replays it."""
        stream, graph = c_void_p(self.cuda_stream), c_void_p()
        call("cuStreamBeginCapture_v2", stream, 0)
        enqueue()
        call("cuStreamEndCapture", stream, byref(graph))
        executable = c_void_p(_create("cuGraphInstantiateWithFlags", graph, c_uint64(0)))
        call("cuGraphDestroy", graph)
        return Graph(executable, stream)


class Graph:
    def __init__(self, executable, stream):
        self._executable, self._stream = executable, stream

    def replay(self):
        call("cuGraphLaunch", self._executable, self._stream)

    def destroy(self):
        call("cuGraphExecDestroy", self._executable)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", c_void_p),
        ("byte_offset", c_uint64),
        ("manager", c_void_p),
        ("deleter", c_void_p),
    )


_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_CAPSULE_NAME = b"dltensor"
_CUDA, _CUDA_MANAGED, _FLOAT = 2, 13, 2
_tensors = []  # A consumer may use a DLTensor for as long as it likes.


class Array:
    """An array of float32 on the current GPU, with DLPack. Its memory is never freed."""

    def __init__(self, values, stream, *, is_managed=False):
        self.count, self.stream = len(values), stream
        size = c_size_t(4 * self.count)
        device = ctypes.c_int()
        call("cuCtxGetDevice", byref(device))
        if is_managed:
            self.address, self._device = _create("cuMemAllocManaged", size, 1), (_CUDA_MANAGED, 0)
        else:
            self.address, self._device = _create("cuMemAlloc_v2", size), (_CUDA, device.value)
        self._host = _pinned(self.count, np.float32)
        self.write(values)
        stream.synchronize()

    def write(self, values):
        """Only enqueues the copy, which must be done before the next `write` or `read`."""
        self._host[:] = values
        self.stream.copy(self.address, self._host.ctypes.data, 4 * self.count)

    def read(self):
        self.stream.copy(self._host.ctypes.data, self.address, 4 * self.count)
        self.stream.synchronize()
        return self._host.copy()

    def __dlpack_device__(self):
        return self._device

    def __dlpack__(self, *, stream=None, **_options):
        if stream is not None and stream not in (-1, self.stream.cuda_stream):
            event = c_void_p(_create("cuEventCreate", 2))
            call("cuEventRecord", event, c_void_p(self.stream.cuda_stream))
            call("cuStreamWaitEvent", c_void_p(stream), event, 0)
            call("cuEventDestroy_v2", event)
        shape = ctypes.pointer(ctypes.c_int64(self.count))
        _tensors.append(_DLTensor(self.address, *self._device, 1, _FLOAT, 32, 1, shape))
        return _new_capsule(ctypes.addressof(_tensors[-1]), _CAPSULE_NAME, None)


def address_of(array, stream):
    """Takes the memory of `array` by DLPack, for work on `stream`."""
    capsule = array.__dlpack__(stream=stream.cuda_stream)
    return _DLTensor.from_address(_capsule_pointer(capsule, _CAPSULE_NAME)).data
