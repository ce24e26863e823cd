"""replace-weights: new values for constants, from a file."""

import hashlib
from os.path import abspath, expanduser
from pathlib import Path

from graphxform import Context, Module, Node, Pass, PassError, PipelineError, Tensor, TensorType, option, register_pass
from graphxform.dialect.npz import plain, read_arrays
from graphxform.dialect.operation import Array
from graphxform.dialect.sources import VARIABLES
from graphxform.dialect.types import show_shape, show_type
from graphxform.errors import listing, suggestion
from graphxform.gate.inputs import open_input
from graphxform.pipeline.context import label


@register_pass
class ReplaceWeights(Pass, lossy=True):
    """Give constants the values in an .npz file, such as one that `graphxform weights` wrote.

        replace-weights(file=tuned.npz)

    A key is the name of a Const, or `node@function`. Nothing is changed unless each array has the shape and dtype of
    its constant; float32 stands for bfloat16. To give a variable a value, freeze the model in the same command.
    Freezing drops what only a saver or an optimizer reads, so those keys need `ignore_missing`.
    """

    file: str = option(help="The .npz file.")
    ignore_missing: bool = option(default=False, help="Pass over the keys that name no constant.")

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["file"] = abspath(expanduser(self.file))  # a worker may be in another folder
        try:
            with open_input(Path(self.file)) as stream:
                vars(self)["_digest"] = hashlib.file_digest(stream, "sha256").hexdigest()
        except OSError as error:
            raise PipelineError(f"cannot read {self.file!r}: {error.strerror}") from None

    def __repr__(self) -> str:
        return f"ReplaceWeights({vars(self)})"  # with the digest, so that a resumed batch notices new weights

    def run(self, module: Module, context: Context) -> None:
        constants = {label(node): node for node in module.nodes() if node.op == "Const" and "value" in node.attrs}
        arrays = {key.removesuffix(":0"): array for key, array in read_arrays(Path(self.file)).items()}
        if missing := [key for key in arrays if key not in constants]:
            if not self.ignore_missing or len(missing) == len(arrays):
                raise PassError(_why_missing(module, missing, list(constants)))
            context.note("these keys name no constant", *missing)
        tensors = {constants[key]: _new_value(constants[key], arrays[key]) for key in arrays if key in constants}
        for node, tensor in tensors.items():
            if tensor:
                node.attrs["value"] = tensor
                context.changed("constants replaced")


def _why_missing(module: Module, keys: list[str], constants: list[str]) -> str:
    if variables := [key for key in keys if (node := module.graph.get(key)) and node.op in VARIABLES]:
        advice = "add --freeze, and ignore_missing=true for those that freezing leaves as state"
        return f"only constants are replaced, and not variables such as {listing(variables)}; {advice}"
    advice = suggestion(keys[0], constants) or "."
    return f"there is no constant {listing(keys)}{advice} ignore_missing=true passes over such keys if any other fits"


def _new_value(constant: Node, array: Array) -> Tensor | None:
    """The array as the constant's tensor, or None if it holds that already."""
    old: Tensor = constant.attrs.raw["value"].value
    stored = plain(old.numpy())
    is_text = stored.dtype.kind in "SO" and array.dtype.kind in "SUO"
    if array.shape != stored.shape or not (is_text or array.dtype.name == stored.dtype.name):
        given = f"{array.dtype.name}{show_shape(array.shape)}"
        raise PassError(
            f"{label(constant)!r} is {show_type(TensorType(old.dtype, old.shape))}, but the file has {given}"
        )
    if not is_text:
        is_same = array.astype(stored.dtype).tobytes() == stored.tobytes()
    elif array.dtype.kind == "S":  # which cannot hold trailing NULs, and so does not take them away
        is_same = list(array.flat) == [item.rstrip(b"\0") for item in stored.flat]
    else:
        is_same = list(array.flat) == list(stored.flat)
    return None if is_same else Tensor.of(array, old.dtype)
