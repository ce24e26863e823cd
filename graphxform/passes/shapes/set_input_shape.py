"""set-input-shape: a new shape for an input."""

from collections.abc import Iterator, Sequence

from graphxform import (
    Context,
    Module,
    Node,
    Pass,
    PassError,
    Shape,
    TensorType,
    option,
    register_pass,
)
from graphxform.analysis.reach import upstream
from graphxform.dialect.dtypes import INDEX_DTYPES
from graphxform.dialect.literals import parse_shape
from graphxform.dialect.sources import ARGUMENTS, PLACEHOLDERS, SOURCES
from graphxform.dialect.types import Dim, show_shape
from graphxform.ir.closure import closure
from graphxform.ir.hints import check_shapes_on_saving, declare_shape, forget_own_shapes, forget_shapes_after
from graphxform.ir.value import Use
from graphxform.passes.cleanup.prune import Prune
from graphxform.passes.shapes.infer_shapes import refine_types
from graphxform.passes.shapes.signature_shapes import following, set_apart
from graphxform.passes.shapes.ties import QUERY, add_part, role_of
from graphxform.pipeline.preserved_names import without_keys
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.hints import absorb_hints

# The inputs through which ops are told a size, by their names in the ops' signatures.
_SIZE_ARGUMENTS = frozenset(
    """shape dims size sizes multiples end size_splits input_sizes input_shape output_shape dense_shape
    element_shape num_elements""".split()
)
_BUILDING_SIZES = frozenset({"Identity", "Pack", "ConcatV2", "Cast", "Enter", "ExpandDims"})


@register_pass
class SetInputShape(Pass, reshapes_inputs=True, names_input=True):
    """Fix, free or name the dimensions of an input, and refresh the shapes after it.

        set-input-shape(name=image, shape="batch,224,224,3")

    A shape may also be written `1x8x8x3`, `(1, 8, 8, 3)` or `[1,8,8,3]`; `""` is a scalar, and `"*"` any rank. A
    dimension is a number; `?`, `None` or `-1` for any size; or a name. Inputs that use one name promise the same size
    there. The name is saved in the file, where TensorFlow ignores it. An `_Arg` becomes a placeholder.

    Hints and a SavedModel's signatures get the new shapes. Constants and attributes do not, but the report points out
    those that seem to hold the old size; `set-batch-size` rewrites those that hold the batch. If a contradiction is
    left when the pipeline ends, the model is not written.
    """

    name: str = option(help="The placeholder, or its key in the signatures.")
    shape: str = option(help="Its dimensions, separated by commas.")

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_shape(self.shape)

    def run(self, module: Module, context: Context) -> None:
        for name in without_keys(module, [self.name]):
            if (node := module.graph.get(name)) and node.op in ARGUMENTS:
                _as_placeholder(node, context)
        if self._names_a_cut(module, context):
            context.delegate(Prune())  # which makes it a placeholder
        nodes = [module.graph[name] for name in without_keys(module, [self.name])]
        for node in nodes:
            if node.op not in PLACEHOLDERS or not node.outputs:
                raise PassError(f"{node.name!r} is not a placeholder: its op is {node.op}")
        new = parse_shape(self.shape)
        if module.exports.functions and any(node.attrs.get("shape") != new for node in nodes):
            set_apart(module, nodes)
        absorb_hints(module, context)
        with following(module, nodes):
            for node in nodes:
                self._reshape(node, new, context)

    def _names_a_cut(self, module: Module, context: Context) -> bool:
        """Whether the input is an inner tensor that is fed, by its own name or by that of its future placeholder."""
        for node in context.required_in(module.graph):
            if node.op not in PLACEHOLDERS and (ports := context.fed_ports(node)):
                names = [node.name, f"{node.name}:0", *(f"{node.name}_{port}" for port in ports)]
                if self.name in names:
                    return True
        return False

    def _reshape(self, node: Node, new: Shape | None, context: Context) -> None:
        module = context.module
        old = node.outputs[0].shape
        reshaped = "shape" not in node.attrs or node.attrs["shape"] != new or (new == () and old is None)
        if reshaped:
            declare_shape(node, new)
            context.changed("inputs reshaped")
            check_shapes_on_saving(module)
        forget_own_shapes(node)
        affected = forget_shapes_after(module, [node])
        if reshaped and (ties := [tie for tie in module.nodes() if tie in affected and _shares_query(tie)]):
            editor = Editor(context)
            for tie in ties:
                _give_own_query(tie, editor)
                context.changed("queries added")
        shapes = refine_types(module, context, trust_hints=True)
        for default in (shapes[value].type for value in node.inputs):
            if default.merge(TensorType(default.dtype, new)) is None:
                raise PassError(f"the default of {node.name!r} has the shape {show_shape(default.shape)}")
        for axis, size in _lost_sizes(old, new):
            if stale := _constants_holding(module, size, axis, affected, set(shapes.contradictions)):
                context.note(f"constants that may still hold the old size {size} of dimension {axis}", *stale)
            if stale := _attributes_holding(module, size, axis, affected):
                context.note(f"shape attributes that may still hold the old size {size} of dimension {axis}", *stale)


