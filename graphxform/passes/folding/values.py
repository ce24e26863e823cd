"""Replacing the nodes whose outputs can be computed now."""

from dataclasses import dataclass

from graphxform.analysis.effects import is_call
from graphxform.dialect import state
from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.control_flow import BRANCHING, DATAFLOW
from graphxform.dialect.dtypes import DType
from graphxform.dialect.evaluation import fold, infer_types
from graphxform.dialect.operation import Array, Fact, Operation
from graphxform.dialect.semantics import find_folder
from graphxform.dialect.tensors import Tensor
from graphxform.dialect.types import TensorType
from graphxform.errors import ShapeError, TensorError
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.rewriting.knowledge import Knowledge
from graphxform.rewriting.rewrites import remove_unused, replace_outputs

_VARINT_GAIN = 8  # how many times smaller a list of small integers is in the file than in memory
_TOO_LARGE = "the result would be large, and larger than the inputs"


@dataclass(frozen=True)
class Budget:
    """A result may take `always` bytes, or as many as its inputs do, but never more than `at_most`."""

    always: int
    at_most: int

    def allows(self, inputs: list[Fact]) -> int:
        """The bytes that the result of an op on these inputs may take."""
        distinct = {id(fact.elements): fact for fact in inputs}.values()
        return max(self.always, min(self.at_most, sum(map(_stored_bytes, distinct))))


def fold_values(graph: Graph, known: Knowledge, budget: Budget, declined: dict[Node, str]) -> int:
    """Fold in execution order, so that one sweep goes down a whole chain. Return the number of nodes folded.

    Most results only serve to fold the next node. Those are held back, and get a Const only if their reader stays.
    """
    folded = 0
    for node in filter(known.is_analysed, graph.topological_order()):
        if node in graph and _is_candidate(node, known) and (tensors := _evaluate(node, known, budget, declined)):
            behind = (control for value in node.inputs for control in known.waits_behind(value))
            controls = list(dict.fromkeys([*node.control_inputs, *behind]))
            for value in node.inputs:
                known.held.pop(value, None)  # its producer goes with this node
            if not controls and _has_one_reader(node, known):
                known.held[node.outputs[0]] = tensors[0]
            else:
                _replace(node, tensors, controls, known)
            folded += 1
    for value, tensor in known.held.items():
        if value.node in graph:
            _replace(value.node, [tensor], [], known)
    return folded


def _has_one_reader(node: Node, known: Knowledge) -> bool:
    """Whether a node is needed only for its one output, by one node. An IdentityN has to see real constants."""
    if len(node.outputs) > 1 or known.context.is_preserved(node) or node.control_users:
        return False
    readers = node.consumers
    return len(readers) == 1 and readers[0].op != "IdentityN"


def _is_candidate(node: Node, known: Knowledge) -> bool:
    signature, inputs = node.signature, node.inputs
    if not inputs or not node.outputs or node.op in DATAFLOW or signature is None or is_call(node):
        return False
    if state.has_effects(signature) or not known.may_replace(node):
        return False
    if node.op == "Identity" and inputs[0].node.op in BRANCHING:  # it anchors a branch
        return False
    if node.op == "Identity" and is_call(inputs[0].node) and not known.is_free(inputs[0]):  # or one output of a call
        return False
    if node.op == "IdentityN" and all(known.is_literal(value.node) for value in inputs):  # it is folded already
        return False
    return not any(value.dtype.is_ref or value.dtype.is_handle or not value.dtype for value in node.outputs)


class _TooLargeError(Exception):
    """A result is over the budget."""


def _evaluate(node: Node, known: Knowledge, budget: Budget, declined: dict[Node, str]) -> list[Tensor] | None:
    inputs = [known.fact(value) for value in node.inputs]
    outputs = inputs if node.op == "Identity" else [known.fact(value) for value in node.outputs]
    dtypes = [value.dtype for value in node.outputs]
    try:
        if all(fact.is_constant for fact in outputs):  # inference has been here, as it has for shape queries
            results = [fact.elements for fact in outputs if fact.elements is not None]
        elif all(fact.is_constant for fact in inputs) and node.signature and find_folder(node.op):
            results = [*_compute(Operation(node.signature, node.attrs.raw, inputs, dtypes), budget.allows(inputs))]
        else:
            return None
        if sum(map(_bytes_of, results)) > budget.allows(inputs):
            raise _TooLargeError
        return list(map(_tensor, results, dtypes))
    except _TooLargeError:
        declined[node] = _TOO_LARGE
    except (ShapeError, TensorError):
        pass  # TensorFlow would fail here, and still will
    return None


def _compute(op: Operation, allowed: int) -> list[Array]:
    """Run a kernel, unless the types show that it would take too much. A few stored values may stand for many."""
    if any(_full_bytes(fact.type) > max(allowed, _VARINT_GAIN * _stored_bytes(fact)) for fact in op.facts):
        raise _TooLargeError
    if sum(map(_full_bytes, infer_types(op))) > allowed:
        raise _TooLargeError
    return fold(op, limit=allowed // max(map(_item_bytes, op.output_dtypes))) or []


def _replace(node: Node, tensors: list[Tensor], controls: list[Node], known: Knowledge) -> None:
    graph, producers = node.graph, node.producers
    constants = []
    for tensor in tensors:
        name = graph.unique_name(f"{node.name}/folded")
        constant = graph.add("Const", name=name, attrs={"value": tensor}, control_inputs=controls, device=node.device)
        constants.append(constant.outputs[0])
    replace_outputs(node, constants, known.context)
    known.context.changed("nodes removed", remove_unused(producers, known.context))


def _tensor(elements: Tensor | Array, dtype: DType) -> Tensor:
    if isinstance(elements, Tensor):
        return elements
    if elements.size > 1 and not any(elements.strides):  # one value many times over, which is stored once
        return Tensor.of_type(elements[(slice(1),) * elements.ndim].reshape(()), TensorType(dtype, elements.shape))
    return Tensor.of(elements, dtype)


def _item_bytes(dtype: DType) -> int:
    return numpy_dtype(dtype).itemsize


def _full_bytes(type: TensorType) -> int:
    return (Fact(type).size or 0) * _item_bytes(type.dtype)


def _stored_bytes(fact: Fact) -> int:
    return 0 if fact.elements is None else _bytes_of(fact.elements)


def _bytes_of(elements: Tensor | Array) -> int:
    if isinstance(elements, Tensor):
        return elements.stored_bytes
    if elements.dtype == object:
        return sum(len(item) + 1 if isinstance(item, bytes) else elements.itemsize for item in elements.flat)
    return elements.nbytes
