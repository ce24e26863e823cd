"""The signature of a frozen graph that is to be served."""

from collections.abc import Collection, Mapping

from graphxform import Module, PassError, TensorType, Value
from graphxform.analysis.reach import upstream, upstream_to
from graphxform.analysis.resources import holders, table_initializers, table_setup
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.sources import REQUIRED_FEEDS, VARIABLES
from graphxform.dialect.state import INITIALIZER
from graphxform.errors import listing
from graphxform.freezing.naming import split_key
from graphxform.pipeline.preserved_names import Names, as_list, default_outputs

Keyed = Names | Mapping[str, str]
_Tensors = dict[str, tuple[str, TensorType]]


def resolve_signature(
    module: Module, inputs: Keyed, outputs: Keyed, assets: Collection[str]
) -> tuple[_Tensors, _Tensors, list[str]]:
    """The inputs and the outputs by key, and the nodes that a loader must run first, feeding them the assets.

    Refused if it could not.
    """
    graph = module.graph
    initializer = [node for node in [graph.get(INITIALIZER)] if node and not node.outputs]
    fetched = _by_key(module, outputs or default_results(module))
    if not fetched:
        raise PassError("cannot pack a graph that has no outputs")
    fed = _by_key(module, inputs or module.inputs)
    named = set(fed.values())
    needed = upstream_to(fetched.values(), named)
    unfed = [node for node in graph if node.op in REQUIRED_FEEDS and node in needed]
    fed |= {node.name: node.outputs[0] for node in unfed if node.name not in fed and node.outputs[0] not in named}
    tables = table_setup(module, [*(v.node for v in fetched.values()), *initializer], {v.node for v in fed.values()})
    steps = [*initializer, *(node for node in tables if node.op != "NoOp")]
    setup = upstream(steps)
    if wanting := [n.name for n in graph if n in setup and n.op in REQUIRED_FEEDS and f"{n.name}:0" not in assets]:
        advice = f"if it is the path of a table's file, give --pin {wanting[0]}=FILE"
        raise PassError(f"cannot pack: the initializer needs {listing(wanting)}, which no loader would feed; {advice}")
    ready = set(holders(module, upstream(initializer)).values())
    states = holders(module, (node for node in graph if node in needed or node in setup))
    if loose := [node.name for node, state in states.items() if node.op in VARIABLES and state not in ready]:
        raise PassError(f"cannot pack: {listing(loose)} would have no value; freeze the graph first")
    shapes = Shapes(module, trust_hints=True, fed={value.node for value in fed.values()})

    def typed(values: Mapping[str, Value], *, inferred: bool) -> _Tensors:
        if unknown := [value.name for value in values.values() if not value.dtype]:
            raise PassError(f"cannot pack: the dtype of {listing(unknown)} is not known; give the op's definition")
        return {key: (v.name, shapes[v].type if inferred else v.type) for key, v in values.items()}

    return typed(fed, inferred=False), typed(fetched, inferred=True), [step.name for step in steps]


def _by_key(module: Module, names: Keyed) -> dict[str, Value]:
    """Unless it is given, a tensor's key is its name, without `:0` and with `_` before any other port."""
    graph = module.graph
    if isinstance(names, Mapping):
        return {key: graph.value(name) for key, name in zip(names, as_list(names.values()), strict=True)}
    pairs = [(key, graph.value(name)) for key, name in map(split_key, as_list(names)) if name != INITIALIZER]
    given = {value for key, value in pairs if key}
    keyed: dict[str, Value] = {}
    for key, value in (pair for pair in pairs if pair[0] or pair[1] not in given):
        own = f"{value.node.name}_{value.port}" if value.port else value.node.name
        key = key or (value.name if value.port and own in graph else own)
        if keyed.setdefault(key, value) is not value:
            raise PassError(f"cannot pack: {keyed[key].name!r} and {value.name!r} would both have the key {key!r}")
    return keyed


def default_results(module: Module) -> list[str]:
    """The module's own outputs, or else the tensors of its unconsumed nodes that initialize no table."""
    graph, initializers = module.graph, table_initializers(module)
    values = (v for name in default_outputs(graph) if graph[name] not in initializers for v in graph[name].outputs)
    return module.outputs or [value.name for value in values if not value.dtype.is_handle]
