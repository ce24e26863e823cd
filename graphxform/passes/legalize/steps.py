"""The pipelines that `legalize-ops` tries before and after its patterns, in order."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from graphxform import Context, Module, Node, Pass
from graphxform.analysis.reach import direct_callee, function_in
from graphxform.dialect.control_flow import CALL_FORMS, V1_CONTROL_FLOW, WHILES
from graphxform.dialect.state import VARIABLE_HINTS, VARIABLE_LABEL
from graphxform.passes.attributes.strip_default_attrs import StripDefaultAttrs
from graphxform.passes.legalize.broadcast_sums import fix_broadcast_sums
from graphxform.passes.legalize.downgrade_ops import DowngradeVariables
from graphxform.passes.legalize.hashing import cross_integers, hash_integers
from graphxform.passes.legalize.input_ranks import RankInputs
from graphxform.passes.legalize.openvino import CopyLoopVariables, ExposeOutputs, FillUpLists, RenameClashes
from graphxform.passes.legalize.patterns.control import drop_check
from graphxform.passes.legalize.patterns.setup import DropInputPipelines
from graphxform.passes.legalize.tables import LowerTables, ReadVocabularies
from graphxform.pipeline.parser import Pipeline
from graphxform.targets.legality import FAULTY, Legality
from graphxform.targets.openvino import MENDED_LAST, SHARED_BUFFER, SHORT_LIST
from graphxform.targets.target import Violation

_Test = Callable[[Node, Violation, Legality], object]


class LegalizationStep(NamedTuple):
    """A pipeline, and the refused nodes for which it is worth running."""

    pipeline: Pipeline
    helps: _Test
    needs_cleanup: bool = True


class _StripQuietly(Pass):
    """`strip-default-attrs`, without its guesses at what an older runtime knows: the target says that."""

    def run(self, module: Module, context: Context) -> None:
        report = context.for_trial(module).delegate(StripDefaultAttrs())
        for what, count in report.changes.items():
            context.changed(what, count)


def _ops(ops: Collection[str], *prefixes: str) -> _Test:
    return lambda node, *_: node.op in ops or node.op.startswith(prefixes)


def _any(node: Node, violation: Violation, legality: Legality) -> bool:
    return not _is_unknown_attr(node, violation, legality)


def _is(wanted: Violation) -> _Test:
    return lambda _, violation, __: violation is wanted


def _is_unknown_attr(node: Node, violation: Violation, legality: Legality) -> bool:
    return violation.attr in legality.target.unknown_attrs.get(node.op, ())


def _is_new_for_variables(node: Node, violation: Violation, _: Legality) -> bool:
    return node.op in VARIABLE_HINTS or violation.attr == VARIABLE_LABEL


def _is_loop_or_list(node: Node, *_: object) -> bool:
    return node.op in WHILES or "TensorList" in node.op


def _has_unranked_condition(node: Node, _: Violation, legality: Legality) -> bool:
    """A condition is a scalar in every loop that TensorFlow builds, and so are the inputs that it is computed from."""
    if not (legality.target.needs_ranks and node.op in WHILES):
        return False
    test = function_in(node, "cond")
    return legality.shape(test.results[0].inputs[0]) is None


def _is_quantized(node: Node, *_: object) -> bool:
    return any(value.dtype.is_quantized for value in (*node.inputs, *node.outputs))


def _is_call_for_xla(node: Node, _: Violation, legality: Legality) -> bool:
    """Such a call is not inlined until the plain kernels can run its body."""
    return legality.target.is_converter and bool(direct_callee(node))


def _is_lookup(node: Node, _: Violation, legality: Legality) -> bool:
    return node.op.startswith("LookupTable") and legality.target.is_converter and "HashTableV2" in legality.target.ops


def _is_hash_for_writer(node: Node, _: Violation, legality: Legality) -> bool:
    """Only our own writers are known to get all 64 bits of a product right."""
    return node.op in ("StringToHashBucketFast", "SparseCross") and legality.target.needed_nodes is not None


def _in_or_is_call(node: Node, *_: object) -> bool:
    return bool(node.graph.function or direct_callee(node))


CLEANUP = "remove-identities fold-constants prune remove-unused-functions"
BEFORE_RULES = (
    LegalizationStep([DowngradeVariables()], _is_new_for_variables, needs_cleanup=False),
    LegalizationStep("lower-ref-ops remove-stale-attrs", _is(FAULTY)),
    LegalizationStep("prune remove-unused-functions", _any, needs_cleanup=False),
    LegalizationStep([DropInputPipelines()], _ops((), "IteratorGetNext", "QueueDequeue")),
    LegalizationStep("remove-device", lambda node, violation, _: node.device and violation.attr == "device", False),
    LegalizationStep("inline-calls(for_inference=true)", _in_or_is_call),
    LegalizationStep("legalize-ops(target=tensorflow-cpu) inline-calls(for_inference=true)", _is_call_for_xla),
    LegalizationStep([LowerTables(), ReadVocabularies()], _is_lookup),
    LegalizationStep("lower-quantized", _is_quantized),
    LegalizationStep("fold-constants", _any),
    LegalizationStep([fix_broadcast_sums], _ops({"BroadcastGradientArgs"})),
    LegalizationStep("convert-layout(to=NHWC)", lambda node, *_: str(node.attrs.get("data_format")).startswith("NC")),
    LegalizationStep("raise-control-flow lower-tensor-arrays simplify-loops", _ops(V1_CONTROL_FLOW, "TensorArray")),
    LegalizationStep("simplify-loops", _ops(CALL_FORMS, "TensorList", "EmptyTensorList")),
)
AFTER_RULES = (
    LegalizationStep([CopyLoopVariables()], _is(SHARED_BUFFER), needs_cleanup=False),
    LegalizationStep([FillUpLists()], _is(SHORT_LIST)),
    LegalizationStep([hash_integers, cross_integers], _is_hash_for_writer),
    LegalizationStep([_StripQuietly()], _is_unknown_attr, needs_cleanup=False),
    LegalizationStep([RankInputs(or_scalars=True)], _has_unranked_condition),
    LegalizationStep("unroll-loops", _is_loop_or_list),
    # A converter drops assertions anyway, and they may be all that keeps a loop from being unrolled.
    LegalizationStep(
        [drop_check, "unroll-loops"], lambda node, _, legality: legality.target.is_converter and _is_loop_or_list(node)
    ),
    LegalizationStep(
        "lower-control-flow", lambda node, _, legality: node.op in CALL_FORMS and "Merge" in legality.target.ops
    ),
)
# This comes once, at the end, since a cleanup would undo it.
LAST = LegalizationStep(
    [ExposeOutputs(), RenameClashes()], lambda _, violation, __: violation in MENDED_LAST, needs_cleanup=False
)
