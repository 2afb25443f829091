"""The parameter server. Most tests have the servers and the workers in this process."""

import asyncio
import contextlib
import queue
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import antiphon
from antiphon import ps

TIMEOUT = 60
TABLES = [
    ps.Table("rows", width=4, optimizer=ps.sgd(1)),
    ps.Table("weights", size=1000, optimizer=ps.sgd(0.5)),
]
KEYS = np.arange(100)
ONES = np.ones((100, 4), np.float32)


class Cluster:
    """Servers on listeners of one runtime, and workers on another."""

    def __init__(self, standalone, servers):
        self.host, self.client, self._servers = standalone(), standalone(), servers

    def serve(self, tables=TABLES, shards=2, **options):
        self.listeners = [self.host.listen("127.0.0.1:0") for _ in range(shards)]
        return [self.start(shard, tables, **options) for shard in range(shards)]

    def start(self, shard, tables=TABLES, **options):
        listener, shards = self.listeners[shard], len(self.listeners)
        server = ps.Server(listener, tables, shard=shard, shards=shards, **options)
        return self._servers.enter_context(server)

    def connect(self, **options):
        addresses = (listener.address for listener in self.listeners)
        return ps.connect(self.client, addresses, timeout=TIMEOUT, **options).result()


@pytest.fixture
def cluster(standalone):
    with contextlib.ExitStack() as servers:
        yield Cluster(standalone, servers)


def failure(future):
    with pytest.raises(antiphon.Error) as caught:
        future.wait()
    return caught.value


def test_a_sparse_table_sums_duplicates_and_creates_rows_on_demand(cluster):
    servers = cluster.serve()
    worker = cluster.connect()
    table = worker.sparse("rows")
    assert (worker.shards, table.width) == (2, 4)
    keys = np.array([[5, -1], [5, 2**40]])
    assert_array_equal(table.lookup(keys).result(), np.zeros((2, 2, 4)))
    assert [shard.rows for shard in worker.statistics().result()] == [0, 0]

    table.push(keys, ONES[:4]).wait()
    pulled = table.pull(np.array([2**64 - 1, 5], np.uint64)).result()
    assert_array_equal(pulled, [[-1] * 4, [-2] * 4])
    homes = [ps.shard_of(key, 2) for key in np.unique(keys)]
    assert [server.statistics().rows for server in servers] == [homes.count(0), homes.count(1)]
    assert table.pull(KEYS[:0]).result().shape == (0, 4)


def test_arrays_may_be_strided(cluster):
    cluster.serve()
    table = cluster.connect().sparse("rows")
    gradients = np.arange(200, dtype=np.float32).reshape(4, 50).T
    output = np.ones((50, 8), np.float32)
    assert table.push_pull(KEYS[::2], gradients, output=output[:, :4]).result().base is output
    assert_array_equal(output, np.hstack([-gradients, np.ones((50, 4))]))


def test_a_dense_table_with_asyncio(cluster):
    cluster.serve()
    gradients = np.arange(1000, dtype=np.float32)

    async def main():
        addresses = [listener.address for listener in cluster.listeners]
        table = (await ps.connect(cluster.client, addresses)).dense("weights")
        await asyncio.gather(table.push(gradients), table.push(gradients))
        assert_array_equal(await table.pull(), -gradients)
        assert_array_equal(await table.push_pull(gradients), -1.5 * gradients)

    asyncio.run(asyncio.wait_for(main(), TIMEOUT))


