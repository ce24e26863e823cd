"""What a graph does with an input, which decides the values that suit it."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from itertools import product
from pathlib import Path

from graphxform.analysis.composites import is_row_splits
from graphxform.analysis.reach import CallGraph, bodies_of
from graphxform.analysis.shapes import Shapes
from graphxform.analysis.training import rate_for_inference
from graphxform.analysis.value_flow import ValueFlow
from graphxform.dialect.control_flow import MERGE, WHILES
from graphxform.dialect.dtypes import DType
from graphxform.dialect.state import ASSIGNMENTS, FILE_TABLE_FILLERS, RANDOM
from graphxform.dialect.traits import (
    EXTREMA,
    FORWARDING,
    MOVED_INPUTS,
    ORDERINGS,
    PASS_THROUGH,
    SELECTS,
    SHAPE_QUERIES,
    SUMS,
    WEIGHTS,
)
from graphxform.gate.inputs import Role, open_input
from graphxform.ir.boundary import Result
from graphxform.ir.closure import closure
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Use, Value
from graphxform.running.thresholds import SMALL_CONSTANT, Affine, cross

_SAME_TENSOR = FORWARDING | PASS_THROUGH | {"Cast", "PlaceholderWithDefault", "EnsureShape"}
# The ops whose outputs hold elements of an input, with the slots of such inputs.
_SAME_ELEMENTS = {
    **MOVED_INPUTS,
    **dict.fromkeys(_SAME_TENSOR, slice(1)),
    **dict.fromkeys("Unique Max Min Floor Round TensorListFromTensor TensorListGetItem".split(), slice(1)),
    **dict.fromkeys((*MERGE, *EXTREMA, "IdentityN"), slice(None)),
    **dict.fromkeys((*SELECTS, "SparseFillEmptyRows"), slice(1, 3)),
    **dict.fromkeys(("TensorArrayScatterV3", "TensorArrayReadV3"), slice(2, 3)),
}
_SCALING = SUMS | {"Mul", "RealDiv"}
# The names that op signatures give to an input which sets dimensions of the result, and to one that holds lengths.
_DIMENSIONS = re.compile(r"(\w+_)?(shape|sizes?|dims|multiples|paddings|depth|fft_length)|num(_\w+)?")
_LENGTHS = re.compile(r"(\w+_)?(lengths?|limits?)|seq_len_max|segment_ids|k")
_FILLS = re.compile(r"(LookupTableImport|InitializeTable)(V2)?")
_VOCABULARY_BYTES = 1 << 20
_NEEDS_A_FORMAT = re.compile(r"Decode\w+|Parse\w+|Deserialize\w+|ReadFile|InitializeTableFromTextFile\w*|Restore\w*")


class InputUsage:
    """Follows inputs through a module, into and out of its functions."""

    def __init__(self, module: Module, assets: Collection[Path] = ()) -> None:
        self.module, self._assets = module, assets

    @cached_property
    def words(self) -> list[bytes]:
        """Strings that the module's tables have as keys: constant ones, and the first ones in its assets."""
        nodes, words = list(self.module.nodes()), list[bytes]()
        for node in nodes:
            if node.op == "Const" and node.attrs["dtype"] == DType.string and node.attrs["value"].ndim:
                uses = self._uses(node.outputs[0], _moves_elements)
                if any(_FILLS.fullmatch(n.op) and at == 1 for n, at in uses):
                    words += node.attrs["value"].flat
        readers = (node.attrs for node in nodes if node.op in FILE_TABLE_FILLERS)
        columns = {(attrs["key_index"], str(attrs.get("delimiter", "\t"))) for attrs in readers}
        for path, (column, delimiter) in product(self._assets, sorted(columns)):
            with suppress(OSError), open_input(path, Role.FEED) as file:
                for line in file.read(_VOCABULARY_BYTES).splitlines():
                    words += [line] if column < 0 else line.split(delimiter[:1].encode() or None)[column:][:1]
        return words

    def sparse_width(self, value: Value) -> int | None:
        """If these are the indices or the shape of a sparse matrix, the columns that its first layer takes."""
        for node, _ in self._uses(value, lambda node, slot: node.op in _SAME_TENSOR):
            if node.op == "SparseTensorDenseMatMul" and not node.attrs.get("adjoint_a"):
                size = (self._shapes[node.inputs[3]].type.shape or [None] * 2)[-1 if node.attrs.get("adjoint_b") else 0]
                return size if isinstance(size, int) else None
        return None

    def index_limit(self, value: Value) -> int | None:
        """The size of the smallest table that the elements are indices of."""
        limits = [self._limit(*use) for use in self._uses(value, _moves_elements)]
        return min((limit for limit in limits if isinstance(limit, int) and limit > 0), default=None)

    def sets_dimensions(self, value: Value) -> bool:
        """Whether the elements decide the shape of a tensor, so that their product must stay small."""
        return self._is_read_as(value, _DIMENSIONS)

    def is_length(self, value: Value) -> bool:
        """Whether the elements are lengths or counts, so that large ones would be refused or take long."""
        return self._is_read_as(value, _LENGTHS) or self.ends_a_loop(value)

    def is_compared(self, value: Value) -> bool:
        """Whether the elements are compared by size, as the lengths that make a mask are."""
        return any(node.op in ORDERINGS for node, _ in self._uses(value, _moves_elements))

    def is_row_splits(self, value: Value) -> bool:
        """Whether a vector holds the offsets of a ragged tensor's rows."""
        return is_row_splits(value, self._flow)

    def thresholds(self, value: Value) -> set[float]:
        """The values of an input at which an op changes its behaviour, as far as only shifts and scales lie between."""
        found: set[float] = set()
        maps, pending = {value: Affine()}, [value]
        while pending:
            current = pending.pop()
            for use in current.uses:
                points, after = cross(use, maps[current], self._elements)
                found.update(points)
                if after:
                    onward = use.node.outputs[:1]
                else:
                    after, onward = maps[current], tuple(self._onward(use, _moves_elements))
                pending += [following for following in onward if following not in maps]
                for following in onward:
                    maps.setdefault(following, after)
        return found

    def channels(self, value: Value) -> int | None:
        """The size of the last dimension, as the weights of the first layer show it."""
        for node, slot in self._uses(value, lambda node, slot: node.op in _SAME_TENSOR or node.op in _SCALING):
            is_last = "NC" not in node.attrs.get("data_format", "") and not node.attrs.get("transpose_a")
            weights = WEIGHTS.get(node.op)
            if weights and slot == 0 and is_last and (shape := self._shapes[node.inputs[1]].type.shape):
                axis = weights.input_axis + 1 if node.attrs.get("transpose_b") else weights.input_axis
                size = shape[axis] if len(shape) == weights.rank else None
                return size if isinstance(size, int) else None
        return None

    def parser(self, value: Value) -> Node | None:
        """The node that expects a string to be in some format, or to be a path."""
        uses = self._uses(value, lambda node, slot: _moves_elements(node, slot) or node.op == "Substr")
        return next((node for node, _ in uses if _NEEDS_A_FORMAT.fullmatch(node.op)), None)

    def without_dropout(self, value: Value) -> float | None:
        """If a number is dropout's keep probability or its rate, the value that turns it off."""
        return rate_for_inference(value, self._flow)

    def ends_a_loop(self, value: Value) -> bool:
        """Whether a number has a say in how long a loop runs."""
        uses = self._uses(value, lambda node, slot: node.op not in SHAPE_QUERIES)
        return any(node.op == "LoopCond" or self._is_condition(node) for node, _ in uses)

    @cached_property
    def can_train(self) -> bool:
        """Whether any node is one that a flag would turn on for training."""
        nodes = self.module.nodes()
        return any(
            n.op in RANDOM or "Random" in n.op or n.op in ASSIGNMENTS or n.attrs.get("is_training") for n in nodes
        )

    @cached_property
    def _shapes(self) -> Shapes:
        return Shapes(self.module, trust_hints=True)

    @cached_property
    def _calls(self) -> CallGraph:
        return CallGraph(self.module)

    @cached_property
    def _flow(self) -> ValueFlow:
        return ValueFlow(self._calls.sites)

    def _is_read_as(self, value: Value, argument: re.Pattern[str]) -> bool:
        """Whether the elements, perhaps scaled, reach an input of an op that has one of some names."""
        for node, slot in self._uses(value, lambda node, slot: _moves_elements(node, slot) or node.op in _SCALING):
            inputs = node.signature.inputs if node.signature and not node.callees else ()
            if len(inputs) == len(node.inputs) and argument.fullmatch(inputs[slot].name):
                return True
        return False

    def _elements(self, value: Value) -> list[float]:
        """The elements of a small constant of real numbers; of any other tensor, none."""
        fact = self._shapes[value]
        if not fact.is_constant or not 0 < (fact.size or 0) <= SMALL_CONSTANT:
            return []
        if "int" not in fact.type.dtype.name and "float" not in fact.type.dtype.name:
            return []
        array = fact.array()
        return [] if array is None else [float(element) for element in array.flat]

    def _limit(self, node: Node, slot: int) -> object:
        if node.op == "OneHot" and slot == 0:
            depth = self._shapes[node.inputs[1]]
            return depth.array().item() if depth.is_constant and depth.size == 1 else None  # type: ignore[union-attr]
        if slot != 1 or not re.fullmatch(r"(Resource)?Gather(V2|Nd)?|SparseSoftmaxCross\w+|InTopK\w*", node.op):
            return None
        table = self._shapes[node.inputs[0]].type
        shape = next(iter(table.subtypes), table).shape
        if not shape or node.op.endswith("Nd"):
            return min((dim for dim in shape or () if isinstance(dim, int)), default=None)
        if "Gather" not in node.op:  # the indices are classes
            return shape[-1]
        axis = self._shapes[node.inputs[2]].array() if node.op == "GatherV2" else None
        return shape[0 if axis is None else int(axis.item() or 0) % len(shape)]

    def _is_condition(self, node: Node) -> bool:
        function = node.graph.function
        sites = self._calls.sites(function.name) if function and isinstance(node, Result) else ()
        return any(site.op in WHILES and function not in bodies_of(site) for site in sites)

    def _uses(self, value: Value, carries: Callable[[Node, int], bool]) -> list[Use]:
        """The uses of a value, and of all that the ops which carry it make of it, in a fixed order."""
        reached = closure([value], lambda item: [new for use in item.uses for new in self._onward(use, carries)])
        return sorted((use for item in reached for use in item.uses), key=lambda use: (use.node.name, use.slot))

    def _onward(self, use: Use, carries: Callable[[Node, int], bool]) -> list[Value]:
        node, slot = use
        if successors := self._flow.successors(use):
            return successors
        if not carries(node, slot):
            return []
        if node.op == "SparseFillEmptyRows":
            return list(node.outputs[slot : slot + 1])
        return list(node.outputs[:1] if node.op == "Unique" else node.outputs)


def _moves_elements(node: Node, slot: int) -> bool:
    return slot in range(len(node.inputs))[_SAME_ELEMENTS.get(node.op, slice(0))]
