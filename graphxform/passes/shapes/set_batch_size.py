"""set-batch-size: another number of examples at a time."""

from graphxform import Context, Module, Node, Pass, PassError, PipelineError, Shape, option, register_pass
from graphxform.analysis.shapes import Shapes
from graphxform.ir.hints import assuming_shapes, forget_own_shapes, forget_shapes_after
from graphxform.passes.shapes.batch_size.batch_info import Batched, Grow
from graphxform.passes.shapes.batch_size.editing import Rebatcher
from graphxform.passes.shapes.batch_size.inputs import (
    check_inputs,
    guess_inputs,
    refuse_composites,
    size_at,
    with_batch,
)
from graphxform.passes.shapes.batch_size.products import restore_batch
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

    The batch is the first dimension of the input of the highest rank, and of each other input that has the same size
    there or any. In an input that the graph only unstacks, such as a cache of keys and values, it is the second.
    Inputs need a known rank, and ragged or sparse ones are refused.

    The pass follows the batch through functions, loops and lists, so a constant that merely equals the old size
    stays. Zero states get a row for each example, and a SavedModel's signatures follow.

    It fails, and names the node, if an output or a variable depends on an op that mixes examples, picks some,
    computes with their number or has no rule. If the batch was free already and the graph holds no fixed size, that
    node is only reported. A loop that runs for the longest sequence, as in `dynamic_rnn`, must provably leave the
    shorter ones as they are.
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
        if self.inputs:
            inputs, old = check_inputs([module.graph[n] for n in without_keys(module, list(self.inputs))], context)
        else:
            inputs, old = guess_inputs(verdicts.placeholders, context)
        if not inputs or (old and all(size_at(node, axis) == new for node, axis in inputs.items())):
            return
        if old or new:
            refuse_composites(inputs, verdicts.placeholders, context)
        if stacks := [node for node, axis in inputs.items() if axis]:
            context.note("inputs that hold the examples along dimension 1", *stacks)
        if old or (new and module.exports.functions):
            set_apart(module, inputs)
        absorb_hints(module, context)
        with following(module, inputs):
            if old == 1:
                restore_batch.run(module, context)
            known = context.analyses.infer(trust_hints=False).contradictions
            # Nothing can be inferred from a setting such as a dropout rate, if it does not say that it is a scalar.
            scalars = {node: Shape() for node in verdicts.placeholders if node.outputs[0].shape is None}
            with assuming_shapes(module, {**scalars, **with_batch(inputs, old or _PROBE)}):
                editor = Editor(context)
                trace = Trace(editor.guard, _infer(context), inputs, old or _PROBE)
                verdicts.judge(trace, is_fixed=bool(old), assumed=list(scalars))
            edited = _edit(Rebatcher(editor, trace, new), trace, verdicts) if old else []
            with assuming_shapes(module, {**scalars, **with_batch(inputs, new or _PROBE)}):
                verdicts.confirm(_infer(context), known, is_fixed=bool(old))
            for node, shape in with_batch(inputs, new).items():
                context.changed("inputs reshaped", size_at(node, inputs[node]) != new)
                node.attrs["shape"] = shape
                forget_own_shapes(node)
            forget_shapes_after(module, [*inputs, *edited])
            refine_types(module, context, trust_hints=True)
            if new and (old or not any(isinstance(e, Grow) and node not in inputs for node, e in trace.edits())):
                _state_size(trace, verdicts, new)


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
