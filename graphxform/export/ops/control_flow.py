"""Calls, conditionals and loops."""

from collections.abc import Iterable, Sequence
from typing import Any

from graphxform.analysis.reach import bodies_of
from graphxform.dialect.control_flow import MUST_COMPILE, WHILES
from graphxform.dialect.dtypes import DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Dims, Expr, Unsupported
from graphxform.export.loops import LoopForm
from graphxform.export.ops.shapes import range_
from graphxform.export.registry import translates
from graphxform.export.tensor_lists import TensorList, is_uniform
from graphxform.export.walk import stand_in, translate_function
from graphxform.ir.function import Function
from graphxform.ir.node import Node
from graphxform.ir.value import Value


def _functions(node: Node, b: Builder) -> list[Function]:
    module = node.graph.module
    functions = [module.functions.get(name) for name in node.callees]
    if not all(function and not function.is_generic for function in functions):
        raise Unsupported("of a generic function")
    if not b.facts.recursive.isdisjoint(node.callees):
        raise Unsupported("of a recursive function")
    return [function for function in functions if function]


def _untried(node: Node, b: Builder) -> list[Any]:
    """The outputs in a trial. The nodes of the functions have trials of their own."""
    return [stand_in(b, value) for value in node.outputs]


def _refuse_handles(values: Iterable[Value]) -> None:
    if any(value.dtype == DType.resource for value in values):
        raise Unsupported("that picks a variable or a table")


def _flat(items: Sequence[Any], values: Sequence[Value]) -> list[Expr]:
    """Tensors and lists as the tensors that a loop or a branch passes on."""
    parts = (
        each.parts(value) if isinstance(each, TensorList) else [each] for each, value in zip(items, values, strict=True)
    )
    return [part for some in parts for part in some]


def _regrouped(b: Builder, parts: Sequence[Expr], values: Sequence[Value]) -> list[Any]:
    rest = iter(parts)
    return [TensorList.of_parts(b, value, rest) if value.dtype == DType.variant else next(rest) for value in values]


def _shapes(b: Builder, values: Sequence[Value]) -> list[Dims]:
    each = (TensorList.shapes_of_parts(b, v) if v.dtype == DType.variant else [b.facts.shape(v)] for v in values)
    return [shape for shapes in each for shape in shapes]


def _truth(x: Expr) -> Expr:
    """A scalar is true unless it is zero, and any other tensor unless it is empty."""
    if x.rank:
        return moves.count(x) > 0
    return x.to(DType.bool_)


@translates("PartitionedCall StatefulPartitionedCall", takes_halves=True)
def call(node: Node, b: Builder, *inputs: Any) -> list[Any]:
    [function] = _functions(node, b)
    if any(owner.attrs.get(MUST_COMPILE) for owner in (node, function)):
        raise Unsupported("that keeps XLA's meaning")
    return _untried(node, b) if b.is_trial else translate_function(b, function, inputs)


@translates("If StatelessIf Case StatelessCase", takes_halves=True)
def conditional(node: Node, b: Builder, selector: Expr, *inputs: Any) -> list[Any]:
    """A Case is a chain of Ifs, and takes its last branch for any index that has none."""
    _functions(node, b)
    branches = bodies_of(node)
    if node.op.endswith("Case"):
        tests = [moves.scalar(selector).equals(number) for number in range(len(branches) - 1)]
    else:
        tests = [_truth(selector)]
    _refuse_handles(node.outputs)
    if b.is_trial:
        return _untried(node, b)

    def taken(number: int) -> list[Expr]:
        return _flat(translate_function(b, branches[number], inputs), node.outputs)

    def chain(number: int) -> list[Expr]:
        if number == len(tests):
            return taken(number)
        return b.branch(tests[number], lambda: taken(number), lambda: chain(number + 1))

    return _regrouped(b, chain(0), node.outputs)


@translates("For", takes_halves=True)
def for_loop(node: Node, b: Builder, start: Expr, limit: Expr, delta: Expr, *inputs: Any) -> list[Any]:
    [body] = _functions(node, b)
    _refuse_handles(node.outputs)
    if b.is_trial:
        return _untried(node, b)
    counters = range_(node, b, start, limit, delta)
    values = [argument.value for argument in body.arguments[1:]]

    def step(iteration: Expr, *parts: Expr) -> tuple[None, list[Expr], list[Expr]]:
        results = translate_function(b, body, [moves.gather(counters, iteration), *_regrouped(b, parts, values)])
        return None, _flat(results, values), []

    return _regrouped(b, b.loop(moves.dim(counters, 0), None, _flat(inputs, values), step, _shapes(b, values)), values)


@translates(WHILES, takes_halves=True)
def while_loop(node: Node, b: Builder, *inputs: Any) -> list[Any]:
    """A variable that never changes is read from outside. A list that is filled item by item is a scan."""
    _functions(node, b)
    form = LoopForm(b.facts, node)
    if b.facts.shape(form.test.results[0].inputs[0]) is None:
        raise Unsupported("whose condition has an unknown rank", needs_shape=True)
    _refuse_handles(value for slot, value in enumerate(node.outputs) if slot not in form.invariant)
    if b.is_trial:
        return _untried(node, b)
    scans = {slot: item for slot, item in form.scans().items() if inputs[slot].is_blank}
    if not b.has_scans:  # growing a tensor is slower than filling one whose size is known
        scans = {slot: item for slot, item in scans.items() if not is_uniform(b, node.outputs[slot])}
    carried = [slot for slot in range(len(inputs)) if slot not in form.invariant and slot not in scans]
    values = [form.body.arguments[slot].value for slot in carried]

    def with_state(state: Sequence[Any]) -> list[Any]:
        given = dict(zip(carried, state, strict=True))
        return [given.get(slot, each) for slot, each in enumerate(inputs)]

    def goes_on(variables: Sequence[Any]) -> Expr:
        return _truth(translate_function(b, form.test, variables)[0])

    def step(_: Expr, *parts: Expr) -> tuple[Expr, list[Expr], list[Expr]]:
        wanted = [*(form.body.results[slot].inputs[0] for slot in carried), *scans.values()]
        results = translate_function(b, form.body, with_state(_regrouped(b, parts, values)), wanted)
        state, items = results[: len(carried)], zip(scans, results[len(carried) :], strict=True)
        stacked = [moves.ranked(item, inputs[slot].rows.rank - 1).to(inputs[slot].rows.dtype) for slot, item in items]
        return goes_on(with_state(state)), _flat(state, values), stacked

    first = _flat([inputs[slot] for slot in carried], values)
    outputs = b.loop(None, goes_on(inputs), first, step, _shapes(b, values))
    results = with_state(_regrouped(b, outputs[: len(first)], values))
    for slot, stacked in zip(scans, outputs[len(first) :], strict=True):
        results[slot] = scanned(inputs[slot], stacked, is_uniform(b, node.outputs[slot]))
    return results


def scanned(blank: TensorList, stacked: Expr, is_uniform: bool) -> TensorList:
    """The list that a loop has filled. It may have stopped early, or not have run at all."""
    count, missing = moves.dim(stacked, 0), (blank.length - moves.dim(stacked, 0)).at_least(0)
    stated = moves.shape_of(blank.rows, 1)
    sizes = stated if is_uniform else (count > 0).choose(moves.shape_of(stacked, 1), stated)
    rows = moves.reshape(stacked, [count, sizes]).shaped(
        [None, *(blank.rows.shape or ())[1:]] if is_uniform else [None] * blank.rows.rank
    )
    return TensorList(moves.pad_axis(rows, 0, 0, missing))
