"""Giving the inputs and outputs of a signature their keys as names."""

from collections.abc import Collection, Mapping

from graphxform import Graph, Node, PassError, PipelineError, TensorType, Value
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.ir.names import NameMaker, legal_name


def split_key(name: str) -> tuple[str, str]:
    """The key and the tensor of `KEY=TENSOR`. A plain name has no key."""
    key, sign, tensor = (part.strip() for part in name.rpartition("="))
    if sign and not (key and tensor):
        raise PipelineError(f"cannot read {name!r}: expected a tensor, or KEY=TENSOR")
    return key, tensor if sign else name


def cut_at(value: Value, stated: TensorType) -> Node:
    """A new Placeholder that is read instead of a tensor, of the type that a signature states."""
    graph, dtype = value.node.graph, value.dtype.base or stated.dtype
    if not dtype:
        raise PassError(f"the dtype of the input {value.name!r} is not known")
    shape = value.shape if stated.shape is None else stated.shape
    node = graph.add("Placeholder", name=graph.unique_name(value.node.name), attrs={"dtype": dtype, "shape": shape})
    value.replace_uses(node)
    return node


def as_placeholder(value: Value, stated: TensorType) -> Node:
    """The placeholder that gives a tensor, made if there is none."""
    return value.node if value.node.op in PLACEHOLDERS else cut_at(value, stated)


def as_output(key: str, value: Value) -> Node:
    """A node whose first output is the value, and that can take the key as its name."""
    graph = value.node.graph
    if value.port == 0 and value.node.name == key:
        return value.node
    return graph.add("Identity", [value], name=graph.unique_name(f"{value.node.name}/output"))


def give_names(graph: Graph, wanted: Mapping[Node, str], reserved: Collection[str]) -> None:
    """Name nodes after their keys, and move aside the others that have those names.

    A key that is reserved, repeated or not a legal name gives way to those that can be met exactly.
    """
    names: dict[str, Node] = {}
    maker = NameMaker()
    stems = {node: key.removesuffix(":0") for node, key in wanted.items()}
    for node, stem in stems.items():
        if stem == legal_name(stem) and stem not in reserved:
            names.setdefault(stem, node)
    exact = set(names.values())
    for node, stem in stems.items():
        if node not in exact:
            names[maker.make(legal_name(stem), names, reserved)] = node
    for name, node in names.items():
        if (holder := graph.get(name)) and holder is not node:
            graph.rename(holder, maker.make(name, names, graph))
        graph.rename(node, name)
