"""backport-concatv2: the Concat of TensorFlow before 1.0."""

from graphxform import DType, Node, Rewriter, RulePass, Value, register_pass, rule
from graphxform.rewriting.casting import cast_to


@register_pass
class BackportConcatV2(RulePass, name="backport-concatv2"):
    """Replace ConcatV2 by the older Concat, which takes its axis first.

        before   y = ConcatV2(a, b, axis)        after   y = Concat(axis, a, b)

    An int64 axis becomes int32. A negative constant one is counted from the front if the rank is proved. For newer
    ops, see `downgrade-ops`.
    """

    @rule("ConcatV2", counts="ops backported")
    def backport(self, node: Node, rw: Rewriter) -> Value:
        *parts, axis = node.inputs
        tensor = rw.analyses.constant(axis)
        if tensor is None or tensor.shape != ():
            return rw.op("Concat", cast_to(axis, DType.int32, rw), *parts, like=node)
        given = int(rw.constant(axis))
        position = given + len(rw.shape(node.outputs[0]) or ()) if given < 0 else given
        is_fit = position == given and axis.dtype == DType.int32
        return rw.op("Concat", axis if is_fit else position, *parts, like=node)
