"""The names in the main graph that callers rely on, and that every pass must keep working."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from graphxform.analysis.frames import FrameAnalysis
from graphxform.analysis.resources import table_setup
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.errors import NotFoundError, suggestion
from graphxform.ir.graph import Graph
from graphxform.ir.islands import is_island
from graphxform.ir.module import Module
from graphxform.ir.names import split_port

Names = str | Iterable[str] | None


@dataclass(frozen=True)
class PreservedNames:
    """Names of nodes, as ordered sets. Inputs can be fed and fetched; outputs can be fetched."""

    inputs: dict[str, None]
    outputs: dict[str, None]
    looked_up: frozenset[str]  # the outputs that must remain the very same nodes
    typed: frozenset[str]  # the inputs and outputs whose dtypes a MetaGraph has recorded
    # In order, each node that was renamed on request or gave up being an input: its new name, or its ports' names.
    changes: list[tuple[str, str | dict[int, str]]] = field(default_factory=list)
    fed_ports: dict[str, set[int]] = field(default_factory=dict)  # of the inputs that the user named
    guessed: frozenset[str] = frozenset()  # the outputs that nobody named
    added: list[tuple[str, bool]] = field(default_factory=list)  # the ends that passes added, and whether each is fed
    asked: frozenset[str] = frozenset()  # the outputs that the user named, or asked to keep

    def current(self, tensors: Iterable[str], since: int, *, fed: bool) -> list[str]:
        """What some nodes or tensors are called after the changes from `since` on. An input may be gone."""
        names = dict(enumerate(tensors))
        places: dict[str, list[int]] = {}  # where the tensors of each node are among the names
        for place, name in names.items():
            places.setdefault(split_port(name)[0], []).append(place)
        for old, new in self.changes[since:]:
            if fed or isinstance(new, str):
                for place in places.pop(old, ()):
                    name = names[place]
                    if isinstance(new, str):
                        names[place] = new + name[len(old) :]
                    elif (port := split_port(name)[1]) in new:
                        names[place] = f"{new[port]}:0"
                    else:
                        del names[place]
                        continue
                    places.setdefault(split_port(names[place])[0], []).append(place)
        return list(names.values())


def resolve_interface(module: Module, inputs: Names, outputs: Names, keep: Names) -> PreservedNames:
    """Check the names that the user gave, and fill in the others, such as the initializers of tables."""
    graph = module.graph
    tensors = without_keys(module, as_list(inputs)) or module.inputs
    fed = _node_names(graph, tensors)
    ports: dict[str, set[int]] = {}
    for name, tensor in zip(fed, tensors, strict=True):
        ports.setdefault(name, set()).add(0 if tensor == name else split_port(tensor)[1])
    fetched = _node_names(graph, without_keys(module, as_list(outputs)) or module.outputs)
    exports, guessed = module.exports, []
    if not fetched and not exports.has_signatures:
        fed += [node.name for node in graph if node._op in PLACEHOLDERS]
        guessed = default_outputs(graph)
    for glob in without_keys(module, as_list(keep)):
        fetched += _node_names(graph, [glob]) if glob in graph else _matching(graph, glob)
    loaded, used, looked_up = (
        [node.name for name in names if (node := graph.get(name))]
        for names in (exports.inputs, exports.outputs, exports.looked_up)
    )
    typed, asked = frozenset(loaded + used + looked_up), frozenset(fetched)
    fetched += used + looked_up
    cuts = {graph[name] for name in ports}
    named, fetched = set(fetched), [*guessed, *fetched]
    fetched += [node.name for node in table_setup(module, map(graph.__getitem__, fetched), cuts)]
    ends = dict.fromkeys(fed + loaded), dict.fromkeys(fetched)
    return PreservedNames(
        *ends, frozenset(looked_up), typed, fed_ports=ports, guessed=frozenset(guessed) - named, asked=asked
    )


def default_outputs(graph: Graph) -> list[str]:
    """The unconsumed nodes that can be fetched: not those inside a loop, nor a conditional's scaffolding."""
    flow = FrameAnalysis(graph)
    unused = (node for node in graph if not node.is_used and node.op not in PLACEHOLDERS)
    return [node.name for node in unused if not flow.in_loop(node) and not flow.is_scaffolding(node)]


def as_list(names: Names) -> list[str]:
    """A string is split at commas. Anything with a `name`, such as a node or a tensor, stands for it."""
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return [getattr(name, "name", name) for name in names or ()]


def resolve_key(module: Module, name: str) -> str:
    """The tensor that a name stands for, if it is no node but the signature key of one tensor, or else the name."""
    tensors = without_keys(module, [name])
    return tensors[0] if len(tensors) == 1 else name


def without_keys(module: Module, names: list[str]) -> list[str]:
    """Replace each signature key in `names` by its tensors. A node of the same name takes precedence."""
    graph, exports = module.graph, module.exports
    return [tensor for name in names for tensor in (not graph.get(name) and exports.tensors_of(name)) or [name]]


def _node_names(graph: Graph, names: Iterable[str]) -> list[str]:
    found = []
    for name in names:
        if name not in graph and any(name in f.graph for f in graph.module.functions.values() if is_island(f)):
            raise NotFoundError(f"{name!r} is inside an island; first convert the model with only -p unwrap-islands")
        if graph.get(name) is None and (home := _function_with(graph.module, split_port(name)[0])):
            advice = "freeze the model to cut it there, or first convert it with -p inline-calls"
            raise NotFoundError(f"{name!r} is inside the function {home!r}; {advice}")
        node = graph[name]
        if name not in (node.name, f"{node.name}:0"):
            graph.value(name)  # the port must exist
        found.append(node.name)
    return found


def _function_with(module: Module, node: str) -> str | None:
    return next((name for name, function in module.functions.items() if node in function.graph), None)


def _matching(graph: Graph, glob: str) -> list[str]:
    names = [node.name for node in graph]
    if matched := [name for name in names if fnmatchcase(name, glob.removesuffix(":0"))]:
        return matched
    raise NotFoundError(f"no node of the main graph matches {glob!r}{suggestion(glob, names)}")
