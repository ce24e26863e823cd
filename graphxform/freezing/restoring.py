"""Which tensor of a checkpoint each variable gets, found by following the graph's own restore op.

Keras 3 gives the restore op copies of its variables, which no signature reads. Only the object graph ties the
variables themselves to the checkpoint.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Protocol

from graphxform import DType, Function, Module, Node, PassError, Tensor, Value
from graphxform.analysis.reach import direct_callee, upstream
from graphxform.analysis.resources import nodes_running, outermost, state_of
from graphxform.dialect.sources import VARIABLES
from graphxform.dialect.state import ASSIGNMENTS, READ_ONLY, RESTORES, TABLE_EXPORTS
from graphxform.dialect.traits import IDENTITIES
from graphxform.errors import listing
from graphxform.ir.closure import closure


class Objects(Protocol):
    """An object graph."""

    @property
    def variables(self) -> Mapping[int, str]:
        """The name of each variable, by its index."""

    def captures(self, function: str) -> Sequence[int]:
        """The objects that a function takes as its last arguments."""

    def variable_at(self, key: str) -> int | None:
        """The variable that a checkpoint's key stands for."""


@dataclass(frozen=True)
class Saved:
    """A tensor in a checkpoint, or a part of it as RestoreV2 spells that."""

    key: str
    part: str = ""


@dataclass(frozen=True)
class Import:
    """How a restore op fills a table: with this op, from its keys and its values."""

    op: str
    sources: tuple[Saved, ...]


@dataclass
class Restoring:
    """What restore ops do: the variables that they assign, and the state that they set in any other way."""

    # By node, and by `state_of` it: each source, with the restore op that takes it.
    saved: dict[Hashable, dict[Saved, str]] = field(default_factory=dict)
    obscure: set[Hashable] = field(default_factory=set)
    imports: dict[Hashable, Import] = field(default_factory=dict)  # the tables among that other state
    skipped: list[Node] = field(default_factory=list)  # the variables in `saved` that no restore op assigns

    def copies(self) -> set[Node]:
        """The variables that the restore op assigns in the place of the skipped ones."""
        sources = {source for variable in self.skipped for source in self.saved[variable]}
        alike = {key for key, own in self.saved.items() if isinstance(key, Node) and not sources.isdisjoint(own)}
        return alike.difference(self.skipped)

    def covers(self, variable: Node) -> bool:
        """Whether a variable is loaded."""
        return variable in self.saved or state_of(variable) in self.saved

    def of(self, variable: Node) -> Saved:
        """What a variable is loaded from. It is an error if the restore ops disagree."""
        sources = self.saved.get(variable) or self.saved[state_of(variable)]
        if len(sources) > 1:
            ways = ", ".join(f"{op!r} loads {source.key!r}" for source, op in sources.items())
            raise PassError(f"the restore ops disagree about {variable.name!r}: {ways}; choose one with --restore-op")
        return next(iter(sources))

    def forget(self, variable: Node) -> bool:
        """Take a variable as not loaded. Return whether it was."""
        was_loaded = self.covers(variable)
        for key in (variable, state_of(variable)):
            self.saved.pop(key, None)
        return was_loaded


def find_restoring(module: Module, own: str, chosen: str | None, objects: Objects | None = None) -> Restoring:
    """What the model's `own` restore op loads, with the `chosen` one taking precedence.

    Without one of its own, all those in the graph count, and any other variable gets the tensor of its name.
    """
    graph = module.graph
    found = _trace([graph[own]] if own else _restore_ops(module))
    if objects:
        _follow_objects(module, objects, found)
    if chosen:
        if not (preferred := _trace([graph[chosen]])).saved:
            known = listing([node.name for node in _restore_ops(module)], 10) or "none"
            raise PassError(f"{chosen!r} restores no variable; the graph's restore ops are: {known}")
        obscure = found.obscure - preferred.saved.keys() | preferred.obscure
        found = Restoring(found.saved | preferred.saved, obscure, found.imports | preferred.imports, found.skipped)
    if not own:
        found.saved |= {n: {Saved(n.name): ""} for n in graph if n.op in VARIABLES and not found.covers(n)}
    return found


def _follow_objects(module: Module, objects: Objects, found: Restoring) -> None:
    """Add the variables that the restore op skips, but that `tf.saved_model.load` would restore."""
    handles = [node for node in module.graph.find("VarHandleOp") if not found.covers(node)]
    if not handles or not objects.variables:
        return
    restored = {
        index: (node, source)
        for node, sources in found.saved.items()
        for source in sources
        if isinstance(node, Node) and (index := objects.variable_at(source.key)) is not None
    }
    indices = dict(_captured(module, objects))
    by_name: dict[str, list[int]] = {}
    for index, name in objects.variables.items():
        by_name.setdefault(name, []).append(index)

    def namesakes(handle: Node) -> list[int]:
        """A handle has the name of its variable, with a number if that was taken."""
        name = str(handle.attrs.get("shared_name") or "")
        return [index for stem in {name, re.sub(r"_\d+$", "", name)} for index in by_name.get(stem, ())]

    for handle in handles:
        # Once its calls are inlined, only a name that fits a single variable is left to go by.
        candidates = [indices[handle]] if handle in indices else namesakes(handle)
        if len(candidates) != 1 or candidates[0] not in restored:
            continue
        assigned, source = restored[candidates[0]]
        if handle in indices or candidates[0] not in namesakes(assigned):
            found.saved |= {key: {source: "the object graph"} for key in (handle, state_of(handle))}
            found.skipped.append(handle)


