"""Legalizing a module's quantized types, and reporting those that are left."""

from collections.abc import Callable

from graphxform import Context, DType, Module, Node, PassError
from graphxform.errors import listing
from graphxform.ir.boundary import Boundary
from graphxform.passes.quantized.bridges import add_bridges, existing_bridges, put_behind_bridges, quantized_reads
from graphxform.passes.quantized.relabel import relabel
from graphxform.passes.quantized.retyping import has_quantized_type, must_stay_quantized, vertices
from graphxform.pipeline.context import label
from graphxform.rewriting.editor import Editor


def legalize(module: Module, context: Context, *, keep_io: bool, bridge: bool = True) -> tuple[list[Node], int]:
    """Retype all that can be, or without `bridge` all that may be. Return those, and the number of Bitcasts added."""
    exposed = {
        node: [value.dtype for value in node.outputs]
        for node in module.graph
        if context.is_input(node) or context.is_output(node)
        if any(value.dtype.is_quantized for value in node.outputs) and not context.keeps_dtypes(node)
    }
    fixed = {*filter(context.keeps_dtypes, vertices(module)), *(exposed if keep_io else ())}
    editor = Editor(context)
    faulty = editor.guard.faulty
    if bridge:
        fixed = must_stay_quantized(module, fixed | faulty)
    reads = quantized_reads(module)
    fixed |= existing_bridges(module, fixed, spare=() if keep_io else exposed)
    retyped = [vertex for vertex in list(vertices(module)) if vertex not in fixed and relabel(vertex)]
    added = 0
    if not keep_io:
        for node, before in exposed.items():
            added += _expose_as_integers(node, before, node in fixed and node not in faulty, editor)
    return retyped, added + add_bridges(reads, fixed, editor)


def report_leftovers(module: Module, context: Context, *, strict: bool, advice: Callable[[Node], str]) -> None:
    """Name what is still quantized, each with what `advice` has to add. With `strict`, fail instead."""
    left = [vertex for vertex in vertices(module) if has_quantized_type(vertex)]
    if left and strict:
        raise PassError(f"quantized types are left in {listing([label(vertex) for vertex in left], limit=20)}")
    left += [node for node in quantized_reads(module) if not has_quantized_type(node)]
    for vertex in left:
        if vertex.op != "Bitcast":
            kind = "a function's signature" if isinstance(vertex, Boundary) else vertex.op
            context.note(f"{kind} stays quantized, bridged by Bitcasts{advice(vertex)}", vertex)


def _expose_as_integers(node: Node, before: list[DType], is_fixed: bool, editor: Editor) -> int:
    """See that an input's or output's name gives integers, even if its op cannot. Return the number of Bitcasts."""
    added, context = 0, editor.context
    if is_fixed and not any(dtype.is_ref or dtype.is_handle for dtype in before):
        added = sum(dtype.is_quantized for dtype in before)
        node = put_behind_bridges(node, editor, reroute=context.is_input(node))
    for value, old in zip(node.outputs, before, strict=True):
        if value.dtype != old:
            context.note(f"inputs and outputs that are now {value.dtype} instead of {old}", value.name)
    return added
