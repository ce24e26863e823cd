"""Which inputs need a fixed shape for a runtime to take a node, if that would help at all."""

from collections.abc import Iterable, Mapping

from graphxform.analysis.analyses import Analyses
from graphxform.analysis.reach import bodies_of
from graphxform.dialect.control_flow import CALL_FORMS, V1_CONTROL_FLOW
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.dialect.types import Shape, element_count
from graphxform.errors import listing
from graphxform.ir.boundary import Argument
from graphxform.ir.closure import closure
from graphxform.ir.hints import assuming_shapes
from graphxform.ir.node import Node
from graphxform.pipeline.report import NoteKind, kind_of
from graphxform.targets.legality import Legality
from graphxform.targets.target import Violation

_PROBE = 64  # stands for an open size other than the batch; it survives a few strides


def shape_advice(refused: Mapping[Node, Violation], legality: Legality) -> dict[Node, str]:
    """The advice for nodes that are refused, or not replaced, for want of a shape or a constant.

    The open inputs get some sizes for a while. Where that shows no cure, as for a size that depends on data,
    no shape is advised.
    """
    shapes = {node: legality.shape(node.outputs[0]) for node in _placeholders(legality)}
    open_inputs = [node for node, shape in shapes.items() if element_count(shape) is None]
    advice = dict.fromkeys(refused, legality.target.default_advice)
    if not (refused and open_inputs):
        return advice
    context, known = legality.context, legality.analyses.proved.contradictions
    unranked = {value for node in refused for value in node.inputs if legality.shape(value) is None}
    readers = _readers_before(refused, legality)
    reached = {node: refused.keys() & closure([node], readers.__getitem__) for node in open_inputs if node in readers}
    with assuming_shapes(context.module, {node: _probed(dims) for node in open_inputs if (dims := shapes[node])}):
        trial = Legality(legality.target, context, Analyses(context.module, context.is_input))
        clashes = trial.analyses.proved.contradictions.keys() - known.keys()
        # The trial proves nothing if it lacks a rank or its sizes do not fit, nor where fixed sizes would let
        # a loop be unrolled or a branch be chosen.
        doubts = [node for node in readers if node in clashes or node.op in CALL_FORMS or node.op in V1_CONTROL_FLOW]
        unsure = closure([*doubts, *(node for node in reached if shapes[node] is None)], readers.__getitem__)
        for node, violation in refused.items():
            if not (inputs := [each for each, after in reached.items() if node in after]):
                continue
            if node in unsure:  # a translation is not to be tried on sizes that do not fit
                is_cured = True
            elif kind_of(violation.advice) is NoteKind.NEEDS_SHAPE:
                left = trial.why_illegal(node)
                is_cured = left is None or kind_of(left.advice) is not NoteKind.NEEDS_SHAPE
            else:  # a pattern declined
                is_cured = all(element_count(trial.shape(value)) is not None for value in node.inputs)
                is_cured |= any(trial.shape(value) is not None for value in unranked.intersection(node.inputs))
            if is_cured:
                advice[node] = f"fix the shape of {listing([each.name for each in inputs], 8)} with --input-shape"
            else:
                advice[node] = "; ".join(filter(None, ["that depends on the data, not on a shape", advice[node]]))
    return advice


def _placeholders(legality: Legality) -> list[Node]:
    return [node for node in legality.context.module.graph.with_ops(PLACEHOLDERS, in_order=True) if node.is_used]


def _probed(shape: Shape) -> Shape:
    return Shape([size if isinstance(size, int) else _PROBE if axis else 1 for axis, size in enumerate(shape)])


def _readers_before(nodes: Iterable[Node], legality: Legality) -> dict[Node, list[Node]]:
    """Some nodes and all whose values may reach them, also through calls and loops, each with those next after it."""

    def sources(each: Node) -> Iterable[Node]:
        if isinstance(each, Argument) and (function := each.graph.function):
            return legality.analyses.calls.sites(function.name)
        results = (result for body in bodies_of(each) for result in body.results)
        return [*(value.node for value in each.inputs), *results]

    readers: dict[Node, list[Node]] = {node: [] for node in closure(nodes, sources)}
    for node in readers:
        for source in sources(node):
            readers[source].append(node)
    return readers