@pytest.mark.parametrize(
    ("built_in", "name", "settings"),
    [
        (ps.sgd(0.1), "SGD", {}),
        (ps.adagrad(0.1, 0.5), "Adagrad", {"eps": 0.5}),
        (ps.adam(0.1, 0.8, 0.9, 0.01), "Adam", {"betas": (0.8, 0.9), "eps": 0.01}),
    ],
)
def test_the_optimizers_agree_with_torch(cluster, built_in, name, settings):
    torch = pytest.importorskip("torch")
    cluster.serve([ps.Table("rows", width=4, optimizer=built_in, initializer=ps.normal(0, 1))])
    table, keys = cluster.connect().sparse("rows"), torch.arange(100)
    pulled = table.pull(keys).result()
    reference = pulled.clone().requires_grad_()
    optimizer = getattr(torch.optim, name)([reference], lr=0.1, **settings)
    for _ in range(3):
        reference.grad = reference.detach().sin()
        optimizer.step()
        pulled = table.push_pull(keys, pulled.sin()).result()
    assert_allclose(pulled, reference.detach(), atol=1e-5)


def test_the_built_in_initializers_take_their_settings(cluster):
    fills = {"a": ps.uniform(2, 3), "b": ps.uniform(2, 3, seed=1), "c": ps.normal(10, 0.5)}
    cluster.serve(
        [ps.Table(name, width=64, optimizer=ps.sgd(1), initializer=fills[name]) for name in fills]
    )
    worker = cluster.connect()
    a, b, c = (worker.sparse(name).pull(KEYS).result() for name in fills)
    assert_allclose([a.min(), a.max(), c.mean(), c.std()], [2, 3, 10, 0.5], atol=0.05)
    assert not np.array_equal(a, b)


def test_an_optimizer_and_an_initializer_in_python(cluster):
    def update(rows):
        rows.state[:, :-1] += rows.gradients
        rows.state[:, -1] += 1
        rows.values[:] -= rows.state[:, :-1] * rows.state[:, -1:]
        if np.isnan(rows.gradients).any():
            raise FloatingPointError(f"row {rows.keys[0]} has a NaN")

    def fill(key, values):
        values[:] = key + np.arange(values.size)

    rule = ps.Optimizer("custom", update, state_per_value=1, state_per_row=1)
    shapes = {"rows": {"width": 4}, "weights": {"size": 1000}}
    cluster.serve([ps.Table(n, optimizer=rule, initializer=fill, **s) for n, s in shapes.items()])
    worker = cluster.connect()
    table, initial = worker.sparse("rows"), KEYS[:, None] + np.arange(4)
    assert_array_equal(table.push_pull(KEYS, ONES).result(), initial - 1)

    error = failure(table.push(KEYS[7:8], np.full(4, np.nan, np.float32)))
    assert "FloatingPointError: row 7 has a NaN" in str(error)
    assert ps.failed_shards(error) == (ps.shard_of(7, 2),)
    assert_array_equal(table.push_pull(KEYS, ONES).result(), initial - 1 - 2 * 2)
    pulled = worker.dense("weights").push_pull(np.ones(1000, np.float32)).result()
    assert_array_equal(pulled, np.arange(1000) - 1)


def test_an_initializer_that_raises_creates_no_row(cluster):
    def fill(key, _):
        raise LookupError(f"no vector for {key}")

    with pytest.raises(antiphon.Error, match="no vector for 0"):
        cluster.serve([ps.Table("weights", size=4, optimizer=ps.sgd(1), initializer=fill)])
    (server,) = cluster.serve([ps.Table("t", width=4, optimizer=ps.sgd(1), initializer=fill)], 1)
    assert "no vector for 7" in str(failure(cluster.connect().sparse("t").pull(KEYS[7:8])))
    assert server.statistics().rows == 0


def test_a_function_that_returns_new_values_is_refused(cluster):
    rule = ps.Optimizer("returns", lambda rows: rows.values - rows.gradients)
    fills = {"new": lambda _, row: row + 1, "same": lambda _, row: np.add(row, 1, out=row)}
    cluster.serve([ps.Table(n, width=4, optimizer=rule, initializer=f) for n, f in fills.items()])
    worker = cluster.connect()
    assert "write to `values[:]`" in str(failure(worker.sparse("new").pull(KEYS)))
    assert "write to `rows.values[:]`" in str(failure(worker.sparse("same").push(KEYS, ONES)))
    assert_array_equal(worker.sparse("same").pull(KEYS).result(), ONES)


