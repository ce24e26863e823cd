"""The pairs of a node and its reader that Grappler, TensorFlow's graph optimizer, rewrites wrongly."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from graphxform.analysis.analyses import Analyses
from graphxform.analysis.convolutions import known_groups
from graphxform.analysis.effects import is_lowered
from graphxform.dialect.control_flow import BRANCHING, CALL_FORMS, ENTER, EXIT, KEPT_BY_GRAPPLER, V1_CONTROL_FLOW
from graphxform.dialect.dtypes import FRACTION_BITS
from graphxform.dialect.tensors import elements_of
from graphxform.dialect.traits import (
    ADDITIONS,
    BATCH_NORMS,
    BIASES,
    BLOCK_MOVES,
    GRADIENT_STOPS,
    IDENTITIES,
    LAYERS,
    PRODUCTS,
    READS_ONLY_SHAPE,
    RESHAPING,
    RETURNS_INPUT,
    SUMS,
)
from graphxform.dialect.types import Shape
from graphxform.ir.boundary import Argument
from graphxform.ir.closure import closure
from graphxform.ir.hints import hinted
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Use, Value

_SEEN_THROUGH = GRADIENT_STOPS | {"Reshape", "Snapshot", "Squeeze"}  # beside identities and calls
_CONVOLUTIONS = frozenset({"Conv2D", "Conv3D"})  # into whose weights Grappler moves a factor
_PERMUTING = RETURNS_INPUT | RESHAPING | BLOCK_MOVES | ENTER | EXIT | {"Transpose", "ReverseV2", "Roll"}
_INVOLUTIONS = frozenset({"Neg", "Reciprocal", "Conj", "Invert", "LogicalNot"})
_CANCELLING = _INVOLUTIONS | {"Transpose", "ConjugateTranspose"}
_MAX_STEPS = 64  # from a reader back to its producers, which bounds the work on a long chain of calls
_MAX_FOLDED = 16  # nodes behind an operand that may be a constant to Grappler


class Hazard(NamedTuple):
    """A wrong rewrite of a producer and its reader."""

    name: str  # what Grappler would do; it also identifies the hazard
    producers: frozenset[str]
    readers: frozenset[str]
    is_wrong: Callable[[Node, Node, Analyses], bool]
    slot: int | None = 0  # of the reader. None stands for either side, if the other operand is a constant.
    through: frozenset[str] = frozenset()  # the further ops that may lie between the two
    # Whether a pair that the model came with gets a barrier too. Grappler may have spared it only because it merged the
    # producer with a twin, which is now gone.
    even_if_old: bool = False
    needs_repeat: bool = False  # whether all the reader's operands have to be one tensor, as it enters a branch or loop


def _may_have_groups(convolution: Node, _: Node, analyses: Analyses) -> bool:
    return known_groups(convolution, lambda value: _shape(value, analyses)) != 1


def _may_sum_nothing(product: Node, _: Node, analyses: Analyses) -> bool:
    left, right = product.inputs
    for operand, axis in ((right, int(product.attrs["transpose_b"])), (left, 1 - product.attrs["transpose_a"])):
        shape = _shape(operand, analyses)
        if shape and len(shape) == 2 and isinstance(shape[axis], int):
            return shape[axis] == 0
    return True


def _has_extreme_constant(producer: Node, reader: Node, analyses: Analyses) -> bool:
    """Whether a constant operand is so large or small that reassociating could lose half the precision."""
    dtype = reader.outputs[0].dtype
    if dtype not in FRACTION_BITS:
        return False
    limit = 2 ** (FRACTION_BITS[dtype] / 2)
    operands = reader.inputs if producer.op in _CONVOLUTIONS else [*reader.inputs, *producer.inputs]
    for tensor in filter(None, map(analyses.constant, operands)):
        elements = elements_of(tensor)
        if elements is not None and elements.any() and not 1 / limit < abs(elements).max() < limit:
            return True
    return False


def _is_sensitive(_: Node, reader: Node, analyses: Analyses) -> bool:
    return reader.outputs[0] in analyses.sensitive


def _may_cross_frames(product: Node, convolution: Node, analyses: Analyses) -> bool:
    is_looping = any(analyses.flow(node).in_loop(node) for node in (product, convolution))
    return is_looping and any(map(_may_fold, product.inputs))


def _cancels_and_waits(first: Node, second: Node, _: Analyses) -> bool:
    return first.op == second.op and bool(first.control_inputs or second.control_inputs)


def _cancels_from_afar(first: Node, second: Node, _: Analyses) -> bool:
    return first.op == second.op and first not in second.producers


def _always(*_: object) -> bool:
    return True


HAZARDS = (
    Hazard("fuse a convolution that may have groups", frozenset({"Conv2D"}), BIASES | BATCH_NORMS, _may_have_groups),
    Hazard("drop the bias of a MatMul that may be empty", frozenset({"MatMul"}), BIASES, _may_sum_nothing),
    Hazard("absorb a term", SUMS, SUMS, _has_extreme_constant, slot=None, even_if_old=True),
    Hazard("overflow", PRODUCTS | _CONVOLUTIONS, PRODUCTS, _has_extreme_constant, slot=None, even_if_old=True),
    Hazard("regroup a sensitive sum", SUMS, SUMS, _is_sensitive, slot=None),
    Hazard("regroup a sensitive product", PRODUCTS | _CONVOLUTIONS, PRODUCTS, _is_sensitive, slot=None),
    Hazard("move a factor into another loop", frozenset({"Mul"}), _CONVOLUTIONS, _may_cross_frames, through=_PERMUTING),
    Hazard("drop the control inputs of a pair", _CANCELLING, _CANCELLING, _cancels_and_waits, even_if_old=True),
    # It bypasses both, but the second stays if it is fetched.
    Hazard("drop half of a pair", _INVOLUTIONS, _INVOLUTIONS, _cancels_from_afar, through=_PERMUTING),
    # It turns x + x into 2 * x, and has the 2 wait for port 0 of the Switch, whichever port x is.
    Hazard("move a factor into the wrong branch", BRANCHING, ADDITIONS, _always, needs_repeat=True, even_if_old=True),
)
_BY_READER = {op: [hazard for hazard in HAZARDS if op in hazard.readers] for each in HAZARDS for op in each.readers}
_REPEATS = {op: [hazard for hazard in some if hazard.needs_repeat] for op, some in _BY_READER.items()}
# The others, grouped by the way back from the reader, which they share.
_BY_WAY = {
    op: {
        way: list(same) for way, same in groupby((h for h in some if not h.needs_repeat), attrgetter("slot", "through"))
    }
    for op, some in _BY_READER.items()
}


def _shape(value: Value, analyses: Analyses) -> Shape | None:
    """The shape of a layer's operand. A hint with every size after the first saves running shape inference."""
    stated = hinted(value, value.type).shape
    if stated and None not in stated[1:]:
        return stated
    return analyses.at_layers[value].type.shape or stated


