"""Freezing all the signatures of a model at once, for a result that loaders set up as they did the original."""

from collections.abc import Iterable
from dataclasses import replace

from graphxform import Context, Module, Node
from graphxform.analysis.reach import downstream, upstream
from graphxform.analysis.resources import holders
from graphxform.dialect.sources import VARIABLES
from graphxform.freezing.freeze import Plan, keep_needed, named_nodes, own_table_setup
from graphxform.freezing.restoring import Restoring
from graphxform.freezing.saver import Saver, add_saver, restored_tables
from graphxform.freezing.state import add_initializer
from graphxform.freezing.variables import UNINITIALIZED, check_values, freeze_variables, sources_of
from graphxform.ir.closure import closure


def freeze_whole(module: Module, plan: Plan, restoring: Restoring, context: Context) -> tuple[list[str], Saver]:
    """Freeze a bare module in place, cutting and renaming nothing. Return its initializer, if any, and its saver."""
    graph, count = module.graph, len(module.graph)
    tensors = [*(name for name, _ in (*plan.inputs.values(), *plan.outputs.values())), *plan.assets]
    ends = [*(graph[name] for name in tensors if name in graph), *named_nodes(module, plan)]
    if not plan.init_ops:
        plan = replace(plan, init_ops=[node.name for node in own_table_setup(module, ends) if node.op != "NoOp"])
    steps, preset = keep_needed(module, plan, [*ends, *_lasting_steps(module, plan)], restoring, context)
    context.changed("nodes removed", max(count - len(graph), 0))
    step_names = [step.name for step in steps]  # freezing replaces nodes
    context.preserve([*(node.name for node in ends), *step_names])
    saved, states = sources_of(module, restoring), holders(module, graph)
    restored_tables(module, restoring)  # which fails before any weight is read
    known = {*restoring.imports, *(states[variable] for variable in (*saved, *preset))}
    module.inputs = [name for name, _ in plan.inputs.values()]
    check_values(module, ends, steps, known)
    initialized = set(holders(module, upstream(steps)).values())
    for node in (node for node, state in states.items() if state not in known):
        if states[node] not in initialized:
            context.note(UNINITIALIZED, node)
        elif node.op in VARIABLES:
            context.skipped(node, "its value is only known once the model's initializer runs")
    kept = freeze_variables(module, saved, preset, plan.weights, context)
    values = {variable: preset[variable] for variable in kept if variable in preset}
    setup = [add_initializer(graph, map(graph.__getitem__, step_names), values).name] if steps or values else []
    variables = {variable: saved[variable] for variable in kept if variable not in preset}
    return setup, add_saver(module, variables, restored_tables(module, restoring))


def _lasting_steps(module: Module, plan: Plan) -> Iterable[Node]:
    """The steps of the initializer that fill a table or take an asset. They stay even if no signature needs them."""
    graph = module.graph
    init_ops = (graph[name] for name in plan.init_ops if name in graph)
    grouped = closure(init_ops, lambda node: node.producers if node.op == "NoOp" else ())
    steps = [node for node in graph if node in grouped and node.op != "NoOp"]
    fed = downstream(graph[name] for name in plan.assets if name in graph)
    return [s for s in steps if s in fed or any(node.op not in VARIABLES for node in holders(module, upstream([s])))]
