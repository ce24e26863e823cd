"""Giving a function that XLA compiles the same meaning under TensorFlow's own kernels.

The two differ where an operand is out of range: XLA clamps it, skips it or saturates, and the kernels fail or wrap.
"""

from collections.abc import Iterable
from functools import cached_property

from graphxform import DType, Function, Graph, Node, Rewriter, Value
from graphxform.analysis.reach import with_callees
from graphxform.dialect.control_flow import MUST_COMPILE
from graphxform.dialect.dtypes import FLOATS, HALVES, INDEX_DTYPES
from graphxform.dialect.state import RANDOM
from graphxform.dialect.traits import CHECKS, READS_ONLY_SHAPE, XLA_CLAMPS, XLA_SKIPS, XLA_TOLERATES
from graphxform.ir.closure import closure
from graphxform.pipeline.context import Context
from graphxform.rewriting.rewriter import Replacement
from graphxform.rewriting.rules import Rule, apply_rules

NEEDS_XLA = "only XLA runs it as it is meant"

_CHECKS = CHECKS | {"Assert"}
_ADAPTED = XLA_CLAMPS | XLA_SKIPS | _CHECKS | {"Cast"}


def is_compiled(call: Node, function: Function) -> bool:
    """Whether XLA runs a call."""
    return any(owner.attrs.get(MUST_COMPILE) for owner in (call, function))


class CompiledBody:
    """A function that XLA compiles, with all that it calls."""

    def __init__(self, function: Function, context: Context) -> None:
        functions = context.module.functions
        self._function, self._context, self._analyses = function, context, context.analyses
        names = with_callees(context.module, [function.name])
        self.graphs = [callee.graph for name, callee in functions.items() if name in names]

    def why_it_needs_xla(self) -> str | None:
        """Why no rewriting lets TensorFlow's own kernels give the same results, if so."""
        from graphxform.targets.legality import Legality  # which most runs of `deploy` do without
        from graphxform.targets.registry import find_target

        plain = Legality(find_target("tensorflow-cpu"), self._context, self._analyses)
        for node in (node for graph in self.graphs for node in graph):
            if "Random" in node.op or node.op in RANDOM or plain.why_illegal(node):
                return NEEDS_XLA
            if node.op in XLA_TOLERATES and self._varies(node.inputs[XLA_TOLERATES[node.op]]):
                return f"its {node.op} could get an operand that is out of range, which only XLA takes"
        return None

    def to_adapt(self) -> list[Node]:
        """The nodes that `adapt` has to rewrite."""
        nodes = [node for graph in self.graphs for node in graph.with_ops(_ADAPTED)]
        nodes = [node for node in nodes if node.op not in XLA_SKIPS or self._varies(node.inputs[1])]
        return [node for node in nodes if node.op != "Cast" or self._may_saturate(node)]

    def _varies(self, operand: Value) -> bool:
        return operand.dtype not in FLOATS and operand in self._data_dependent

    def _may_saturate(self, cast: Node) -> bool:
        is_to_integer = cast.inputs[0].dtype in FLOATS and str(cast.outputs[0].dtype).startswith(("int", "uint"))
        return is_to_integer and cast.inputs[0] in self._data_dependent

    @cached_property
    def _data_dependent(self) -> set[Value]:
        """The values that depend on the elements of an argument or a variable, and not only on shapes and counters."""
        users: dict[Value, list[Value]] = {}
        for value in _values(self.graphs):
            if value.node.op not in READS_ONLY_SHAPE:
                for source in self._analyses.value_flow.predecessors(value) or value.node.inputs:
                    users.setdefault(source, []).append(value)
        return closure((argument.value for argument in self._function.arguments), lambda value: users.get(value, ()))


def _values(graphs: Iterable[Graph]) -> list[Value]:
    return [value for graph in graphs for vertex in graph.vertices for value in vertex.outputs]


def adapt(nodes: Iterable[Node], context: Context) -> set[Node]:
    """Make these nodes do under any kernel what they do under XLA. Return those that could not be rewritten."""
    pending = set(nodes)

    def imitate_xla(node: Node, rw: Rewriter) -> Replacement | None:
        if node not in pending:
            return None
        if node.op in XLA_CLAMPS:
            return _clamped_gather(node, rw)
        if node.op in XLA_SKIPS:
            return _skipping_scatter(node, rw)
        if node.op in _CHECKS:
            return node.inputs[0] if node.outputs else rw.add("NoOp")
        return _saturating_cast(node, rw)

    if pending:
        apply_rules(context, [Rule(imitate_xla, _ADAPTED, "ops given XLA's meaning")])
    return {node for node in pending if not node.is_removed}


def _clamped_gather(node: Node, rw: Rewriter) -> Node:
    source, indices, *rest = node.inputs
    if indices.dtype not in INDEX_DTYPES:
        rw.decline()
    sizes = rw.op("VariableShape" if node.op.startswith("Resource") else "Shape", source, out_type=indices.dtype)
    if node.op.endswith("Nd"):
        depth = rw.op("StridedSlice", rw.op("Shape", indices), [-1], [0], [1], end_mask=1)
        limit = rw.op("Slice", sizes, [0], depth)
    else:
        axis = int(rw.constant(rest[0]).item()) if rest else node.attrs.get("batch_dims", 0)
        if axis < 0 and not rest:
            rw.decline()
        limit = rw.op("StridedSlice", sizes, [axis], [axis + 1], [1], shrink_axis_mask=1)
    clamped = rw.op("Maximum", rw.op("Minimum", indices, rw.op("Sub", limit, 1)), 0)
    return rw.add(node.op, source, clamped, *rest, like=node)


def _skipping_scatter(node: Node, rw: Rewriter) -> Value:
    """An update that is out of range goes to one more row, which is then dropped."""
    x, indices, updates = node.inputs
    shape, given = rw.shape(x), rw.shape(indices) or ()
    depth = given[-1] if len(given) > 1 else None
    if not (shape and depth and isinstance(depth, int)) or indices.dtype not in INDEX_DTYPES:
        rw.decline()
    limit = rw.op("Slice", rw.op("Shape", x, out_type=indices.dtype), [0], [depth])
    fits = rw.op("LogicalAnd", rw.op("GreaterEqual", indices, 0), rw.op("Less", indices, limit))
    spare = rw.op("Mul", limit, [1] + [0] * (depth - 1))
    moved = rw.op("SelectV2", rw.op("All", fits, -1, keep_dims=True), indices, spare)
    longer = rw.op("Pad", x, [[0, 1]] + [[0, 0]] * (len(shape) - 1))
    return rw.op("StridedSlice", rw.op(node.op, longer, moved, updates, like=node), [0], [-1], [1])


def _saturating_cast(node: Node, rw: Rewriter) -> Value:
    """NaN gives zero, and a float beyond the integer's range its nearest end. XLA too wraps an unsigned one below 0."""
    import numpy as np

    x, bounds = node.inputs[0], np.iinfo(str(node.outputs[0].dtype))
    result = rw.op("Cast", x, DstT=node.outputs[0].dtype)
    wide = rw.op("Cast", x, DstT=DType.float32) if x.dtype in HALVES else x
    result = rw.op("SelectV2", rw.op("GreaterEqual", wide, float(bounds.max)), bounds.max, result)
    if bounds.min:
        result = rw.op("SelectV2", rw.op("LessEqual", wide, float(bounds.min)), bounds.min, result)
    return rw.op("SelectV2", rw.op("IsNan", wide), 0, result)
