"""Lookups in tables that never change, and are filled from constants."""

import numpy as np

from graphxform.analysis.resources import initializing, state_of
from graphxform.dialect.dtypes import INDEX_DTYPES, DType
from graphxform.dialect.operation import Array
from graphxform.dialect.state import STATIC_TABLES, TABLE_FILLERS, TABLE_UPDATES
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr, Unsupported
from graphxform.export.registry import translates
from graphxform.export.walk import Resource
from graphxform.ir.node import Node
from graphxform.ir.value import Value

_NOT_CONSTANT = "in a table that is not filled from constants"
_SPARSEST = 4  # integer keys that span at most so many times their number get a place for each integer


@translates("HashTableV2 MutableHashTableV2 MutableHashTableOfTensorsV2 MutableDenseHashTableV2")
def table(node: Node, b: Builder, *markers: Expr) -> Resource:
    return Resource(node)


def _elements(b: Builder, value: Value) -> Array:
    """Those of a constant, or of a range of integers that was too long to fold."""
    node, facts = value.node, b.facts
    if tensor := facts.analyses.constant(value):
        return tensor.numpy()
    if facts[value].is_constant:
        return np.asarray(facts[value].constant())
    if node.op in ("Range", "Cast") and value.dtype in INDEX_DTYPES and not facts.context.is_input(node):
        operands = [_elements(b, each) for each in node.inputs]
        elements = np.arange(*map(int, operands)) if node.op == "Range" else operands[0]
        return np.asarray(elements).astype(str(value.dtype))
    raise Unsupported(_NOT_CONSTANT)


def _filler(b: Builder, table: Node) -> Node:
    """The one node that gives a table its contents. A mutable table has to get them before any run."""
    module, state = table.graph.module, state_of(table)
    writers = [
        node
        for graph in module.graphs()
        for node in graph.with_ops(TABLE_FILLERS | TABLE_UPDATES)
        if state in map(state_of, b.facts.analyses.value_flow.origins(node.inputs[0]))
    ]
    if table.op in STATIC_TABLES:
        # A filler may be both in a function and inlined.
        writers = list({tuple(_identity(b, value) for value in each.inputs[1:]): each for each in writers}.values())
    elif writers and (writers[1:] or writers[0] not in initializing(module)):
        raise Unsupported("in a table that a run may change", advice="--signature picks one that only reads it")
    if len(writers) != 1 or len(writers[0].inputs) != 3:
        raise Unsupported(_NOT_CONSTANT)
    return writers[0]


def _identity(b: Builder, value: Value) -> object:
    return b.facts.analyses.constant(value) or value


def _contents(b: Builder, table: Resource) -> tuple[Array, Array]:
    """The sorted keys, and a row of values for each. Of equal keys the last counts, if TensorFlow takes them at all."""
    node = table.node
    filler = _filler(b, node)
    if node.inputs and (b.facts.shape(node.inputs[0]) != () or filler.op != "LookupTableInsertV2"):
        raise Unsupported("in a dense table whose keys are vectors, or that is given its buckets")
    keys, values = (_elements(b, each) for each in filler.inputs[1:])
    rows = values.reshape(keys.size, *(node.attrs.get("value_shape") or ()))
    distinct, places = np.unique(keys.ravel()[::-1], return_index=True)
    return distinct, rows[::-1][places]


@translates("LookupTableSizeV2")
def size(node: Node, b: Builder, table: Resource) -> Expr:
    return b.constant(len(_contents(b, table)[0]))


@translates("LookupTableFindV2")
def find(node: Node, b: Builder, table: Resource, x: Expr, default: Expr) -> Expr:
    keys, values = _contents(b, table)
    row = values.shape[1:]
    if not len(keys):
        return moves.expand(default, moves.vector(b, [moves.shape_of(x), *row]))
    places = b.calculations.find_strings(x, keys).shaped(x.shape) if x.dtype == DType.string else _search(x, keys)
    known = b.constant(values, default.dtype)
    if table.node.op in STATIC_TABLES or default.rank == len(row):
        return moves.gather(moves.concat([known, moves.reshape(default, [1, *row])], 0), places)
    is_found = moves.unsqueeze(places < len(keys), range(-len(row), 0))  # each key has a default of its own
    return is_found.choose(moves.gather(known, places.at_most(len(keys) - 1)), default)


def _search(x: Expr, keys: Array) -> Expr:
    """The place of each integer among some sorted keys, or if it is none of them, their number."""
    b, count, (first, last) = x.builder, len(keys), keys[[0, -1]].tolist()
    if last - first < _SPARSEST * count:
        places = np.full(last - first + 2, count)
        places[keys - first] = np.arange(count)
        return moves.gather(b.constant(places), ((x >= first) & (x <= last)).choose(x - first, len(places) - 1))
    known, place = b.constant(keys, x.dtype), b.constant(0)
    for bit in reversed(range((count - 1).bit_length())):
        further = (place + 2**bit).at_most(count - 1)
        place = (moves.gather(known, further) <= x).choose(further, place)
    return moves.gather(known, place).equals(x).choose(place, count)
