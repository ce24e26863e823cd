"""The variables in the object graph of a TensorFlow 2 SavedModel."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from graphxform.formats.serving import meta_graph_of
from graphxform.ir.module import Module

_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


class ObjectGraph:
    """A model's objects, each known by its index. Any model but TensorFlow 2's has none."""

    def __init__(self, module: Module) -> None:
        self._graph: Any = meta_graph_of(module).object_graph_def

    @cached_property
    def variables(self) -> dict[int, str]:
        """The name of each variable. Several may have the same."""
        nodes = enumerate(self._graph.nodes)
        return {index: node.variable.name for index, node in nodes if node.HasField("variable")}

    def captures(self, function: str) -> Sequence[int]:
        """The objects that a function takes as its last arguments."""
        functions = self._graph.concrete_functions
        return list(functions[function].bound_inputs) if function in functions else []

    def variable_at(self, key: str) -> int | None:
        """The variable that a checkpoint's key stands for. A key spells a path from the root."""
        if not key.endswith(_VALUE):
            return None
        index: int | None = 0
        for step in key.removesuffix(_VALUE).split("/"):
            index = self._children.get((index, _unescape(step)))
        return index if index in self.variables else None

    @cached_property
    def _children(self) -> dict[tuple[int | None, str], int]:
        nodes = enumerate(self._graph.nodes)
        return {(index, child.local_name): child.node_id for index, node in nodes for child in node.children}


def _unescape(step: str) -> str:
    return re.sub(r"\.[.S]", lambda match: "/" if match[0] == ".S" else ".", step)
