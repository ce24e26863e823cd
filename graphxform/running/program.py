"""What the engine is sent: as much of a graph as some outputs need, and the steps that set it up."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os.path import realpath
from pathlib import Path

from graphxform.analysis.reach import upstream, with_callees
from graphxform.analysis.resources import holders, needed_steps, state_of, table_setup
from graphxform.dialect.dtypes import DType
from graphxform.dialect.sources import VARIABLES
from graphxform.dialect.state import RANDOM, VARIABLE_LABEL
from graphxform.dialect.types import TensorType
from graphxform.errors import RunError, printable
from graphxform.formats.checkpoint import find_prefix
from graphxform.freezing.naming import cut_at
from graphxform.freezing.restoring import Saved, find_restoring
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.running.model import Model

_PATH = TensorType(DType.string, ())


@dataclass
class Program:
    """One way to run a model. Inputs and outputs go by labels, which the two sides of a comparison share."""

    label: str
    kind: str
    content: Module | Path
    inputs: dict[str, str]
    outputs: dict[str, str]
    setup: list[list[str]] = field(default_factory=list)  # groups of nodes, to be run in turn
    files: dict[str, Path] = field(default_factory=dict)  # the tensors that are fed a path
    notes: list[str] = field(default_factory=list)
    signature: str | None = None  # to run, if a TensorFlow Lite file has it

    def on_copy(self, module: Module) -> "Program":
        """This program on a copy of its module. Each output is read by an Identity, which edits can redirect."""
        graph = module.graph
        readers = {label: graph.add("Identity", [graph.value(name)]) for label, name in self.outputs.items()}
        return replace(self, content=module, outputs={label: node.outputs[0].name for label, node in readers.items()})


def make_program(
    model: Model, inputs: Mapping[str, tuple[str, TensorType]], outputs: Mapping[str, str], optional: Collection[str]
) -> Program:
    """Cut a copy of a model at its inputs, and remove all that neither the outputs nor their state need.

    The `optional` tensors are inputs that keep their defaults.
    """
    module = model.copy()
    graph = module.graph
    fetched = {label: graph.value(name) for label, name in outputs.items()}
    program = Program(model.label, "tensorflow", module, {}, {})
    cuts = {value: value for value in map(graph.value, optional)}

    def cut(name: str, type: TensorType) -> str:
        if (value := graph.value(name)) not in cuts:
            cuts[value] = value if value.node.op == "Placeholder" else cut_at(value, type).outputs[0]
        return cuts[value].name

    program.inputs = {label: cut(name, type) for label, (name, type) in inputs.items()}
    for name, file in model.asset_files.items():
        if name in graph and graph.value(name) not in cuts:
            program.files[cut(name, _PATH)] = file
    ends = [cuts.get(value, value) for value in fetched.values()]
    program.outputs = {label: value.name for label, value in zip(fetched, ends, strict=True)}
    steps = _Setup(model, program, module).steps([value.node for value in ends])
    program.setup = [[node.name for node in group] for group in steps if group]
    needed = upstream([*(value.node for value in ends), *(node for group in steps for node in group)])
    _keep_only(module, needed)
    program.inputs = {label: name for label, name in program.inputs.items() if name in graph}
    program.files = {name: path for name, path in program.files.items() if name in graph}
    return program


def checkpoint_prefix(model: Model) -> Path | None:
    """The prefix of a model's checkpoint, if it has one."""
    with suppress(ValueError, OSError):
        return find_prefix(model.checkpoint).absolute() if model.checkpoint else None
    return None


def is_own_file(model: Model, path: Path) -> bool:
    """Whether a path that a program is fed is the model's checkpoint, or lies in its folder."""
    is_inside = model.folder is not None and Path(realpath(path)).is_relative_to(realpath(model.folder))
    return is_inside or path in model.packed_files.values() or path == checkpoint_prefix(model)


