"""Bridges: the Bitcasts between an op that keeps a quantized type and the plain integers around it."""

from collections.abc import Collection

from graphxform import DType, Module, Node, Result, Value
from graphxform.ir.derived import inherit_hint
from graphxform.ir.value import Use
from graphxform.passes.quantized.retyping import vertices
from graphxform.rewriting.editor import Editor

Reads = dict[Node, dict[int, DType]]


def quantized_reads(module: Module) -> Reads:
    """For each consumer, the slots at which it reads a quantized tensor, and of which dtype.

    Where the producer is an unknown op, only the consumer's signature tells.
    """
    reads: Reads = {}
    for vertex in vertices(module):
        declared = (vertex.dtype,) if isinstance(vertex, Result) else vertex.binding.inputs or ()
        for slot, value in enumerate(vertex.inputs):
            dtype = value.dtype or (declared[slot] if slot < len(declared) else DType.opaque)
            if dtype.is_quantized:
                reads.setdefault(vertex, {})[slot] = dtype.base
    return reads


def existing_bridges(module: Module, fixed: Collection[Node], spare: Collection[Node]) -> set[Node]:
    """The Bitcasts that already lead out of, or only into, vertices that keep their types."""
    bridges = set()
    for node in module.nodes():
        if node.op != "Bitcast" or len(node.inputs) != 1 or (node in spare and node.outputs[0].dtype.is_quantized):
            continue
        source, result = node.inputs[0], node.outputs[0]
        source_stays = source.node in fixed or not source.dtype.is_quantized
        result_stays = not result.dtype.is_quantized or (result.is_used and all(u.node in fixed for u in result.uses))
        if source_stays and result_stays:
            bridges.add(node)
    return bridges


def add_bridges(reads: Reads, fixed: Collection[Node], editor: Editor) -> int:
    """Bridge each read on which producer and consumer no longer agree. Return the number of Bitcasts."""
    bridges: dict[object, Value] = {}
    for consumer, slots in reads.items():
        inputs = consumer.inputs
        for slot, quantized in slots.items():
            value = inputs[slot]
            given, wanted = (
                value.dtype.base or quantized,
                quantized if consumer in fixed else quantized.storage,
            )
            if given == wanted:
                continue
            # A variable must be read when its consumer would have read it, after the same control inputs.
            key = (value, wanted, consumer if value.dtype.is_ref else None)
            if key not in bridges:
                bridges[key] = _bitcast(value, given, wanted, editor)
                if value.dtype.is_ref:
                    editor.wait_for(bridges[key].node, consumer.control_inputs)
            editor.reroute([Use(consumer, slot)], bridges[key])
    return len(bridges)


def put_behind_bridges(node: Node, editor: Editor, *, reroute: bool) -> Node:
    """Give a node's name to a new one with the same outputs as integers.

    With `reroute`, the consumers read the new node, as they must if it is to be fed.
    """
    uses = node.output_uses()
    values = [_bitcast(v, v.dtype, v.dtype.storage, editor) if v.dtype.is_quantized else v for v in node.outputs]
    front = editor.hand_over_name(node, values, "quantized")
    if reroute:
        for value, use in uses:
            editor.reroute([use], front.outputs[value.port])
    return front


def _bitcast(value: Value, given: DType, wanted: DType, editor: Editor) -> Value:
    node = editor.add(value.node, "Bitcast", [value], name=f"as_{wanted}", attrs={"T": given, "type": wanted})
    node.outputs[0].type = value.type.with_dtype(wanted)
    inherit_hint(node, value.node)
    return node.outputs[0]
