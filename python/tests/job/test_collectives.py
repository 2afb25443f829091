import array
import ctypes
import math
import mmap

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import antiphon
from antiphon import ReduceOp

SIZES = [6, 60_000]


def triangle(count):
    return count * (count + 1) // 2


@pytest.mark.parametrize("dtype", "bhilBHILefdFD")
def test_all_reduce_sums_every_type_in_place(world, dtype):
    data = np.full((2, 3), world.rank + 1, dtype)
    assert world.all_reduce(data).result() is data
    assert_array_equal(data, np.full((2, 3), triangle(world.size), dtype))


def test_reductions_take_an_op_in_any_form(world):
    def reduced(op):
        return world.all_reduce(np.array([world.rank + 1.0]), op).result()[0]

    assert reduced("MaX") == reduced(ReduceOp.MAX) == reduced(ReduceOp("max")) == world.size
    assert reduced("avg") == (world.size + 1) / 2
    for op in ReduceOp.PREMUL_SUM(2), "premul_sum(2)", ReduceOp.PREMUL_SUM(np.array([2], "f4")):
        assert reduced(op) == 2 * triangle(world.size)
    assert world.all_reduce(np.array([world.rank == 0]), "bor").result()[0]


def test_the_other_reductions(world):
    rank, size = world.rank, world.size
    own = np.array([rank + 1])
    own.flags.writeable = False
    assert world.scan(own, output=np.array([0])).result() == triangle(rank + 1)
    assert world.exclusive_scan(own.copy()).result() == triangle(rank)
    assert world.reduce(own.copy() if rank == 0 else own, 0).result() == (
        own if rank else triangle(size)
    )
    assert world.reduce_scatter(np.array([0]), np.arange(size)).result() == rank * size
    assert world.reduce_scatter(np.arange(size), op="max").result()[rank] == rank
    uneven = world.reduce_scatter(np.zeros(rank), np.ones(triangle(size - 1)), counts=range(size))
    assert_array_equal(uneven.result(), [size] * rank)


def test_gathers_and_scatters_take_blocks_in_each_form(world):
    rank, size = world.rank, world.size
    ranks = np.arange(size)
    own = np.array([rank])
    assert world.broadcast(own.copy(), size - 1).result() == size - 1
    assert_array_equal(world.all_gather(np.zeros(size, int), own).result(), ranks)
    assert_array_equal(world.all_gather(np.full(size, rank)).result(), ranks)
    assert_array_equal(world.all_to_all(np.full(size, rank)).result(), ranks)
    listed = world.all_gather([np.zeros(each, int) for each in ranks], np.full(rank, rank))
    assert_array_equal(np.concatenate(listed.result()), np.repeat(ranks, ranks))
    exchanged = world.all_to_all(
        np.zeros(rank * size, int),
        np.repeat(ranks, ranks),
        output_counts=[rank] * size,
        input_counts=ranks,
    )
    assert_array_equal(exchanged.result(), [rank] * rank * size)
    for form in np.zeros(size, int), [np.zeros(1, int) for _ in ranks]:
        whole = world.gather(None if rank else form, own, 0).result()
        assert whole is None if rank else list(np.ravel(whole)) == list(ranks)
        assert world.scatter(np.array([-1]), whole, 0).result() == rank


def test_coalesced_forms(world):
    rank, size = world.rank, world.size
    first, second = world.all_reduce_coalesced([np.ones(2), np.ones(3)]).result()
    assert first[1] == second[2] == size
    assert world.reduce_coalesced([np.ones(1)], 0).result()[0] == (1 if rank else size)
    assert world.broadcast_coalesced([np.array([rank]), bytearray(2)], 0).result()[0] == 0
    assert world.all_gather_coalesced([np.zeros(size)], [np.ones(1)]).result()[0].sum() == size
    assert world.reduce_scatter_coalesced([np.zeros(1)], [np.ones(size)]).result()[0] == size


VIEWS = {
    "column": lambda grid: grid[:, 1],
    "rows": lambda grid: grid[::2, 1:4],
    "transposed": lambda grid: grid.T,
    "reversed": lambda grid: grid[::-1, ::-2],
    "lattice": lambda grid: grid[::2, ::4],
    "element": lambda grid: grid[1, 1, ...],
    "empty": lambda grid: grid[:0].T,
}


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_strided_array_gives_what_a_contiguous_one_does(world, view, count):
    grid = np.arange(count * 6.0).reshape(count, 6)
    expected = grid.copy()
    view(expected)[...] *= world.size
    # Only some ranks' arrays are strided, so the order of the elements matters.
    data = view(grid) if world.rank % 2 == 0 else view(grid).copy()
    assert_array_equal(world.all_reduce(data).result(), view(expected))
    assert world.rank % 2 == 1 or np.array_equal(grid, expected)


class OnlyDlpack:
    def __init__(self, data):
        self.__dlpack__, self.__dlpack_device__ = data.__dlpack__, data.__dlpack_device__