def _keep_only(module: Module, needed: set[Node]) -> None:
    module.graph.remove(*[node for node in module.graph if node not in needed])
    module.drop_registered_gradients()
    used = with_callees(module, (name for node in module.graph for name in node.callees))
    used |= with_callees(module, (gradient for name, gradient in module.gradients()[0].items() if name in used))
    module.remove_functions(*[function for name, function in module.functions.items() if name not in used])
    for node in module.nodes():
        if re.search(r"job:|task:|replica:", node.device):  # of the cluster that trained the model
            node.device = ""
        if node.op == "VarHandleOp":
            node.attrs.pop(VARIABLE_LABEL, None)  # which an older TensorFlow refuses


class _Setup:
    """Does what a loader does, as far as some nodes need it: restore variables, then fill tables."""

    def __init__(self, model: Model, program: Program, module: Module) -> None:
        self._model, self._program, self._module, self._graph = model, program, module, module.graph

    def steps(self, ends: Sequence[Node]) -> list[list[Node]]:
        """The groups of nodes to run, in order."""
        module, own = self._module, self._model.initializers_in(self._graph)
        own = own or [node for node in table_setup(module, ends) if node.op != "NoOp"]
        last = needed_steps(module, own, upstream(ends))
        states = set(holders(module, upstream([*ends, *last])).values())
        if not states:
            return [last]
        initialized = set(holders(module, upstream(last)).values())
        return [*self._restore(states, initialized), last]

    def _restore(self, states: set[Hashable], initialized: set[Hashable]) -> list[list[Node]]:
        model, graph, prefix = self._model, self._graph, checkpoint_prefix(self._model)
        variables = [node for node in graph if node.op in VARIABLES and state_of(node) in states]
        local = {graph.get(name): graph.get(step) for name, step in model.local_initializers.items()}
        restoring = find_restoring(self._module, model.restore_op, model.chosen_restore_op, model.objects)
        unsaved = () if model.restore_op else [v for v in variables if v in local or state_of(v) in initialized]
        saved = [v for v in variables if prefix and restoring.covers(v) and v not in unsaved]
        rest = [v for v in variables if v not in saved and state_of(v) not in initialized]
        # A MetaGraph's saver would also want what only training needs, which its checkpoint may have been rid of.
        is_whole = (model.folder and not model.chosen_restore_op) or not states.isdisjoint(restoring.obscure)
        if prefix and is_whole and model.restore_op in graph and model.checkpoint_input in graph:
            self._program.files[cut_at(graph.value(model.checkpoint_input), _PATH).outputs[0].name] = prefix
            restores = [graph[model.restore_op]]
            if skipped := [v for v in restoring.skipped if v in saved]:
                restores += self._readers({v: restoring.of(v) for v in skipped}, prefix)
        else:
            restores = self._readers({v: restoring.of(v) for v in saved}, prefix) if prefix and saved else []
        return [restores, *([local.get(variable) or self._initializer(variable)] for variable in rest)]

    def _readers(self, saved: Mapping[Node, Saved], prefix: Path) -> list[Node]:
        graph = self._graph
        path = graph.add("Placeholder", attrs={"dtype": DType.string, "shape": _PATH.shape})
        self._program.files[path.outputs[0].name] = prefix
        dtypes = [variable.attrs["dtype"] for variable in saved]
        keys, parts = [source.key for source in saved.values()], [source.part for source in saved.values()]
        reader = graph.add("RestoreV2", [path, graph.constant(keys), graph.constant(parts)], attrs={"dtypes": dtypes})
        return [
            graph.add("AssignVariableOp", [variable, value])
            if variable.op == "VarHandleOp"
            else graph.add("Assign", [variable, value], attrs={"validate_shape": False})
            for variable, value in zip(saved, reader.outputs, strict=True)
        ]

    def _initializer(self, variable: Node) -> Node:
        """What gives a variable its first value, in a graph that has no checkpoint for it."""
        step, place = self._graph.get(f"{variable.name}/Assign"), self._model.checkpoint
        if step is None or any(node.op in RANDOM for node in upstream([step])):
            lack = f"no checkpoint at {printable(str(place))} holds it" if place else "a GraphDef holds no weights"
            raise RunError(f"the variable {variable.name!r} has no value: {lack}; give --checkpoint")
        if not self._program.notes:
            self._program.notes.append(f"{self._model.label} has variables that keep their initial values")
        return step
