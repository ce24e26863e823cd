"""One node, with its attributes, its producers and its users."""

from dataclasses import asdict, dataclass
from typing import Any

from graphxform.dialect.attributes import Attr
from graphxform.errors import NotFoundError, listing, suggestion
from graphxform.inspection.inference import Types
from graphxform.inspection.summary.output_ranking import behind_proxy
from graphxform.inspection.summary.screen import WIDTH, Row, table
from graphxform.inspection.summary.search import CallPaths, path_text
from graphxform.inspection.summary.values import Typed, as_words, plain, type_fields, value_name
from graphxform.ir.boundary import HANDLE_DATA
from graphxform.ir.derived import written_attrs
from graphxform.ir.islands import PROXY
from graphxform.ir.module import Module
from graphxform.ir.names import split_port
from graphxform.ir.node import Node
from graphxform.lines import Line, as_text
from graphxform.pipeline.context import label
from graphxform.pipeline.preserved_names import resolve_key

_ROWS = 25


@dataclass(frozen=True)
class Input(Typed):
    """A tensor that the node reads, and the op that produces it."""

    op: str


@dataclass(frozen=True)
class User:
    """A node that reads a tensor at one of its inputs."""

    name: str
    op: str
    slot: int


@dataclass(frozen=True)
class Output(Typed):
    """A tensor that the node produces."""

    users: list[User]


@dataclass(frozen=True)
class Detail:
    """One node. Its neighbours are named as within its own graph."""

    name: str
    op: str
    device: str
    function: str | None
    path: list[str] | None
    stands_for: str | None
    inputs: list[Input]
    control_inputs: list[str]
    outputs: list[Output]
    control_users: list[str]
    _attrs: dict[str, Attr]

    def to_dict(self) -> dict[str, Any]:
        """The node as plain data."""
        data = {key: value for key, value in vars(self).items() if key != "_attrs"}
        data |= {"inputs": list(map(asdict, self.inputs)), "outputs": list(map(asdict, self.outputs))}
        return data | {"attrs": {name: plain(attr) for name, attr in self._attrs.items()}}

    def __str__(self) -> str:
        return as_text(self._lines())

    def _lines(self) -> list[Line]:
        lines = [Line(f"{self.name}: {self.op}{f' on {self.device}' if self.device else ''}", "heading")]
        if self.function is not None:
            lines.append(Line(f"In {self.function}, {path_text(self.path)}"))
        if self.stands_for:
            lines.append(Line(f"Stands for {self.stands_for}"))
        users = [(user.name, user.op, f"input {user.slot} is {o.name}") for o in self.outputs for user in o.users]
        sections: dict[str, list[Row]] = {
            "Attributes": [(name, as_words(attr)) for name, attr in self._attrs.items()],
            "Inputs": [*((i.name, i._type(), i.op) for i in self.inputs), *_controls(self.control_inputs)],
            "Outputs": [(output.name, output._type()) for output in self.outputs],
            "Users": [*users, *_controls(self.control_users)],
        }
        for heading, rows in sections.items():
            if rows:  # names are what the reader will ask about next, so only attributes are cut to the screen
                lines += [Line(heading, "heading"), *table(rows, _ROWS, WIDTH * (1 if heading == "Attributes" else 3))]
        return lines


def describe(module: Module, name: str) -> Detail:
    """Look at the node of this name."""
    node, types = _find(module, name), Types(module)
    users: list[list[User]] = [[] for _ in node.outputs]
    for value, use in node.output_uses():
        users[value.port].append(User(use.node.name, use.node.op, use.slot))
    return Detail(
        name=label(node),
        op=node.op,
        device=node.device,
        function=node.graph.function.name if node.graph.function else None,
        path=CallPaths(module).to(node),
        stands_for=None if behind_proxy(node) is node else label(behind_proxy(node)),
        inputs=[Input(value_name(value), *type_fields(types[value]), value.node.op) for value in node.inputs],
        control_inputs=[control.name for control in node.control_inputs],
        outputs=[Output(value_name(value), *type_fields(types[value]), users[value.port]) for value in node.outputs],
        control_users=[user.name for user in node.control_users],
        _attrs=dict(sorted(written_attrs(node, node._derived - {HANDLE_DATA}).items())),
    )


def _find(module: Module, name: str) -> Node:
    """A node of the main graph, by name or signature key; `node@function`; or a function's, if only one has it."""
    if node := module.graph.get(resolve_key(module, name)):
        return node
    found = [node for function in module.functions.values() if (node := function.graph.get(name))]
    found = [node for node in found if PROXY not in node.attrs] or found
    if len(found) == 1:
        return found[0]
    if found:
        raise NotFoundError(f"several functions have a node {name!r}; give one of {listing([*map(label, found)], 5)}")
    inner, at, outer = name.rpartition("@")
    if at and (outer in module.functions or split_port(outer)[0] in module.functions):
        return module.functions[outer if outer in module.functions else split_port(outer)[0]].graph[inner]
    if at and module.functions:
        raise NotFoundError(f"there is no function {outer!r}{suggestion(outer, module.functions)}")
    known = dict.fromkeys(node.name for node in module.nodes())
    raise NotFoundError(f"there is no node {name!r}{suggestion(split_port(name)[0], known)}")


def _controls(names: list[str]) -> list[Row]:
    return [(f"^{name}",) for name in names]
