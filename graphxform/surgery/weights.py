"""The constants and variables of a model, as arrays."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from graphxform import api
from graphxform.dialect.npz import storable
from graphxform.dialect.operation import Array
from graphxform.dialect.sources import VARIABLES
from graphxform.dialect.tensors import Tensor
from graphxform.errors import LoadError, TensorError
from graphxform.formats import serving
from graphxform.formats.arrays import save_arrays
from graphxform.formats.checkpoint import Checkpoint
from graphxform.formats.objects import ObjectGraph
from graphxform.freezing.restoring import find_restoring
from graphxform.gate.inputs import recording
from graphxform.ir.module import Module
from graphxform.pipeline.context import label


def read_weights(
    model: Any, *, checkpoint: api.StrPath | None = None, tags: str | Collection[str] | None = None
) -> dict[str, Array]:
    """The value of every variable and constant of a model, as `graphxform weights` saves it.

    A key is the name of a node, or `node@function`. Variables are read from `checkpoint`: by default, the model's own.
    """
    with api.bulk_work():
        module = api.as_module(model, tags)
        tensors = _variables(module, checkpoint) | _constants(module)
    arrays = {}
    for name, tensor in tensors.items():
        try:
            arrays[name] = storable(tensor.numpy())
        except TensorError as error:
            raise LoadError(f"cannot read the constant {name!r}: {error}") from None
    return arrays


def save_weights(model: str, target: Path, checkpoint: str | None, tags: Collection[str] | None) -> tuple[int, bool]:
    """Write the weights as an .npz file. Return how many it holds, and whether all the variables are left out."""
    with recording():
        module = api.load(model, tags=tags)
        arrays = read_weights(module, checkpoint=checkpoint)
        save_arrays(arrays, target)
    variables = {node.name for node in module.graph.with_ops(VARIABLES)}
    return len(arrays), bool(variables) and variables.isdisjoint(arrays)


def _constants(module: Module) -> dict[str, Tensor]:
    values = {label(node): node.attrs.raw.get("value") for node in module.nodes() if node.op == "Const"}
    return {name: t for name, value in values.items() if value for t in value.items("tensor") if not t.dtype.is_handle}


def _variables(module: Module, checkpoint: api.StrPath | None) -> dict[str, Tensor]:
    """Those that the model loads. A bare graph without a checkpoint has values for none."""
    location = serving.default_checkpoint(module) if checkpoint is None else Path(checkpoint)
    if location is None or not (variables := module.graph.with_ops(VARIABLES)):
        return {}
    restoring = find_restoring(module, serving.restore_op(module), None, ObjectGraph(module))
    weights, copies = Checkpoint(location), restoring.copies()
    saved = {node.name: restoring.of(node) for node in variables if restoring.covers(node) and node not in copies}
    return {name: weights.read(source.key, source.part) for name, source in saved.items()}
