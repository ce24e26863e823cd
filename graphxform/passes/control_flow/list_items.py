"""Resolving tensor lists outside loops: where each index is known, a read is the value that was written."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from graphxform import DType, Graph, Node, Tensor, TensorType, Value
from graphxform.analysis.container_shapes import stated_sizes
from graphxform.dialect.containers import LIST_CONCATS, LIST_OPS
from graphxform.dialect.traits import IDENTITIES
from graphxform.errors import Declined
from graphxform.rewriting.editor import Editor


class _Row(NamedTuple):
    tensor: Value
    position: int


_Item = Value | _Row | None  # None was never written


@dataclass
class _Log:
    """The writes to a list. Its versions share them, or a chain of writes would be quadratic."""

    writes: dict[int, list[tuple[int, _Item]]] = field(default_factory=dict)  # by index, each with its version
    latest: int = 0


@dataclass(frozen=True)
class _List:
    length: int | None
    stated: Sequence[int | None] | None  # its element shape
    source: Value | None = None  # the tensor whose rows it began with
    log: _Log = field(default_factory=_Log)
    version: int = 0

    @property
    def size(self) -> int:
        if self.length is None:
            raise Declined
        return self.length

    def __getitem__(self, index: int) -> _Item:
        if index < 0 or (self.length is not None and index >= self.length):
            raise Declined
        writes = self.log.writes.get(index, [])
        count = bisect_right(writes, self.version, key=lambda write: write[0])
        return writes[count - 1][1] if count else self.source and _Row(self.source, index)

    def written(self, items: Iterable[tuple[int, _Item]], length: int | None) -> "_List":
        log = self.log
        if log.latest != self.version:
            log = _Log({i: [w for w in writes if w[0] <= self.version] for i, writes in log.writes.items()})
        log.latest = self.version + 1
        for index, item in items:
            if index < 0 or (length is not None and index >= length):
                raise Declined
            log.writes.setdefault(index, []).append((log.latest, item))
        return replace(self, length=length, log=log, version=log.latest)


class ListResolver:
    """Resolves the reads of one graph. None may take more than `limit` elements."""

    def __init__(self, editor: Editor, limit: int) -> None:
        self._editor, self._fact, self._limit = editor, editor.analyses.fact, limit
        self._lists: dict[Value, _List] = {}
        self._stand_ins: dict[Node, Node] = {}  # NoOps that wait for all that a node with a list does
        self._rows: dict[Value, Node] = {}
        self._made: list[Node] = []

    def resolve(self, graph: Graph) -> int:
        """Return the number of reads resolved."""
        editor, resolved, writers = self._editor, 0, []
        for node in graph.topological_order():
            if node.is_removed or not editor.guard.may_look_through(node):
                continue
            for value in node.inputs:
                self._fact(value)
            editor.analyses.proved.extend(node, is_fed=False)  # its inputs may be better known by now
            try:
                values = self._read(node)
                lists = self._written(node)
            except Declined:
                continue
            if lists or values:
                resolved += self._record(node, lists, values)
                writers.append(node)
        for node in reversed(writers):
            if not (node.is_removed or node.output_uses() or editor.context.is_preserved(node)):
                self._retire(node)
        editor.remove_unused(self._made)
        return resolved

    def _record(self, node: Node, lists: dict[Value, _List], values: dict[Value, Value]) -> bool:
        editor, waits = self._editor, self._waits(node)
        self._lists.update(lists)
        if lists and waits:
            self._stand_ins[node] = self._add(node, "NoOp", after=waits)
        fronts = {old: self._add(node, "Identity", new, after=waits).outputs[0] for old, new in values.items()}
        if fronts and not lists and len(node.outputs) == 1:
            editor.replace(node, [*fronts.values()], fronts[node.outputs[0]].node)
        else:
            for old, front in fronts.items():
                editor.reroute(old.uses, front)
        return bool(values)

    def _retire(self, node: Node) -> None:
        """Remove a node whose outputs nothing reads. What waits for it must still wait for its inputs."""
        stand_in = self._add(node, "NoOp", after=self._waits(node)) if node.control_users else None
        self._editor.replace(node, [], stand_in)

    def _waits(self, node: Node) -> list[Node]:
        waits = list(node.control_inputs)
        for value in node.inputs:
            if value not in self._lists:
                waits += self._editor.waits_behind(value)
            elif value.node in self._stand_ins:
                waits.append(self._stand_ins[value.node])
        return list(dict.fromkeys(waits))

    # What is in a list

    def _written(self, node: Node) -> dict[Value, _List]:
        if node.op in IDENTITIES:
            pairs = zip(node.inputs, node.outputs, strict=True)
            return {output: self._lists[given] for given, output in pairs if given in self._lists}
        if node.op not in LIST_OPS or node.outputs[0].dtype != DType.variant:
            return {}
        is_new = node.inputs[0].dtype != DType.variant
        return {node.outputs[0]: self._created(node) if is_new else self._changed(node, self._list(node))}

    def _created(self, node: Node) -> _List:
        inputs, stated = node.inputs, self._stated(node)
        if node.op == "TensorListFromTensor":
            return _List(self._row_count(inputs[0]), stated, inputs[0])
        if node.op == "EmptyTensorList":
            return _List(0, stated)
        if node.op == "TensorListReserve":
            return _List(self._integer(inputs[1]), stated)
        length = self._integer(inputs[3]) if node.op == "TensorListScatterV2" else 0
        return self._scattered(_List(max(length, 0), stated), inputs[0], inputs[1])

    def _changed(self, node: Node, old: _List) -> _List:
        inputs = node.inputs
        if node.op == "TensorListSetItem":
            index, grows = self._integer(inputs[1]), node.attrs.get("resize_if_index_out_of_bounds")
            return self._padded(old, index + 1 if grows else 0, [(index, inputs[2])])
        if node.op == "TensorListPushBack":
            return self._padded(old, old.size + 1, [(old.size, inputs[1])])
        if node.op == "TensorListScatterIntoExistingList":
            return self._scattered(old, inputs[1], inputs[2])
        length = old.size - 1 if node.op == "TensorListPopBack" else self._integer(inputs[1])
        return self._padded(old, length, []) if length > old.size else replace(old, length=length)

    def _scattered(self, old: _List, tensor: Value, indices: Value) -> _List:
        places = self._integers(indices)
        rows = [(index, _Row(tensor, row)) for row, index in enumerate(places)]
        return self._padded(old, max(places, default=-1) + 1, rows)

    def _padded(self, old: _List, length: int, items: Sequence[tuple[int, _Item]]) -> _List:
        """A list with more writes, which grows to a length if it is shorter."""
        added = self._bounded(range(old.size, length)) if length else ()
        return old.written(
            [*((index, None) for index in added), *items], max(old.size, length) if length else old.length
        )

    # What is read from it

    def _read(self, node: Node) -> dict[Value, Value]:
        if node.op == "TensorListLength":
            return {node.outputs[0]: self._constant(node, Tensor.of(self._list(node).size, DType.int32))}
        if node.op in LIST_CONCATS:
            return self._concatenated(node, self._list(node))
        if node.op not in LIST_OPS or (port := LIST_OPS[node.op].gives) is None:
            return {}
        held = self._list(node)
        if not LIST_OPS[node.op].stacks:
            item = held[held.size - 1 if node.op == "TensorListPopBack" else self._integer(node.inputs[1])]
            return {node.outputs[port]: self._zeros(node, held) if item is None else self._value(node, item)}
        indices = range(held.size) if node.op == "TensorListStack" else self._integers(node.inputs[1])
        items = [held[index] for index in self._bounded(indices)]
        if not items:
            return {node.outputs[0]: self._zeros(node, held, 0)}
        values = [item and self._value(node, item) for item in items]
        if None in values:
            sample = next(filter(None, values), None)
            zeros = self._add(node, "ZerosLike", sample).outputs[0] if sample else self._zeros(node, held)
            values = [value or zeros for value in values]
        return {node.outputs[0]: self._add(node, "Pack", *filter(None, values)).outputs[0]}

    def _concatenated(self, node: Node, held: _List) -> dict[Value, Value]:
        items = [held[index] for index in self._bounded(range(held.size))]
        if not items or None in items:
            raise Declined
        values = [self._value(node, item) for item in items if item]
        axis = self._constant(node, Tensor.of(0, DType.int32))
        joined = self._add(node, "ConcatV2", *values, axis).outputs[0] if len(values) > 1 else values[0]
        if None in (lengths := [self._row_count(value) for value in values]):
            return {node.outputs[0]: joined}
        return {node.outputs[0]: joined, node.outputs[1]: self._constant(node, Tensor.of(lengths, DType.int64))}

    def _value(self, reader: Node, item: Value | _Row) -> Value:
        if isinstance(item, Value):
            return item
        tensor, row = item
        if (count := self._row_count(tensor)) is not None and row < count <= self._limit:
            if tensor not in self._rows:
                self._rows[tensor] = self._add(reader, "Unpack", tensor, attrs={"num": count})
            return self._rows[tensor].outputs[row]
        bounds = (self._constant(reader, Tensor.of([bound], DType.int32)) for bound in (row, row + 1, 1))
        return self._add(reader, "StridedSlice", tensor, *bounds, attrs={"shrink_axis_mask": 1}).outputs[0]

    def _zeros(self, node: Node, held: _List, *leading: int) -> Value:
        """What stands for elements that were never written, if the list and its reader state their whole shape."""
        dtype = node.attrs["element_dtype"]
        type = TensorType(dtype, held.stated).merge(TensorType(dtype, self._stated(node)))
        if type is None or not type.is_static or dtype.is_handle:
            raise Declined
        zero = b"" if dtype == DType.string else False if dtype == DType.bool_ else 0
        return self._constant(node, Tensor.of_type(zero, type.with_shape([*leading, *(type.shape or ())])))

    # Facts and new nodes

    def _list(self, node: Node) -> _List:
        if node.inputs[0] not in self._lists or node.attrs.get("element_dtype") == DType.variant:
            raise Declined
        return self._lists[node.inputs[0]]

    def _stated(self, node: Node) -> list[int | None] | None:
        slot = LIST_OPS[node.op].stated
        return None if slot is None else stated_sizes(self._fact(node.inputs[slot]))

    def _row_count(self, tensor: Value) -> int | None:
        shape = self._fact(tensor).type.shape
        return shape[0] if shape and isinstance(shape[0], int) else None

    def _integers(self, value: Value) -> list[int]:
        fact = self._fact(value)
        if not fact.is_constant or (fact.size or 0) > self._limit or (array := fact.array()) is None:
            raise Declined
        return [int(item) for item in array.flat]

    def _integer(self, value: Value) -> int:
        if len(items := self._integers(value)) != 1:
            raise Declined
        return items[0]

    def _bounded(self, indices: Sequence[int]) -> Sequence[int]:
        if len(indices) > self._limit:
            raise Declined
        return indices

    def _constant(self, beside: Node, tensor: Tensor) -> Value:
        waits = self._waits(beside) if self._editor.analyses.is_confined(beside) else ()
        return self._add(beside, "Const", attrs={"value": tensor}, after=waits).outputs[0]

    def _add(self, beside: Node, op: str, *inputs: Value, **settings: Any) -> Node:
        self._made.append(self._editor.add(beside, op, inputs, **settings))
        return self._made[-1]
