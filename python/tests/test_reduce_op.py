import copy
import pickle
from fractions import Fraction

import numpy as np
import pytest

import antiphon
from antiphon import RedOpType, ReduceOp

OPS = [*map(ReduceOp, RedOpType), ReduceOp.PREMUL_SUM(0.25)]


def test_ops_have_c10ds_numbers_and_default_to_sum():
    assert [each.value for each in RedOpType] == list(range(9))
    assert (ReduceOp().op, ReduceOp().factor) == (RedOpType.SUM, None)
    assert (ReduceOp.PREMUL_SUM(2).op, ReduceOp("Premul_Sum(2)").factor) == (
        RedOpType.PREMUL_SUM,
        2,
    )


def test_ops_compare_both_ways_and_hash_alike():
    assert ReduceOp("max") == RedOpType.MAX == ReduceOp("MAX") != RedOpType.MIN != ReduceOp("max")
    assert ReduceOp.PREMUL_SUM(1) == ReduceOp.PREMUL_SUM != ReduceOp("sum") != "sum"
    assert ReduceOp.PREMUL_SUM(1) == ReduceOp.PREMUL_SUM(1.0) != ReduceOp.PREMUL_SUM(2)
    assert {RedOpType.AVG: "found"}[ReduceOp("mean")] == "found"


@pytest.mark.parametrize("op", OPS, ids=repr)
def test_ops_can_be_copied_pickled_and_boxed(op):
    for twin in (
        copy.copy(op),
        copy.deepcopy(op),
        pickle.loads(pickle.dumps(op)),
        ReduceOp.unbox(op.boxed()),
    ):
        assert (twin, twin.op, twin.factor) == (op, op.op, op.factor)
    assert pickle.loads(pickle.dumps(op.op)) is op.op


@pytest.mark.parametrize("kind", RedOpType)
def test_a_bare_type_is_a_reduce_op_too(kind):
    for twin in kind, copy.copy(kind), copy.deepcopy(kind), pickle.loads(pickle.dumps(kind)):
        assert isinstance(twin, ReduceOp)
        assert (twin.op, twin.factor, ReduceOp.unbox(twin.boxed())) == (kind, None, kind)
    assert not isinstance(kind.name, ReduceOp)


@pytest.mark.parametrize(
    "factor",
    [
        2**53 + 1,
        -(2**63) - 1,
        10**400,
        np.int64(2**53 + 1),
        np.uint64(2**64 - 1),
        Fraction(2**60 + 1, 2**60),
    ],
    ids=lambda factor: type(factor).__name__,
)
def test_a_factor_is_never_rounded_to_a_whole_number(factor):
    with pytest.raises(antiphon.InvalidArgumentError, match="cannot hold exactly"):
        ReduceOp.PREMUL_SUM(factor)


def test_a_factor_in_text_is_never_rounded():
    assert ReduceOp(f"premul_sum({2**60})").factor == 2**60
    with pytest.raises(antiphon.InvalidArgumentError, match=r"^ReduceOp: .* round it with float"):
        ReduceOp(f"premul_sum({2**53 + 1})")


@pytest.mark.parametrize("store", [ReduceOp.boxed, pickle.dumps, copy.deepcopy])
def test_an_array_factor_is_never_rounded_when_stored(store):
    assert store(ReduceOp.PREMUL_SUM(np.array([2**60])))
    with pytest.raises(antiphon.InvalidArgumentError, match="cannot hold exactly"):
        store(ReduceOp.PREMUL_SUM(np.array([2**53 + 1])))


def test_an_array_is_boxed_as_its_present_value():
    factor = np.array([1.5])
    op = ReduceOp.PREMUL_SUM(factor)
    factor *= 2
    assert op.factor is factor
    assert ReduceOp.unbox(op.boxed()).factor == 3


def test_what_version_1_stored_still_opens():
    boxed = b"AROP\x01\x08\x01\x00\x00\x00\x00\x00\x00\x00\xd0?"
    assert ReduceOp.unbox(boxed) == ReduceOp.PREMUL_SUM(0.25)
    pickled = b"\x80\x04\x8c\x08antiphon\x8c\x0eReduceOp.unbox\x93C\x10" + boxed + b"\x85R."
    assert pickle.loads(pickled) == ReduceOp.PREMUL_SUM(0.25)
    assert b"_reduce_op" not in pickle.dumps((ReduceOp(), RedOpType.SUM))


@pytest.mark.parametrize(
    "make",
    [
        lambda: ReduceOp("median"),
        lambda: ReduceOp(0),
        lambda: ReduceOp.SUM(2),
        lambda: ReduceOp.PREMUL_SUM("2"),
        lambda: ReduceOp.unbox(b"AROP\x02" + bytes(11)),
        lambda: ReduceOp.unbox("sum"),
    ],
)
def test_an_invalid_op_is_refused(make):
    with pytest.raises(antiphon.InvalidArgumentError) as caught:
        make()
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert "::" not in str(caught.value)
