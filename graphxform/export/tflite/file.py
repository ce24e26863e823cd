"""From subgraphs to the bytes of a file. Weights follow the flatbuffer, and are decoded one at a time."""

import hashlib
import struct
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

import graphxform
from graphxform.dialect.dtypes import DType
from graphxform.distinct import refined_keys
from graphxform.export.expressions import Expr, Operation
from graphxform.export.streaming import SMALL_BYTES, aligned, byte_count, elements
from graphxform.export.tflite.builtins import OPTIONS, TENSOR_TYPES, version_of
from graphxform.export.tflite.subgraphs import Subgraph
from graphxform.export.tflite.tables import ALIGNMENT, Beyond, Tables, number_of
from graphxform.ir.names import NameMaker
from graphxform.wire import Buffer

MAX_BYTES = 2**31 - 1  # of a flatbuffer
_LAST_OLD_CODE = 127  # the first runtimes read the code of an op from a byte
_SCHEMA_VERSION = 3
_SAMPLE = 16  # elements, which tell most weights apart
_OVERREAD = 64  # XNNPACK's kernels may read a little past a tensor's end
_OUTSIDE = b"outside flatbuffers"  # the metadata which says that weights lie after the flatbuffer


class Signature(NamedTuple):
    """A subgraph that callers can run, with the keys of its inputs and outputs."""

    name: str
    subgraph: Subgraph
    inputs: Sequence[str]
    outputs: Sequence[str]


def model_bytes(signatures: Sequence[Signature]) -> Iterator[Buffer]:
    """The file for some signatures, of which the first is what a caller runs who names none."""
    model = _Model(signatures)
    head = model.flatbuffer(None)
    if len(head) + model.tail_bytes > MAX_BYTES:
        head = model.flatbuffer(len(model.flatbuffer(MAX_BYTES)))

    def chunks() -> Iterator[Buffer]:
        yield head
        end = 0
        for weights, start in model.starts.items():
            size = byte_count(weights)
            yield bytes(start - 4 - end) + struct.pack("<I", size % 2**32)
            yield from elements(weights.known)
            end = start + size
        yield bytes(model.tail_bytes - end)

    return chunks()


class _Model:
    """The subgraphs of a model, and where the elements of its constants go."""

    def __init__(self, signatures: Sequence[Signature]) -> None:
        self._signatures, self._subgraphs = signatures, [each.subgraph for each in signatures]
        self._numbers = {subgraph: number for number, subgraph in enumerate(self._subgraphs)}
        for subgraph in self._subgraphs:
            for called in (each for op in subgraph.operations for each in op.attrs.values()):
                if isinstance(called, Subgraph) and called not in self._numbers:
                    self._numbers[called] = len(self._subgraphs)
                    self._subgraphs.append(called)
        constants = dict.fromkeys(each for subgraph in self._subgraphs for each in subgraph.tensors if each.load)
        self._contents = _shared_contents(list(constants), by_name=len(signatures) == 1)
        self._names = _unique_names(self._subgraphs)
        self.starts: dict[Expr, int] = {}  # of the weights, from the end of the flatbuffer
        end = 0
        for weights in dict.fromkeys(each for each in self._contents.values() if isinstance(each, Expr)):
            self.starts[weights] = start = aligned(end + 4, ALIGNMENT)  # after its length
            end = start + byte_count(weights)
        self.tail_bytes = end + _OVERREAD if end else 0

    def flatbuffer(self, own_bytes: int | None) -> bytes:
        """All but the weights. If it is told its own length, it finds those by their place in the file."""
        tables, codes = Tables(), dict[tuple[str, int, str], int]()
        buffers = {b"": 0} | dict.fromkeys(self._contents.values(), 0)
        if own_bytes:
            buffers[_OUTSIDE] = 0
        numbers = {contents: number for number, contents in enumerate(buffers)}
        stored = [self._buffer(tables, contents, own_bytes) for contents in buffers]
        subgraphs = [self._subgraph(tables, subgraph, numbers, codes) for subgraph in self._subgraphs]
        metadata = [tables.table("Metadata", name="buffer_location", buffer=numbers[_OUTSIDE])] if own_bytes else []
        model = tables.table(
            "Model",
            version=_SCHEMA_VERSION,
            operator_codes=tables.vector([_code(tables, *each) for each in codes]),
            subgraphs=tables.vector(subgraphs),
            description=f"graphxform {graphxform.__version__}",
            buffers=tables.vector(stored),
            metadata=tables.vector(metadata),
            signature_defs=tables.vector([self._signature(tables, each) for each in self._signatures]),
        )
        return tables.finish(model)

    def _buffer(self, tables: Tables, contents: Expr | bytes, own_bytes: int | None) -> int:
        if isinstance(contents, bytes):
            return tables.table("Buffer", data=tables.aligned(contents) if contents else None)
        if own_bytes:
            return tables.table("Buffer", offset=own_bytes + self.starts[contents], size=byte_count(contents))
        return tables.table("Buffer", data=Beyond(self.starts[contents] - 4))

    def _subgraph(
        self, tables: Tables, subgraph: Subgraph, buffers: Mapping[Any, int], codes: dict[tuple[str, int, str], int]
    ) -> int:
        places, names, options = subgraph.tensors, self._names[subgraph], dict[Hashable, int]()
        tensors = [_tensor(tables, each, names[each], buffers[self._contents.get(each, b"")]) for each in places]
        operators = []
        for operation in subgraph.operations:
            code = ("CUSTOM", 1, operation.op) if operation.domain else (operation.op, version_of(operation), "")
            operator = tables.table(
                "Operator",
                opcode_index=codes.setdefault(code, len(codes)),
                inputs=tuple(places[each] if each else -1 for each in operation.inputs),
                outputs=tuple(places[each] for each in operation.outputs),
                **self._options(tables, operation, options),
            )
            operators.append(operator)
        return tables.table(
            "SubGraph",
            tensors=tables.vector(tensors),
            inputs=tuple(places[each] for each in subgraph.inputs),
            outputs=tuple(places[each] for each in subgraph.outputs),
            operators=tables.vector(operators),
            name=subgraph.name,
        )

    def _options(self, tables: Tables, operation: Operation, known: dict[Hashable, int]) -> dict[str, Any]:
        if operation.domain:
            from flatbuffers import flexbuffers

            return {"custom_options": np.frombuffer(flexbuffers.Dumps(dict(operation.attrs)), np.uint8)}
        if not (table := OPTIONS.get(operation.op)):
            return {}
        if (key := (table, *operation.attrs.items())) not in known:
            known[key] = tables.table(table, **{name: self._numbers.get(x, x) for name, x in operation.attrs.items()})
        return {"builtin_options_type": table, "builtin_options": known[key]}

    def _signature(self, tables: Tables, signature: Signature) -> int:
        subgraph = signature.subgraph

        def ends(keys: Sequence[str], tensors: Sequence[Expr]) -> int:
            pairs = zip(keys, map(subgraph.tensors.get, tensors), strict=True)
            return tables.vector([tables.table("TensorMap", name=key, tensor_index=place) for key, place in pairs])

        return tables.table(
            "SignatureDef",
            inputs=ends(signature.inputs, subgraph.inputs),
            outputs=ends(signature.outputs, subgraph.outputs),
            signature_key=signature.name,
            subgraph_index=self._numbers[subgraph],
        )