def _as_placeholder(argument: Node, context: Context) -> None:
    """TensorFlow's quantizer leaves a model's inputs as `_Arg` nodes, which have no shape to set."""
    if not argument.outputs or not (dtype := argument.outputs[0].dtype) or dtype.is_handle:
        return
    absorb_hints(context.module, context)
    editor, attrs = Editor(context), {"dtype": dtype, "shape": argument.outputs[0].shape}
    placeholder = editor.add(argument.graph, "Placeholder", name=f"{argument.name}_0", attrs=attrs)
    editor.replace(argument, placeholder.outputs, placeholder)
    context.replace_input(placeholder.name, {0: placeholder})
    context.changed("arguments made placeholders")


def _shares_query(node: Node) -> bool:
    """Whether a tie reads the shape of another value, which was proved equal for the old input."""
    if node.op != "Reshape" or role_of(node) is None or len(node.inputs) != 2:
        return False
    value, query = node.inputs
    return role_of(query.node) != QUERY or query.node.inputs != (value,)


def _give_own_query(tie: Node, editor: Editor) -> None:
    query = add_part(editor, tie.inputs[0].node, "Shape", tie.inputs[:1], "shape", QUERY)
    # Rewiring to another type would void the shapes after the tie, once the pass has inferred them.
    query.outputs[0].type = query.outputs[0].type.with_shape(tie.inputs[1].shape)
    editor.reroute([Use(tie, 1)], query.outputs[0])
    forget_own_shapes(query)


def _lost_sizes(old: Shape | None, new: Shape | None) -> Iterator[tuple[int, int]]:
    for axis, size in enumerate(old or ()):
        if isinstance(size, int) and (new is None or new[axis : axis + 1] != (size,)):
            yield axis, size


def _constants_holding(module: Module, size: int, axis: int, affected: set[Node], clashing: set[Node]) -> list[Node]:
    """Integers that give a size to a node on the input's path, and tensors of that size where shapes now clash."""
    as_size = closure(
        (source for node in upstream(affected) for source in _size_sources(node)),
        lambda node: [value.node for value in node.inputs] if node.op in _BUILDING_SIZES else [],
    )
    as_data = closure(
        (value.node for node in clashing for value in node.inputs),
        lambda node: [value.node for value in node.inputs] if node.op in ("Identity", "Enter") else [],
    )
    return [
        node
        for node in module.nodes()
        if node.op == "Const" and node.outputs
        if (node in as_size and _holds(node, size, axis)) or (node in as_data and size in (node.outputs[0].shape or ()))
    ]


def _attributes_holding(module: Module, size: int, axis: int, affected: set[Node]) -> list[Node]:
    """Nodes on the input's path that state a shape with that size. Variables and other inputs have their own."""
    on_path = upstream(affected)
    return [
        node
        for node in module.nodes()
        if node in affected or (node in on_path and node.op not in SOURCES)
        if any(attr.kind == "shape" and _lists(attr.value or (), size, axis) for attr in node.attrs.raw.values())
    ]


def _size_sources(node: Node) -> list[Node]:
    signature = node.signature
    if signature is None or any(argument.length_attr for argument in signature.inputs):
        return []
    return [
        value.node for arg, value in zip(signature.inputs, node.inputs, strict=False) if arg.name in _SIZE_ARGUMENTS
    ]


def _holds(constant: Node, size: int, axis: int) -> bool:
    type = constant.outputs[0].type
    if type.dtype not in INDEX_DTYPES or not type.is_static or (type.rank or 0) > 1:
        return False
    numbers = constant.attrs["value"].ravel().tolist()
    return _lists(numbers, size, axis if type.rank else 0)


def _lists(dims: Sequence[Dim], size: int, axis: int) -> bool:
    # A 1 is everywhere in shapes, so it counts only in the place of the dimension that changed.
    return size in (dims[axis : axis + 1] if size == 1 else dims)
