"""merge-duplicate-nodes: compute each thing once."""

from collections.abc import Hashable, Iterator

from graphxform.dialect.control_flow import BRANCHING, DATAFLOW, ENTER
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.dialect.state import IN_PLACE
from graphxform.dialect.tensors import Tensor
from graphxform.ir.colocation import CLASS
from graphxform.ir.derived import OUTPUT_SHAPES, written_attrs
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.passes.cleanup.contents import content_keys
from graphxform.pipeline.base import Pass
from graphxform.pipeline.context import Context
from graphxform.pipeline.registry import register_pass
from graphxform.rewriting.scope import Scope

_COMMUTATIVE = frozenset("AddV2 Mul Equal NotEqual LogicalAnd LogicalOr BitwiseAnd BitwiseOr BitwiseXor".split())
_MAX_SWEEPS = 10  # each is linear, and only a node that gave way to a later one needs a further one


@register_pass
class MergeDuplicateNodes(Pass):
    """Keep one of the nodes that have the same op, attributes, device, inputs and control inputs.

        before   a = Const(2)                after   a = Const(2)
                 b = Const(2)                        p = Mul(x, a)
                 p = Mul(x, a)                       y = Sub(p, p)
                 q = Mul(b, x)
                 y = Sub(p, q)

    Constants are equal if their elements have the same bits, however they are encoded. An attribute that is left
    out equals its default, and shape hints and colocations do not count.

    Never merged are inputs, the parts of a loop, and nodes that have effects, draw random numbers or read a ref
    variable. Outputs and the results of a function stay.
    """

    def run(self, module: Module, context: Context) -> None:
        scope = Scope(module, context)
        for graph in scope.graphs():
            attrs = (attr for node in graph for attr in node._attrs.values())
            contents = content_keys(attr.value for attr in attrs if attr.kind == "tensor")
            for _ in range(_MAX_SWEEPS):
                if not _sweep(graph, contents, scope):
                    break


def _sweep(graph: Graph, contents: dict[Tensor, Hashable], scope: Scope) -> bool:
    """Merge in execution order, so that one sweep goes down a whole chain. Return whether another is needed."""
    first: dict[Hashable, Node] = {}
    staying: set[Node] = set()
    again = False
    for node in _suspects(graph):
        if not _can_merge(node, scope):
            continue
        if scope.must_stay(node):
            staying.add(node)
        twin = first.setdefault(key := _key(node, contents), node)
        if twin is node or (node in staying and twin in staying):
            continue
        if node in staying:
            first[key], twin, node, again = node, node, twin, True
        _merge(node, twin)
        scope.context.changed("nodes merged")
    return again


def _suspects(graph: Graph) -> Iterator[Node]:
    """The nodes whose op and inputs are not theirs alone, judged after the merges upstream of them."""
    alone: dict[Hashable, Node | None] = {}
    for node in graph.topological_order():
        earlier = alone.setdefault(outline := (node._op, frozenset(node.inputs)), node)
        if earlier is not node:
            alone[outline] = None
            yield from (earlier, node) if earlier else (node,)


def _can_merge(node: Node, scope: Scope) -> bool:
    signature = node.signature
    if signature is None or scope.is_off_limits(node) or node.op in PLACEHOLDERS or scope.context.is_input(node):
        return False
    if scope.context.is_output(node) and not node.is_used:  # once used, a later run would not take it for an output
        return False
    if signature.is_stateful or "seed" in signature.attrs or scope.touches_state(node):
        return False
    if node.op in DATAFLOW and not (node.op in BRANCHING or (node.op in ENTER and node.attrs["is_constant"])):
        return False
    return not any(value.dtype.is_ref for value in node.inputs) and not any(u.op in IN_PLACE for u in node.consumers)


def _key(node: Node, contents: dict[Tensor, Hashable]) -> Hashable:
    specs = node.signature.attrs if node.signature else {}
    attrs = {name: spec.default for name, spec in specs.items() if spec.default} | written_attrs(node)
    settings = frozenset(
        (name, contents.get(attr.value, attr.value) if attr.kind == "tensor" else b"".join(attr.chunks))
        for name, attr in attrs.items()
        if name not in (CLASS, OUTPUT_SHAPES)
    )
    inputs = frozenset(node.inputs) if node.op in _COMMUTATIVE else node.inputs
    return node.op, node.device, inputs, frozenset(node.control_inputs), settings


def _merge(node: Node, twin: Node) -> None:
    for value, use in node.output_uses():
        value.redirect(use, twin.outputs[value.port])
    for user in node.control_users:
        user.remove_control_input(node)
        user.add_control_input(twin)
    node.graph.remove(node)
