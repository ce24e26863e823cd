"""Choosing the inputs that hold examples, and the dimension in which each does."""

from collections.abc import Mapping, Sequence

from graphxform import Context, Node, PassError, Shape, Value
from graphxform.analysis.composites import composite_parts
from graphxform.analysis.value_flow import ValueFlow
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.dialect.traits import IDENTITIES, READS_ONLY_SHAPE
from graphxform.ir.closure import closure

Axes = Mapping[Node, int]  # for each input that holds examples, where


def guess_inputs(placeholders: Sequence[Node], context: Context) -> tuple[Axes, int | None]:
    """The inputs that hold examples, and how many they hold if that is fixed."""
    ranked = [node for node in placeholders if node.outputs[0].shape]
    unranked = [node for node in placeholders if node.outputs[0].shape is None]
    axes = _axes(ranked, context)
    plain = (node for node in ranked if not axes[node])
    main = max(plain, key=lambda node: (len(node.outputs[0].shape or ()), size_at(node, 0) or 0), default=None)
    if unranked and (main is None or len(main.outputs[0].shape or ()) == 1):
        context.note(
            "inputs of unknown rank, whose batch was neither set nor checked; give them an --input-shape", *unranked
        )
        return {}, None
    if main is None:
        raise PassError("the graph has no input with a dimension that could be the batch")
    inputs = {node: axis for node, axis in axes.items() if size_at(node, axis) in (None, size_at(main, 0))}
    if others := [node for node in ranked if node not in inputs]:
        context.note("inputs that are taken to hold no examples; `inputs` can say otherwise", *others)
    return inputs, size_at(main, 0)


def check_inputs(inputs: Sequence[Node], context: Context) -> tuple[Axes, int | None]:
    """Likewise, for the inputs that the user has named."""
    for node in inputs:
        if node.op not in PLACEHOLDERS or not node.outputs:
            raise PassError(f"{node.name!r} is not a placeholder: its op is {node.op}")
        if not node.outputs[0].shape:
            raise PassError(f"{node.name!r} is not known to have a first dimension; set-input-shape gives it one")
    axes = _axes(inputs, context)
    sizes = {size: node.name for node, axis in axes.items() if (size := size_at(node, axis))}
    if len(sizes) > 1:
        raise PassError(
            "the inputs hold different numbers of examples: "
            + ", ".join(f"{size} in {name!r}" for size, name in sizes.items())
        )
    return axes, next(iter(sizes), None)


def refuse_composites(inputs: Axes, placeholders: Sequence[Node], context: Context) -> None:
    """Raise for a part of a ragged or sparse tensor, whose length is not the number of examples."""
    parts = composite_parts({node.name: node.outputs[0] for node in placeholders}, context.analyses.value_flow)
    for node in inputs:
        if part := parts.get(node.name):
            raise PassError(
                f"{node.name!r} holds the {part}, so its length is not the batch size; "
                "give each part its own length with --input-shape"
            )


def size_at(node: Node, axis: int) -> int | None:
    """One dimension of an input, if it is fixed."""
    size = (node.outputs[0].shape or [None])[axis]
    return size if isinstance(size, int) else None


def with_batch(inputs: Axes, size: int | None) -> dict[Node, Shape]:
    """The shapes of inputs for a batch size. Dimensions keep the names that they were given."""
    shapes = {}
    for node, axis in inputs.items():
        dims = list(node.attrs.get("shape") or node.outputs[0].shape or [None])
        if not (size is None and isinstance(dims[axis], str)):
            dims[axis] = size
        shapes[node] = Shape(dims)
    return shapes


def _axes(inputs: Sequence[Node], context: Context) -> dict[Node, int]:
    """The batch is second in a stack, such as of keys and values or of the states of layers, beside a plain input."""
    stacks = [node for node in inputs if _is_stack(node.outputs[0], context.analyses.value_flow)]
    sizes = {size_at(node, 0) for node in inputs if node not in stacks}
    return {node: int(node in stacks and size_at(node, 1) in sizes) for node in inputs}


def _is_stack(value: Value, flow: ValueFlow) -> bool:
    """Whether a tensor is only ever taken apart along its first dimension."""
    shape = value.shape or ()
    if len(shape) < 3 or not isinstance(shape[0], int) or (shape[0] == 1 and not isinstance(shape[1], int)):
        return False

    def copies(each: Value) -> list[Value]:
        passed = [use.node.outputs[0] for use in each.uses if use.node.op in IDENTITIES and len(use.node.outputs) == 1]
        return passed + [copy for use in each.uses for copy in flow.successors(use)]

    uses = (use for each in closure([value], copies) for use in each.uses if not flow.successors(use))
    readers = [use.node for use in uses if use.node.op not in IDENTITIES | READS_ONLY_SHAPE]
    return bool(readers) and all(_takes_first_apart(node, len(shape)) for node in readers)


def _takes_first_apart(node: Node, rank: int) -> bool:
    if node.op == "StridedSlice":
        return bool(node.attrs["shrink_axis_mask"] & 1)
    return node.op == "Unpack" and node.attrs["axis"] in (0, -rank)
