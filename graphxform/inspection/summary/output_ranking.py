"""Guessing a graph's outputs: telling the model from its losses, its metrics and its training infrastructure.

In an inference graph the outputs are the unconsumed nodes. In a training graph those are the optimizer and the
saver, and the prediction is the last of what depends on the inputs and the weights, but not on the labels.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache

from graphxform.analysis.frames import FrameAnalysis
from graphxform.analysis.reach import read_for
from graphxform.analysis.training import infrastructure_op, infrastructure_scope
from graphxform.dialect.control_flow import BRANCHING, ENTER, EXIT
from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.dialect.sources import ARGUMENTS, PLACEHOLDERS, REF_VARIABLES
from graphxform.dialect.state import INPUT_PIPELINE, OPTIMIZER
from graphxform.dialect.traits import (
    ADDITIONS,
    EXTREMA,
    READS_ONLY_SHAPE,
    REDUCTIONS,
    RESHAPING,
    SUMS,
    WITH_SIDE_OUTPUTS,
)
from graphxform.inspection.inference import Types
from graphxform.ir.boundary import Boundary
from graphxform.ir.closure import closure
from graphxform.ir.graph import Graph
from graphxform.ir.islands import PROXY, island_of
from graphxform.ir.node import Node
from graphxform.ir.value import Use, Value
from graphxform.pipeline.preserved_names import default_outputs

_SIDE_EFFECT_OP = re.compile(r"Assign|Assert$|QueueEnqueue|QueueClose|QueueSize")
_SAVER_SCOPE = re.compile(r"(^|/)save(_\d+)?/")
_LOSS_OP = re.compile(r".*CrossEntropyWithLogits|CTCLoss|InTopK")
_LOSS_SCOPE = re.compile(r"(^|[/_])(loss|losses|metrics|accuracy|cost|xent|cross_?entropy)(_\d+)?(/|$)", re.IGNORECASE)
_LAYER = re.compile(r".*(MatMul|Conv[23]D|Conv2dNative|Einsum|LSTM|GRU|RNN)")
_OUTPUT_NAMES = (  # the stronger hint first
    re.compile(r"output|predict|logit|prob|score|softmax", re.IGNORECASE),
    re.compile(r"detection|embedding|boxes|classes", re.IGNORECASE),
)
_LOSS_PREPARATION = frozenset({"Cast", "Log"})
_GUARDS = SUMS | EXTREMA | {"ClipByValue"}  # as in log(1 - p + epsilon)
_HEADS = frozenset({"Softmax", "LogSoftmax", "Sigmoid"})
_MAX_STEPS = 8  # back from a loss, or from a layer to its weights

_UNCONSUMED, _RETURNED = "unconsumed", "returned"
_FEEDS_LOSS, LOSS_OR_METRIC = "feeds a loss or metric", "loss or metric"
_RESULT, _LOSS, _LEFTOVER, _INFRASTRUCTURE = range(4)


class OutputRanker:
    """Ranks the candidates for the outputs of one graph."""

    def __init__(self, graph: Graph, types: Types) -> None:
        self._graph, self._types, self._flow = graph, types, FrameAnalysis(graph)
        ops = {node: behind_proxy(node).op for node in graph}
        scopes = {node: infrastructure_scope(node.name) for node in ops}
        training = {node for node, op in ops.items() if OPTIMIZER.match(op) or scopes[node] == "gradient"}
        self._is_training = bool(training)
        self._infrastructure = _after(training) | {
            node for node, op in ops.items() if _is_infrastructure(op) or scopes[node] or _SAVER_SCOPE.search(node.name)
        }
        sources = [n for n, op in ops.items() if (is_fed(n) or INPUT_PIPELINE.match(op)) and not is_for_saver(n)]
        self._live = _after(sources) if sources else set(ops)
        self._data_dependent = _computed_from(sources) if sources else self._live
        layers = {node for node, op in ops.items() if _LAYER.match(op) or node.callees}
        layers &= self._live - self._infrastructure
        self._before_layers = read_for(layers)
        self._learned = _computed_from(layers or filter(_is_variable, ops)) & self._live
        self._losses = self._find_losses(ops, sources if layers else [])
        self._tail = self._learned - self._losses - self._infrastructure
        self._for_inference = _computed_from(_untrained_twins(layers, read_for(training)))
        self._depth: dict[Node, int] = {}
        for node in graph.execution_order():
            self._depth[node] = 1 + max((self._depth.get(value.node, 0) for value in node.inputs), default=0)

    def ranked(self) -> list[tuple[Value | Node, str]]:
        """The candidates for outputs, each with its reason. A node stands for the output of an unknown op."""
        found: dict[Value | Node, str] = {}
        for item, reason in (*self._last(), *self._predictions()):
            found.setdefault(item, reason)
        tiers = {item: self._tier(item, reason) for item, reason in found.items()}
        # Leftovers are better than no answer; beside a real output they are noise.
        worst = max(_LOSS, min(tiers.values(), default=_RESULT))
        keys = {item: (tier, *self._rank(item, found[item])) for item, tier in tiers.items() if tier <= worst}
        return [
            (item, LOSS_OR_METRIC if tiers[item] == _LOSS else found[item])
            for item in sorted(keys, key=keys.__getitem__)
        ]

    def _find_losses(self, ops: dict[Node, str], sources: Collection[Node]) -> set[Node]:
        """The losses and metrics: all that follows a known loss, or a label: an input that reaches no layer.

        An input that is only added to what the layers give is no label, but a skip connection.
        """
        before = self._before_layers
        seeds = [node for node, op in ops.items() if _LOSS_OP.match(op) or _LOSS_SCOPE.search(node.name)]
        if self._is_training or seeds:
            uses = [list(value.uses) for node in sources for value in node.outputs]
            labels = (each for each in uses if not any(use.node in before for use in each))
            seeds += [use.node for each in labels if not self._is_added(each) for use in each]
        losses = _after(node for node in seeds if node not in before)
        if self._is_training and losses & self._learned <= self._infrastructure:  # the input is its own label
            differences = (n for n, op in ops.items() if op in ("Sub", "SquaredDifference") and n not in before)
            losses |= _after(n for n in differences if n in self._learned and any(map(self._is_given, n.inputs)))
        if self._is_training and losses & self._learned <= self._infrastructure:  # the loss needs no label at all
            totals = (
                n for n in self._learned - before if ops[n] in REDUCTIONS and all(map(self._is_scalar, n.outputs))
            )
            losses |= _after(totals)
        return losses

    def _is_added(self, uses: Iterable[Use]) -> bool:
        """Whether an input, however it is prepared, first meets what the layers give in sums that are no errors."""
        ahead = self._learned | self._infrastructure

        def onward(node: Node) -> list[Node]:
            return [] if node in ahead or node.op in READS_ONLY_SHAPE else [use.node for _, use in node.output_uses()]

        reached = closure((use.node for use in uses), onward)
        meetings = [node for node in reached if node in self._learned and node not in self._infrastructure]
        operands = (value.node for node in meetings for value in node.inputs)
        is_negated = any(node.op == "Neg" for node in (*reached, *operands))
        return (
            bool(meetings)
            and not is_negated
            and all(node.op in ADDITIONS and not self._is_scalar(node.outputs[0]) for node in meetings)
        )

    def _is_given(self, value: Value) -> bool:
        return value.node in self._data_dependent and value.node not in self._learned

    def _tier(self, item: Value | Node, reason: str) -> int:
        node = _node(item)
        if reason == _RETURNED:
            return _LOSS if node in self._losses or node in self._infrastructure else _RESULT
        if node in self._infrastructure:
            return _INFRASTRUCTURE
        if node not in self._live or self._flow.may_be_dead(item):
            return _LEFTOVER
        if node in self._losses:
            return _LOSS if node in self._data_dependent else _LEFTOVER
        if node.op == "Identity" or _name_rank(node) < len(_OUTPUT_NAMES):  # someone has named it
            return _RESULT
        is_flow = node.op in EXIT and self._is_scalar(item)
        if self._is_training and self._learned and (is_flow or node not in self._learned):
            return _LEFTOVER
        return _RESULT if node in self._data_dependent else _LEFTOVER

    def _rank(self, item: Value | Node, reason: str) -> tuple[int, ...]:
        node = _node(item)
        is_for_metric = reason == _FEEDS_LOSS and isinstance(item, Value) and item.dtype not in FLOATS
        is_aside = node.op in EXIT or (self._is_training and node not in self._learned)
        return is_aside, node not in self._for_inference, _name_rank(node), is_for_metric, -self._depth.get(node, 0)

    def _last(self) -> Iterator[tuple[Value | Node, str]]:
        for node in map(self._graph.__getitem__, default_outputs(self._graph)):
            op = behind_proxy(node).op
            if op in ("_Retval", "_DeviceRetval"):
                yield from ((value, _RETURNED) for value in node.inputs if not isinstance(value.node, Boundary))
            elif node.signature is None and not node.outputs:
                yield node, _UNCONSUMED
            elif not (is_fed(node) or _is_infrastructure(op)):
                values = node.outputs[:1] if op in WITH_SIDE_OUTPUTS else node.outputs
                yield from ((value, _UNCONSUMED) for value in values)

    def _predictions(self) -> Iterator[tuple[Value, str]]:
        """The last activations, and what first meets the labels. What joins a loss later on is a term of it."""
        first, later, seen = list[Value](), list[Value](), set[Value]()
        for node in self._graph:
            if node in self._losses and node not in self._infrastructure:
                is_later = any(v.node in self._losses and v.node in self._learned for v in node.inputs)
                (later if is_later else first).extend(value for value in node.inputs if value.node in self._tail)
            elif self._is_training and node.op in _HEADS and node in self._tail and node not in self._before_layers:
                yield from ((value, "last activation") for value in node.outputs if not self._flow.is_confined(node))
        pending = [value for value in first if not self._is_scalar(value)] or first or later
        for value in pending:  # which grows
            if value not in seen:
                seen.add(value)
                if self._flow.is_confined(value):  # it cannot be fetched, but what entered its loop or branch can
                    pending += (source for source in value.node.inputs if source.node in self._tail)
                else:
                    yield self._unprepared(value), _FEEDS_LOSS

    def _unprepared(self, value: Value) -> Value:
        """A value as it was before a loss cast it, flattened it, or took its logarithm."""
        is_in_log = False
        for _ in range(_MAX_STEPS):
            node = value.node
            source = next((source for source in node.inputs if source.node in self._tail), None)
            if source is None or _name_rank(node) == 0:
                break
            is_in_log |= node.op == "Log"
            is_guard = (
                is_in_log and node.op in _GUARDS and all(v is source or v.node.op == "Const" for v in node.inputs)
            )
            if not (node.op in _LOSS_PREPARATION or is_guard or self._is_flattened(value, source)):
                break
            value = source
        return value

    def _is_flattened(self, value: Value, source: Value) -> bool:
        """Whether a value is a reshaped form that only losses read, of one that others read too."""
        readers = (use.node for use in value.uses if use.node.op not in READS_ONLY_SHAPE)
        if value.node.op not in RESHAPING or not all(n in self._losses or n in self._infrastructure for n in readers):
            return False
        return any(use.node is not value.node and use.node not in self._infrastructure for use in source.uses)

    def _is_scalar(self, item: Value | Node) -> bool:
        return isinstance(item, Value) and self._types[item].shape == ()


def behind_proxy(node: Node) -> Node:
    """The node within an island that a proxy stands for. Any other node stands for itself."""
    islands = filter(None, map(island_of, node.producers)) if PROXY in node.attrs else ()
    return next(filter(None, (island.graph.get(node.name) for island in islands)), node)


def is_fed(node: Node) -> bool:
    """Whether a node stands for a tensor that callers give."""
    return node.op in PLACEHOLDERS or (node.op in ARGUMENTS and "_handle_dtypes" not in node.attrs)


def is_for_saver(node: Node) -> bool:
    """Whether an input is one that a loader feeds."""
    exported = node.graph.module.exports.inputs
    places = [exported[name] for name in (node.name, f"{node.name}:0") if name in exported]
    if places:
        return not any(place.startswith("signature") for place in places)
    return bool(_SAVER_SCOPE.search(node.name)) or infrastructure_scope(node.name) in ("saver", "initializer")


@cache
def _is_infrastructure(op: str) -> bool:
    return bool(infrastructure_op(op) or _SIDE_EFFECT_OP.match(op))


def _name_rank(node: Node) -> int:
    """How much a node sounds like an output, the lower the more."""
    name = node.name.rpartition("/")[2]
    ranks = (rank for rank, pattern in enumerate(_OUTPUT_NAMES) if pattern.search(name))
    return 0 if node.op in _HEADS else next(ranks, len(_OUTPUT_NAMES))


def _untrained_twins(layers: Collection[Node], trained: Collection[Node]) -> list[Node]:
    """The layers that share weights with a trained one, but have no gradient: a copy of the model for inference."""
    weights = {layer: {end for value in layer.inputs if _is_variable(end := _read_from(value))} for layer in layers}
    shared = {variable for layer in layers if layer in trained for variable in weights[layer]}
    return [layer for layer in layers if layer not in trained and not shared.isdisjoint(weights[layer])]


def _read_from(value: Value) -> Node:
    node = value.node
    for _ in range(_MAX_STEPS):
        if node.inputs and (node.op in ("Identity", "ReadVariableOp") or node.op in ENTER):
            node = node.inputs[0].node
    return node


def _after(nodes: Iterable[Node]) -> set[Node]:
    """The nodes, and all that is computed from them. Control edges would link everything to the optimizer."""
    return closure(nodes, lambda node: [use.node for _, use in node.output_uses()])


def _computed_from(nodes: Iterable[Node]) -> set[Node]:
    """The nodes, and all that is computed from their elements. Shapes and the counters of loops are not."""

    def reads_elements(use: Use) -> bool:
        return use.node.op not in READS_ONLY_SHAPE and not (use.node.op in BRANCHING and use.slot == 1)

    return closure(nodes, lambda node: [use.node for _, use in node.output_uses() if reads_elements(use)])


def _node(item: Value | Node) -> Node:
    return item.node if isinstance(item, Value) else item


def _is_variable(node: Node) -> bool:
    return node.op in REF_VARIABLES or any(value.dtype == DType.resource for value in node.outputs[:1])