class Pair(NamedTuple):
    """A producer and a reader that fit a hazard."""

    hazard: Hazard
    producer: Node
    use: Use
    obstacles: int  # the further readers, control edges and devices on the way, any of which may stop Grappler


def find_pairs(module: Module, analyses: Analyses) -> Iterator[Pair]:
    """The producers and readers that fit a hazard, whether or not the rewrite would be wrong for them."""
    forwarders = _SEEN_THROUGH | IDENTITIES | {*CALL_FORMS, *module.functions}
    leading = {op: forwarders.union(*(h.producers | h.through for h in some)) for op, some in _BY_READER.items()}
    for reader in (node for graph in module.graphs() for node in graph.with_ops(_BY_READER)):
        ops = leading[reader._op]
        for neighbour in reader.producers:  # most readers end here, so this loop is kept cheap
            if neighbour._op in ops or type(neighbour) is Argument:
                yield from _pairs_with(reader, analyses)
                break


def _pairs_with(reader: Node, analyses: Analyses) -> Iterator[Pair]:
    inputs = reader.inputs
    for hazard in _REPEATS.get(reader.op, ()):
        yield from _repeats(hazard, reader, analyses)
    for (own, through), hazards in _BY_WAY[reader.op].items():
        slots = _beside_constant(reader) if own is None else range(len(inputs))[own : own + 1]
        for slot in slots:
            for producer, path in _producers(inputs[slot], through, analyses):
                for hazard in (hazard for hazard in hazards if producer.op in hazard.producers):
                    yield Pair(hazard, producer, Use(reader, slot), _obstacles([reader, *path]))


