"""Replacing the nodes whose outputs can be computed now."""

from typing import NamedTuple

from graphxform import DType, Graph, Node, Operation, ShapeError, Tensor, TensorType, Value
from graphxform.analysis.effects import is_call
from graphxform.analysis.operations import operation
from graphxform.dialect import state
from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.control_flow import V1_CONTROL_FLOW
from graphxform.dialect.evaluation import SMALL, fold, infer_types
from graphxform.dialect.operation import Array, Fact
from graphxform.dialect.semantics import find_kernel
from graphxform.dialect.types import element_count, static_type
from graphxform.errors import TensorError
from graphxform.passes.folding.facts import Facts
from graphxform.rewriting.editor import Editor

_VARINT_GAIN = 8  # how many times smaller a list of small integers is in the file than in memory
_TOO_LARGE = "the result would be large, and larger than the inputs"
_DECIDES = "its last bit could differ from TensorFlow's, and decides an integer or a comparison"


class Budget(NamedTuple):
    """A result may take `always` bytes, or as many as its inputs do, but never more than `at_most`."""

    always: int
    at_most: int

    def allows(self, inputs: list[Fact]) -> int:
        """The bytes that the result of an op on these inputs may take."""
        distinct = {id(fact.elements): _stored_bytes(fact) for fact in inputs}
        return max(self.always, min(self.at_most, sum(distinct.values())))


def fold_values(graph: Graph, facts: Facts, budget: Budget) -> int:
    """Fold in execution order, so that one sweep goes down a whole chain. Return the number of nodes folded.

    Most results only serve to fold the next node. Those are held back, and get a Const only if a reader stays.
    """
    folded, editor, nodes = 0, facts.editor, facts.open_to_folding(graph)
    facts.keep_weights_small(nodes)
    for node in nodes:
        inputs = None if node.is_removed else _known_inputs(node, facts)
        if inputs and _is_candidate(node, editor) and (results := _evaluate(node, inputs, facts, budget)):
            facts.has_news = facts.has_news or any(_is_news(value, facts) for value in node.outputs)
            for value in node.inputs:
                if value.node.is_only_used_by({node}):
                    facts.held.pop(value, None)  # its producer goes with this node
            if not node.control_inputs and _is_only_read(node, editor) and editor.analyses.is_free(node):
                facts.held[node.outputs[0]] = results[0]
            else:
                _replace(node, results, editor)
            folded += 1
    while facts.held:
        value, fact = facts.held.popitem()
        if value.node in graph:  # it waits for nothing, and so needs none of the rewriter's care
            constant = editor.constant(value.node, _tensor(fact), name="folded")
            editor.replace(value.node, [constant], constant.node)
    return folded


def _is_news(value: Value, facts: Facts) -> bool:
    """Whether inference lacked the shape of a folded value, or the elements of one that it could have followed."""
    return value in facts.shapes and not (inferred := facts.shapes[value]).is_constant and (inferred.size or 0) <= SMALL


def _is_only_read(node: Node, editor: Editor) -> bool:
    """Whether a node is needed, and only for its one output. An IdentityN has to see real constants."""
    readers = [reader.op for reader in node.consumers]
    return len(node.outputs) == 1 and bool(readers) and "IdentityN" not in readers and editor.guard.is_hidden(node)


def _known_inputs(node: Node, facts: Facts) -> list[Fact] | None:
    """The facts of a node's inputs, if those are constant or if its first output is."""
    is_inferred, inputs = facts.shapes[node.outputs[0]].is_constant, []
    for value in node.inputs:
        inputs.append(fact := facts[value])
        if not (is_inferred or fact.is_constant):
            return None
    return inputs


def _is_candidate(node: Node, editor: Editor) -> bool:
    signature, inputs = node.signature, node.inputs
    if node.op in V1_CONTROL_FLOW or signature is None or is_call(node) or state.has_effects(signature):
        return False
    if node.op == "Identity" and not (editor.is_own_anchor(inputs[0].node) or editor.analyses.is_free(node)):
        return False  # it is the anchor that a constant would wait for
    if node.op == "IdentityN" and all(value.node.op == "Const" for value in inputs):  # it is folded already
        return False
    return not any(value.dtype.is_ref or value.dtype.is_handle or not value.dtype for value in node.outputs)


class _TooLargeError(Exception):
    """A result is over the budget."""


def _evaluate(node: Node, inputs: list[Fact], facts: Facts, budget: Budget) -> list[Fact] | None:
    outputs = inputs if node.op == "Identity" else [facts.shapes[value] for value in node.outputs]
    try:
        if not facts.may_fold(node):
            return None
        allowed = budget.allows(inputs)
        if all(fact.is_constant for fact in outputs):  # inference has been here, as it has for shape queries
            results = [fact.elements for fact in outputs if fact.elements is not None]
        elif all(fact.is_constant for fact in inputs) and node.signature and find_kernel(node.op):
            if facts.shapes.needs_tensorflows_rounding(node, inputs):
                facts.declined[node] = _DECIDES
                return None
            results = [*_compute(operation(node, inputs), allowed)]
        else:
            return None
        if sum(map(_bytes_of, results)) > allowed:
            raise _TooLargeError
        pairs = zip(results, node.outputs, strict=False)
        return [Fact(static_type(value.dtype, each.shape), each) for each, value in pairs]
    except _TooLargeError:
        facts.declined[node] = _TOO_LARGE
    except (ShapeError, TensorError):
        pass  # TensorFlow would fail here, and still will
    return None


def _compute(op: Operation, allowed: int) -> list[Array]:
    """Run a kernel, unless the types show that it would take too much. A few stored values may stand for many."""
    for fact in op.facts:
        if (size := _full_bytes(fact.type)) > allowed and size > _VARINT_GAIN * _stored_bytes(fact):
            raise _TooLargeError
    if sum(map(_full_bytes, infer_types(op))) > allowed:
        raise _TooLargeError
    return fold(op, limit=allowed // max(map(_item_bytes, op.output_dtypes))) or []


def _replace(node: Node, results: list[Fact], editor: Editor) -> None:
    editor.rewrite(node, lambda _, rw: [rw.op("Const", name="folded", value=_tensor(fact)) for fact in results])


def _tensor(constant: Fact) -> Tensor:
    elements, dtype = constant.elements, constant.type.dtype
    assert elements is not None
    if isinstance(elements, Tensor):
        return elements
    if elements.size > 1 and not any(elements.strides):  # one value many times over, which is stored once
        return Tensor.of_type(elements[(slice(1),) * elements.ndim].reshape(()), TensorType(dtype, elements.shape))
    return Tensor.of(elements, dtype)


def _item_bytes(dtype: DType) -> int:
    return numpy_dtype(dtype).itemsize


def _full_bytes(type: TensorType) -> int:
    return (element_count(type.shape) or 0) * _item_bytes(type.dtype)


def _stored_bytes(fact: Fact) -> int:
    return 0 if fact.elements is None else _bytes_of(fact.elements)


def _bytes_of(elements: Tensor | Array) -> int:
    if isinstance(elements, Tensor):
        return elements.stored_bytes
    if elements.dtype.hasobject:
        return sum(len(item) + 1 if isinstance(item, bytes) else elements.itemsize for item in elements.flat)
    return elements.nbytes if any(elements.strides) else elements.itemsize
