"""Pinning inputs ahead of freezing, so that the variables which only a dropped branch updates become constants."""

from collections.abc import Mapping
from dataclasses import replace

from graphxform import Module
from graphxform.freezing.freeze import Plan
from graphxform.passes.editing.pin_input import PinInput
from graphxform.pipeline.parser import resolve_pipeline
from graphxform.pipeline.preserved_names import resolve_interface
from graphxform.pipeline.report import PassReport
from graphxform.pipeline.runner import run_passes


def pin_inputs(module: Module, plan: Plan, values: Mapping[str, object]) -> tuple[Plan, list[PassReport]]:
    """Pin inputs, named by key or by node, and resolve what they decide. Return the plan without them."""
    graph = module.graph
    names = {key: plan.inputs[key][0] if key in plan.inputs else key for key in values}
    pinned = {graph[name] for name in names.values()}
    inputs = {key: tensor for key, tensor in plan.inputs.items() if graph.get(tensor[0]) not in pinned}
    fed = [name for name in (*(name for name, _ in inputs.values()), *plan.assets) if name in graph]
    upkeep = (plan.restore_op, *plan.init_ops, *plan.local_initializers.values())
    roots = [*(name for name, _ in plan.outputs.values()), *plan.fetched, *(name for name in upkeep if name in graph)]
    # Other signatures and train ops go first: they would keep the branches, and pass the functions other flags.
    reachable = resolve_interface(module, (), [*roots, *fed, *names.values()], plan.keep)
    run_passes(module, resolve_pipeline("prune remove-unused-functions"), reachable, allow_invalid=False)
    pins = [PinInput(name=graph[names[key]].name, value=str(value)) for key, value in values.items()]
    interface = resolve_interface(module, fed, roots, plan.keep)
    report = run_passes(module, resolve_pipeline([*pins, "fold-constants"]), interface, allow_invalid=False)
    return replace(plan, inputs=inputs), report.passes
