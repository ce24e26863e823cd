"""Lookups in tables that never change, and are filled from constants."""

import numpy as np

from graphxform.analysis.resources import state_of
from graphxform.dialect.dtypes import DType
from graphxform.dialect.operation import Array
from graphxform.dialect.state import TABLE_FILLERS
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr, Unsupported
from graphxform.export.registry import translates
from graphxform.export.walk import Resource, holders_of
from graphxform.ir.node import Node

_SPARSEST = 4  # integer keys that span at most so many times their number get a place for each integer


@translates("HashTableV2")
def table(node: Node, b: Builder) -> Resource:
    return Resource(node)


def _contents(b: Builder, table: Resource) -> tuple[Array, Array]:
    """The sorted keys, and their values. TensorFlow fails if two fillers, or two equal keys, disagree."""
    graphs, state = table.node.graph.module.graphs(), state_of(table.node)
    for filler in (node for graph in graphs for node in graph.with_ops(TABLE_FILLERS)):
        if state in map(state_of, holders_of(b, filler.inputs[0])) and len(filler.inputs) == 3:
            keys, values = (b.facts.analyses.constant(each) for each in filler.inputs[1:])
            if keys and values:
                distinct, places = np.unique(keys.numpy(), return_index=True)
                return distinct, values.numpy().ravel()[places]
    raise Unsupported("in a table that is not filled from constants")


@translates("LookupTableSizeV2")
def size(node: Node, b: Builder, table: Resource) -> Expr:
    return b.constant(len(_contents(b, table)[0]))


@translates("LookupTableFindV2")
def find(node: Node, b: Builder, table: Resource, x: Expr, default: Expr) -> Expr:
    keys, values = _contents(b, table)
    if not len(keys):
        return moves.expand(moves.scalar(default), moves.shape_of(x))
    places = b.calculations.find_strings(x, keys).shaped(x.shape) if x.dtype == DType.string else _search(x, keys)
    return moves.gather(moves.concat([b.constant(values, default.dtype), moves.flatten(default)], 0), places)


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