def _beside_constant(reader: Node) -> list[int]:
    """The slot of the only operand that is no constant."""
    slots = [slot for slot, value in enumerate(reader.inputs) if not _may_fold(value)]
    return slots if len(slots) == 1 else []


def _may_fold(value: Value) -> bool:
    """Whether a value is a constant, or is computed in a few steps from constants and from shapes."""
    pending = [value]
    for each in pending:
        op, inputs = each.node._op, each.node.inputs
        if op == "Const" or op in READS_ONLY_SHAPE:
            continue
        if not inputs or op in LAYERS or len(pending) > _MAX_FOLDED:
            return False
        pending += inputs
    return True


def _producers(value: Value, through: frozenset[str], analyses: Analyses) -> Iterator[tuple[Node, list[Node]]]:
    """The nodes that may give a value once Grappler has inlined calls and removed identities, with the way to each."""
    pending = [(value, [value.node])]
    for value, path in pending:
        node = value.node
        is_passed = node.op in _SEEN_THROUGH or node.op in through
        if (
            KEPT_BY_GRAPPLER in node.attrs
            or (node.op in V1_CONTROL_FLOW and not is_passed)
            or len(pending) > _MAX_STEPS
        ):
            continue
        sources = node.inputs[:1] if is_passed else analyses.value_flow.predecessors(value)
        pending += [(source, [*path, source.node]) for source in sources]
        if not sources:
            yield node, path


def _repeats(hazard: Hazard, reader: Node, analyses: Analyses) -> Iterator[Pair]:
    """The pairs of a node whose operands Grappler may reduce to one output of a Switch."""

    def sources(value: Value) -> list[Value]:
        node = value.node
        if KEPT_BY_GRAPPLER in node.attrs:
            return []
        return list(node.inputs[:1] if node.op in _SEEN_THROUGH else analyses.value_flow.predecessors(value))

    def is_switched(value: Value) -> bool:
        node = value.node
        if isinstance(node, Argument) and (function := node.graph.function):
            return any(map(is_lowered, analyses.calls.sites(function.name)))
        return node.op in hazard.producers and value.port > 0

    def sources_in_branch(value: Value) -> list[Value]:
        return [] if value.node.op in V1_CONTROL_FLOW or is_switched(value) else sources(value)

    ways = []
    for operand in reader.inputs:
        ways.append(closure([operand], sources_in_branch))
        if not any(map(is_switched, ways[-1])):
            return
    origins = {frozenset(v for v in closure([operand], sources) if not sources(v)) for operand in reader.inputs}
    if len(ways) > 1 and len(origins) == 1:
        for value in filter(is_switched, ways[0]):
            yield Pair(hazard, value.node, Use(reader, 0), 0)


def _obstacles(path: list[Node]) -> int:
    """Counts what may keep Grappler from joining the ends of a path that starts at the reader."""
    edges = sum(len(node.consumers) - 1 + len(node.control_inputs) for node in path[1:])
    kept = sum(node.op != "Identity" for node in path[1:-1])
    return edges + kept + len(path[0].control_inputs) + len({node.device for node in path}) - 1


def keys_of(pair: Pair) -> list[object]:
    """What identifies a pair after edits. A layer may have moved or been replaced, and have a new reader."""
    name, producer = pair.hazard.name, pair.producer
    if pair.hazard.slot is None:
        return [(name, producer, pair.use.node)]
    return [(name, producer), (name, producer.graph, producer.name)]
