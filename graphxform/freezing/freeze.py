"""Freezing a module in place, step by step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from graphxform import Context, Module, Node, PassError, Tensor, TensorType
from graphxform.analysis.reach import upstream
from graphxform.analysis.resources import holders, needed_steps, state_of, table_setup
from graphxform.dialect.sources import REQUIRED_FEEDS, VARIABLES
from graphxform.dialect.state import INITIALIZER
from graphxform.errors import listing
from graphxform.freezing.naming import as_output, as_placeholder, cut_at, give_names
from graphxform.freezing.restoring import Restoring
from graphxform.freezing.state import add_imports, add_initializer, assigned_constants, overwritten
from graphxform.freezing.variables import (
    KEEP_THE_MODEL,
    UNINITIALIZED,
    Weights,
    check_size,
    check_values,
    freeze_variables,
    no_value,
    read_variables,
    sources_of,
)
from graphxform.ir.closure import closure
from graphxform.ir.exports import Exports
from graphxform.ir.names import is_legal_name
from graphxform.pipeline.context import label

Tensors = Mapping[str, tuple[str, TensorType]]  # by key: the name of a tensor, and its type


@dataclass(frozen=True)
class Plan:
    """What to keep of a model, and how its loader would set it up."""

    inputs: Tensors
    outputs: Tensors
    fetched: Sequence[str]  # further outputs, which keep their own names
    keep: Sequence[str]  # globs of nodes that stay too, without being outputs
    every_input: bool  # keep even the inputs that nothing reads
    restore_op: str
    init_ops: Sequence[str]
    local_initializers: Mapping[str, str]  # by variable; for those that the checkpoint lacks
    assets: Mapping[str, str]
    weights: Weights
    is_for_writer: bool = False  # whose file has the signature's own keys, and sets up its state itself


def freeze(module: Module, plan: Plan, restoring: Restoring, context: Context) -> dict[str, str]:
    """Cut a bare module down to what the plan asks for, with constants for the variables that are only read.

    Return the placeholders of the assets, each with the tensor that it stands for.
    """
    graph, count = module.graph, len(module.graph)
    named = named_nodes(module, plan)
    inputs, outputs, assets = _mark_ends(module, plan)
    ends = [*outputs.values(), *named, *(inputs.values() if plan.every_input else ())]
    if not plan.init_ops:
        setup = own_table_setup(module, ends)
        plan = replace(plan, init_ops=[node.name for node in setup if node.op != "NoOp"])
        named, ends = [*named, *setup], [*ends, *setup]
    steps, preset = keep_needed(module, plan, ends, restoring, context)
    context.changed("nodes removed", max(count - len(graph), 0))
    if plan.is_for_writer:
        steps += add_imports(module, restoring, steps, plan.weights)
    inputs = {key: node for key, node in inputs.items() if node in graph}
    # Freezing replaces nodes, so from here on only their names count.
    keyed = [(key, node.name) for key, node in (*inputs.items(), *outputs.items())]
    step_names, reserved = [step.name for step in steps], [node.name for node in named]
    context.preserve([*(name for _, name in keyed), *step_names, *reserved])
    values = _freeze_variables(module, restoring, steps, preset, plan.weights, context)
    initializers = [add_initializer(graph, map(graph.__getitem__, step_names), values)] if steps or values else []
    nodes = [(key, graph[name]) for key, name in keyed]
    _name_ends(
        module,
        [*((INITIALIZER, node) for node in initializers), *nodes],
        reserved,
        None if plan.is_for_writer else context,
    )
    names = [f"{node.name}:0" for _, node in nodes]
    module.inputs, module.outputs = list(dict.fromkeys(names[: len(inputs)])), [*names[len(inputs) :], *plan.fetched]
    module.exports = Exports(outputs={node.name: "the initializer" for node in initializers})
    if not plan.is_for_writer:
        _report_duties(module, initializers, {node: plan.assets[name] for node, name in assets.items()}, context)
    return {f"{node.name}:0": name for node, name in assets.items() if node in graph}


def own_table_setup(module: Module, ends: Sequence[Node]) -> list[Node]:
    """The initializers of the tables that the ends read, and their groups, which are relieved of all else."""
    setup = table_setup(module, [end for end in ends if end.outputs])
    members, asked_for = {*setup, *(user for step in setup if step.callees for user in step.consumers)}, upstream(ends)
    for group in (node for node in setup if node.op == "NoOp" and node not in asked_for):
        for other in set(group.control_inputs) - members:
            group.remove_control_input(other)
    return setup


def keep_needed(
    module: Module, plan: Plan, ends: Sequence[Node], restoring: Restoring, context: Context
) -> tuple[list[Node], dict[Node, Tensor]]:
    """Prune. Return the initializer's steps that must still run, and the values that the others gave to variables."""
    graph = module.graph
    local = [
        step for name, step in plan.local_initializers.items() if name in graph and not restoring.covers(graph[name])
    ]
    steps = needed_steps(module, [graph[name] for name in (*plan.init_ops, *local) if name in graph], upstream(ends))
    shared = {state for node, state in holders(module, upstream([*ends, *steps])).items() if node.graph is not graph}
    aliased = [node for node in graph if node.op in VARIABLES and state_of(node) in shared]
    _prune(module, [*ends, *steps, *aliased], context)
    assignments = overwritten(module, steps)
    if lost := [variable for variable in assignments if restoring.forget(variable) and plan.restore_op]:
        context.note("the model's initializer overwrites what the checkpoint has for", *lost)
    fed = [graph[name] for name in plan.assets if name in graph]
    if preset := assigned_constants(module, {v: step for v, step in assignments.items() if step not in ends}, fed):
        done = {assignments[variable] for variable in preset}
        steps = [step for step in steps if step not in done]
        _prune(module, [*ends, *steps, *aliased, *preset], context)
    return steps, preset


