"""Facts read straight from a GraphDef, without graphxform's help."""

import re
from collections.abc import Iterable

import tensorflow as tf

from benchmarks.corpus.verdicts import require

ISLAND = "graphxform island 1"
PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")
QUANTIZED = {dtype.as_datatype_enum for dtype in tf.dtypes.QUANTIZED_DTYPES}
REACHES_OUTSIDE = re.compile(
    r"Save|WriteFile|MergeV2Checkpoints|Print|Writer|ToTFRecord|Snapshot.*Dataset|CacheDataset|DataService"
    r"|RegisterDataset|Rpc|^Debug|Remote|Collective"
)


def node_of(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def bodies(graph) -> dict:
    return {"": graph.node} | {function.signature.name: function.node_def for function in graph.library.function}


def all_nodes(graph) -> list:
    return [node for body in bodies(graph).values() for node in body]


def callees(node) -> list[str]:
    named = [function.name for attr in node.attr.values() for function in (attr.func, *attr.list.func)]
    return [name for name in (node.op, *named) if name]


class Index:
    """What each tensor of the main graph depends on, when the tensors in `fed` are given."""

    def __init__(self, graph, fed: Iterable[str] = ()) -> None:
        self.nodes = {node.name: node for node in graph.node}
        self._bodies = bodies(graph)
        self._fed = set(map(node_of, fed))

    def upstream(self, tensor: str) -> list:
        found, pending = {}, [tensor]
        while pending:
            name = node_of(pending.pop())
            if name in self.nodes and name not in found:
                found[name] = self.nodes[name]
                pending += () if name in self._fed else found[name].input
        return list(found.values())

    def feeds(self, tensor: str) -> set[str]:
        return {node.name for node in self.upstream(tensor) if node.op in PLACEHOLDERS or node.name in self._fed}

    def executed(self, tensor: str) -> list:
        """The nodes upstream, and those of every function that they reach."""
        nodes, called = self.upstream(tensor), set()
        for node in nodes:  # which grows meanwhile
            for name in set(callees(node)) - called:
                called.add(name)
                nodes.extend(self._bodies.get(name, ()))
        return nodes

    def is_fit_to_run(self, tensor: str) -> bool:
        """False if it may write files or use the network, or is random and so could agree twice by luck.

        A seed is no help with a loop, whose iterations draw in whatever order they run.
        """
        nodes = self.executed(tensor)
        has_loop = any(node.op in ("Enter", "RefEnter", "While") for node in nodes)
        is_erratic = any(has_loop or not _is_seeded(node) for node in filter(_is_random, nodes))
        return not is_erratic and not any(REACHES_OUTSIDE.search(node.op) for node in nodes)

    def unconsumed(self) -> list[str]:
        """The nodes that nothing uses, except the pivots that a conditional leaves behind."""
        used = {node_of(name) for node in self.nodes.values() for name in node.input}
        switches = {name for name, node in self.nodes.items() if node.op in ("Switch", "RefSwitch")}
        unused = [node for name, node in self.nodes.items() if name not in used and name not in switches]
        return [node.name for node in unused if switches.isdisjoint(map(node_of, node.input))]


def _is_random(node) -> bool:
    return "seed" in node.attr or bool(re.match("Random|TruncatedNormal|Multinomial", node.op))


def _is_seeded(node) -> bool:
    return any(node.attr[key].i for key in ("seed", "seed2") if key in node.attr)


def require_same_interface(before, after, outputs: Iterable[str], fed: Iterable[str] = ()) -> None:
    old, new = Index(before, fed), Index(after, fed)
    for output in outputs:
        require(node_of(output) in new.nodes, f"lost the output {output}")
        gained = new.feeds(output) - old.feeds(output)
        require(not gained, f"{output} needs a new feed: {', '.join(sorted(gained))}")


def wiring(graph) -> dict:
    """Each node's op, device and edges, and each function's results, however they are ordered and spelt."""
    table = {f"results@{f.signature.name}": (dict(f.ret), dict(f.control_ret)) for f in graph.library.function}
    for body, nodes in bodies(graph).items():
        for node in nodes:
            data = [name.removesuffix(":0") for name in node.input if not name.startswith("^")]
            control = {name for name in node.input if name.startswith("^")}
            table[f"{node.name}@{body or 'main'}"] = (node.op, node.device, data, control)
    return table


def require_same_wiring(before, after, what: str) -> None:
    old, new = wiring(before), wiring(after)
    changed = sorted(key for key in old | new if old.get(key) != new.get(key))
    require(not changed, f"{what} changes {', '.join(changed[:3])}")


def same_message(first, second) -> bool:
    """By bytes, under which a NaN equals itself."""
    return first.SerializeToString(deterministic=True) == second.SerializeToString(deterministic=True)


def islands(graph) -> set[str]:
    return {function.signature.name for function in graph.library.function if function.signature.summary == ISLAND}


def left_unwrapped(graph) -> list[str]:
    """The nodes outside islands that are neither inputs, nor the calls and proxies of islands."""
    wrapped, index = islands(graph), Index(graph)
    inputs = {up.name for node in graph.node if node.op in PLACEHOLDERS for up in index.upstream(node.name)}
    return [
        node.name
        for body, nodes in bodies(graph).items()
        if body not in wrapped
        for node in nodes
        if (body or node.name not in inputs)
        and "_graphxform_proxy" not in node.attr
        and wrapped.isdisjoint(callees(node))
    ]


def quantized_nodes(graph) -> list:
    def dtypes(node) -> set[int]:
        return {dtype % 100 for attr in node.attr.values() for dtype in (attr.type, *attr.list.type)}  # a ref adds 100

    return [node for node in all_nodes(graph) if dtypes(node) & QUANTIZED]
