"""set-batch-size: another number of examples at a time."""

from graphxform import Context, Module, Node, Pass, PassError, PipelineError, Shape, option, register_pass
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.ir.hints import assuming_shapes, forget_own_shapes, forget_shapes_after
from graphxform.passes.shapes.batch_size.batch_info import Batched, Grow
from graphxform.passes.shapes.batch_size.editing import Rebatcher
from graphxform.passes.shapes.batch_size.trace import Trace
from graphxform.passes.shapes.batch_size.verdicts import Verdicts, failure
from graphxform.passes.shapes.infer_shapes import refine_types
from graphxform.passes.shapes.signature_shapes import following, set_apart
from graphxform.pipeline.preserved_names import without_keys
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.hints import absorb_hints

_ANY = ("?", "none", "-1")
_PROBE = 7  # stands for a free batch while shapes are inferred; few other dimensions are multiples of it


@register_pass
class SetBatchSize(Pass, changes_batch_size=True):
    """Make a graph take another number of examples, or any number, and give for each what it gave before.

        set-batch-size(size="?")

        before   x: [1,8,8,4]   y = Reshape(x, [1, -1, 4])    h = ConcatV2(row, Fill([1, 16], 0), 1)
        after    x: [?,8,8,4]   y = Reshape(x, [-1, 64, 4])   h = ConcatV2(row, Fill([batch, 16], 0), 1)

    The batch is the first dimension of the input of the highest rank, and of each other input that has the same
    size there or any. The pass follows it through functions, loops, tensor lists and tensor arrays, also where it is
    transposed or merged with another dimension. It rewrites a size only where the examples are, so a constant that
    merely equals the old size stays. Zero states and the like get a row for each example. The signatures and the
    object graph of a SavedModel follow.

    It fails, and names the node, where an output or a variable depends on an op that mixes examples, picks some of
    them, computes with their number or has no rule. If the batch was free already, no constant is changed. Such a
    node is then only reported, unless the graph turns out to hold a fixed size. An input needs a known rank.

    A loop may run for the longest sequence, as that of `dynamic_rnn` does. Each of its results that is needed must
    then be proved to stay as it is once `time >= lengths`: a state that a Select keeps, or a tensor array or list that
    is filled up with zeros.
    """

    size: str = option(help="The number of examples, or `?` for any.")
    inputs: tuple[str, ...] = option(default=(), help="The placeholders or signature keys that hold the examples.")

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", "?" if self.size is None else str(self.size).strip())
        super().__post_init__()
        if self.size.lower() not in _ANY and not (self.size.isdecimal() and 0 < int(self.size) < 2**31):
            raise PipelineError(f"option 'size' takes a positive integer or \"?\", not {self.size!r}")

    def run(self, module: Module, context: Context) -> None:
        new = None if self.size.lower() in _ANY else int(self.size)
        verdicts = Verdicts(context)
        inputs, old = self._choose(module, context, verdicts)
        if not inputs or (old and all(_first(node) == new for node in inputs)):
            return
        if old or (new and module.exports.functions):
            set_apart(module, inputs)
        absorb_hints(module, context)
        with following(module, inputs):
            known = context.analyses.infer(trust_hints=False).contradictions
            # Nothing can be inferred from a setting such as a dropout rate, if it does not say that it is a scalar.
            scalars = {node: Shape() for node in verdicts.placeholders if node.outputs[0].shape is None}
            with assuming_shapes(module, {**scalars, **_with_batch(inputs, old or _PROBE)}):
                editor = Editor(context)
                trace = Trace(editor.guard, _infer(context), inputs, old or _PROBE)
                verdicts.judge(trace, is_fixed=bool(old), assumed=list(scalars))
            edited = _edit(Rebatcher(editor, trace, new), trace, verdicts) if old else []
            with assuming_shapes(module, {**scalars, **_with_batch(inputs, new or _PROBE)}):
                verdicts.confirm(_infer(context), known, is_fixed=bool(old))
            for node, shape in _with_batch(inputs, new).items():
                context.changed("inputs reshaped", _first(node) != new)
                node.attrs["shape"] = shape
                forget_own_shapes(node)
            forget_shapes_after(module, [*inputs, *edited])
            refine_types(module, context, trust_hints=True)
            if new and (old or not any(isinstance(e, Grow) and node not in inputs for node, e in trace.edits())):
                _state_size(trace, verdicts, new)

    def _choose(self, module: Module, context: Context, verdicts: Verdicts) -> tuple[list[Node], int | None]:
        """The inputs that hold examples, and how many they hold if that is fixed."""
        if self.inputs:
            return _checked([module.graph[name] for name in without_keys(module, list(self.inputs))])
        ranked = [node for node in verdicts.placeholders if node.outputs[0].shape]
        unranked = [node for node in verdicts.placeholders if node.outputs[0].shape is None]
        main = max(ranked, key=lambda node: (len(node.outputs[0].shape or ()), _first(node) or 0), default=None)
        if unranked and (main is None or len(main.outputs[0].shape or ()) == 1):
            context.note(
                "inputs of unknown rank, whose batch was neither set nor checked; give them an --input-shape", *unranked
            )
            return [], None
        if main is None:
            raise PassError("the graph has no input with a dimension that could be the batch")
        inputs = [node for node in ranked if _first(node) in (None, _first(main))]
        if others := [node for node in ranked if node not in inputs]:
            context.note("inputs that are taken to hold no examples; `inputs` can say otherwise", *others)
        return inputs, _first(main)


