"""Keeping Grappler, TensorFlow's graph optimizer, from the rewrites that it gets wrong.

Each of them joins a node with its reader. A pass that removes what lay between the two, or that gives a layer a
BiasAdd, can make a right model wrong under Grappler. So when a pipeline ends, each such pair that it has brought
together gets a barrier: an Identity that Grappler must keep. Most pairs that the model came with stay as they are.

Grappler also looks through an inner tensor that is fed, or turns a reader into a wait for it, which runs its producers.
So such a tensor gets a barrier if the pipeline has changed what lies downstream of it. And it drops a control edge
that another path implies, even one that a feed cuts. So an edge that leads from an effect around a feed gets one too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from graphxform.analysis.analyses import Analyses
from graphxform.analysis.convolutions import known_groups
from graphxform.analysis.effects import is_lowered
from graphxform.analysis.reach import downstream, upstream
from graphxform.dialect.control_flow import BRANCHING, CALL_FORMS, ENTER, EXIT, KEPT_BY_GRAPPLER, V1_CONTROL_FLOW
from graphxform.dialect.dtypes import FRACTION_BITS
from graphxform.dialect.sources import PLACEHOLDERS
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
from graphxform.pipeline.base import Pass
from graphxform.pipeline.context import Context
from graphxform.rewriting.editor import Editor

_GUARDED = "a node that computes nothing was added, so that TensorFlow's optimizer does not change the result at"
_SEEN_THROUGH = GRADIENT_STOPS | {"Snapshot", "Squeeze"}  # beside identities and calls
_CONVOLUTIONS = frozenset({"Conv2D", "Conv3D"})  # into whose weights Grappler moves a factor
_PERMUTING = RETURNS_INPUT | RESHAPING | BLOCK_MOVES | ENTER | EXIT | {"Transpose", "ReverseV2", "Roll"}
_MAX_STEPS = 64  # from a reader back to its producers, which bounds the work on a long chain of calls
_MAX_FOLDED = 8  # nodes behind an operand that may be a constant to Grappler


class Hazard(NamedTuple):
    """A wrong rewrite of a producer and its reader."""

    what: str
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
    return is_looping and any(_may_fold(value, analyses) for value in product.inputs)


def _may_hide_effects(_: Node, switch: Node, analyses: Analyses) -> bool:
    return bool(analyses.effects.find(switch.graph, analyses.effects.is_observable))


HAZARDS = (
    Hazard("fuse a convolution that may have groups", frozenset({"Conv2D"}), BIASES | BATCH_NORMS, _may_have_groups),
    Hazard("drop the bias of a MatMul that may be empty", frozenset({"MatMul"}), BIASES, _may_sum_nothing),
    Hazard("absorb a term", SUMS, SUMS, _has_extreme_constant, slot=None, even_if_old=True),
    Hazard("overflow", PRODUCTS | _CONVOLUTIONS, PRODUCTS, _has_extreme_constant, slot=None, even_if_old=True),
    Hazard("regroup a sensitive sum", SUMS, SUMS, _is_sensitive, slot=None),
    Hazard("regroup a sensitive product", PRODUCTS | _CONVOLUTIONS, PRODUCTS, _is_sensitive, slot=None),
    Hazard("move a factor into another loop", frozenset({"Mul"}), _CONVOLUTIONS, _may_cross_frames, through=_PERMUTING),
    Hazard("drop an effect with a dead branch", frozenset({"Const"}), BRANCHING, _may_hide_effects, slot=1),
    # It turns x + x into 2 * x, and has the 2 wait for port 0 of the Switch, whichever port x is.
    Hazard("move a factor into the wrong branch", BRANCHING, ADDITIONS, lambda *_: True, needs_repeat=True),
)
_BY_READER = {op: [hazard for hazard in HAZARDS if op in hazard.readers] for each in HAZARDS for op in each.readers}


def _shape(value: Value, analyses: Analyses) -> Shape | None:
    """A value's shape. Use its hint if that has every size after the first, to avoid running shape inference."""
    stated = hinted(value, value.type).shape
    if stated and None not in stated[1:]:
        return stated
    return analyses.fact(value).type.shape or stated


class _Pair(NamedTuple):
    hazard: Hazard
    producer: Node
    use: Use
    obstacles: int  # the further readers, control edges and devices on the way, any of which may stop Grappler


def _pairs(module: Module, analyses: Analyses) -> Iterator[_Pair]:
    """The producers and readers that fit a hazard, whether or not the rewrite would be wrong for them."""
    forwarders = _SEEN_THROUGH | IDENTITIES | {*CALL_FORMS, *module.functions}
    leading = {op: forwarders.union(*(h.producers | h.through for h in some)) for op, some in _BY_READER.items()}
    for reader in (node for graph in module.graphs() for node in graph.with_ops(_BY_READER)):
        ops = leading[reader._op]
        for neighbour in reader.producers:  # most readers end here, so this loop is kept cheap
            if neighbour._op in ops or type(neighbour) is Argument:
                yield from _pairs_with(reader, analyses)
                break


def _pairs_with(reader: Node, analyses: Analyses) -> Iterator[_Pair]:
    inputs = reader.inputs
    for hazard in _BY_READER[reader.op]:
        if hazard.needs_repeat:
            yield from _repeats(hazard, reader, analyses)
            continue
        for slot, value in enumerate(inputs):
            if hazard.slot not in (slot, None):
                continue
            for producer, path in _producers(value, hazard.through, analyses):
                if producer.op in hazard.producers and (
                    hazard.slot == slot or _is_beside_constant(reader, slot, analyses)
                ):
                    yield _Pair(hazard, producer, Use(reader, slot), _obstacles([reader, *path]))


