"""The pass manager: it runs each pass, and verifies the graph after it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from graphxform.errors import Error, PassError, listing
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.verifier import Fault, new_faults
from graphxform.pipeline.base import Pass
from graphxform.pipeline.context import Context
from graphxform.pipeline.preserved_names import PreservedNames
from graphxform.pipeline.registry import BUILT_IN
from graphxform.pipeline.report import PassReport, Report
from graphxform.progress import doing

Watcher = Callable[[Pass, Module, PreservedNames, PassReport], object]


def run_passes(
    module: Module,
    passes: Iterable[Pass],
    preserved: PreservedNames,
    *,
    allow_invalid: bool,
    watch: Watcher | None = None,
) -> Report:
    """Run each pass in turn. One that raises, breaks the graph or loses a preserved name is named.

    `watch` is shown the module after each pass.
    """
    report, context = Report(), Context(module)
    known = {fault._key for fault in new_faults(module)}  # from edits made before: not these passes' doing
    idle: list[tuple[Pass, object, PassReport]] = []
    for step in passes:
        name = step.info.name
        report.passes.append(PassReport(name))
        earlier_analyses = context._analyses  # which hold on if the last pass changed nothing
        context = Context(module, preserved, report.passes[-1])
        context._analyses = earlier_analyses
        ports = {kept: len(module.graph[kept].outputs) for kept in (*preserved.inputs, *preserved.outputs)}
        inputs, outputs = list(module.inputs), list(module.outputs)
        earlier = len(preserved.changes)  # which the names above already show
        already_added = len(preserved.added)
        try:
            _run_unless_idle(step, context, idle)
        except Error as error:
            raise PassError(f"{name}: {error}") from error
        except Exception as error:
            raise PassError(f"{name}: {type(error).__name__}: {error}") from error
        finally:  # a pass that renames an output hands the name to another node
            module.inputs = preserved.current(inputs, earlier, fed=True)
            module.outputs = preserved.current(outputs, earlier, fed=False)
        _add_ends(module, preserved.added[already_added:])
        given_up = {name for name, new in preserved.changes[earlier:] if isinstance(new, dict)}
        ports = {name: count for name, count in ports.items() if name not in given_up or name in preserved.outputs}
        current = zip(preserved.current(ports, earlier, fed=False), ports.values(), strict=True)
        if lost := [kept for kept, count in current if not _has_outputs(module.graph.get(kept), count)]:
            raise PassError(f"{name} lost {listing(lost)}, which must be preserved")
        faults = [fault for fault in new_faults(module) if fault._key not in known]
        if faults and not (allow_invalid or context._expects_faults):
            raise PassError(f"{name} broke the graph: {describe_faults(faults)}")
        if faults:
            context.note("TensorFlow will refuse these nodes", *dict.fromkeys(fault.node for fault in faults))
        known.update(fault._key for fault in faults)
        if watch:
            watch(step, module, preserved, report.passes[-1])
    return report


def _run_unless_idle(step: Pass, context: Context, idle: list[tuple[Pass, object, PassReport]]) -> None:
    """Run a pass, unless it is a built-in one that has nothing left to do in this very module, as in a long preset."""
    state, report = context._state(), context._report
    if earlier := next((found for twin, seen, found in idle if twin == step and seen == state), None):
        report._absorb(earlier)
        return
    with doing(step.info.name):
        step.run(context.module, context)
    if type(step).__module__ != BUILT_IN.get(step.info.name):
        context._analyses = None  # a user's pass may change what no revision counts, such as the graph's versions
        idle.clear()
    elif report.changed:
        idle.clear()
        if context._is_at_fixed_point:
            idle.append((step, context._state(), replace(report, changes={}, notes={})))
    else:
        idle.append((step, state, report))


def _add_ends(module: Module, added: Sequence[tuple[str, bool]]) -> None:
    """Append to a module's declared inputs and outputs. An empty list stays empty, since those are inferred."""
    if module.inputs:
        module.inputs = [*module.inputs, *(name for name, is_fed in added if is_fed)]
    if module.outputs:
        module.outputs = [*module.outputs, *(name for name, is_fed in added if not is_fed)]


def _has_outputs(node: Node | None, count: int) -> bool:
    return node is not None and (len(node.outputs) >= count or node.binding.outputs is None)


def describe_faults(faults: Sequence[Fault | str]) -> str:
    """The first fault, and how many follow."""
    return str(faults[0]) + (f" (and {len(faults) - 1} more)" if len(faults) > 1 else "")