def _captured(module: Module, objects: Objects) -> Iterator[tuple[Node, int]]:
    """The nodes that calls pass for the objects which their functions have captured, each with that object."""
    pending: list[tuple[Iterable[Node], dict[Value, Value], frozenset[Function]]] = [(module.graph, {}, frozenset())]
    for nodes, passed, callers in pending:  # which grows
        for node in nodes:
            if (callee := direct_callee(node)) and callee not in callers:
                inputs = [_origin(value, passed) for value in node.inputs]
                if captures := objects.captures(callee.name):
                    yield from zip((value.node for value in reversed(inputs)), reversed(captures), strict=False)
                else:
                    pending.append((callee.graph, passed | _arguments(callee, inputs), callers | {callee}))


def _restore_ops(module: Module) -> list[Node]:
    """The nodes that a caller would run to load a checkpoint."""
    # `init_from_checkpoint` reads the checkpoint of another model, before training.
    readers = [node for node in nodes_running(module, RESTORES) if "checkpoint_initializer" not in node.name]
    loaded = closure(readers, lambda node: [use.node for _, use in node.output_uses() if node.op not in ASSIGNMENTS])
    return outermost(module, [node for node in loaded if node.op in ASSIGNMENTS or node.callees or not node.outputs])


def _trace(restore_ops: Iterable[Node]) -> Restoring:
    """What restore ops do, also in the functions that they call."""
    found = Restoring()
    pending: list[tuple[str, Iterable[Node], dict[Value, Value], frozenset[Function]]]
    pending = [(restore.name, upstream([restore]), {}, frozenset()) for restore in restore_ops]
    for name, nodes, passed, callers in pending:  # which grows
        for node in nodes:
            if node.op in IDENTITIES or node.op in READ_ONLY:
                continue
            inputs = [_origin(value, passed) for value in node.inputs]
            if (callee := direct_callee(node)) and callee not in callers:
                pending.append((name, callee.graph, passed | _arguments(callee, inputs), callers | {callee}))
            elif node.op in ASSIGNMENTS and len(inputs) == 2 and (saved := _saved(inputs[1], passed)):
                for key in (inputs[0].node, state_of(inputs[0].node) or inputs[0].node):
                    found.saved.setdefault(key, {}).setdefault(saved, name)
            else:
                found.obscure.update(filter(None, (state_of(value.node) for value in inputs)))
                sources = [_saved(value, passed) for value in inputs[1:]] if node.op in TABLE_EXPORTS else []
                if len(sources) == 2 and all(sources):
                    found.imports[state_of(inputs[0].node)] = Import(node.op, tuple(filter(None, sources)))
    return found


def origin(value: Value) -> Value:
    """The value that Identity nodes and calls have merely handed on to this one."""
    return _origin(value, {})


def _arguments(callee: Function, inputs: Iterable[Value]) -> dict[Value, Value]:
    return dict(zip((argument.value for argument in callee.arguments), inputs, strict=False))


def _origin(value: Value, passed: dict[Value, Value]) -> Value:
    """The value that was merely handed on to this one. The arguments of calls on the way are added to `passed`."""
    seen = set()
    while value not in seen:
        seen.add(value)
        sources = value.node.inputs if value.node.op in IDENTITIES else ()
        if callee := direct_callee(value.node):
            passed |= _arguments(callee, value.node.inputs)
            sources = tuple(source for result in callee.results for source in result.inputs)
        value = sources[value.port] if value.port < len(sources) else passed.get(value, value)
    return value


def _saved(value: Value, passed: dict[Value, Value]) -> Saved | None:
    if value.node.op == "Reshape" and value.node.inputs:  # of `Saver(reshape=True)`; the shapes must agree anyway
        value = _origin(value.node.inputs[0], passed)
    lists = [_origin(source, passed).node for source in value.node.inputs[1:]]
    if value.node.op not in RESTORES or any(node.op != "Const" for node in lists):
        return None
    texts = [text.decode(errors="replace") for node in lists for text in _strings(node)[value.port : value.port + 1]]
    return Saved(*texts) if len(texts) == len(lists) == (1 if value.node.op == "Restore" else 2) else None


def _strings(constant: Node) -> list[bytes]:
    return _decoded(constant.attrs.raw["value"].value)


@lru_cache(maxsize=16)  # one list names every variable, and is asked once for each
def _decoded(tensor: Tensor) -> list[bytes]:
    return list(tensor.numpy().flat) if tensor.dtype == DType.string else []
