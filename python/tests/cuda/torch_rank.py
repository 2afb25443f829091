"""One rank of a torch job, whose tensors and streams are those of `driver`."""

import ctypes
import datetime
import os

import driver
import numpy as np
import torch
import torch.distributed as dist

import antiphon.torch  # noqa: F401


class Rank:
    def __init__(self, index, store_path, barrier, seconds):
        self.index, self._barrier = index, barrier
        self.gpu = driver.use_gpu(index)
        if driver.IS_EMULATED:
            self._emulation = ctypes.CDLL(os.environ["ANTIPHON_TEST_EMULATED_TORCH"])
            self._emulation.torch_stream.restype = ctypes.c_void_p
            self._emulation.emulate_torch_cuda(self.gpu)
            torch.cuda._lazy_init = lambda: None
            torch.cuda.is_initialized = lambda: True
        else:
            torch.cuda.set_device(self.gpu)
        self.stream = driver.Stream()
        self.use(self.stream)
        store, timeout = dist.FileStore(store_path, 2), datetime.timedelta(seconds=100)
        dist.init_process_group("antiphon", store=store, rank=index, world_size=2, timeout=timeout)
        self.backend = dist.group.WORLD._get_backend(torch.device("cuda"))
        self._warm_up()
        if seconds is not None:
            self.backend.options._timeout = datetime.timedelta(seconds=seconds)

    def _warm_up(self):
        """Creates the communicators. On a real GPU, doing so later could wait for a held stream."""
        tensor, _ = self.tensor(1)
        dist.all_reduce(tensor)
        dist.all_gather_into_tensor(self.tensor(0, count=2 * driver.LARGE)[0], tensor)
        dist.send(tensor, 0) if self.index == 1 else dist.recv(tensor, 1)
        dist.group.WORLD._wait_for_pending_works()
        self.meet()

    def use(self, stream):
        """Makes `stream` torch's current stream."""
        if driver.IS_EMULATED:
            self._emulation.set_torch_stream(ctypes.c_void_p(stream.cuda_stream))
        else:
            torch.cuda.set_stream(torch.cuda.ExternalStream(stream.cuda_stream))

    def current_stream(self):
        """The handle of torch's current stream."""
        if driver.IS_EMULATED:
            return self._emulation.torch_stream()
        return torch.cuda.current_stream().cuda_stream

    def tensor(self, value, stream=None, count=driver.LARGE):
        """A tensor, and the same memory as an `Array`."""
        array = driver.Array(np.full(count, value), stream or self.stream)
        return torch.utils.dlpack.from_dlpack(array.__dlpack__()), array

    def meet(self):
        """A barrier that does not use the backend."""
        self._barrier.wait(100)
