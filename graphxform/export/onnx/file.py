"""From the built graph to the bytes of a file. Weights are decoded one at a time, as they are written."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet

import graphxform
from graphxform import wire
from graphxform.dialect.dtypes import DType
from graphxform.dialect.types import is_given_name
from graphxform.errors import SaveError
from graphxform.export.expressions import Body, Expr, Operation
from graphxform.export.onnx.kernels import ELEMENT_TYPES
from graphxform.export.streaming import SMALL_BYTES, Files, aligned, byte_count, elements
from graphxform.ir.closure import closure
from graphxform.ir.names import NameMaker

_GRAPH, _INITIALIZER, _RAW_DATA = wire.tag(7), wire.tag(5), wire.tag(9)
_FLOAT, _INT, _STRING, _GRAPH_ATTRIBUTE, _FLOATS, _INTS, _STRINGS = 1, 2, 3, 5, 6, 7, 8
_EXTERNAL = 1
_IR_VERSIONS = {17: 8, 18: 8, 19: 9, 20: 9, 21: 10}
_DOMAIN_VERSIONS = {"ai.onnx.ml": 2}
_MAX_NESTING = 31  # of graphs: each takes three of the 100 levels that protobuf reads
_ALIGNMENT = 1 << 16  # of external data, so that any system can map it
MAX_BYTES = wire.MAX_MESSAGE_BYTES


@cache
def message_class(name: str) -> Any:
    """The class of one of ONNX's messages."""
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"onnx.{name}"))


@cache
def _pool() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(FileDescriptorSet.FromString(Path(__file__).with_name("descriptors.pb").read_bytes()).file[0])
    return pool


