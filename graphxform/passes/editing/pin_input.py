"""pin-input: a constant in the place of an input."""

import ast
from typing import Any

import ml_dtypes
import numpy as np

from graphxform import Context, DType, Error, Module, Pass, PassError, Tensor, TensorType, option, register_pass
from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.pipeline.interface import resolve_key
from graphxform.rewriting.editor import Editor, add_beside

_TRUTHS = {"true": True, "false": False, "1": True, "0": False}


@register_pass
class PinInput(Pass):
    """Make a placeholder a constant of the same name, so that later passes can fold what depends on it.

        pin-input(name=is_training, value=false) deploy

    The value is read as the placeholder's dtype: `true`, `3`, `0.5`, any text for a string, or nested lists such
    as `"[[1, 2], [3, 4]]"`. One element fills a static shape. From here on the name is no input, and `prune`
    removes it once nothing reads it.

    A value that does not fit the dtype or the shape is an error, and so is an input that a MetaGraph feeds.
    """

    name: str = option(help="The placeholder.")
    value: str = option(help="Its value from now on.")

    def run(self, module: Module, context: Context) -> None:
        graph, exports = module.graph, module.exports
        node = graph[resolve_key(module, self.name)]
        declared = node.declared_types()
        if node.op not in (*PLACEHOLDERS, "Const") or not declared:
            raise PassError(f"{node.name!r} is not a placeholder: its op is {node.op}")
        for name, place in (*exports.inputs.items(), *exports.looked_up.items()):
            if graph.get(name) is node:
                raise PassError(f"{node.name!r} cannot become a constant: {place} relies on it")
        tensor = _tensor(self.value, declared[0], node.name)
        if node.op != "Const":
            constant = add_beside(node, "Const", attrs={"value": tensor}, after=node.control_inputs)
            Editor(context).replace(node, constant.outputs, constant)
            context.changed("inputs pinned")
        elif not np.array_equal(node.attrs["value"], tensor.numpy()):
            raise PassError(f"{node.name!r} is a constant already, with another value")
        context.replace_input(node.name, {})


def _tensor(text: str, type: TensorType, name: str) -> Tensor:
    try:
        elements = _elements(_literal(text, type), type.dtype)
        tensor = Tensor.of(np.array(elements, numpy_dtype(type.dtype)), type.dtype)
        if tensor.shape and not type.merge(TensorType(type.dtype, tensor.shape)):
            raise ValueError
        return Tensor.of_type(tensor, type)
    except (Error, ValueError, TypeError, SyntaxError, OverflowError, KeyError):
        raise PassError(f"{text!r} is not a value for {name!r}, which is a {type.anonymous()}") from None


def _literal(text: str, type: TensorType) -> Any:
    """The text of one element, or nested lists of such texts."""
    if not text.lstrip().startswith("[") or (type.dtype == DType.string and type.rank == 0):
        return text
    return _texts(ast.parse(text.strip(), mode="eval").body)


def _texts(item: ast.expr) -> Any:
    if isinstance(item, ast.List):
        return [_texts(inner) for inner in item.elts]
    return item.value if isinstance(item, ast.Constant) and isinstance(item.value, str) else ast.unparse(item)


def _elements(literal: Any, dtype: DType) -> Any:
    if isinstance(literal, list):
        return [_elements(item, dtype) for item in literal]
    if dtype == DType.string:
        return literal.encode()
    if dtype == DType.bool_:
        return _TRUTHS[literal.strip().lower()]
    element = numpy_dtype(dtype)
    if "int" in dtype.name:
        bounds = ml_dtypes.iinfo(element)  # type: ignore[no-untyped-call]
        if not bounds.min <= int(literal) <= bounds.max:  # numpy 1 would wrap it round
            raise OverflowError
        return int(literal)
    return complex(literal) if element.kind == "c" else float(literal)
