"""Why a node must stay outside an island: what would behave differently inside."""

from collections.abc import Iterator
from functools import cached_property

from graphxform import DType, Function, Module, Node
from graphxform.analysis.analyses import Analyses
from graphxform.analysis.effects import has_seed, is_call, is_lowered
from graphxform.analysis.reach import upstream
from graphxform.dialect import state
from graphxform.dialect.control_flow import CALL_FORMS, PARTITIONED_CALL
from graphxform.dialect.signatures import Signature
from graphxform.dialect.state import EXPANDED_EARLY
from graphxform.ir.names import is_local_cpu

# Stateful ops that are known to act in a function as they do outside. Others create a resource that
# is known by its node, wait for other steps, or need the session itself.
_PORTABLE = (state.READ_ONLY - state.HANDLES) | frozenset(
    """Assert CheckNumerics CheckNumericsV2 Print PrintV2 PyFunc EagerPyFunc WriteFile XlaCallModule CudnnRNN
    CudnnRNNV2 CudnnRNNV3 AssignVariableOp AssignAddVariableOp AssignSubVariableOp RngReadAndSkip RngSkip
    LookupTableInsertV2 LookupTableRemoveV2 ResourceStridedSliceAssign""".split()
)
_PORTABLE_FAMILIES = ("ResourceApply", "ResourceSparseApply", "ResourceScatter", "Stateful")

_RUNS_WHOLE = "its island would stay a call, and run more of an If, Case or While than an output needs"
_REFS = "it works on a ref variable, which no function can take"


class Obstacles:
    """Judges nodes of the main graph, and whole function bodies, as the module was when this was made."""

    def __init__(self, module: Module, analyses: Analyses) -> None:
        self._module, self.analyses = module, analyses
        self._calls, self._faulty, self.effects = analyses.calls, analyses.faulty, analyses.effects
        self._op_verdicts: dict[str, str | None] = {}
        self._in_tpu_cluster = {node for name in state.TPU_ATTRS for node in module.graph.with_attr(name)}

    def why_not_move(self, node: Node) -> str | None:
        """Why a node of the main graph must stay outside, whatever its neighbours do."""
        if node in self._faulty:
            return "TensorFlow would refuse it as it is"
        op = node.op
        if op not in self._op_verdicts:
            self._op_verdicts[op] = None if is_call(node) else _why_op_stays_outside(node.signature)
        if node in self._in_tpu_cluster:
            return "it belongs to a TPU computation"
        if self._module.exports.is_meta_graph and not is_local_cpu(node.device):
            return "it names a device, which a MetaGraph's clear_devices would not clear inside a function"
        if op in EXPANDED_EARLY and self._draws_seeded_numbers:
            return "its island would stay a call, in which seeded random ops start afresh for each set of fetches"
        if op in EXPANDED_EARLY and self._has_lowered:
            return _RUNS_WHOLE
        return self._op_verdicts[op] or (_REFS if node in self._giving_refs else None)

    def why_not_wrap(self, function: Function) -> str | None:
        """Why a function's body cannot go into an island."""
        return next(self._reasons_not_to_wrap(function), None)

    def _reasons_not_to_wrap(self, function: Function) -> Iterator[str]:
        ports = (*function.arguments, *function.results)
        if function.is_generic:
            yield "generic function"
        if not self._faulty.isdisjoint(function.graph.vertices):
            yield "TensorFlow would refuse it as it is"
        if any(port.dtype.is_ref or not port.dtype for port in ports) or any(
            result.value and result.value.dtype.is_ref for result in function.results
        ):
            yield "it takes or returns a ref, which a call cannot"
        if function.name in self._module.exports.open_functions:
            yield "the object graph names a tensor inside it"
        if function.name in self.analyses.returning_dead:
            yield "it may return a dead tensor, which a call cannot"
        if function.name in self.effects.with_step_locals and any(
            p.dtype in (DType.resource, DType.string) for p in ports
        ):
            yield "it may share a tensor array or a stack with its caller, which a call cannot"
        if function.name in self.analyses.differentiated:
            yield "SymbolicGradient cannot see through a call"
        if function.name in self._naming_devices and not all(map(_is_partitioned, self._calls.sites(function.name))):
            yield "it names a device that its caller may ignore, which a call cannot"
        if function.graph.with_ops(EXPANDED_EARLY) and self._has_lowered:
            yield _RUNS_WHOLE
        if any(node.state_name for node in function.graph.with_ops(state.NAMED_BY_NODE)):
            yield "it has state that is known by a node's name, which a session changes as it inlines a call"
        if self.loose_effects(function) is None:
            yield "it has effects that no result waits for, and whether they run depends on the caller"

    def loose_effects(self, function: Function) -> list[Node] | None:
        """The effects that an island must run although the function does not ask for them. None if that depends.

        Called as an op, a function runs every stateful node. Under a partitioned call it runs only
        what its results and control results need.
        """
        ends = (*function.results, *function.control_results)
        needed = upstream(ends)
        loose = [node for node in function.graph if node not in needed and self.effects.is_observable(node)]
        sites = self._calls.sites(function.name)
        if not loose or not ends or (sites and all(site.op == function.name for site in sites)):
            return loose  # without ends, the call to the island is as loose as the effects were
        return [] if sites and all(map(_is_partitioned, sites)) else None

    @cached_property
    def _giving_refs(self) -> set[Node]:
        return self._module.graph.producing(lambda dtype: dtype.is_ref)

    @cached_property
    def _naming_devices(self) -> set[str]:
        return self._calls.containing(lambda node: not is_local_cpu(node.device))

    @cached_property
    def _draws_seeded_numbers(self) -> bool:
        return any(has_seed(node) for node in self._module.nodes() if node.op in state.RANDOM)

    @cached_property
    def _has_lowered(self) -> bool:
        return any(is_lowered(node) for graph in self._module.graphs() for node in graph.with_ops(CALL_FORMS))


def _is_partitioned(site: Node) -> bool:
    return CALL_FORMS.get(site.op) is PARTITIONED_CALL


def _why_op_stays_outside(signature: Signature | None) -> str | None:
    if signature is None:
        return "its op is unknown"
    op = signature.name
    if signature.takes_refs or any(arg.is_ref for arg in signature.outputs):
        return _REFS
    if signature.retired_in is not None:
        return "its op is retired, and runs only in a graph of its own time"
    if op.startswith("TPU"):
        return "it belongs to a TPU computation"
    if op in state.CHECKPOINT:
        return "it reads or writes a checkpoint"
    if state.is_step_local(op):
        has_handle = any(arg.dtype == DType.resource for arg in signature.inputs + signature.outputs)
        return None if has_handle else "it works on an old kind of tensor array, which is found by name"
    if signature.is_stateful and op not in _PORTABLE and not op.startswith(_PORTABLE_FAMILIES):
        return "it creates or uses state that belongs to the session"
    return None
