"""A notation for the shape rules that only match dimensions up and copy them, so that those can be tables.

`"*mn, *mk -> *nk"` has a term for each input and each output, and in a term a character for each dimension.

    a-z   a dimension, which the op requires to be the same wherever the letter stands
    0-9   that size
    ?     any size
    *     any number of dimensions, likewise the same wherever it stands
    .     a scalar
    _     any shape at all
    =hw   an integer input, whose elements are the dimensions h and w; `=*` takes all of them

Inputs past the last term may have any shape. The last output term also serves the outputs after it.
"""

from collections.abc import Mapping
from functools import cache, partial

from graphxform.dialect.dims import Dims, clash, same
from graphxform.dialect.operation import Inferred, Operation
from graphxform.dialect.semantics import rule
from graphxform.dialect.types import Dim, Shape, show_shape
from graphxform.errors import ShapeError


def declare(table: Mapping[str, str]) -> None:
    """Give each group of ops, separated by spaces, the rule that its formula spells."""
    for ops, formula in table.items():
        rule(ops)(partial(by_formula, formula=formula))


def by_formula(op: Operation, formula: str) -> list[Inferred]:
    """The shape of each output. Raises ShapeError if the inputs do not fit the formula."""
    inputs, outputs = _terms(formula)
    bound = _Bindings()
    for slot, term in enumerate(inputs):
        if term.startswith("="):
            bound.match(slot, term[1:], op.as_shape(slot) if term == "=*" else _elements(op, slot, len(term) - 1))
        elif term != "_":
            bound.match(slot, term.strip("."), op.shape(slot))
    return [bound.spell(outputs[min(port, len(outputs) - 1)]) for port in range(len(op.output_dtypes))]


@cache
def _terms(formula: str) -> list[list[str]]:
    return [side.replace(",", " ").split() for side in formula.split("->")]


def at_least(op: Operation, slot: int, rank: int) -> Shape | None:
    """The shape of an input that the op only takes with this rank or a higher one."""
    shape = op.shape(slot)
    if shape is not None and len(shape) < rank:
        raise ShapeError(f"input {slot} has the shape {show_shape(shape)}, but needs a rank of {rank} or more")
    return shape


def joined(*parts: Dims | None) -> Shape | None:
    """Runs of dimensions one after the other. The rank is unknown if the length of any run is."""
    return None if any(part is None for part in parts) else Shape(dim for part in parts for dim in part or ())


def _elements(op: Operation, slot: int, count: int) -> Shape | None:
    items = op.integers(slot)
    return Shape(items) if items is not None and len(items) == count else None


class _Bindings:
    def __init__(self) -> None:
        self._run: Shape | None = None
        self._dims: dict[str, tuple[Dim, Shape]] = {}  # with the shape that it came from, for messages

    def match(self, slot: int, term: str, shape: Shape | None) -> None:
        if shape is None:
            return
        head, star, tail = term.partition("*")
        spare = len(shape) - len(head) - len(tail)
        if spare < 0 or (spare and not star):
            wanted = f"{len(head) + len(tail)}{' or more' if star else ''}"
            raise ShapeError(f"input {slot} has the shape {show_shape(shape)}, but needs a rank of {wanted}")
        end = len(head) + spare
        if star:
            self._run = same(self._run, shape[len(head) : end])
        for letter, dim in zip(head + tail, shape[: len(head)] + shape[end:], strict=True):
            if letter.isdigit() and isinstance(dim, int) and dim != int(letter):
                raise clash(f"input {slot} does not have the shape that the op takes", shape, self.spell(term))
            if letter.isalpha():
                self._bind(letter, dim, shape)

    def spell(self, term: str) -> Shape | None:
        if term == "_":
            return None
        return joined(*(self._run if letter == "*" else [self._dim(letter)] for letter in term.strip(".")))

    def _bind(self, letter: str, dim: Dim, shape: Shape) -> None:
        earlier, source = self._dims.get(letter, (None, shape))
        if isinstance(earlier, int) and isinstance(dim, int) and earlier != dim:
            raise clash(f"the sizes {earlier} and {dim} must be equal", source, shape)
        if earlier is None or isinstance(dim, int):
            self._dims[letter] = dim, shape

    def _dim(self, letter: str) -> Dim:
        return int(letter) if letter.isdigit() else self._dims[letter][0] if letter in self._dims else None
