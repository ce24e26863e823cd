"""Writing proved shapes into the places where lists, loops and conditionals state theirs."""

from collections.abc import Sequence
from functools import partial

from graphxform import Function, Node, Rewriter, Tensor, Value
from graphxform.analysis.container_shapes import ANY_SIZE, stated_sizes
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.containers import LIST_OPS
from graphxform.dialect.control_flow import WHILES
from graphxform.dialect.types import Shape, TensorType
from graphxform.ir.attrs import Attributed
from graphxform.ir.derived import INPUT_SHAPES, OUTPUT_SHAPES, RESULT_SHAPES, is_derived
from graphxform.rewriting.editor import Editor


def state_shapes(editor: Editor, nodes: Sequence[Node]) -> None:
    """State the shapes of some loops and conditionals, of their functions' arguments, and of every list."""
    context, module = editor.context, editor.module
    shapes = context.analyses.infer_with_lists(context.is_preserved)
    for node in nodes:
        context.changed("shapes stated", _state_results(node, shapes))
    for name in dict.fromkeys(name for node in nodes for name in node.callees):
        context.changed("shapes stated", _state_arguments(module.functions[name], shapes))
    graphs = [graph for graph in module.graphs() if not editor.guard.why_not_edit(graph)]
    lists = [node for graph in graphs for node in graph.with_ops(LIST_OPS) if editor.guard.may_replace(node)]
    for node, (slot, sizes) in [(node, found) for node in lists if (found := _narrower(node, shapes))]:
        if not node.is_removed:
            editor.rewrite(node, partial(_with_element_shape, slot, sizes))
            context.changed("element shapes stated")


def _with_element_shape(slot: int, sizes: list[int], node: Node, rw: Rewriter) -> Node:
    inputs = list(node.inputs)
    inputs[slot] = rw.op("Const", name="element_shape", value=Tensor.of(sizes, inputs[slot].dtype))
    return rw.add(node.op, *inputs, like=node)


def _narrower(node: Node, shapes: Shapes) -> tuple[int, list[int]] | None:
    """The slot of a list op's element shape, and a constant for it that says more."""
    slot, proved = LIST_OPS[node.op].stated, shapes.lists.element_shape(node) if shapes.lists else None
    if slot is None or proved is None or not (fact := shapes[node.inputs[slot]]).is_constant:
        return None
    stated = stated_sizes(fact)
    pairs = zip(proved, stated or [ANY_SIZE] * len(proved), strict=True)
    sizes = [size if size is not None else old if old is not None else ANY_SIZE for size, old in pairs]
    return None if sizes == stated else (slot, sizes)


def _state_results(node: Node, shapes: Shapes) -> bool:
    if is_derived(node, RESULT_SHAPES) or node.attrs.get(RESULT_SHAPES):
        changed = _refine(node, RESULT_SHAPES, node.outputs, shapes)
    else:
        types = [shapes[value].type.anonymous() for value in node.outputs]
        # A While that states none is taken to keep its inputs' shapes, of which a converter may know more than we do.
        test = all if node.op in WHILES else any
        if changed := bool(types) and test(type.is_static for type in types):
            node.attrs[RESULT_SHAPES] = [type.shape for type in types]
    return _refine(node, OUTPUT_SHAPES, node.outputs, shapes) or changed


def _state_arguments(function: Function, shapes: Shapes) -> bool:
    changes = [_refine(argument, OUTPUT_SHAPES, argument.outputs, shapes) for argument in function.arguments]
    return _refine(function, INPUT_SHAPES, [a.value for a in function.arguments], shapes) or any(changes)


def _refine(owner: Attributed, name: str, values: Sequence[Value], shapes: Shapes) -> bool:
    """Add what is proved to a list of shapes, if the owner has that. Return whether it changed."""
    derived, attr = is_derived(owner, name), owner.attrs.raw.get(name)
    stated = [value.shape for value in values] if derived else list(attr.items("shape")) if attr else []
    if len(stated) != len(values):
        return False
    refined = [_refined(old, shapes[value].type) for old, value in zip(stated, values, strict=True)]
    if derived:
        for value, shape in zip(values, refined, strict=True):
            value.type = value.type.with_shape(shape)
    elif refined != stated:
        owner.attrs[name] = refined
    return refined != stated


def _refined(stated: Shape | None, proved: TensorType) -> Shape | None:
    if proved.dtype.is_handle and stated is not None:  # which may describe what the handle holds
        return stated
    return (proved.with_shape(stated).merge(proved.anonymous()) or proved.anonymous()).shape