def _is_beside_constant(reader: Node, slot: int, analyses: Analyses) -> bool:
    return [index for index, value in enumerate(reader.inputs) if not _may_fold(value, analyses)] == [slot]


def _may_fold(value: Value, analyses: Analyses) -> bool:
    """Whether a value is a constant, or is computed in a few steps from constants and from shapes."""
    pending = [value]
    for each in pending:
        if analyses.constant(each) or each.node.op in READS_ONLY_SHAPE:
            continue
        if not each.node.inputs or each.node.op in LAYERS or len(pending) > _MAX_FOLDED:
            return False
        pending += each.node.inputs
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


def _repeats(hazard: Hazard, reader: Node, analyses: Analyses) -> Iterator[_Pair]:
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
        for value in filter(is_switched, ways[0]):  # even a plain Identity on the way may be what spares the sum
            yield _Pair(hazard, value.node, Use(reader, 0), sum(map(len, ways)))


def _obstacles(path: list[Node]) -> int:
    """Counts what may keep Grappler from joining the ends of a path that starts at the reader."""
    edges = sum(len(node.consumers) - 1 + len(node.control_inputs) for node in path[1:])
    kept = sum(node.op != "Identity" for node in path[1:-1])
    return edges + kept + len(path[0].control_inputs) + len({node.device for node in path}) - 1


class GrapplerBarriers(Pass):
    """The last step of every pipeline. Make it before the first, so that it knows the pairs that were there."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    if TYPE_CHECKING:  # or they would be options
        _known: dict[object, int]
        _after_feeds: set[Node]
        _around_feeds: set[Node]
        _state: object

    def __init__(self, context: Context) -> None:
        known: dict[object, int] = {}
        for pair in _pairs(context.module, context.analyses):
            if not pair.hazard.even_if_old:
                known.update(dict.fromkeys(_keys(pair), pair.obstacles))
        after = downstream(_inner_feeds(context))
        vars(self).update(_known=known, _after_feeds=after, _around_feeds=upstream(after), _state=context._state())

    def run(self, module: Module, context: Context) -> None:
        if context._state() == self._state:  # no pass has edited anything
            return
        exposed = self._exposed_pairs(module, context.analyses)
        fed = _inner_feeds(context)
        if not (exposed or fed):
            return
        editor = Editor(context)
        for use in exposed:
            _add_barrier(use.node, use.node.inputs[use.slot], [use], editor)
        after = downstream(fed)
        if upstream(after) != self._around_feeds:
            for node in fed:
                _keep_ways_around(node, editor)
        if after == self._after_feeds:
            return
        for value in (value for node in fed for value in node.outputs if value.dtype and not value.dtype.is_ref):
            if uses := [use for use in value.uses if KEPT_BY_GRAPPLER not in use.node.attrs]:
                _add_barrier(value.node, value, uses, editor)

    def _exposed_pairs(self, module: Module, analyses: Analyses) -> dict[Use, Hazard]:
        exposed: dict[Use, Hazard] = {}
        for pair in _pairs(module, analyses):
            if any(key in self._known and self._known[key] <= pair.obstacles for key in _keys(pair)):
                continue
            producer, reader = pair.producer, pair.use.node
            if analyses.faulty.isdisjoint((producer, reader)) and pair.hazard.is_wrong(producer, reader, analyses):
                exposed.setdefault(pair.use, pair.hazard)
        return exposed


def _inner_feeds(context: Context) -> list[Node]:
    """The inputs that are computed if they are not fed."""
    named = context.required_in(context.module.graph)
    return [node for node in named if context.is_input(node) and node.op not in PLACEHOLDERS and node.producers]


def _keep_ways_around(fed: Node, editor: Editor) -> None:
    """Guard each edge by which a node downstream of a feed also reaches an effect behind that feed.

    Data edges count, since Grappler may turn them into control edges. Each edge gets a barrier of its own, which no
    other path can imply.
    """
    analyses = editor.analyses
    after = downstream([fed])
    around = downstream(filter(analyses.effects.is_observable, upstream([fed]) - after)) - after

    def is_exposed(node: Node) -> bool:
        is_barrier = KEPT_BY_GRAPPLER in node.attrs and len({*node.consumers, *node.control_users}) == 1
        return node in around and not is_barrier

    for reader in [node for node in fed.graph if node in after and node is not fed and node not in analyses.faulty]:
        inputs = () if reader.op in V1_CONTROL_FLOW else reader.inputs  # a loop has to keep its form
        for slot, value in enumerate(inputs):
            if is_exposed(value.node) and value.dtype and not value.dtype.is_ref:
                _add_barrier(value.node, value, [Use(reader, slot)], editor)
        if awaited := [node for node in reader.control_inputs if is_exposed(node)]:
            # Grappler bypasses a NoOp, even one that it must keep.
            barrier = editor.constant(reader, False, name="barrier", after=awaited).node
            barrier.attrs[KEPT_BY_GRAPPLER] = True
            editor.stop_waiting(reader, awaited)
            editor.wait_for(reader, [barrier])
            editor.context.changed("barriers added")
            editor.context.note(_GUARDED, reader)


def _add_barrier(beside: Node, value: Value, uses: list[Use], editor: Editor) -> None:
    context = editor.context
    barrier = editor.add(beside, "Identity", [value], name="barrier", attrs={KEPT_BY_GRAPPLER: True})
    editor.reroute(uses, barrier.outputs[0])
    context.changed("barriers added")
    context.note(_GUARDED, beside)


def _keys(pair: _Pair) -> list[object]:
    """What identifies a pair after edits. A layer may have moved or been replaced, and have a new reader."""
    what, producer = pair.hazard.what, pair.producer
    if pair.hazard.slot is None or pair.hazard.needs_repeat:
        return [(what, producer, pair.use.node)]
    return [(what, producer), (what, producer.graph, producer.name)]
