"""The nodes and functions that a MetaGraph refers to, and that must therefore keep their names."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from graphxform.dialect.types import Shape

Ports = tuple[tuple[Shape | None, ...], tuple[Shape | None, ...]]  # the shapes of a function's arguments and results


@dataclass(frozen=True)
class Exports:
    """Names that something outside the GraphDef refers to, each with the place that does.

    A bare GraphDef has none. Names that were already stale when the model was read are left out.
    """

    inputs: Mapping[str, str] = field(default_factory=dict)  # tensors that loaders and signatures feed
    outputs: Mapping[str, str] = field(default_factory=dict)  # tensors and nodes that they fetch or run
    looked_up: Mapping[str, str] = field(default_factory=dict)  # nodes whose op or attributes a loader reads
    functions: Mapping[str, str] = field(default_factory=dict)  # called with a fixed interface
    open_functions: frozenset[str] = frozenset()  # whose inner nodes a loader looks up by name
    captured: frozenset[tuple[str, str]] = frozenset()  # those functions, each with a tensor that is looked up
    keys: Mapping[str, frozenset[str]] = field(default_factory=dict)  # the tensors that each signature key stands for
    shapes: Mapping[str, Shape | None] = field(default_factory=dict)  # the new ones of the signatures' tensors
    ports: Mapping[str, Ports] = field(default_factory=dict)  # the new ones of the object graph's functions
    is_meta_graph: bool = False
    has_signatures: bool = False
    has_checkpoint: bool = False

    @property
    def places(self) -> dict[str, str]:
        """Every node and tensor of the main graph that is referred to, with a place that does."""
        return {**self.inputs, **self.outputs, **self.looked_up}

    def tensors_of(self, key: str) -> list[str]:
        """The tensors that the key of a signature stands for, with or without `:0`."""
        return sorted(self.keys.get(key) or self.keys.get(key.removesuffix(":0")) or ())
