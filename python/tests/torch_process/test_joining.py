import os
import socket
import time
from multiprocessing import get_context

import pytest
import torch
import torch.distributed as dist

import antiphon
from antiphon.torch._store import TorchStore


def tcp_store(listener, is_server):
    descriptor = os.dup(listener.fileno()) if is_server else None
    return dist.TCPStore(
        *listener.getsockname(),
        is_master=is_server,
        wait_for_workers=False,
        master_listen_fd=descriptor,
    )


@pytest.mark.parametrize(("server", "jobs"), [(0, 50), (3, 10)])
def test_the_rank_that_serves_the_store_may_leave_at_once(run_job, server, jobs):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(jobs)]

    def body(rank):
        for listener in listeners:
            rank.init(store=tcp_store(listener, rank.index == server))
            dist.destroy_process_group()

    run_job(body, size=4)
    for listener in listeners:
        listener.close()


def test_a_launch_keeps_rank_0s_store_until_the_others_have_read_it(run_job):
    has_ended = get_context("fork").Event()

    class SlowStore(TorchStore):
        def get(self, key):
            time.sleep(0.02)
            assert not has_ended.is_set()
            return super().get(key)

    with socket.create_server(("127.0.0.1", 0)) as listener:

        def body(rank):
            store = (SlowStore if rank.index else TorchStore)(
                tcp_store(listener, not rank.index), 60
            )
            with antiphon.launch(rank=rank.index, world_size=2, store=store):
                if rank.index == 0:
                    has_ended.set()

        run_job(body)


class MinimalStore(dist.Store):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def set(self, key, value):
        self.inner.set(key, value)

    def get(self, key):
        return self.inner.get(key)

    def add(self, key, amount):
        return self.inner.add(key, amount)

    def wait(self, keys, timeout=None):
        self.inner.wait(keys)

    def check(self, keys):
        return self.inner.check(keys)


def test_a_store_in_python_needs_only_the_basic_methods(run_job, tmp_path):
    def body(rank):
        store = MinimalStore(dist.FileStore(str(tmp_path / "store")))
        for _ in range(2):
            rank.init(store=store)
            data = torch.ones(1)
            dist.all_reduce(data, group=dist.new_group())
            assert data == 3
            dist.destroy_process_group()

    run_job(body, size=3)