def test_anything_with_a_buffer_or_dlpack_is_used_without_a_copy(world, runtime):
    assert world.all_reduce(array.array("h", [1, 2])).result()[1] == 2 * world.size
    text = b"antiphon" if world.rank == 0 else bytearray(8)
    assert world.broadcast(text, 0).result() == b"antiphon"
    records = np.full(2, world.rank, [("mass", "f8"), ("Object", "i2")])
    assert world.broadcast(records, 0).result()["Object"][1] == 0
    data = np.ones((4, 4))
    world.all_reduce(OnlyDlpack(data[:, ::2])).wait()
    assert data.sum() == 8 * (world.size + 1)
    shared = runtime.allocate((300, 100), "i4")
    shared += 1
    assert_array_equal(world.all_reduce(shared).result(), world.size)


def frozen():
    data = np.ones(4)
    data.flags.writeable = False
    return data


@pytest.mark.parametrize(
    ("data", "op", "words"),
    [
        (frozen(), None, "read-only"),
        (OnlyDlpack(frozen()), None, "read-only"),
        (np.lib.stride_tricks.as_strided(np.ones(1), (4,), (0,)), None, "stride of 0"),
        (np.array([{}]), None, "Python objects"),
        (np.ones(4, ">f8"), None, "not defined"),
        (np.ones(4, np.longdouble), None, "not defined for .* data$"),
        (np.zeros(3, [("none", "V0"), ("some", "f4")])["none"], None, "without a size"),
        (1.0, None, "float"),
        (np.ones(4), "median", "median"),
        (np.ones(4), 3, "`op` is 3"),
        (np.ones(4), ReduceOp.PREMUL_SUM, r"without a factor; use ReduceOp\.PREMUL_SUM"),
    ],
)
def test_a_bad_argument_on_one_rank_fails_all_and_the_group_goes_on(world, data, op, words):
    refused = world.all_reduce(data, op) if world.rank == 0 else world.all_reduce(np.ones(4))
    with pytest.raises(antiphon.InvalidArgumentError, match=f"all_reduce: .*{words}") as caught:
        refused.wait()
    assert world.rank == 0 or caught.value.ranks == (0,)
    assert world.all_reduce(np.ones(1)).result() == world.size


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda world: world.all_reduce(np.ones(1), timeout="5"), "`timeout`.*'5'"),
        (lambda world: world.barrier(timeout=[]), "`timeout`"),
        (lambda world: world.broadcast(np.ones(1), 0.5), "root.*0.5"),
        (lambda world: world.barrier(timeout=math.nan), "`timeout` is nan"),
        (lambda world: world.broadcast(np.ones(1), np.float32(0)), "`root`"),
        (lambda world: world.all_gather(np.ones(1), counts=3), "`counts` is 3"),
        (lambda world: world.split("red"), "color.*red"),
        (lambda world: world.all_gather(np.ones(1), counts=[2**70]), "`counts`.*expected an int"),
        (lambda world: world.all_to_all(np.ones(1), input_counts=[1]), "no `input`"),
    ],
)
def test_a_bad_number_on_one_rank_fails_all_and_the_group_goes_on(world, call, words):
    refused = call(world) if world.rank == 0 else world.all_reduce(np.ones(1))
    with pytest.raises(antiphon.InvalidArgumentError, match=words):
        refused.wait()
    assert world.all_reduce(np.ones(1)).result() == world.size


def released_view():
    with memoryview(bytearray(4)) as view:
        return view


def closed_map():
    with mmap.mmap(-1, 4096) as memory:
        return memory


def record(*fields, base=ctypes.Structure, **attributes):
    named = [(f"field{index}", kind) for index, kind in enumerate(fields)]
    return type("Record", (base,), {"_fields_": named, **attributes})


class BadDlpack:
    def __init__(self, export):
        self.__dlpack__ = lambda **_: export()

    def __dlpack_device__(self):
        return 1, 0


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError


def raising(error):
    def export():
        raise error

    return BadDlpack(export)


UNUSABLE = {
    "datetime64": (lambda: np.zeros(2, "M8[s]"), "cannot be used as a buffer"),
    "timedelta64": (lambda: np.zeros(2, [("span", "m8[s]")]), "cannot be used as a buffer"),
    "StringDType": (lambda: np.array(["text"], "T"), "cannot be used as a buffer"),
    "released": (released_view, "released"),
    "closed": (closed_map, "closed"),
    "no capsule": (lambda: BadDlpack(lambda: None), "no unused capsule"),
    "other capsule": (lambda: BadDlpack(lambda: np.ones(1).__array_struct__), "no unused capsule"),
    "surrogate": (lambda: raising(OSError("file\udcff\0name")), "udcff.+name"),
    "unprintable": (lambda: raising(UnprintableError()), "UnprintableError"),
    "null": (lambda: (ctypes.c_int * 4).from_address(0), "no memory"),
    "c_char_p": (lambda: (ctypes.c_char_p * 2)(b"a", b"b"), "pointers"),
    "c_wchar_p": (lambda: ctypes.c_wchar_p("a"), "pointers"),
    "c_void_p": (lambda: memoryview(bytearray(8)).cast("P"), "pointers"),
    "function": (lambda: (ctypes.CFUNCTYPE(None) * 2)(), "pointers"),
    "nested": (lambda: record(ctypes.c_int, record(ctypes.c_char_p * 2))(), "pointers"),
    "union": (lambda: record(ctypes.POINTER(ctypes.c_int), base=ctypes.Union)(), "pointers"),
    "packed": (lambda: memoryview(record(ctypes.c_int8, ctypes.py_object, _pack_=1)()), "pointers"),
    "inherited": (lambda: record(ctypes.c_int, base=record(ctypes.c_char_p))(), "pointers"),
    "record": (lambda: np.zeros(2, [("in", [("side", "O")])]), "pointers"),
    "hidden field": (lambda: np.zeros(2, [("seen", "f8"), ("unseen", "O")])[["seen"]], "pointers"),
}


