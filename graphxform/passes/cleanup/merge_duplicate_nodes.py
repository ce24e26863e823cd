"""merge-duplicate-nodes: compute each thing once."""

from collections.abc import Hashable, Iterator

from graphxform import Context, Graph, Module, Node, Pass, Tensor, register_pass
from graphxform.dialect.control_flow import BRANCHING, ENTER, V1_CONTROL_FLOW, WHILES
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.dialect.traits import COMMUTATIVE
from graphxform.ir.colocation import CLASS
from graphxform.ir.derived import OUTPUT_SHAPES, settings_key, written_attrs
from graphxform.passes.cleanup.contents import content_keys
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.guard import Guard

_MAX_SWEEPS = 10  # each is linear, and only a node that gave way to a later one needs a further one


@register_pass
class MergeDuplicateNodes(Pass):
    """Keep one of the nodes that have the same op, attributes, device, inputs and control inputs.

        before   a = Const(2)                after   a = Const(2)
                 b = Const(2)                        p = Mul(x, a)
                 p = Mul(x, a)                       y = Sub(p, p)
                 q = Mul(b, x)
                 y = Sub(p, q)

    Constants are compared by their elements, and shape hints and colocations do not count. Inputs and outputs stay,
    as do the parts of a loop, its initial values, and nodes that have effects, draw random numbers or read a ref
    variable.
    """

    def run(self, module: Module, context: Context) -> None:
        editor = Editor(context)
        for graph in editor.guard.graphs():
            attrs = (node.attrs.raw.get("value") for node in graph.with_ops({"Const"}))
            contents = content_keys(attr.value for attr in attrs if attr and attr.kind == "tensor")
            for _ in range(_MAX_SWEEPS):
                if not _sweep(graph, contents, editor):
                    break


def _sweep(graph: Graph, contents: dict[Tensor, Hashable], editor: Editor) -> bool:
    """Merge in execution order, so that one sweep goes down a whole chain. Return whether another is needed."""
    first: dict[Hashable, Node] = {}
    settings: dict[Hashable, tuple[Hashable, object]] = {}  # with the attributes, whose identity is in the key
    staying: set[Node] = set()
    again, guard = False, editor.guard
    for node in _suspects(graph):
        if not _can_merge(node, guard):
            continue
        if guard.must_stay(node):
            staying.add(node)
        if (kind := settings_key(node)) not in settings:
            settings[kind] = _settings(node, contents), node.attrs.raw
        twin = first.setdefault(key := _key(node, settings[kind][0]), node)
        if twin is node or (node in staying and twin in staying):
            continue
        if node in staying:
            first[key], twin, node, again = node, node, twin, True
        editor.merge(node, twin)
        guard.context.changed("nodes merged")
    return again


def _suspects(graph: Graph) -> Iterator[Node]:
    """The nodes whose op and inputs are not theirs alone, judged after the merges upstream of them."""
    alone: dict[Hashable, Node | None] = {}
    for node in graph.topological_order():
        earlier = alone.setdefault(sketch := (node.op, frozenset(node.inputs)), node)
        if earlier is not node:
            alone[sketch] = None
            yield from (earlier, node) if earlier else (node,)


def _can_merge(node: Node, guard: Guard) -> bool:
    signature = node.signature
    if signature is None or node.op in PLACEHOLDERS or not guard.may_replace(node):
        return False
    if guard.context.is_output(node) and not node.is_used:  # once used, a later run would not take it for an output
        return False
    if signature.is_stateful or "seed" in signature.attrs or guard.analyses.effects.touches_state(node):
        return False
    if node.op in V1_CONTROL_FLOW and not (node.op in BRANCHING or (node.op in ENTER and node.attrs["is_constant"])):
        return False
    return not any(value.dtype.is_ref for value in node.inputs) and not any(map(_starts_variable, node.consumers))


def _starts_variable(reader: Node) -> bool:
    """Converters take the node that a loop's variable starts from for the loop's own, and change it."""
    return reader.op in WHILES or (reader.op in ENTER and not reader.attrs.get("is_constant"))


def _key(node: Node, settings: Hashable) -> Hashable:
    inputs = frozenset(node.inputs) if node.op in COMMUTATIVE else node.inputs
    return node.op, node.device, inputs, frozenset(node.control_inputs), settings


def _settings(node: Node, contents: dict[Tensor, Hashable]) -> Hashable:
    specs = node.signature.attrs if node.signature else {}
    attrs = {name: spec.default for name, spec in specs.items() if spec.default} | dict(written_attrs(node))
    return frozenset(
        (name, contents.get(attr.value, attr.value) if attr.kind == "tensor" else b"".join(attr.chunks))
        for name, attr in attrs.items()
        if name not in (CLASS, OUTPUT_SHAPES)
    )
