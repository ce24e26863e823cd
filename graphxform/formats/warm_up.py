"""Whether the requests that TensorFlow Serving replays on loading a model still fit its signatures.

One that fails keeps the model from loading. They are not read: they stay if every request that was valid still is.
"""

from pathlib import Path
from typing import Any, NamedTuple

from graphxform.dialect.dtypes import DType
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.dialect.types import TensorType, shape_from_proto
from graphxform.formats.references import tensor_names
from graphxform.formats.specs import restate_shapes
from graphxform.ir.module import Module

WARM_UP = Path("assets.extra", "tf_serving_warmup_requests")
SET_ASIDE = WARM_UP.with_suffix(".old")  # what the file becomes when a model is converted in place


class Input(NamedTuple):
    """The tensors that a key feeds, and the types that the signature and their nodes declare."""

    tensors: list[str]
    types: list[TensorType]


class Contract(NamedTuple):
    """What a request may rely on in a signature."""

    inputs: dict[str, Input]
    outputs: dict[str, DType]


Contracts = dict[str, Contract]  # by the name of the signature


def read_contracts(module: Module) -> Contracts:
    """The signatures of a MetaGraph as they are now."""
    meta = module._meta_graph.rest
    restate_shapes(meta, module.exports)
    return {
        name: Contract(
            {key: _input(module, info) for key, info in sorted(signature.inputs.items())},
            {key: DType(info.dtype).base for key, info in sorted(signature.outputs.items())},
        )
        for name, signature in sorted(meta.signature_def.items())
        if not name.startswith("__")
    }


def breaking_change(before: Contracts, after: Contracts) -> str | None:
    """The first change that could make a valid request fail."""
    for name, old in before.items():
        if name not in after:
            return f"the signature {name!r} is gone"
        new = after[name]
        if new.inputs.keys() != old.inputs.keys():
            return f"the signature {name!r} has other inputs"
        for key in old.inputs:
            if not _takes_all(new.inputs[key], old.inputs[key]):
                return f"the input {key!r} of the signature {name!r} has changed"
        if not old.outputs.items() <= new.outputs.items():
            return f"the signature {name!r} has other outputs"
    return None


def _input(module: Module, info: Any) -> Input:
    names = list(tensor_names(info))
    stated = shape_from_proto(info.tensor_shape) if info.HasField("tensor_shape") else None
    types = [TensorType(DType(info.dtype).base, stated)]
    for node in map(module.graph.get, names):
        if node and node.op in PLACEHOLDERS:
            types += node.declared_types() or ()
    return Input(names, [type.anonymous() for type in types])


def _takes_all(new: Input, old: Input) -> bool:
    """Whether an input feeds the same tensors as before, and asks no more of them."""
    if new.tensors != old.tensors:
        return False
    return all(now.merge(was) == was for now, was in zip(new.types, old.types, strict=False))
