"""Freezing a module in place, step by step."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from graphxform import Context, LoadError, Module, Node, PassError, SaveError, Tensor, TensorType, wire
from graphxform.analysis.reach import upstream
from graphxform.analysis.resources import holders, needed_steps, state_of, table_setup
from graphxform.dialect.sources import REQUIRED_FEEDS, VARIABLES
from graphxform.errors import listing
from graphxform.freezing.constants import make_constant
from graphxform.freezing.handles import Group, find_groups
from graphxform.freezing.naming import as_output, as_placeholder, cut_at, give_names
from graphxform.freezing.restoring import Restoring, Saved
from graphxform.freezing.state import INITIALIZER, add_initializer, assigned_constants, overwritten
from graphxform.ir.closure import closure
from graphxform.ir.exports import Exports
from graphxform.pipeline.context import label

Tensors = Mapping[str, tuple[str, TensorType]]  # by key: the name of a tensor, and its type

_KEEP_THE_MODEL = "keep this model as a SavedModel"
_UNUSED_AVERAGES = "moving averages go unused; to freeze them, give --restore-op a Saver of `variables_to_restore()`"


class Weights(Protocol):
    """A checkpoint."""

    def __contains__(self, key: str) -> bool:
        """Whether there is such a tensor."""

    def size(self, key: str, part: str) -> int:
        """About how many bytes a tensor takes."""

    def read(self, key: str, part: str) -> Tensor:
        """A tensor, or a part of it."""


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


def freeze(module: Module, plan: Plan, restoring: Restoring, context: Context) -> None:
    """Cut a bare module down to what the plan asks for, with constants for the variables that are only read."""
    graph, count = module.graph, len(module.graph)
    named = _named(module, plan)
    inputs, outputs, assets = _mark_ends(module, plan)
    ends = [*outputs.values(), *named, *(inputs.values() if plan.every_input else ())]
    if not plan.init_ops:
        setup = _table_setup(module, ends)
        plan = replace(plan, init_ops=[node.name for node in setup if node.op != "NoOp"])
        named, ends = [*named, *setup], [*ends, *setup]
    steps, preset = _keep_needed(module, plan, ends, restoring, context)
    context.changed("nodes removed", max(count - len(graph), 0))
    inputs = {key: node for key, node in inputs.items() if node in graph}
    # Freezing replaces nodes, so from here on only their names count.
    keyed = [(key, node.name) for key, node in (*inputs.items(), *outputs.items())]
    step_names, reserved = [step.name for step in steps], [node.name for node in named]
    context.preserve([*(name for _, name in keyed), *step_names, *reserved])
    values = _freeze_variables(module, restoring, steps, preset, plan.weights, context)
    initializers = [add_initializer(graph, map(graph.__getitem__, step_names), values)] if steps or values else []
    nodes = [(key, graph[name]) for key, name in keyed]
    _name_ends(module, [*((INITIALIZER, node) for node in initializers), *nodes], reserved, context)
    names = [f"{node.name}:0" for _, node in nodes]
    module.inputs, module.outputs = list(dict.fromkeys(names[: len(inputs)])), [*names[len(inputs) :], *plan.fetched]
    _report_duties(module, initializers, assets, context)


def _table_setup(module: Module, ends: Sequence[Node]) -> list[Node]:
    """The initializers of the tables that the ends read, and their groups, which are relieved of all else."""
    setup = table_setup(module, [end for end in ends if end.outputs])
    members, asked_for = {*setup, *(user for step in setup if step.callees for user in step.consumers)}, upstream(ends)
    for group in (node for node in setup if node.op == "NoOp" and node not in asked_for):
        for other in set(group.control_inputs) - members:
            group.remove_control_input(other)
    return setup


def _keep_needed(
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
    if preset := assigned_constants(module, {v: step for v, step in assignments.items() if step not in ends}):
        done = {assignments[variable] for variable in preset}
        steps = [step for step in steps if step not in done]
        _prune(module, [*ends, *steps, *aliased, *preset], context)
    return steps, preset


def _name_ends(module: Module, keyed: Sequence[tuple[str, Node]], reserved: Sequence[str], context: Context) -> None:
    taken, wanted = set(reserved), dict[Node, str]()
    for key, node in keyed:
        if node.name not in taken:
            wanted.setdefault(node, key)
    give_names(module.graph, wanted, taken)
    for key, node in keyed:
        if node.name != key.removesuffix(":0"):
            context.note(f"the key {key!r} cannot be the name of its node, which is", node)


def _named(module: Module, plan: Plan) -> list[Node]:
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
    for name, file in plan.assets.items():
        if name in graph and (value := graph.value(name)) not in placeholders:
            # Any value that it has is a path on the machine that saved the model.
            placeholders[value] = value.node if value.node.op == "Placeholder" else cut_at(value, value.type)
            assets[placeholders[value]] = file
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
    saved = {node: restoring.of(node) for node in states if node in module.graph and restoring.covers(node)}
    covered = initialized | {states[node] for node in (*saved, *preset)}
    for node, state in states.items():
        if state in restoring.obscure:
            raise PassError(f"{label(node)!r} is restored in a way that no constant can stand for; {_KEEP_THE_MODEL}")
        if state not in covered and node.op in VARIABLES and node in module.graph:
            raise PassError(f"the variable {node.name!r} gets its value from neither the checkpoint nor an initializer")
        if state not in covered:
            context.note("these hold state that the model does not initialize", node)
    tensors = {**_read(saved, weights), **preset}
    used = {source.key for source in saved.values()}
    for variable, source in saved.items():
        if (average := f"{source.key}/ExponentialMovingAverage") in weights and average not in used:
            context.note(_UNUSED_AVERAGES, variable)
    sharers = Counter(states.values())
    groups = find_groups(module, tensors)
    is_at_risk = any(group.obstacle for group in groups) or any(n.op in VARIABLES and n not in tensors for n in states)
    kept: dict[Node, Tensor] = {}
    frozen = []
    for group in groups:
        if reason := _why_not(group, tensors, is_at_risk and any(sharers[states[v]] > 1 for v in group.variables)):
            for variable in group.variables:
                context.skipped(variable, reason)
                kept[variable] = tensors[variable]
        else:
            frozen.append(group)
    if both := [variable.name for variable in kept if states[variable] in initialized]:
        raise PassError(
            f"the model's initializer uses {listing(both)}, which must first be restored; {_KEEP_THE_MODEL}"
        )
    make_constant(frozen, tensors, context)
    context.changed("variables frozen", len(tensors) - len(kept))
    return kept


def _why_not(group: Group, tensors: Mapping[Node, Tensor], may_change_elsewhere: bool) -> str | None:
    if group.obstacle:
        return f"{group.obstacle.op} needs it to stay a variable"
    if may_change_elsewhere:
        return "another node shares its state"
    if len({tensors[variable].dtype for variable in group.variables}) > 1:
        return "a function takes both it and a variable of another dtype"
    return None


def _read(saved: Mapping[Node, Saved], weights: Weights) -> dict[Node, Tensor]:
    size = sum(weights.size(source.key, source.part) for source in saved.values())
    if size > wire.MAX_MESSAGE_BYTES:
        raise SaveError(f"the variables take {size / 2**30:.2f} GiB, and a GraphDef holds 2 GiB; {_KEEP_THE_MODEL}")
    tensors = {}
    for variable, source in saved.items():
        tensor = tensors[variable] = weights.read(source.key, source.part)
        own = variable.outputs[0].type
        declared, found = (
            next(iter(own.subtypes), own.with_dtype(own.dtype.base)),
            TensorType(tensor.dtype, tensor.shape),
        )
        if not declared.merge(found):
            raise LoadError(f"the checkpoint's {source.key!r} is {found}, but {variable.name!r} is {declared}")
    return tensors


def _report_duties(module: Module, initializers: Sequence[Node], assets: Mapping[Node, str], context: Context) -> None:
    """Say what whoever runs the graph must do that a loader did."""
    module.exports = Exports(outputs={node.name: "the initializer" for node in initializers})
    for node in initializers:
        context.note("the graph has state; before anything else, run", node)
    for node in module.graph:
        if node in assets:
            context.note(f"feed the path of the asset {assets[node]!r} to", node)
        elif node.op in REQUIRED_FEEDS and module.inputs and f"{node.name}:0" not in module.inputs:
            context.note("these must be fed too, though the signature does not list them", node)
