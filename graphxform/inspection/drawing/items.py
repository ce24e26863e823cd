"""A copy of a graph that drawing may thin out, with the body of each function in the place of its call."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from graphxform.dialect.control_flow import CALL_FORMS, FOR, PARTITIONED_CALL, WHILE
from graphxform.dialect.dtypes import DType
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.inspection.drawing.order import producers_first
from graphxform.ir.boundary import Argument, ControlResult, Result
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.islands import is_island
from graphxform.ir.node import Node
from graphxform.ir.order import is_back_edge
from graphxform.ir.value import Value

_MAX_CALL_DEPTH = 16
_MAX_REPEATED = 20_000  # nodes in further copies of bodies, whose number can grow exponentially with the depth


@dataclass(eq=False, slots=True)
class Body:
    """One copy of a function's body. A function that is drawn on its own has no call."""

    function: Function
    call: Item | None = None


class Link(NamedTuple):
    """An edge, as its consumer sees it. A control edge has no value."""

    source: Item
    value: Value | None


@dataclass(eq=False, slots=True)
class Item:
    """One copy of a vertex."""

    node: Node
    body: Body | None
    links: list[Link] = field(default_factory=list)
    weights: tuple[Link, ...] = ()  # folded into it, each as the constant or variable and the value that is read
    is_opened: bool = False  # a call whose bodies were copied
    is_carried: bool = False  # an argument of a loop that changes from one round to the next
    is_output: bool = False
    is_focus: bool = False
    unseen: int = 0  # neighbours beyond the edge of the picture

    @property
    def sources(self) -> list[Item]:
        """The producers of its data."""
        return [link.source for link in self.links if link.value]

    @property
    def is_parameter(self) -> bool:
        """Whether its value comes from outside the picture."""
        node = self.node
        if isinstance(node, Argument):
            return not (self.links or self.is_carried)
        return node.op in PLACEHOLDERS or node.op == "_Arg"

    @property
    def is_input(self) -> bool:
        """Whether it is a parameter, and not one that passes a variable."""
        return self.is_parameter and not any(value.dtype == DType.resource for value in self.node.outputs)

    def bodies(self) -> list[Body]:
        """The bodies that it lies in, innermost first."""
        found, body = [], self.body
        while body:
            found.append(body)
            body = body.call.body if body.call else None
        return found


def users_of(items: Iterable[Item], *, control: bool) -> dict[Item, list[Item]]:
    """The consumers of each item's data; with `control`, those that wait for it too."""
    users: dict[Item, list[Item]] = {item: [] for item in items}
    for item in users:
        for link in item.links:
            if control or link.value:
                users[link.source].append(item)
    return users


def producers(item: Item) -> list[Item]:
    """All that an item reads or waits for."""
    return [link.source for link in item.links]


def without(items: list[Item], gone: Collection[Item]) -> list[Item]:
    """The other items, which lose their links to those that are gone."""
    kept = [item for item in items if item not in gone]
    if gone:
        for item in kept:
            item.links = [link for link in item.links if link.source not in gone]
    return kept


def copy_graphs(
    graphs: list[Graph],
    *,
    only: Collection[Node] | None = None,
    focus: Collection[Node] = (),
    outputs: Collection[Node] = (),
) -> list[Item]:
    """The items of some graphs, or of `only` some of their nodes, each after its producers."""
    items: list[Item] = []
    for graph in graphs:
        body = Body(graph.function) if graph.function and len(graphs) > 1 else None
        items += _copy([vertex for vertex in graph.vertices if only is None or vertex in only], body).values()
    results = _open_calls(items)
    for item in items:
        item.is_focus, item.is_output = item.node in focus, item.node in outputs
    return producers_first(_without_plumbing(items, results), _earlier)


def _copy(vertices: Iterable[Node], body: Body | None) -> dict[Node, Item]:
    copies = {vertex: Item(vertex, body) for vertex in vertices if not isinstance(vertex, ControlResult)}
    for vertex, item in copies.items():
        item.links = [Link(copies[value.node], value) for value in vertex.inputs]
        item.links += [Link(copies[control], None) for control in vertex.control_inputs]
    return copies


def _open_calls(items: list[Item]) -> dict[Item, list[Item]]:
    """Add the items of called bodies, outermost first. Returns the results of each plain call."""
    if not (items and (library := items[0].node.graph.module.functions)):
        return {}
    results: dict[Item, list[Item]] = {}
    seen: set[Function] = set()
    repeated = 0
    pending = deque(items)
    while pending:
        call = pending.popleft()
        functions = [library[name] for name in dict.fromkeys(call.node.callees) if name in library]
        if not functions:
            continue
        active = [call.node.graph.function, *(body.function for body in call.bodies())]
        cost = sum(len(function.graph.vertices) + 1 for function in functions if function in seen)
        if len(active) > _MAX_CALL_DEPTH or any(f in active for f in functions) or repeated + cost > _MAX_REPEATED:
            continue
        repeated += cost
        seen.update(functions)
        added = _open(call, functions, results)
        items += added
        pending += added
    return results


