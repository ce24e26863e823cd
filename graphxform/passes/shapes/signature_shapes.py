"""Making a MetaGraph's signatures, and the functions that its object graph calls, follow a change of shapes."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from graphxform import Module, Node, Shape, Value
from graphxform.analysis.reach import downstream, with_callees
from graphxform.dialect.attributes import FuncRef
from graphxform.ir.exports import Ports


def reached_functions(module: Module, inputs: Collection[Node]) -> set[str]:
    """The functions that the main graph runs on what comes from some inputs."""
    names = (name for node in downstream(inputs) for name in node.callees) if module.functions else ()
    return with_callees(module, names) & module.functions.keys()


@contextmanager
def following(module: Module, inputs: Collection[Node]) -> Iterator[None]:
    """Around a change of some inputs' shapes, which ends with their inference. The hints must be in the types.

    Meanwhile the exported functions that they reach take what the graph passes them, so inference goes into them.
    """
    exports = module.exports
    if not exports.is_meta_graph:
        yield
        return
    opened = reached_functions(module, inputs) & exports.functions.keys()
    reached = downstream(inputs)
    named = [name for names in exports.keys.values() for name in names if module.graph.get(name) in reached]
    before = {name: _ports(module, name) for name in opened}
    module.exports = replace(exports, functions={k: v for k, v in exports.functions.items() if k not in opened})
    try:
        yield
    finally:
        module.exports = exports
    shapes = {name: _shape(module.graph.value(name)) for name in named if module.graph[name].outputs}
    ports = {name: now for name in opened if (now := _ports(module, name)) != before[name]}
    module.exports = replace(exports, shapes={**exports.shapes, **shapes}, ports={**exports.ports, **ports})


def _shape(value: Value) -> Shape | None:
    return value.type.anonymous().shape


def _ports(module: Module, name: str) -> Ports:
    function = module.functions[name]
    results = (result.value for result in function.results)
    return tuple(_shape(each.value) for each in function.arguments), tuple(
        _shape(value) if value else None for value in results
    )


def set_apart(module: Module, inputs: Collection[Node]) -> None:
    """Give the callers that some inputs do not reach their own copies of the functions that the inputs do."""
    ours, reached = reached_functions(module, inputs), downstream(inputs)
    pending = [node for node in module.graph if node not in reached] if ours else []
    pending += [node for name, function in module.functions.items() if name not in ours for node in function.graph]
    copies: dict[str, str] = {}
    for node in pending:
        for name in node.callees:
            if name in ours and name not in copies:
                copy = module.copy_function(module.functions[name])
                copies[name] = copy.name
                pending += copy.graph
        if not copies.keys().isdisjoint(node.callees):
            call_instead(node, copies)


def call_instead(node: Node, names: dict[str, str]) -> None:
    """Make a node refer to other functions, given by the names of the old ones."""
    if node.op in names:
        node.op = names[node.op]
    for key, attr in list(node.attrs.raw.items()):
        if references := [FuncRef(names.get(each.name, each.name), each.attrs) for each in attr.items("func")]:
            node.attrs[key] = references[0] if attr.kind == "func" else references