def _name_ends(
    module: Module, keyed: Sequence[tuple[str, Node]], reserved: Sequence[str], context: Context | None
) -> None:
    taken, wanted = set(reserved), dict[Node, str]()
    for key, node in keyed:
        if node.name not in taken:
            wanted.setdefault(node, key)
    give_names(module.graph, wanted, taken)
    for key, node in keyed:
        if node.name != key.removesuffix(":0"):
            if key and not is_legal_name(key):
                module._keys.setdefault(node.name, key)
            if context:
                context.note(f"the key {key!r} cannot be the name of its node, which is", node)


def named_nodes(module: Module, plan: Plan) -> list[Node]:
    """The nodes that stay under their own names."""
    graph = module.graph
    kept = [node for glob in plan.keep for node in graph.find(name=glob.removesuffix(":0")) or [graph[glob]]]
    return [*(graph.value(name).node if ":" in name else graph[name] for name in plan.fetched), *kept]


def _mark_ends(module: Module, plan: Plan) -> tuple[dict[str, Node], dict[str, Node], dict[Node, str]]:
    """A placeholder for each input and asset, and a node for each output."""
    graph = module.graph
    fed = {graph.value(name): type for name, type in plan.inputs.values()}
    placeholders = {value: as_placeholder(value, type) for value, type in fed.items()}
    assets = {}
    for name in plan.assets:
        if name in graph and (value := graph.value(name)) not in placeholders:
            # Any value that it has is a path on the machine that saved the model.
            placeholders[value] = value.node if value.node.op == "Placeholder" else cut_at(value, value.type)
            assets[placeholders[value]] = name
    outputs = {}
    for key, (name, _) in plan.outputs.items():
        value = graph.value(name)
        outputs[key] = as_output(key, placeholders[value].outputs[0] if value in placeholders else value)
    return {key: placeholders[graph.value(name)] for key, (name, _) in plan.inputs.items()}, outputs, assets


def _prune(module: Module, ends: Sequence[Node], context: Context) -> None:
    graph, functions = module.graph, module.functions
    needed = upstream(ends)
    graph.remove(*[node for node in graph if node not in needed])
    module.drop_registered_gradients()
    seeds = (name for node in graph for name in node.callees)
    used = closure(seeds, lambda name: functions[name].references() if name in functions else ())
    unused = [function for name, function in functions.items() if name not in used]
    module.remove_functions(*unused)
    context.changed("functions removed", len(unused))
    for node in module.nodes():
        if "job:" in node.device:  # of the cluster that trained the model
            node.device = ""
            context.changed("cluster devices cleared")


def _freeze_variables(
    module: Module,
    restoring: Restoring,
    steps: Sequence[Node],
    preset: Mapping[Node, Tensor],
    weights: Weights,
    context: Context,
) -> dict[Node, Tensor]:
    """Make constants of all variables that allow it. Return the values of the rest."""
    states = holders(module, module.graph)
    initialized = set(holders(module, upstream(steps)).values())
    saved = sources_of(module, restoring)
    covered = initialized | {states[node] for node in (*saved, *preset)}
    for node, state in states.items():
        if state in restoring.obscure:
            advice = KEEP_THE_MODEL + (", with --freeze" if state in restoring.imports else "")
            raise PassError(f"{label(node)!r} is restored in a way that no constant can stand for; {advice}")
        if state not in covered and node.op in VARIABLES and node in module.graph:
            raise no_value(node)
        if state not in covered:
            context.note(UNINITIALIZED, node)
    check_values(module, module.graph, steps, covered)
    check_size(saved, weights)
    kept = freeze_variables(module, saved, preset, weights, context)
    if both := [variable.name for variable in kept if states[variable] in initialized]:
        raise PassError(f"the model's initializer uses {listing(both)}, which must first be restored; {KEEP_THE_MODEL}")
    return read_variables(kept, saved, preset, weights)


def _report_duties(module: Module, initializers: Sequence[Node], assets: Mapping[Node, str], context: Context) -> None:
    """Say what whoever runs the graph must do that a loader did."""
    for node in initializers:
        context.note("the graph has state; before anything else, run", node)
    for node in module.graph:
        if node in assets:
            context.note(f"feed the path of the asset {assets[node]!r} to", node)
        elif node.op in REQUIRED_FEEDS and module.inputs and f"{node.name}:0" not in module.inputs:
            context.note("these must be fed too, though the signature does not list them", node)