def test_closing_abandons_an_optimizer_in_python_and_the_push_is_repeated(cluster):
    started, released = threading.Event(), threading.Event()
    rule = ps.Optimizer("stuck", lambda _: started.set() or released.wait())
    (server,) = cluster.serve([ps.Table("rows", width=4, optimizer=rule)], shards=1)
    ended = server.ended()
    push = cluster.connect().sparse("rows").push_pull(KEYS, ONES)
    assert started.wait(TIMEOUT)
    server.close()
    released.set()
    assert ended.wait()
    replacement = ps.Optimizer("stuck", lambda rows: rows.values.fill(7))
    cluster.start(0, [ps.Table("rows", width=4, optimizer=replacement)])
    assert_array_equal(push.result(), 7 * ONES)
    with pytest.raises(antiphon.InvalidArgumentError, match="closed"):
        server.statistics()


def test_bad_arguments_are_named(cluster):
    cluster.serve()
    worker = cluster.connect()
    table = worker.sparse("rows")
    for future, text in [
        (table.pull([1, 2]), "`keys` is of the type list"),
        (table.pull(KEYS.astype(np.int32)), "`keys` has the type i32"),
        (table.push(KEYS, ONES.astype(float)), "`gradients` has the type f64"),
        (table.push(KEYS, ONES[:3]), "`gradients` has 12 floats"),
        (table.push(KEYS[:2], ONES[:2].reshape(4, 2)), "`gradients` has the shape (4, 2)"),
        (table.pull(KEYS, output=ONES[:3]), "`output` has 12 floats"),
        (table.pull(KEYS, output=bytes(1600)), "`output` is read-only"),
        (cluster.connect(read_only=True).sparse("rows").push(KEYS, ONES), "read-only"),
    ]:
        error = failure(future)
        assert text in str(error)
        assert (error.code, ps.failed_shards(error)) == ("invalid_argument", ())
    for call, text in [
        (lambda: worker.dense("absent"), "absent"),
        (lambda: cluster.serve(consistency="eventual"), "`consistency` is 'eventual'"),
        (lambda: cluster.serve([ps.Table("t", width=-1, optimizer=ps.sgd(1))]), "`width` is -1"),
        (lambda: cluster.serve([ps.Table("t", width=1, optimizer="sgd")]), "`optimizer` is 'sgd'"),
        (lambda: cluster.serve([ps.Table("t", width=1, optimizer=ps.adam(1, 2))]), "beta1"),
        (lambda: ps.connect(cluster.client, [0]), "`servers` is"),
    ]:
        with pytest.raises(antiphon.InvalidArgumentError, match=text):
            call()


def test_synchronous_steps_on_a_group(standalone):
    world = standalone(timeout=TIMEOUT).world
    with ps.Server(world, TABLES, consistency="synchronous", workers=2):
        workers = [ps.connect(world, [0], timeout=TIMEOUT).result() for _ in range(2)]
        first, second = (worker.sparse("rows") for worker in workers)
        early = first.push_pull(KEYS, ONES)
        assert not early.wait(0.01)
        second.push(KEYS, 3 * ONES).wait()
        assert_array_equal(early.result(), -2 * ONES)
        workers[1].leave().wait()
        assert_array_equal(first.push_pull(KEYS, ONES).result(), -3 * ONES)


def test_a_failure_names_its_shards_and_a_replacement_may_move(cluster):
    servers = cluster.serve()
    worker = cluster.connect()
    table = worker.sparse("rows")
    servers[1].drain().wait()
    assert 1 in ps.failed_shards(failure(table.pull(KEYS, timeout=0.2)))
    cluster.listeners[1] = cluster.host.listen("127.0.0.1:0")
    cluster.start(1)
    worker.redirect(1, cluster.client.connect(cluster.listeners[1].address))
    assert_array_equal(table.push_pull(KEYS, ONES).result(), -ONES)


