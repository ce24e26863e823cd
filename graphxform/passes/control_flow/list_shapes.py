"""Shape inference that also proves the shape of a list's elements, from all that is ever written into it.

Lists that can reach one another form a *family*. A dimension is proved if every write has it, and no op of the family
states another. An element that was never written, and the stack of an empty list, take their shape from what the ops
state or from the other elements, so they have that dimension too, unless TensorFlow fails on them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from graphxform import Context, DType, Graph, Node, Value
from graphxform.analysis.effects import is_call
from graphxform.analysis.reach import bodies_of, passed_as
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.containers import LIST_OPS, ListOperands
from graphxform.dialect.control_flow import CALL_FORMS, FOR, MERGE, WHILE
from graphxform.dialect.operation import MAX_RANK, Fact
from graphxform.dialect.traits import FORWARDING
from graphxform.ir.boundary import Argument, Result
from graphxform.ir.closure import closure

ANY_SIZE = -1


@dataclass(eq=False)
class _Family:
    readers: list[Node] = field(default_factory=list)
    sizes: list[int | None] | None = None  # ANY_SIZE until something gives one, and None once two differ
    is_written: bool = False
    is_lost: bool = False  # not even the rank is the same throughout

    def meet(self, sizes: Sequence[int | None] | None) -> None:
        if sizes is None or (self.sizes is not None and len(sizes) != len(self.sizes)):
            self.is_lost = True
        else:
            pairs = zip(sizes if self.sizes is None else self.sizes, sizes, strict=True)
            self.sizes = [new if old in (ANY_SIZE, new) else old if new == ANY_SIZE else None for old, new in pairs]

    @property
    def state(self) -> object:
        return self.sizes, self.is_written, self.is_lost


class ListShapes(Shapes):
    """What is proved of a module's values, given what is written into its lists."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._families: dict[Node, _Family] = {}
        super().__init__(context.module, trust_hints=False, fed=[*filter(context.is_input, context.module.graph)])

    def element_shape(self, node: Node) -> list[int | None] | None:
        """The sizes that are proved for the elements of a list op's list, or None if not even their number is."""
        family = self._families.get(node)
        if family is None or family.is_lost or not family.is_written or family.sizes is None:
            return None
        return [None if size == ANY_SIZE else size for size in family.sizes]

    # Inference

    def _solve(self, graphs: list[Graph]) -> None:
        self._find_families()
        super()._solve(graphs)

    def _evaluate(self, node: Node) -> Sequence[Fact] | None:
        facts, family = super()._evaluate(node), self._families.get(node)
        if facts is None or family is None:
            return facts
        slots, before = LIST_OPS[node.op], family.state
        self._record(node, slots, family)
        if family.state != before:
            self._schedule(family.readers)
        if slots.gives is None or family.is_lost:
            return facts
        if not family.is_written and (family.sizes is None or ANY_SIZE in family.sizes):
            return None  # until a write is reached
        type = facts[slots.gives].type
        type = type.merge(type.with_shape([*[None] * slots.stacks, *(family.sizes or ())])) or type
        return [Fact(type) if port == slots.gives else fact for port, fact in enumerate(facts)]

    def _record(self, node: Node, slots: ListOperands, family: _Family) -> None:
        if slots.stated is not None and (stated := self[node.inputs[slots.stated]]).type.rank != 0:
            family.meet(stated_sizes(stated))
        for slot, skipped in ((slots.item, 0), (slots.rows, 1)):
            if slot is not None:
                shape = self[node.inputs[slot]].type.shape
                family.meet(None if shape is None else [d if isinstance(d, int) else None for d in shape[skipped:]])
                family.is_written = True

    # Families

    def _find_families(self) -> None:
        graphs = self._module.graphs()
        makers = [node for graph in graphs for node in graph.producing(lambda dtype: dtype.base == DType.variant)]
        links: dict[Value, list[Value]] = {value: [] for node in makers for value in _lists(node.outputs)}
        touching = {*makers, *(use.node for node in makers for value, use in node.output_uses() if value in links)}
        escaping: list[Value] = []
        for node in touching:
            if not self._is_followed(node):
                escaping += _lists([*node.inputs, *node.outputs])
                continue
            for one, other in _linked(node):
                if one in links and other in links:
                    links[one].append(other)
                    links[other].append(one)
        lost, families = closure(escaping, links.__getitem__), dict[Value, _Family]()
        for node in (node for node in touching if node.op in LIST_OPS):
            if (value := _lists([*node.inputs, *node.outputs])[0]) not in lost:
                if value not in families:
                    families.update(dict.fromkeys(closure([value], links.__getitem__), _Family()))
                self._families[node] = families[value]
                families[value].readers += [node] if LIST_OPS[node.op].gives is not None else []

    def _is_followed(self, node: Node) -> bool:
        """Whether we see all that a vertex does with the lists that it takes and gives."""
        if node in self._faulty or node not in self._position or node in self._circular:
            return False
        if isinstance(node, Argument | Result) and (function := node.graph.function):
            return self._has_only_known_callers(function)
        if self._context.is_preserved(node) and _lists(node.outputs):
            return False
        if node.op in LIST_OPS:
            return bool(node.attrs.get("element_dtype") != DType.variant)
        return self._is_transparent(node) if is_call(node) else node.op in FORWARDING or node.op in MERGE


def stated_sizes(fact: Fact) -> list[int | None] | None:
    """The elements of a shape vector, with None for each that is not known."""
    if fact.type.rank != 1 or fact.size is None or fact.size > MAX_RANK:
        return None
    array = fact.array()
    return [None] * fact.size if array is None else [n if isinstance(n, int) else None for n in array.tolist()]


def _lists(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.dtype.base == DType.variant]


def _linked(node: Node) -> Iterator[tuple[Value, Value]]:
    """Pairs of values of which one may become the other."""
    if is_call(node):
        form = CALL_FORMS.get(node.op)
        for body in bodies_of(node):
            yield from zip(node.outputs, (result.inputs[0] for result in body.results), strict=False)
        for slot, value in enumerate(node.inputs):
            if value.dtype.base == DType.variant:
                yield from ((value, argument) for argument in passed_as(node, slot))
        if form and form in (WHILE, FOR):
            yield from zip(node.inputs[form.own_inputs :], node.outputs, strict=False)
    elif node.op == "IdentityN":
        yield from zip(node.inputs, node.outputs, strict=True)
    else:
        yield from ((given, output) for given in _lists(node.inputs) for output in _lists(node.outputs))
