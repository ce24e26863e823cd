"""Putting a formula's nodes in the place of a quantized op.

The formula works on plain integers. Bitcasts on both sides keep the graph valid, and leave it to legalizing
to decide which of the neighbours can change type. Most of them then convert nothing, and are dropped.
"""

from collections.abc import Callable

from graphxform.dialect.dtypes import DType
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.passes.quantized.lowerings import LOWERINGS
from graphxform.passes.quantized.terms import Builder, Term
from graphxform.pipeline.context import Context
from graphxform.rewriting.rewrites import anchor, remove_unused


def lower(node: Node, context: Context, is_settled: Callable[[Node], bool], *, in_dataflow: bool) -> None:
    """Replace one node. `is_settled` says whether a node is sure to give what its op and attributes say.

    `in_dataflow` says that its graph has TensorFlow 1 loops or branches.
    """
    producers, waits = node.producers, _waits(node, in_dataflow)
    builder = Builder(node, waits)
    operands = [
        _operand(builder, value, dtype, is_settled)
        for value, dtype in zip(node.inputs, node.binding.inputs or (), strict=True)
    ]
    terms = LOWERINGS[node.op].formula(node, *operands)
    plain, results = [], []
    for term, old in zip(terms, node.outputs, strict=True):
        value = builder.result(term if term.dtype == old.dtype.storage else term.to(old.dtype), own=old.port == 0)
        if value.node in builder.made and old.shape is not None:
            value.type = old.type.with_dtype(value.dtype)
        plain.append(value)
        if old.dtype.is_quantized:
            value = builder.emit("Bitcast", [value], type=old.dtype)
            value.type = old.type
        results.append(value)
    _replace(node, plain[0].node, results, context)
    remove_unused([*producers, *waits, *builder.made], context)


def _waits(node: Node, in_dataflow: bool) -> list[Node]:
    """What the new nodes must wait for, to run after the control inputs, in the right frame and only if alive."""
    waits = list(dict.fromkeys([*node.control_inputs, *(map(anchor, node.inputs) if in_dataflow else ())]))
    if len(waits) < 2:
        return waits
    name = node.graph.unique_name(f"{node.name}/ready")
    return [node.graph.add("NoOp", name=name, control_inputs=waits, device=node.device)]


def _operand(builder: Builder, value: Value, dtype: DType, is_settled: Callable[[Node], bool]) -> Term:
    source = value.node
    while source.op == "Bitcast" and is_settled(source) and source.attrs["T"].storage == dtype.storage:
        source = source.inputs[0].node
    is_constant = source.op == "Const" and is_settled(source)
    if dtype.is_quantized:  # never known, so that weights stay as small as they are
        plain = builder.emit("Bitcast", [value], T=dtype, type=dtype.storage)
        plain.type = value.type.with_dtype(dtype.storage)
        return Term(builder, dtype.storage, plain, shape=source.attrs.raw["value"].value.shape if is_constant else None)
    if is_constant and source is value.node and not source.control_inputs and len(value.shape or ()) < 2:
        return Term(builder, dtype, value, known=source.attrs["value"])
    if value.dtype != dtype:  # a variable, or the output of an unknown op
        value = builder.emit("Identity", [value], T=dtype)
    return Term(builder, dtype, value)


def _replace(node: Node, heir: Node, results: list[Value], context: Context) -> None:
    """The name goes to the producer of the first result, unless something needs the node with all its outputs."""
    graph = node.graph
    if not (context.is_preserved(node) or context.keeps_dtypes(node) or node.control_users):
        for value, use in node.output_uses():
            value.redirect(use, results[value.port])
    elif len(results) == 1:
        heir = results[0].node
    else:
        heir = graph.add("IdentityN", results, name=graph.unique_name(node.name))
        for output, old in zip(heir.outputs, node.outputs, strict=True):
            output.type = old.type
    graph.replace(node, heir)


def drop_bitcast(node: Node, context: Context) -> None:
    """Take out a Bitcast that converts nothing. An Identity stands in where more than its value matters."""
    graph, [source], [result] = node.graph, node.inputs, node.outputs
    if context.is_preserved(node) or node.control_inputs or node.control_users or source.dtype != result.dtype:
        attrs = {name: attr for name, attr in node.attrs.raw.items() if name != "type"}
        identity = graph.add("Identity", [source], name=graph.unique_name(node.name), attrs=attrs)
        identity.outputs[0].type = result.type
        graph.replace(node, identity)
    else:
        result.replace_uses(source)
        graph.remove(node)
