"""pin-input: a constant in the place of an input."""

from contextlib import suppress

import numpy as np

from graphxform import Context, Error, Module, Pass, PassError, Tensor, TensorType, option, register_pass
from graphxform.dialect.literals import parse_elements
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.pipeline.preserved_names import resolve_key
from graphxform.rewriting.editor import Editor


@register_pass
class PinInput(Pass, pins_input=True, names_input=True):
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
            editor = Editor(context)
            constant = editor.constant(node, tensor, after=node.control_inputs)
            editor.replace(node, [constant], constant.node)
            context.changed("inputs pinned")
        elif not np.array_equal(node.attrs["value"], tensor.numpy()):
            raise PassError(f"{node.name!r} is a constant already, with another value")
        context.replace_input(node.name, {})


def _tensor(text: str, type: TensorType, name: str) -> Tensor:
    elements = parse_elements(text, type)
    if elements is not None and (not elements.shape or type.merge(TensorType(type.dtype, elements.shape))):
        with suppress(Error, ValueError):
            return Tensor.of_type(Tensor.of(elements, type.dtype), type)
    raise PassError(f"{text!r} is not a value for {name!r}, which is a {type.anonymous()}")
