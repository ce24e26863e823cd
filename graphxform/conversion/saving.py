"""`gx.save`, for TensorFlow's formats and the others."""

from pathlib import Path
from typing import Any

from graphxform import api
from graphxform.conversion.writers import writer_for
from graphxform.ir.module import Module


def save(
    module: Module,
    path: api.StrPath,
    *,
    text: bool | None = None,
    allow_invalid: bool = False,
    opset: int | None = None,
) -> None:
    """Write a module in the container that it came in, whole or not at all. A SavedModel is a folder.

    Unless `text` says which, `.pb` is binary, `.pbtxt` is text, and any other name has the form that
    the module was read from. A fault that the source did not have needs `allow_invalid`.
    A name that ends in `.onnx` gets what `convert` would write there, at an `opset`; the module is not changed.
    """
    if writer_for(Path(path)) is None and opset is None:
        api.save(module, path, text=text, allow_invalid=allow_invalid)
        return
    from graphxform.conversion.convert import export_module
    from graphxform.conversion.options import ConvertOptions

    ends: dict[str, Any] = {"inputs": module.inputs, "outputs": module.outputs}
    export_module(
        module, Path(path), ConvertOptions.of(destination=path, allow_invalid=allow_invalid, opset=opset, **ends)
    )