def test_a_checkpoint_is_loaded_by_another_number_of_servers(cluster, tmp_path):
    servers = cluster.serve(checkpoint_directory=tmp_path)
    worker = cluster.connect()
    worker.sparse("rows").push(KEYS, ONES).wait()
    worker.checkpoint().wait()
    for server in servers:
        server.close()
    cluster.serve(shards=3, checkpoint_directory=tmp_path)
    assert_array_equal(cluster.connect().sparse("rows").lookup(KEYS).result(), -ONES)


def test_a_failed_automatic_checkpoint_is_reported(cluster, tmp_path):
    errors, directory = queue.SimpleQueue(), tmp_path / "checkpoints"
    directory.mkdir()
    options = {"checkpoint_directory": directory, "checkpoint_interval": 0.01}
    cluster.serve(shards=1, on_error=errors.put, **options)
    directory.rename(tmp_path / "moved")
    directory.touch()
    cluster.connect().sparse("rows").push(KEYS, ONES).wait()
    assert str(directory) in str(errors.get(timeout=TIMEOUT))


SERVER = """
    import sys, antiphon
    from antiphon import ps
    tables = [ps.Table("rows", width=4, optimizer=ps.sgd(1))]
    listener = antiphon.standalone().listen(sys.argv[1])
    ps.Server(listener, tables, checkpoint_directory=sys.argv[2]).ended().wait()
"""


def test_a_replacement_for_a_killed_server_reports_the_lost_updates(
    cluster, start, free_port, tmp_path
):
    address = f"127.0.0.1:{free_port}"
    process = start(SERVER, address, tmp_path)
    worker = ps.connect(cluster.client, address, timeout=TIMEOUT).result()
    table = worker.sparse("rows")
    table.push(KEYS, ONES).wait()
    worker.checkpoint().wait()
    for _ in range(2):
        table.push(KEYS, ONES).wait()
    process.kill()
    process.wait()

    pulled, lost = table.pull(KEYS), queue.SimpleQueue()
    cluster.listeners = [cluster.host.listen(address)]
    server = cluster.start(0, TABLES[:1], checkpoint_directory=tmp_path, on_lost_updates=lost.put)
    assert_array_equal(pulled.result(), -ONES)
    assert worker.lost_updates().result() == server.statistics().lost_updates == 2
    assert lost.get(timeout=TIMEOUT) == 2


FORKING_SERVER = """
    import os, threading, antiphon
    from antiphon import ps
    started = threading.Event()
    rule = ps.Optimizer("stuck", lambda _: started.set() or threading.Event().wait())
    listener = antiphon.standalone(shutdown_timeout=0).listen("127.0.0.1:0")
    server = ps.Server(listener, [ps.Table("rows", width=4, optimizer=rule)])
    print(listener.address)
    started.wait()
    if os.fork():
        print(os.wait()[1])
"""


def test_a_program_and_its_forked_child_exit_while_an_optimizer_runs(cluster, start):
    process = start(FORKING_SERVER)
    worker = ps.connect(cluster.client, process.stdout.readline().strip()).result()
    push = worker.sparse("rows").push(KEYS, ONES)
    assert process.communicate(timeout=TIMEOUT)[0] == "0\n"
    assert process.returncode == 0
    push.cancel()
    assert ps.failed_shards(failure(push)) == (0,)


def test_a_backup_has_every_acknowledged_push(cluster):
    listeners = cluster.listeners = [cluster.host.listen("127.0.0.1:0") for _ in range(2)]
    servers = [
        ps.Server(own, TABLES, replicas=2, replica=index, partner_address=other.address)
        for index, (own, other) in enumerate([listeners, listeners[::-1]])
    ]
    with servers[0], servers[1]:
        for server in servers:
            server.ready().wait()
        worker = cluster.connect(replicas=2)
        table = worker.sparse("rows")
        table.push(KEYS, ONES).wait()
        (primary,) = (server for server in servers if server.statistics().is_primary)
        primary.close()
        listeners[servers.index(primary)].close()
        assert_array_equal(table.pull(KEYS).result(), -ONES)
        assert worker.lost_updates().result() == 0
