"""backport-tensor-array-v3: the tensor arrays of TensorFlow before 1.0."""

from dataclasses import dataclass, field

from graphxform import Context, DType, Module, Node, Pass, TensorType, Value, register_pass
from graphxform.analysis.tensor_arrays import ArrayTracer
from graphxform.dialect.containers import ARRAY, ARRAY_ACCESSES
from graphxform.dialect.control_flow import MERGE
from graphxform.dialect.traits import FORWARDING
from graphxform.dialect.types import element_count
from graphxform.ir.hints import keeping_later_shapes
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.guard import Guard

_GRADIENT = "TensorArrayGradV3"
_CARRIERS = (FORWARDING | MERGE) - {"IdentityN"}
_LAST_PRODUCER = 25  # TensorFlow refuses the V2 ops in any later graph
_SAME_SHAPES = "identical_element_shapes"


@dataclass
class _Family:
    """The nodes that have to change together, because they share a handle or derive one from it."""

    arrays: list[Node]  # one array, and then those for its gradients
    carriers: dict[Node, None] = field(default_factory=dict)
    accesses: list[Node] = field(default_factory=list)


@register_pass
class BackportTensorArrayV3(Pass, name="backport-tensor-array-v3"):
    """Replace TensorArrayV3, and the ops that work on it, by their V2 forms.

    The graph then states a producer version of at most 25, since TensorFlow refuses the V2 ops in later ones. Reading
    an unwritten element may now fail, and the report names such arrays. An array stays if it is preserved, or if its
    handle enters a function, is merged with another, or is read by an op without a V2 form. For other runtimes, see
    `lower-tensor-arrays`.
    """

    def run(self, module: Module, context: Context) -> None:
        editor = Editor(context)
        guard = editor.guard
        tracer, families = ArrayTracer(guard.faulty), []
        for array in (node for graph in guard.graphs() for node in graph.with_ops({ARRAY}, in_order=True)):
            family = _Family([array])
            if reason := _gather(family, tracer) or _obstacle(family, guard):
                context.skipped(array, reason)
            else:
                families.append(family)
        with keeping_later_shapes(module):
            for family in families:
                _backport(family, editor)
        if families and module.producer > _LAST_PRODUCER:
            context.note(f"the producer version is now {_LAST_PRODUCER}, the last in which TensorFlow takes the V2 ops")
            module.backdate(_LAST_PRODUCER)


def _gather(family: _Family, tracer: ArrayTracer) -> str | None:
    """Complete a family from its array. Return why that cannot be done, if so."""
    for array in family.arrays:
        handles = tracer.follow(array.outputs[0], {})
        carriers = [value.node for value in handles.sources if value.node is not array]
        if not handles.is_pure or any(node.op not in _CARRIERS for node in carriers):
            return "its handle goes into a function, or is mixed with another"
        family.carriers.update(dict.fromkeys(carriers))
        for _, (reader, slot) in handles.ends:
            if slot or reader.op not in (*ARRAY_ACCESSES, _GRADIENT):
                return f"its handle is read by {reader.op}, which has no V2 form"
            (family.arrays if reader.op == _GRADIENT else family.accesses).append(reader)
    return None


def _obstacle(family: _Family, guard: Guard) -> str | None:
    holders = [*family.arrays, *family.carriers]
    if any(map(guard.context.is_preserved, holders)):
        return "it or its handle is preserved"
    return next(filter(None, map(guard.why_not_replace, [*holders, *family.accesses])), None)


def _backport(family: _Family, editor: Editor) -> None:
    context = editor.context
    first = family.arrays[0]
    if first.attrs[_SAME_SHAPES] and element_count(first.attrs["element_shape"]) is None:
        context.note("reading an element that was never written now fails, as its shape is not stated", first)
    for array in family.arrays:
        if (flow := array.outputs[1]).is_used:
            editor.reroute(flow.uses, editor.constant(array, 1.0, name="flow", after=[array]))
    if _SAME_SHAPES in first.attrs:
        del first.attrs[_SAME_SHAPES]
    for node in (*family.arrays, *family.accesses):
        node.op = node.op.removesuffix("3") + "2"
    for node in family.carriers:
        node.attrs["T"] = DType.string
    for node in (*family.arrays, *family.carriers):
        for handle in filter(_is_handle, node.outputs):
            handle.type = TensorType(DType.string, handle.shape)  # without the type of a resource's contents
    context.changed("arrays backported")


def _is_handle(value: Value) -> bool:
    return value.dtype == DType.string
