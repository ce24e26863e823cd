"""Making the edits that a trace asks for. No constant that anything else reads is changed."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from graphxform import DType, Node, PassError, Value
from graphxform.dialect.attributes import Attr
from graphxform.dialect.containers import EMPTY_LISTS
from graphxform.dialect.control_flow import ENTER, EXIT, MERGE, NEXT_ITERATION
from graphxform.dialect.state import RANDOM
from graphxform.dialect.traits import ELEMENTWISE, FILLING, FORWARDING
from graphxform.ir.closure import closure
from graphxform.ir.derived import SHAPE_HINTS
from graphxform.ir.value import Use
from graphxform.passes.shapes.batch_size.batch_info import Batched, Edit, Grow, Resize, Restate
from graphxform.passes.shapes.batch_size.trace import Trace
from graphxform.rewriting.editor import Editor

_REMADE = ELEMENTWISE | {"Identity"}
_MAX_DEPTH = 12  # of the ops that are made again for the new size; deeper ones are tiled

Size = Callable[[], Value]  # gives the batch size as it runs, as an int32 scalar


class Rebatcher:
    """Edits a module for a new batch size, or for any if that is None."""

    def __init__(self, editor: Editor, trace: Trace, new: int | None) -> None:
        self._editor, self._trace, self._old, self._new = editor, trace, trace.old, new
        self._sizes: dict[Value, Value] = {}
        self._inputs = {node: node.inputs for graph in editor.module.graphs() for node in graph.vertices}  # as traced
        self._replaced: list[Node] = []
        draws = (node for node in editor.module.nodes() if node.op in RANDOM & FILLING)
        self._noise = closure(draws, lambda node: [user for user in node.consumers if user.op in _REMADE])

    def edits(self) -> list[tuple[Node, Edit]]:
        """Those of the trace, and those that give each example its own draw where one could be broadcast."""
        shared = ((node, grow) for node, site in self._trace.sites.items() for grow in site.broadcast)
        return [
            *self._trace.edits(),
            *((node, grow) for node, grow in shared if self._is_noise(node.inputs[grow.slot])),
        ]

    def apply(self, node: Node, edit: Edit) -> None:
        """Make one edit."""
        if isinstance(edit, Grow):
            self._grow(node, edit.slot, edit.info)
        elif isinstance(edit, Resize):
            vector = node.inputs[edit.slot]
            size = self._size_near(node, vector)
            self._replace(node, edit.slot, self._resized(node, vector, edit.position, size, edit.loose))
            self._editor.context.changed("sizes rewritten")
        elif isinstance(edit, Restate):
            dims = list(node.attrs.get(edit.attr) or ())
            if edit.axis < len(dims) and isinstance(dims[edit.axis], int):
                dims[edit.axis] = self._new and dims[edit.axis] // self._old * self._new
                node.attrs[edit.attr] = Attr.of(dims, "shape")
                self._editor.context.changed("sizes rewritten")
        else:
            node.attrs[edit.attr] = edit.value
            self._editor.context.changed("sizes rewritten")

    def finish(self) -> None:
        """Remove what the edits left unused."""
        self._editor.remove_unused(self._replaced, spent={node for node in self._noise if node.op in RANDOM})

    def _is_noise(self, value: Value) -> bool:
        return value.node in self._noise

    def _replace(self, node: Node, slot: int, value: Value) -> None:
        self._replaced.append(node.inputs[slot].node)
        self._editor.reroute([Use(node, slot)], value)

    # Building

    def _constant(self, beside: Node, content: Any, like: Value, dtype: DType | None = None) -> Value:
        """A constant that is there when and where another value is."""
        after = self._editor.waits_behind(like)
        return self._editor.constant(beside, content, dtype or like.dtype.base, name="batch", after=after)

    def _op(self, beside: Node, op: str, *inputs: Value, **attrs: Any) -> Value:
        return self._editor.add(beside, op, inputs, name=f"batch_{op}", attrs=attrs).outputs[0]

    def _copy(self, node: Node, inputs: Sequence[Value]) -> Value:
        attrs = {name: attr for name, attr in node.attrs.raw.items() if name not in SHAPE_HINTS}
        return self._editor.add(node, node.op, inputs, name="batch", attrs=attrs, after=node.control_inputs).outputs[0]

    def _with_size(self, beside: Node, items: Sequence[int], position: int, like: Value, size: Size) -> Value:
        """A vector of these items, of which one is multiplied by the new batch size."""
        dtype = like.dtype.base if like.dtype.base == DType.int64 else DType.int32
        if self._new:
            scaled = [item * self._new if index == position else item for index, item in enumerate(items)]
            return self._constant(beside, scaled, like, dtype)
        batch = size() if dtype == DType.int32 else self._op(beside, "Cast", size(), DstT=dtype)
        parts = [self._constant(beside, item, like, dtype) for item in items]
        self._replaced.append(parts[position].node)
        parts[position] = batch if items[position] == 1 else self._op(beside, "Mul", batch, parts[position])
        return self._op(beside, "Pack", *parts)

    def _resized(self, beside: Node, vector: Value, position: int, size: Size, loose: Sequence[int] | None) -> Value:
        """An integer vector with one element scaled from the old batch size to the new."""
        fact = self._trace.shapes[vector]
        if loose and not self._new:
            return self._constant(beside, loose, vector)
        if fact.is_constant and (array := fact.array()) is not None:
            items = array.ravel().tolist()
            items[position] //= self._old
            return self._with_size(beside, items, position, vector, size)
        if not fact.size:
            raise PassError("the length of the shape that it is given is not known")
        if self._old > 1:
            divisors = [self._old if index == position else 1 for index in range(fact.size)]
            vector = self._op(beside, "FloorDiv", vector, self._constant(beside, divisors, vector))
        return self._op(beside, "Mul", vector, self._with_size(beside, [1] * fact.size, position, vector, size))

    # Giving each example its own copy

    def _grow(self, node: Node, slot: int, info: Batched) -> None:
        value = node.inputs[slot]
        if node.op in MERGE and value.node.op in ENTER | NEXT_ITERATION:  # nothing may come between the two
            [source] = value.node.inputs
            size = self._size_near(node, source, outward=value.node.op in ENTER)
            grown = self._copy(value.node, [self._grown(value.node, source, info, size, 0)])
        else:
            beside = value.node if node.signature is None else node
            grown = self._grown(beside, value, info, self._size_near(node, value), 0)
        self._replace(node, slot, grown)
        self._editor.context.changed("tensors repeated for each example")

    def _grown(self, beside: Node, value: Value, info: Batched, size: Size, depth: int) -> Value:
        node, shape, axis = value.node, self._trace.shapes[value].type.shape, info.axis
        is_plain = depth < _MAX_DEPTH and self._editor.guard.may_replace(node) and node in self._inputs
        if value.dtype == DType.variant:
            return self._grown_list(value, info, size)
        if shape is None or not info.multiple or shape[axis] != info.multiple * self._old:
            raise PassError(
                f"it joins the examples with {node.name!r}, whose size there is not known to be the batch's"
            )
        if is_plain and node.op in FILLING and not any(map(self._trace.infos.get, self._inputs[node])):
            return self._copy(node, [self._resized(node, node.inputs[0], axis, size, None), *node.inputs[1:]])
        if is_plain and node.op in _REMADE and (self._is_noise(value) or node.op == "Identity"):
            inputs = [self._operand(node, each, info, len(shape), size, depth) for each in node.inputs]
            return self._copy(node, inputs)
        return self._tiled(beside, value, info, size)

    def _operand(self, node: Node, value: Value, info: Batched, rank: int, size: Size, depth: int) -> Value:
        shape = self._trace.shapes[value].type.shape
        axis = info.axis + len(shape) - rank if shape is not None else info.axis
        if shape is not None and (axis < 0 or shape[axis] != (info.multiple or 0) * self._old):
            return value  # which is broadcast
        return self._grown(node, value, info.at(axis), size, depth + 1)

    def _grown_list(self, value: Value, info: Batched, size: Size) -> Value:
        node = value.node
        while node.op == "Identity":
            node = node.inputs[0].node
        if node.op not in EMPTY_LISTS:
            raise PassError(f"it puts examples into the list {node.name!r}, which may hold other elements")
        fact = self._trace.shapes[node.inputs[0]]
        items = [] if (array := fact.array()) is None else array.ravel().tolist()
        if fact.type.shape == () or items[info.axis : info.axis + 1] == [-1]:
            return value
        loose = [*items[: info.axis], -1, *items[info.axis + 1 :]] if fact.is_constant else None
        return self._copy(node, [self._resized(node, node.inputs[0], info.axis, size, loose), *node.inputs[1:]])

    def _tiled(self, beside: Node, value: Value, info: Batched, size: Size) -> Value:
        """A value repeated for each example. With several in the old batch, it must have been the same for all."""
        rank, axis, multiple = len(self._trace.shapes[value].type.shape or ()), info.axis, info.multiple or 1
        times, like = [1] * rank, value
        if self._old > 1 or info.outer != 1:
            if not self._is_uniform(value, axis - rank, 0):
                raise PassError(
                    f"it joins the examples with {value.node.name!r}, which may differ from one to the next"
                )
            first = [1 if each == axis else -1 for each in range(rank)]
            bounds = [self._constant(beside, items, like, DType.int32) for items in ([0] * rank, first)]
            value, times[axis] = self._op(beside, "Slice", value, *bounds), multiple
        return self._op(beside, "Tile", value, self._with_size(beside, times, axis, like, size))

    def _is_uniform(self, value: Value, axis: int, depth: int) -> bool:
        """Whether a value is known not to vary along an axis, which is counted from the end."""
        node, fact = value.node, self._trace.shapes[value]
        shape, inputs = fact.type.shape, self._inputs.get(node, ())
        if shape is not None and (len(shape) < -axis or shape[axis] == 1):
            return True
        if fact.is_constant:
            array = fact.constant()
            return array is not None and bool((array == np.take(array, [0], axis)).all())
        if depth > _MAX_DEPTH or self._editor.analyses.is_opaque(node):
            return False
        if node.op in ("Fill", "ZerosLike", "OnesLike"):
            return True
        if node.op in ("Tile", "BroadcastTo") or node.op in FORWARDING:
            return self._is_uniform(inputs[value.port if node.op == "IdentityN" else 0], axis, depth + 1)
        return node.op in ELEMENTWISE and all(self._is_uniform(each, axis, depth + 3) for each in inputs)

    # The batch size as the graph runs

    def _size_near(self, node: Node, value: Value, *, outward: bool = False) -> Size:
        return cache(lambda: self._size_of(self._witness(node, value, -outward)))

    def _witness(self, node: Node, value: Value, level: int) -> Value:
        """The nearest tensor behind a node that holds examples, `level` loops out, and is there whenever a value is."""
        infos, flow = self._trace.infos, self._editor.analyses.flow(value.node)
        function = node.graph.function
        pending = deque((each, 0, 0) for each in self._inputs[node])
        spare = [argument.value for argument in function.arguments] if function else []
        if not function and not flow.in_loop(value.node):
            spare = [each.outputs[0] for each in self._trace.inputs if each is not node]
        seen = set(self._inputs[node])
        while pending or spare:
            each, depth, least = pending.popleft() if pending else (spare.pop(0), level, level)
            info, source = infos.get(each), each.node
            is_here = depth == least == level and each.dtype != DType.variant and not self._is_late(each, node)
            is_telling = is_here and isinstance(info, Batched) and info.multiple
            if is_telling and (flow.implies(value, each) or (node.op not in MERGE and each in self._inputs[node])):
                return each
            depth += (source.op in EXIT) - (source.op in ENTER)
            behind = [] if depth < level else [new for new in self._inputs[source] if new not in seen]
            seen.update(behind)
            pending.extend((new, depth, min(least, depth)) for new in behind)
        raise PassError("no tensor near it tells the batch size as the graph runs; a fixed size would work")

    @staticmethod
    def _is_late(value: Value, node: Node) -> bool:
        """Whether a value is none that a node in a loop can read: that which goes round, or a Merge's own."""
        return value.node.op in NEXT_ITERATION or (value.node is node)

    def _size_of(self, witness: Value) -> Value:
        info, beside = self._trace.infos[witness], witness.node
        if witness not in self._sizes and isinstance(info, Batched):
            shape = self._op(beside, "Shape", witness)
            bounds = [self._constant(beside, [item], shape) for item in (info.axis, info.axis + 1, 1)]
            size = self._op(beside, "StridedSlice", shape, *bounds, shrink_axis_mask=1)
            if info.multiple != 1:
                size = self._op(beside, "FloorDiv", size, self._constant(beside, info.multiple, shape))
            self._sizes[witness] = size
        return self._sizes[witness]
