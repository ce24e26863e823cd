"""The checks of nodes: the verifier's, and those that only an import or a run would apply."""

import re
from collections.abc import Iterator
from functools import cache

import networkx

from graphxform.dialect.registry import find_op, op_names
from graphxform.dialect.sources import SOURCES
from graphxform.errors import DamagedTensorError, TensorError, listing, suggestion
from graphxform.inspection.checks.findings import REPAIR, Finding
from graphxform.ir.colocation import CLASS
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.names import NameMaker, is_legal_device, legal_name
from graphxform.ir.node import Node
from graphxform.ir.order import is_back_edge
from graphxform.ir.verifier import Fault, verify

_FOUND_BY_RUNNING = frozenset({"missing-function", "call", "const-type"})
_OP_NAME = re.compile(r"_?[A-Z][A-Za-z0-9>_]*")  # TensorFlow registers no others


def check_nodes(module: Module) -> Iterator[Finding]:
    """What is wrong with the nodes and edges of every graph, shapes aside."""
    proposed: set[str] = set()
    for fault in verify(module):
        if fault.rule == "cycle":
            yield from _cycles(fault.node.graph)
        else:
            yield _from_fault(fault, proposed)
    for node in module.nodes():
        yield from _check_op(node)
        yield from _check_attrs(node)
        if not is_legal_device(node.device):
            yield Finding(node, "device", f"{node.device!r} is not a device", remedy="remove-device")
        is_control = [reference.startswith("^") for reference in node._spelling or ()]
        if is_control != sorted(is_control):
            yield Finding(node, "input-order", "its control inputs must come after its data inputs")


def _from_fault(fault: Fault, proposed: set[str]) -> Finding:
    node, remedy = fault.node, None
    if fault.rule in ("input-type", "colocation"):
        remedy = REPAIR
    elif fault.rule == "name" and node.name.isprintable() and '"' not in node.name:  # or no pipeline can spell it
        proposed.add(name := NameMaker().make(legal_name(node.name), node.graph, proposed))
        remedy = f'rename-node(old_node_name="{node.name}", new_node_name={name})'
    return Finding(node, fault.rule, fault.message, "run" if fault.rule in _FOUND_BY_RUNNING else "load", remedy)


def _cycles(graph: Graph) -> Iterator[Finding]:
    """One finding for each strongly connected component. The verifier stops at the first."""
    forward = networkx.DiGraph([edge for edge in graph.nx.edges() if not is_back_edge(*edge)])
    position = {node: index for index, node in enumerate(graph.nx)}
    components = (sorted(each, key=position.__getitem__) for each in networkx.strongly_connected_components(forward))
    for first, *others in sorted(components, key=lambda nodes: position[nodes[0]]):
        if others:
            names = listing([node.name for node in others], 5)
            yield Finding(first, "cycle", f"it is on a cycle that is not a loop, with {names}")
        elif forward.has_edge(first, first):
            yield Finding(first, "cycle", "it is its own input")


def _check_op(node: Node) -> Iterator[Finding]:
    op, module = node.op, node.graph.module
    if op in module.functions:
        return
    if signature := find_op(op):
        if (version := signature.retired_in) is not None:
            fails = module.producer >= version
            cause = f"{op} was retired in version {version}, {'before' if fails else 'after'} this graph was written"
            yield Finding(node, "retired-op", cause, "load" if fails and not node.graph.function else None)
    elif _OP_NAME.fullmatch(op) or node.signature:
        yield Finding(node, "custom-op", f"{op!r} is not one of TensorFlow's ops{_near_miss(op)}", None)
    else:
        yield Finding(node, "missing-function", "there is no such op or function" if op else "it has no op")


@cache
def _near_miss(op: str) -> str:
    return suggestion(op, [name for name in op_names() if name.casefold() == op.casefold()])


def _check_attrs(node: Node) -> Iterator[Finding]:
    signature = find_op(node.op)
    for name, attr in node.attrs.raw.items():
        if name == CLASS and not attr.is_a("list(string)"):
            removal = "remove-attribute(attribute_name=_class)"
            yield Finding(node, "attr-kind", "its attribute '_class' must be list(string)", remedy=removal)
        if signature is None or name.startswith("_"):
            continue
        if name not in signature.attrs:
            removal = f"remove-attribute(attribute_name={name}, op_name={node.op})"
            cause = f"{node.op} has no attribute {name!r}, which TensorFlow ignores but other runtimes may not"
            yield Finding(node, "unknown-attr", cause, None, removal if name.isidentifier() else None)
        elif not signature.attrs[name].allowed and any(d.is_ref or not d for d in attr.items("type")):
            yield Finding(node, "attr-value", f"its attribute {name!r} must be a valid dtype, and not a ref")
    if node.op in SOURCES and "value" in node.attrs:
        yield from _check_constant(node)


def _check_constant(node: Node) -> Iterator[Finding]:
    for tensor in node.attrs.raw["value"].items("tensor"):
        if tensor.shape is None or None in tensor.shape:
            yield Finding(node, "tensor", "the shape of its value is not fully known")
        elif not tensor.dtype.is_handle:
            try:
                tensor.numpy()
            except DamagedTensorError as error:
                yield Finding(node, "tensor", str(error), "run")
            except TensorError:  # one of numpy's limits, which TensorFlow does not share
                continue