def _checked(inputs: list[Node]) -> tuple[list[Node], int | None]:
    for node in inputs:
        if node.op not in PLACEHOLDERS or not node.outputs:
            raise PassError(f"{node.name!r} is not a placeholder: its op is {node.op}")
        if not node.outputs[0].shape:
            raise PassError(f"{node.name!r} is not known to have a first dimension; set-input-shape gives it one")
    sizes = {size: node.name for node in inputs if (size := _first(node))}
    if len(sizes) > 1:
        raise PassError(
            "the inputs hold different numbers of examples: "
            + ", ".join(f"{size} in {name!r}" for size, name in sizes.items())
        )
    return list(dict.fromkeys(inputs)), next(iter(sizes), None)


def _first(node: Node) -> int | None:
    size = (node.outputs[0].shape or [None])[0]
    return size if isinstance(size, int) else None


def _with_batch(inputs: list[Node], size: int | None) -> dict[Node, Shape]:
    """The shapes of inputs for a batch size. Dimensions keep the names that they were given."""
    shapes = {node: node.attrs.get("shape") or [None] for node in inputs}
    return {
        node: Shape([first if size is None and isinstance(first, str) else size, *rest])
        for node, (first, *rest) in shapes.items()
    }


def _infer(context: Context) -> Shapes:
    return context.analyses.infer(trust_hints=False)


def _state_size(trace: Trace, verdicts: Verdicts, size: int) -> None:
    """Put the batch size into the types where inference lost it, as it does in a tensor list."""
    for value, info in trace.infos.items():
        dims = list(value.shape or ()) if not (value.dtype.is_handle or value.node.is_removed) else []
        is_open = isinstance(info, Batched) and info.axis < len(dims) and not isinstance(dims[info.axis], int)
        if is_open and isinstance(info, Batched) and info.multiple and verdicts.matters(value.node, trace):
            dims[info.axis] = info.multiple * size
            value.type = value.type.with_shape(dims)


def _edit(rebatcher: Rebatcher, trace: Trace, verdicts: Verdicts) -> list[Node]:
    edits = rebatcher.edits()
    for node, edit in edits:
        try:
            rebatcher.apply(node, edit)
        except PassError as error:
            if verdicts.matters(node, trace):
                raise failure(node, str(error)) from None
    rebatcher.finish()
    verdicts.note_shared_draws(trace)
    return [node for node, _ in edits if not node.is_removed]