def _open(call: Item, functions: list[Function], results: dict[Item, list[Item]]) -> list[Item]:
    """Wire a call's inputs to the arguments of its bodies, and their results to the call."""
    node = call.node
    added: list[Item] = []
    form = PARTITIONED_CALL if node.op == functions[0].name else CALL_FORMS.get(node.op)
    passed = [link for link in call.links if link.value][form.own_inputs :] if form else []
    skipped = int(form is FOR)  # its counter
    fits = form is not None and all(len(f.arguments) == skipped + len(passed) for f in functions)
    if form and fits:
        del call.links[form.own_inputs : form.own_inputs + len(passed)]
    call.is_opened = True
    is_loop = fits and form in (WHILE, FOR)
    fixed = _unchanged_by_loop(node, skipped) if is_loop else {}
    for function in functions:
        copies = _copy(function.graph.vertices, Body(function, call))
        added += copies.values()
        if fits:
            for index, argument in enumerate(function.arguments, -skipped):
                copies[argument].links = [passed[index]] if index >= 0 else []
                copies[argument].is_carried = is_loop and index not in fixed
        returned = [result for result in function.results if result.value and result not in fixed.values()]
        call.links += [Link(copies[result], result.value) for result in returned]
        if fits and form is PARTITIONED_CALL and len(functions) == 1 and len(node.outputs) == len(function.results):
            results[call] = [copies[result] for result in function.results]
    read = {value.port for value, _ in node.output_uses()} if fixed else ()
    call.links += [passed[index] for index in fixed if index in read]
    return added


def _unchanged_by_loop(loop: Node, skipped: int) -> dict[int, Result]:
    """The results, by position, in which a loop's body hands back an argument as it came."""
    attr = loop.attrs.raw.get("body")
    references = attr.items("func") if attr else ()
    if not (references and (body := loop.graph.module.functions.get(references[0].name))):
        return {}
    fixed = {}
    for index, (argument, result) in enumerate(zip(body.arguments[skipped:], body.results, strict=False)):
        source = result.value.node if result.value else result
        if source is argument or (source.op == "Identity" and source.inputs == (argument.value,)):
            fixed[index] = result
    return fixed


def _without_plumbing(items: list[Item], results: dict[Item, list[Item]]) -> list[Item]:
    """Lead edges straight through calls, arguments and results."""
    plumbing = {item for item in items if item.body and item.body.call and not item.is_focus and _is_plumbing(item)}
    needed: set[Item] = set()  # as the ends of control edges
    read: set[Item] = set()
    if results:
        for item in items:
            for link in item.links:
                if link.value:
                    read.add(link.source)
                elif item not in plumbing:
                    needed.update((link.source, item))
    through = {call: ends for call, ends in results.items() if call in read and not (call.is_focus or call.is_output)}
    gone = plumbing | (through.keys() - needed)
    for call in through:
        call.links = [link for link in call.links if not link.value]
    if gone or through:
        for item in items:
            if item not in gone:
                item.links = [_origin(link, plumbing, through) for link in item.links]
    return without(items, gone)


def _is_plumbing(item: Item) -> bool:
    node = item.node
    if isinstance(node, Argument | Result):
        return bool(item.links) and not (item.is_carried and node.is_used)
    if is_island(node.graph.function):
        return False
    # tf.function ends every body with these.
    return _is_returning(node) or (node.op == "NoOp" and all(map(_is_returning, node.consumers)))


def _is_returning(node: Node) -> bool:
    if node.op != "Identity":
        return isinstance(node, ControlResult)
    return node.is_used and all(isinstance(user, Result) for user in node.consumers) and len(node.inputs) == 1


def _origin(link: Link, plumbing: set[Item], through: dict[Item, list[Item]]) -> Link:
    """Where a link's data comes from. Each step is shortened for the next time, and a faulty cycle ends the walk."""
    walked: dict[Item, None] = {}
    while link.value and link.source not in walked:
        if link.source in through:
            link = Link(through[link.source][link.value.port], link.value)
        if link.source not in plumbing or link.source in walked or not link.source.links:
            break
        walked[link.source] = None
        link = link.source.links[0]
    for item in walked:
        item.links[0] = link
    return link


def _earlier(item: Item) -> list[Item]:
    return [link.source for link in item.links if not is_back_edge(link.source.node, item.node)]