class ModelFile:
    """A model's messages, and the constants that are still to be written."""

    def __init__(
        self,
        main: Body,
        names: Mapping[Expr, str],
        defaults: Mapping[Expr, Expr],
        optional: Collection[Expr],
        opset: int,
    ) -> None:
        """`names` are those of the inputs and outputs. Inputs may have constant `defaults`, or be `optional`."""
        self._names, self._taken, self._maker = dict(names), set(names.values()), NameMaker()
        self._constants = {names[each]: default for each, default in defaults.items()}
        self._dim_names: dict[str, str] = {}
        self._domains = {"": opset}
        self._live = _live_operations(main.outputs)
        self._graph, self._depth = message_class("GraphProto")(), 0
        self._write_graph(self._graph, main, "main", optional)

    def files(self, name: str) -> Files:
        """The model's file, and if that cannot hold all the weights, a file of external data beside it."""
        graph, data_name = self._graph.SerializeToString(), f"{name}.data"
        sizes = {key: byte_count(constant) for key, constant in self._constants.items()}
        headers = {key: self._header(key, constant) for key, constant in self._constants.items()}
        room = len(graph) + sum(sizes.values()) + sum(header.ByteSize() + 32 for header in headers.values())
        external: dict[str, int] = {}  # the offset of each
        if room > MAX_BYTES - SMALL_BYTES:
            offset = 0
            for key in (key for key, size in sizes.items() if size > SMALL_BYTES):
                external[key] = offset = aligned(offset, _ALIGNMENT) if sizes[key] >= _ALIGNMENT else offset
                headers[key].data_location = _EXTERNAL
                for field, value in {"location": data_name, "offset": offset, "length": sizes[key]}.items():
                    headers[key].external_data.add(key=field, value=str(value))
                offset += sizes[key]
        inside = {
            key: size
            for key, size in sizes.items()
            if key not in external and self._constants[key].dtype != DType.string
        }
        heads = {key: _framed(header, inside.get(key)) for key, header in headers.items()}
        size = len(graph) + sum(map(len, heads.values())) + sum(inside.values())

        def model() -> Iterator[wire.Buffer]:
            yield from (self._model_header(), wire.header(_GRAPH, size), graph)
            for key, head in heads.items():
                yield head
                if key in inside:
                    yield from elements(self._constants[key].known)

        def data() -> Iterator[wire.Buffer]:
            end = 0
            for key, offset in external.items():
                yield bytes(offset - end)
                yield from elements(self._constants[key].known)
                end = offset + sizes[key]

        return Files(model(), {data_name: data()} if external else {})

    def _model_header(self) -> bytes:
        opsets = [{"domain": domain, "version": version} for domain, version in self._domains.items()]
        producer = {"producer_name": "graphxform", "producer_version": graphxform.__version__}
        model = message_class("ModelProto")(ir_version=_IR_VERSIONS[self._domains[""]], opset_import=opsets, **producer)
        return bytes(model.SerializeToString())

    def _header(self, name: str, constant: Expr) -> Any:
        tensor = message_class("TensorProto")(name=name, data_type=ELEMENT_TYPES[constant.dtype], dims=constant.shape)
        if constant.dtype == DType.string:
            tensor.string_data.extend(np.asarray(constant.known).flat)
        return tensor

    def _write_graph(self, graph: Any, body: Body, name: str, optional: Collection[Expr] = ()) -> None:
        graph.name, is_main = name, graph is self._graph
        local: dict[object, str] = {}
        for each in body.inputs:
            self._describe(graph.input.add(), each, is_optional=each in optional, names_dims=is_main)
        for operation in filter(self._live.__contains__, body.operations):
            self._write_node(graph, operation, local)
            if operation.domain:  # whose types nothing could infer
                for each in set(operation.outputs).difference(body.outputs):
                    self._describe(graph.value_info.add(), each)
        for each in body.outputs:
            self._describe(graph.output.add(), each, is_optional=each in optional, names_dims=is_main)

    def _write_node(self, graph: Any, operation: Operation, local: dict[object, str]) -> None:
        node = graph.node.add(op_type=operation.op)
        node.input.extend(["" if each is None else self._read(each, graph, local) for each in operation.inputs])
        node.output.extend([self._name_of(each) for each in operation.outputs])
        node.name = node.output[0]
        if operation.domain:
            node.domain, self._domains[operation.domain] = operation.domain, _DOMAIN_VERSIONS.get(operation.domain, 1)
        for name, value in operation.attrs.items():
            attribute = node.attribute.add(name=name)
            if isinstance(value, Body):
                attribute.type = _GRAPH_ATTRIBUTE
                if self._depth == _MAX_NESTING:
                    cause = f"ONNX cannot nest loops and conditionals more than {_MAX_NESTING} deep"
                    raise SaveError(f"{operation.scope!r}: {cause}; --pin a predicate, or write a .tflite file")
                self._depth += 1
                self._write_graph(attribute.g, value, f"{node.name}/{name}")
                self._depth -= 1
            else:
                _set_attribute(attribute, value)

    def _describe(self, info: Any, tensor: Expr, *, is_optional: bool = False, names_dims: bool = False) -> None:
        info.name = self._name_of(tensor)
        type = info.type.optional_type.elem_type.tensor_type if is_optional else info.type.tensor_type
        type.elem_type = ELEMENT_TYPES[tensor.dtype]
        if tensor.shape is None:
            return
        type.shape.SetInParent()
        for size in tensor.shape:
            dim = type.shape.dim.add()
            if isinstance(size, int):
                dim.dim_value = size
            elif names_dims and size:
                made_up = f"dim.{len(self._dim_names)}"  # which is no identifier, as a user's name is
                dim.dim_param = size if is_given_name(size) else self._dim_names.setdefault(size, made_up)

    def _read(self, tensor: Expr, graph: Any, local: dict[object, str]) -> str:
        """The name of an input. Each graph has small constants of its own, since shape inference sees no others."""
        if not tensor.load or tensor.dtype == DType.string or byte_count(tensor) > SMALL_BYTES:
            return self._name_of(tensor)
        key = tensor.dtype, tuple(tensor.shape or ()), tensor.load().tobytes()
        if key not in local:
            local[key] = self._unique(tensor.label or "const")
            graph.initializer.append(self._header(local[key], tensor))
            graph.initializer[-1].raw_data = key[-1]
        return local[key]

    def _name_of(self, tensor: Expr) -> str:
        if tensor not in self._names:
            if producer := tensor.producer:
                stem = f"{producer.scope}/{producer.op}"
            else:
                stem = "const" if tensor.load else "state"
            self._names[tensor] = self._unique(tensor.label or stem)
            if tensor.load:
                self._constants[self._names[tensor]] = tensor
        return self._names[tensor]

    def _unique(self, stem: str) -> str:
        name = self._maker.make(stem, self._taken)
        self._taken.add(name)
        return name


def _live_operations(outputs: Sequence[Expr]) -> set[Operation]:
    def producers(tensors: Iterable[Expr | None]) -> list[Operation]:
        return [each.producer for each in tensors if each and each.producer]

    def needed(operation: Operation) -> list[Operation]:
        return producers([*operation.inputs, *(each for body in operation.bodies for each in body.outputs)])

    return closure(producers(outputs), needed)


def _framed(tensor: Any, size: int | None) -> bytes:
    """All of an initializer's field that comes before its `size` bytes of data, if it has any."""
    head = tensor.SerializeToString() + (b"" if size is None else wire.header(_RAW_DATA, size))
    return bytes(wire.header(_INITIALIZER, len(head) + (size or 0)) + head)


def _set_attribute(attribute: Any, value: Any) -> None:
    if isinstance(value, list | tuple | range):
        if any(isinstance(each, str | bytes) for each in value):
            attribute.type = _STRINGS
            attribute.strings.extend(each.encode() if isinstance(each, str) else each for each in value)
        elif any(isinstance(each, float) for each in value):
            attribute.type, attribute.floats[:] = _FLOATS, value
        else:
            attribute.type, attribute.ints[:] = _INTS, list(map(int, value))
    elif isinstance(value, str | bytes):
        attribute.type, attribute.s = _STRING, value.encode() if isinstance(value, str) else value
    elif isinstance(value, float):
        attribute.type, attribute.f = _FLOAT, value
    else:
        attribute.type, attribute.i = _INT, int(value)
