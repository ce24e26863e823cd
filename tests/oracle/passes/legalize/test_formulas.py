"""Each formula of legalize-ops keeps its relative precision over the whole range of each dtype."""

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from graphxform.passes.legalize.patterns import elementwise, normalizations
from graphxform.rewriting.rules import Rule
from graphxform.targets.registry import _registered, find_target
from tests.oracle.export.runtimes import RUNTIMES, written
from tests.oracle.formula_cases import FORMULAS, HALVES, limits
from tests.oracle.support import building, placeholder, raw_op, run

CASES = [(op, dtype) for op, row in FORMULAS.items() for dtype in row.dtypes]


@pytest.fixture(autouse=True, scope="module")
def _forget_the_target():
    yield
    _registered.pop("lacking", None)


def variants(op):
    """An op, and its other versions, which would stand in for it before a formula does."""
    return {op.removesuffix("V2").removesuffix("V3") + version for version in ("", "V2", "V3")}


def graph_of(op, operands):
    build = FORMULAS[op].build or (lambda *inputs: raw_op(op, *inputs))
    with building() as graph:
        tf.identity(build(*(placeholder(f"x{i}", tf.as_dtype(x.dtype), x.shape) for i, x in enumerate(operands))), "y")
    return graph


def legalized(op, operands, target):
    """The op's graph for a target, and why nodes were left."""
    module = gx.load(graph_of(op, operands))
    skipped = gx.transform(module, f"legalize-ops(target={target})", outputs="y").passes[0].skipped
    assert skipped or op not in {node.op for node in module.nodes()}
    return module, skipped


def in_tensorflow(graph, operands, **options):
    return run(graph, [("y:0", {f"x{i}:0": x for i, x in enumerate(operands)})], **options)[0]


def expected_of(op, operands):
    dtype, exact = tf.as_dtype(operands[0].dtype), FORMULAS[op].exact
    if exact is None:
        wide = [x.astype(np.float32) for x in operands] if dtype in HALVES else operands
        return in_tensorflow(graph_of(op, wide), wide)
    with np.errstate(all="ignore"):
        return exact(*(x.astype(float).astype(np.longdouble) if dtype.is_floating else x for x in operands))


def assert_precise(got, expected, dtype, roundings):
    if got.dtype.kind in "bi":
        np.testing.assert_array_equal(got, expected, strict=True)
        return
    eps, tiny, largest = limits(dtype)
    tolerance = eps if dtype in HALVES else roundings * eps
    with np.errstate(over="ignore"):
        rounded = expected.astype(float).astype(got.dtype).astype(float)
    is_clear = ~(np.abs(np.abs(expected) / largest - 1) < tolerance)  # whether it is sure to overflow, or not to
    np.testing.assert_allclose(got.astype(float)[is_clear], rounded[is_clear], rtol=tolerance, atol=4 * tiny)
    assert not np.isnan(got[~is_clear]).any()


def test_every_formula_has_a_row():
    rules = [item for family in (elementwise, normalizations) for item in vars(family).values()]
    assert {op for item in rules if isinstance(item, Rule) for op in item.ops} == FORMULAS.keys()


@pytest.mark.parametrize(("op", "dtype"), CASES, ids=[f"{op}-{dtype.name}" for op, dtype in CASES])
def test_over_the_whole_range(op, dtype):
    row = FORMULAS[op]
    operands = row.operands(dtype)
    gx.register_target("lacking", like="tensorflow-cpu", check=lambda node: "no" if node.op in variants(op) else None)
    module, skipped = legalized(op, operands, "lacking")
    assert bool(skipped) == (dtype in row.declined)
    if skipped:
        return
    expected, graph = expected_of(op, operands), gx.to_graph_def(module)
    for grappler in (False, True):
        got = in_tensorflow(graph, operands, grappler=grappler)
        assert_precise(got, expected, dtype, row.roundings)
        if row.is_odd:
            zeros = operands[0] == 0
            np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(operands[0][zeros]))


LACKING = [(name, op) for name in RUNTIMES for op in FORMULAS if variants(op).isdisjoint(find_target(name).ops)]


@pytest.mark.parametrize(("target", "op"), LACKING)
def test_in_the_runtimes_that_lack_the_op(target, op, tmp_path):
    operands = FORMULAS[op].operands(tf.float32)
    if (target, op) == ("tflite", "Expm1"):  # XNNPACK's Exp overflows a little early
        operands = [x[~((x > 88.3) & (x < 88.8))] for x in operands]
    module, skipped = legalized(op, operands, target)
    assert not skipped
    roundings = 80 if target == "tflite" else FORMULAS[op].roundings  # and is off by 30
    results = written(target, gx.to_graph_def(module), tmp_path)({f"x{i}": x for i, x in enumerate(operands)})
    assert_precise(results["y"], expected_of(op, operands), tf.float32, roundings)
