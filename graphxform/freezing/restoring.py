"""Which tensor of a checkpoint each variable gets, found by following the graph's own restore op."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from graphxform.analysis.reach import direct_callee, upstream
from graphxform.analysis.resources import VARIABLES, state_of
from graphxform.dialect.dtypes import DType
from graphxform.dialect.state import ASSIGNMENTS, READ_ONLY
from graphxform.dialect.tensors import Tensor
from graphxform.ir.function import Function
from graphxform.ir.node import Node
from graphxform.ir.value import Value

_FORWARDERS = frozenset({"Identity", "IdentityN"})


@dataclass(frozen=True)
class Saved:
    """A tensor in a checkpoint, or a part of it as RestoreV2 spells that."""

    key: str
    part: str = ""


@dataclass
class Restoring:
    """What a restore op does: the variables that it assigns, and the state that it sets in any other way."""

    saved: dict[Hashable, Saved] = field(default_factory=dict)  # by node, and by `state_of` it
    obscure: set[Hashable] = field(default_factory=set)

    def of(self, variable: Node) -> Saved | None:
        """What a variable is loaded from."""
        return self.saved.get(variable) or self.saved.get(state_of(variable))

    def forget(self, variable: Node) -> bool:
        """Take a variable as not loaded. Return whether it was."""
        was_loaded = self.of(variable) is not None
        for key in (variable, state_of(variable)):
            self.saved.pop(key, None)
        return was_loaded


def by_name(nodes: Iterable[Node]) -> Restoring:
    """What a default Saver would do: load each variable from the tensor of its name."""
    return Restoring({node: Saved(node.name) for node in nodes if node.op in VARIABLES})


def trace(restore: Node) -> Restoring:
    """Follow a restore op, through the functions that it calls."""
    found = Restoring()
    pending: list[tuple[Iterable[Node], dict[Value, Value], frozenset[Function]]]
    pending = [(upstream([restore]), {}, frozenset())]
    while pending:
        nodes, passed, callers = pending.pop()
        for node in nodes:
            if node.op in _FORWARDERS or node.op in READ_ONLY:
                continue
            inputs = [_origin(value, passed) for value in node.inputs]
            if (callee := direct_callee(node)) and callee not in callers:
                arguments = dict(zip((argument.value for argument in callee.arguments), inputs, strict=False))
                pending.append((callee.graph, passed | arguments, callers | {callee}))
            elif node.op in ASSIGNMENTS and len(inputs) == 2 and (saved := _saved(inputs[1], passed)):
                found.saved[inputs[0].node] = found.saved[state_of(inputs[0].node) or inputs[0].node] = saved
            else:
                found.obscure.update(filter(None, (state_of(value.node) for value in inputs)))
    return found


def _origin(value: Value, passed: Mapping[Value, Value]) -> Value:
    seen = set()
    while value.node.op in _FORWARDERS and value not in seen and value.port < len(inputs := value.node.inputs):
        seen.add(value)
        value = inputs[value.port]
    return passed.get(value, value)


def _saved(value: Value, passed: Mapping[Value, Value]) -> Saved | None:
    if value.node.op != "RestoreV2":
        return None
    lists = [_origin(source, passed).node for source in value.node.inputs[1:]]
    if len(lists) != 2 or any(node.op != "Const" for node in lists):
        return None
    key, part = (_strings(node)[value.port : value.port + 1] for node in lists)
    return Saved(key[0].decode(errors="replace"), part[0].decode(errors="replace")) if key and part else None


def _strings(constant: Node) -> list[bytes]:
    return _decoded(constant.attrs.raw["value"].value)


@lru_cache(maxsize=16)  # one list names every variable, and is asked once for each
def _decoded(tensor: Tensor) -> list[bytes]:
    return list(tensor.numpy().flat) if tensor.dtype == DType.string else []