@pytest.mark.parametrize(("make", "words"), UNUSABLE.values(), ids=UNUSABLE)
def test_an_object_that_cannot_be_sent_is_refused_on_every_rank(world, make, words):
    for future in (
        world.send(make(), world.rank),
        world.recv(make(), world.rank),
        world.broadcast(np.ones(1) if world.rank else make(), 0),
    ):
        with pytest.raises(antiphon.InvalidArgumentError, match=words):
            future.wait()


def test_records_without_pointers_can_be_sent(world):
    union = record(ctypes.c_int, ctypes.c_float, base=ctypes.Union)(world.rank + 1)
    assert world.broadcast(union, 0).result().field0 == 1
    numbers = np.full(1, world.rank, [("Oz&P", "c16"), ("text", "U2")])
    assert world.broadcast(numbers, 0).result()["Oz&P"] == 0


def test_an_array_too_large_to_copy_fails_on_every_rank(world):
    huge = np.broadcast_to(np.ones((2, 1)), (2, 2**55))
    with pytest.raises(antiphon.Error, match="no memory"):
        world.broadcast(np.ones(1) if world.rank else huge, 0).wait()


def test_an_int64_factor_is_exact(world):
    op = ReduceOp.PREMUL_SUM(np.array([2**53 + 1]))
    assert world.all_reduce(np.array([1]), op).result()[0] == world.size * (2**53 + 1)


@pytest.mark.parametrize("reason", ["file\udcff\0\nend", OSError("file\udcff\0\nend")])
def test_any_text_can_name_and_abort_a_group(world, runtime, reason):
    named = world.with_name("name\udcfe")
    if world.rank == 0:
        named.abort(reason)
    with pytest.raises(antiphon.AbortedError, match=r"(?s)file\\udcff.+end"):
        named.barrier().wait()
    assert str(runtime.flight_record()[-1]).encode()


def test_a_reason_can_be_cut_inside_a_character(world):
    if world.rank == 0:
        world.abort("\N{EURO SIGN}" * 5000)
    with pytest.raises(antiphon.AbortedError, match="\N{EURO SIGN}"):
        world.barrier().wait()


def test_any_text_in_a_hooks_exception_reaches_every_rank(world):
    def hook(bucket):
        if world.rank == 0:
            raise OSError("file\udcff")
        return bucket.group.all_reduce(bucket.buffer)

    weights = {"w\udcff": np.ones(3, "f4")}
    reducer = antiphon.GradientReducer.create(world, weights, hook=hook).result()
    reducer.mark_ready("w\udcff")
    with pytest.raises(antiphon.Error, match=r"file\\udcff"):
        reducer.finish_step().wait()


def test_groups(world):
    rank, size = world.rank, world.size
    parity = world.split(rank % 2, -rank).result()
    assert parity.translate(parity.size - 1, world) == rank % 2
    assert (world.split(None if rank else 0).result() is None) == (rank > 0)
    assert world.subgroup(reversed(range(size))).result().rank == size - 1 - rank
    keys = [1, 2**64 - 1] if rank % 2 else [2**64 - 1, 1]
    sums = {key: world.keyed(key).all_reduce(np.array([key % 7])) for key in keys}
    assert all(each.result() == size * (key % 7) for key, each in sums.items())


def test_failures_name_their_ranks_and_shrink_repairs(world):
    if world.size == 1:
        pytest.skip("it needs two ranks")
    with pytest.raises(antiphon.MismatchError, match=r"f64\[1\].*f64\[2\]") as caught:
        world.all_reduce(np.ones(2 if world.rank else 1)).wait()
    assert (caught.value.code, caught.value.operation) == ("mismatch", "all_reduce")
    assert caught.value.ranks == (0, 1)
    repaired = world.shrink().result()
    if world.rank != 1:
        with pytest.raises(TimeoutError, match="tuning") as caught:
            repaired.keyed(1).with_name("tuning").with_timeout(0.01).recv(np.ones(1), 1).wait()
        assert caught.value.ranks == (1,)
    world.shrink().wait()
    if world.rank == 0:
        repaired.abort("no more")
    with pytest.raises(antiphon.AbortedError, match="no more"):
        repaired.barrier().wait()