def _code(tables: Tables, op: str, version: int, custom: str) -> int:
    old = min(number_of("BuiltinOperator", op), _LAST_OLD_CODE)
    fields = {"deprecated_builtin_code": old, "builtin_code": op, "custom_code": custom or None}
    return tables.table("OperatorCode", version=version, **fields)


def _tensor(tables: Tables, tensor: Expr, name: str, buffer: int) -> int:
    """An open size is 1 until the caller resizes the inputs."""
    sizes, quantization = [tensor.size(axis) for axis in range(len(tensor.shape or ()))], None
    if given := tensor.quantization:
        levels = {"scale": given.scale.astype(np.float32).ravel(), "zero_point": given.zero.astype(np.int64).ravel()}
        quantization = tables.table("QuantizationParameters", quantized_dimension=given.axis, **levels)
    return tables.table(
        "Tensor",
        shape=tuple(1 if size is None else size for size in sizes),
        shape_signature=tuple(-1 if size is None else size for size in sizes) if None in sizes else None,
        has_rank=tensor.shape is not None,
        type=TENSOR_TYPES[tensor.dtype],
        buffer=buffer,
        name=name,
        quantization=quantization,
    )


def _unique_names(subgraphs: Sequence[Subgraph]) -> dict[Subgraph, dict[Expr, str]]:
    """LiteRT's quantizer needs a name of its own for each tensor. The inputs and outputs choose first."""
    names: dict[Subgraph, dict[Expr, str]] = {subgraph: {} for subgraph in subgraphs}
    ends = [(subgraph, tensor, name) for subgraph in subgraphs for tensor, name in subgraph.names.items()]
    inner = [
        (subgraph, tensor, tensor.label or (tensor.producer.scope if tensor.producer else ""))
        for subgraph in subgraphs
        for tensor in subgraph.tensors
        if tensor not in subgraph.names
    ]
    taken, maker = {""}, NameMaker(";")
    for subgraph, tensor, stem in (*ends, *inner):
        names[subgraph][tensor] = name = maker.make(stem, taken)
        taken.add(name)
    return names


def _shared_contents(constants: Sequence[Expr], *, by_name: bool) -> dict[Expr, Expr | bytes]:
    """For each constant its bytes, or if it is large, the first that is equal. Going `by_name` saves reading most."""
    contents: dict[Expr, Expr | bytes] = {}
    namesakes = defaultdict[Hashable, list[Expr]](list)
    for constant in constants:
        if constant.dtype == DType.string:
            contents[constant] = _strings(list(np.asarray(constant.known).flat))
        elif byte_count(constant) <= SMALL_BYTES:
            contents[constant] = np.asarray(constant.known).tobytes()
        else:
            namesakes[constant.dtype, tuple(constant.shape or ()), constant.label if by_name else ""].append(constant)
    for group in namesakes.values():
        firsts: dict[Hashable, Expr] = {}
        contents |= {each: firsts.setdefault(key, each) for each, key in refined_keys(group, _sample, _digest).items()}
    return contents


def _sample(constant: Expr) -> bytes:
    return bytes(np.asarray(constant.known).flat[:_SAMPLE].tobytes())


def _digest(constant: Expr) -> bytes:
    digest = hashlib.sha256()
    for piece in elements(constant.known):
        digest.update(piece)
    return digest.digest()


def _strings(items: Sequence[bytes]) -> bytes:
    """Their number, where each starts and the last ends, and then their bytes."""
    bounds = accumulate(map(len, items), initial=4 * (len(items) + 2))
    return np.array([len(items), *bounds], "<i4").tobytes() + b"".join(items)
