"""strip-unused-nodes: `prune`, with options for the dtypes and shapes of the new placeholders."""

from graphxform import (
    Context,
    DType,
    EditError,
    Module,
    Node,
    Pass,
    PassError,
    PipelineError,
    Value,
    option,
    register_pass,
)
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.passes.cleanup.prune import Prune
from graphxform.passes.cleanup.remove_unused_functions import RemoveUnusedFunctions
from graphxform.passes.shapes.set_input_shape import SetInputShape
from graphxform.pipeline.options import Phrase
from graphxform.rewriting.editor import Editor


@register_pass
class StripUnusedNodes(Pass):
    """Run `prune` and `remove-unused-functions`, and give the new placeholders the shapes that you choose.

        strip-unused-nodes(type=float, shape="1,299,299,3")
        strip-unused-nodes(name=image, shape_for_name="-1,224,224,3", name=ids, shape_for_name="8")

    Shapes are written as for `set-input-shape`. What you do not give comes from the graph. A dtype is needed only
    after an unknown op, and must not contradict the graph. An existing Placeholder stays as it is, but a
    PlaceholderWithDefault that is named as an input loses its default.
    """

    type: str | None = option(default=None, help="The dtype of the new placeholders.")
    shape: str | None = option(default=None, help="Their dimensions, separated by commas.")
    name: tuple[str, ...] = option(default=(), help="Inputs that have a dtype or shape of their own.")
    type_for_name: tuple[str, ...] = option(default=(), help="A dtype for each name.")
    shape_for_name: tuple[Phrase, ...] = option(default=(), help="A shape for each name.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(given and len(given) != len(self.name) for given in (self.type_for_name, self.shape_for_name)):
            raise PipelineError("give 'type_for_name' and 'shape_for_name' once for each 'name', or not at all")
        for shape in filter(None, (self.shape, *self.shape_for_name)):
            SetInputShape(name="", shape=shape)  # which checks it
        try:
            for dtype in filter(None, (self.type, *self.type_for_name)):
                DType.of(dtype)
        except EditError as error:
            raise PipelineError(str(error)) from None

    def run(self, module: Module, context: Context) -> None:
        graph, reshaped = module.graph, {}
        for value, (dtype, shape) in self._wishes(module, context).items():
            if value.node.op in ("Placeholder", "PlaceholderV2"):
                if shape is not None:
                    context.skipped(value.node, "it is a placeholder already; `set-input-shape` changes its shape")
                continue
            if dtype:
                _state_dtype(value, DType.of(dtype))
            if shape is not None:
                reshaped[value.node.name, value.port] = shape
        editor = Editor(context)
        for node in graph.find("PlaceholderWithDefault"):
            if context.fed_ports(node) and not context.keeps_dtypes(node):  # a signature may count on the default
                _drop_default(node, editor)
        Prune().run(module, context)
        RemoveUnusedFunctions().run(module, context)
        for (name, port), shape in reshaped.items():
            node = graph[name]
            placeholder = node.inputs[port].node if node.op == "IdentityN" else node
            if placeholder.op in PLACEHOLDERS:
                SetInputShape(name=placeholder.name, shape=shape).run(module, context)

    def _wishes(self, module: Module, context: Context) -> dict[Value, tuple[str | None, str | None]]:
        """The dtype and shape that are asked for each input."""
        fed = [node.output(port) for node in module.graph for port in context.fed_ports(node)]
        wishes = dict.fromkeys(fed, (self.type, self.shape))
        for index, name in enumerate(self.name):
            value = module.graph.value(name)
            if value not in wishes and value.node.op not in PLACEHOLDERS:
                raise PassError(f"{name!r} is not among the inputs")
            wishes[value] = (
                self.type_for_name[index] if self.type_for_name else self.type,
                self.shape_for_name[index] if self.shape_for_name else self.shape,
            )
        return wishes


def _state_dtype(value: Value, dtype: DType) -> None:
    if not value.dtype:
        value.type = value.type.with_dtype(dtype)
    elif value.dtype.base != dtype:
        raise PassError(f"{value.name!r} is {value.dtype.base}, not {dtype}; leave the type out to take the graph's")


def _drop_default(node: Node, editor: Editor) -> None:
    attrs = {"dtype": node.attrs["dtype"], "shape": node.attrs["shape"]}
    editor.substitute(node, editor.add(node.graph, "Placeholder", attrs=attrs))
    editor.context.changed("defaults removed")
