"""Which variables can become constants, and their values."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Protocol

from graphxform import Context, DType, LoadError, Module, Node, PassError, SaveError, Tensor, TensorType, wire
from graphxform.analysis.resources import holders, state_of
from graphxform.analysis.variables import unset_variables
from graphxform.dialect.sources import VARIABLES
from graphxform.freezing.constants import make_constant
from graphxform.freezing.handles import Group, find_groups
from graphxform.freezing.restoring import Restoring, Saved
from graphxform.pipeline.context import label

KEEP_THE_MODEL = "keep this model as a SavedModel"
UNINITIALIZED = "these hold state that the model does not initialize"
_UNUSED_AVERAGES = "moving averages go unused; to freeze them, give --restore-op a Saver of `variables_to_restore()`"


class Weights(Protocol):
    """A checkpoint."""

    streams: bool  # whether the graph will never be a GraphDef, and so may hold any amount

    def __contains__(self, key: str) -> bool:
        """Whether there is such a tensor."""

    def size(self, key: str, part: str) -> int:
        """About how many bytes a tensor takes."""

    def read(self, key: str, part: str) -> Tensor:
        """A tensor, or a part of it."""


def sources_of(module: Module, restoring: Restoring) -> dict[Node, Saved]:
    """What each variable of the main graph is loaded from, if it is."""
    return {node: restoring.of(node) for node in module.graph if state_of(node) and restoring.covers(node)}


def check_values(module: Module, ends: Iterable[Node], steps: Iterable[Node], known: Collection[Hashable]) -> None:
    """Raise if some nodes read a variable whose state is not `known`, and that neither they nor the steps assign."""
    if all(state in known for node, state in holders(module, module.graph).items() if node.op in VARIABLES):
        return
    fetched = [value.name for node in ends for value in node.outputs or [node]]
    for variable in unset_variables(module, fetched, module.inputs, (step.name for step in steps)):
        if state_of(variable) not in known:
            raise no_value(variable)


def no_value(variable: Node) -> PassError:
    """The error for a variable that is needed and cannot be had."""
    return PassError(f"the variable {label(variable)!r} gets its value from neither the checkpoint nor an initializer")


def freeze_variables(
    module: Module, saved: Mapping[Node, Saved], preset: Mapping[Node, Tensor], weights: Weights, context: Context
) -> list[Node]:
    """Make constants of those saved and preset variables that allow it. Return the rest."""
    states, known = holders(module, module.graph), {**saved, **preset}
    sharers, groups = Counter(states.values()), find_groups(module, known)
    is_at_risk = any(group.obstacle for group in groups) or any(n.op in VARIABLES and n not in known for n in states)
    kept: list[Node] = []
    frozen = []
    for group in groups:
        if reason := _why_not(group, is_at_risk and any(sharers[states[v]] > 1 for v in group.variables)):
            for variable in group.variables:
                context.skipped(variable, reason)
            kept += group.variables
        else:
            frozen.append(group)
    tensors = read_variables([variable for group in frozen for variable in group.variables], saved, preset, weights)
    used = {source.key for source in saved.values()}
    for variable, source in saved.items():
        if (average := f"{source.key}/ExponentialMovingAverage") in weights and average not in used:
            context.note(_UNUSED_AVERAGES, variable)
    make_constant(frozen, tensors, context)
    context.changed("variables frozen", len(tensors))
    return kept


def read_variables(
    variables: Collection[Node], saved: Mapping[Node, Saved], preset: Mapping[Node, Tensor], weights: Weights
) -> dict[Node, Tensor]:
    """The values of some saved or preset variables."""
    check_size({variable: saved[variable] for variable in variables if variable not in preset}, weights)
    return {v: preset[v] if v in preset else _read(v, saved[v], weights) for v in variables}


def check_size(saved: Mapping[Node, Saved], weights: Weights) -> None:
    """Raise if a graph could not hold the values of some variables."""
    size = sum(weights.size(source.key, source.part) for source in saved.values())
    if size > wire.MAX_MESSAGE_BYTES and not weights.streams:
        advice = f"{KEEP_THE_MODEL}, without freezing it"
        raise SaveError(f"the variables take {size / 2**30:.2f} GiB, and a GraphDef holds 2 GiB; {advice}")


def declared_type(variable: Node) -> TensorType:
    """The type of what a variable holds."""
    own = variable.outputs[0].type
    return next(iter(own.subtypes), own.with_dtype(own.dtype.base))


def _why_not(group: Group, may_change_elsewhere: bool) -> str | None:
    dtypes = {declared_type(variable).dtype for variable in group.variables}
    if group.obstacle:
        return f"{group.obstacle.op} needs it to stay a variable"
    if may_change_elsewhere:
        return "another node shares its state"
    if len(dtypes) > 1:
        return "a function takes both it and a variable of another dtype"
    return "no constant can hold a variant" if DType.variant in dtypes else None


def _read(variable: Node, source: Saved, weights: Weights) -> Tensor:
    tensor = weights.read(source.key, source.part)
    declared, found = declared_type(variable), tensor.type
    if not declared.merge(found):
        raise LoadError(f"the checkpoint's {source.key!r} is {found}, but {variable.name!r} is {declared}")
    return tensor
