"""Reading constants, and telling which tensors only look constant."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from graphxform.analysis.reach import CallGraph
from graphxform.dialect.state import IN_PLACE
from graphxform.dialect.traits import COPYING
from graphxform.dialect.types import element_count
from graphxform.errors import TensorError
from graphxform.ir.boundary import Argument
from graphxform.ir.closure import closure
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value

_MAX_IDENTITIES = 16  # which bounds the work for each reader of a shared constant
_MAX_ELEMENTS = 1 << 16  # of a constant that is decoded

_NEVER_FOLDED = frozenset({"Empty", "DeepCopy"})


def constant_path(value: Value, is_opaque: Callable[[Node], bool]) -> list[Node]:
    """The Identity nodes behind a value, and last the Const that they read. Empty if there is none."""
    path = [node := value._node]
    while node._op in ("Const", "Identity") and len(path) <= _MAX_IDENTITIES and not is_opaque(node):
        if node._op == "Const":
            return path
        path.append(node := node.inputs[0]._node)
    return []


def variable_views(module: Module) -> set[Node]:
    """The vertices that may give the very buffer of a ref variable, so that a later update shows in their result."""
    functions = module.functions

    def readers(node: Node) -> Iterator[Node]:
        for user in dict.fromkeys(use.node for _, use in node.output_uses()):
            yield from () if user.op in COPYING else [user]
            yield from (arg for name in user.callees if name in functions for arg in functions[name].arguments)

    return closure((node for graph in module.graphs() for node in graph.producing(lambda d: d.is_ref)), readers)


def overwritten(module: Module, calls: CallGraph) -> set[Node]:
    """The vertices from which comes a tensor that an in-place op changes.

    Many ops hand on their input's buffer, and TensorFlow makes a constant of any op whose inputs have become constant.
    """
    functions = module.functions
    writers = [node for graph in module.graphs() for node in graph.with_ops(IN_PLACE)]
    if not writers:
        return set()
    from graphxform.analysis.computable import may_be_computed  # which needs numpy

    foldable = {node for graph in module.graphs() for node in may_be_computed(graph)}

    def sources(node: Node) -> Iterator[Node]:
        if node.op not in _NEVER_FOLDED and (node.op not in COPYING or node in foldable):
            yield from (value.node for value in node.inputs)
        yield from (result for name in node.callees if name in functions for result in functions[name].results)
        if isinstance(node, Argument) and (function := node.graph.function):
            yield from calls.sites(function.name)

    return closure((value.node for node in writers for value in node.inputs[:1]), sources)


def small_elements(value: Value) -> list[Any] | None:
    """The elements of a small constant."""
    path = constant_path(value, lambda _: False)
    stated = path[-1].attrs.raw.get("value") if path else None
    if stated:
        for tensor in stated.items("tensor"):
            if (element_count(tensor.shape) or 0) <= _MAX_ELEMENTS:
                with suppress(TensorError):
                    return list(tensor.numpy().ravel().tolist())
    return None
