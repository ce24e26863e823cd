"""convert-layout: between channels first and channels last."""

from typing import Literal

from graphxform import Context, Graph, Module, Node, Pass, option, register_pass
from graphxform.ir.value import Use
from graphxform.passes.layout.conversion import LayoutConverter
from graphxform.passes.layout.data_format_ops import bias_of_unknown_rank, data_format_rewrite, is_in_other_layout
from graphxform.passes.layout.model_io import convert_ends
from graphxform.passes.layout.orders import LayoutRewrite
from graphxform.passes.layout.planning import Plan
from graphxform.pipeline.preserved_names import without_keys
from graphxform.pipeline.report import NoteKind, kind_of
from graphxform.rewriting.editor import Editor

_MAX_ROUNDS = 6  # a Transpose that goes may open the way for another round, but rarely does so twice


@register_pass
class ConvertLayout(Pass):
    """Bring every op that has a `data_format` into one layout, with few Transposes.

        before   c = Conv2D(x, w) {NCHW}        after   t = Transpose(x, [0, 2, 3, 1])
                 s = AddV2(c, x)                        c = Conv2D(t, w) {NHWC}
                 y = Mean(s, [2, 3])                    s = AddV2(c, t)
                                                        y = Mean(s, [1, 2])

    NHWC stands for channels last at any rank, and NCHW for channels first. The pass converts convolutions, pools,
    batch norms, BiasAdd, DepthToSpace, SpaceToDepth and their gradients. The ops between them follow if that saves
    Transposes, and the graph's own Transposes cancel too. Sums may round differently. TensorFlow's plain CPU kernels
    run few ops in NCHW.

    Preserved names keep their layout, unless `inputs` or `outputs` lists them, in which case `--verify` does not
    apply. Any other node may keep its name and change its layout. A function's arguments and results keep theirs, so
    run `deploy` first.

    The report names the ops that stay: those in NCHW_VECT_C, fused and internal ones, and on the way to NCHW a pool
    across channels or a BiasAdd of unknown rank.
    """

    to: Literal["NHWC", "NCHW"] = option(default="NHWC", help="The layout to convert to.")
    inputs: tuple[str, ...] = option(default=(), help="Placeholders in the other layout, to be fed in the new one.")
    outputs: tuple[str, ...] = option(default=(), help="Outputs in the other layout, to be fetched in the new one.")

    def run(self, module: Module, context: Context) -> None:
        if self.inputs or self.outputs:
            names = (without_keys(module, list(names)) for names in (self.inputs, self.outputs))
            inputs, outputs = ([module.graph.value(name) for name in listed] for listed in names)
            convert_ends(inputs, outputs, self.to, context)
        left: dict[Node | Graph, str] = {}
        for _ in range(_MAX_ROUNDS):
            if not self._round(module, context, left):
                break
        if self.to == "NHWC" and NoteKind.NEEDS_SHAPE in map(kind_of, left.values()):
            bias_of_unknown_rank.run(module, context.for_trial(module))  # whose report would repeat this one
        for subject, reason in left.items():
            if isinstance(subject, Node) and subject.is_removed:
                context.changed("ops converted")
            else:
                context.skipped(subject, reason)

    def _round(self, module: Module, context: Context, left: dict[Node | Graph, str]) -> bool:
        """Plan every graph on the facts as they are, then edit. Return whether anything changed."""
        found = {graph: [node for node in graph if is_in_other_layout(node, self.to)] for graph in module.graphs()}
        found = {graph: nodes for graph, nodes in found.items() if nodes or graph.with_ops({"Transpose"})}
        left.clear()
        if not found:
            return False
        editor, forced = Editor(context), dict[Graph, dict[Node, LayoutRewrite]]()
        for graph, nodes in found.items():
            if reason := editor.guard.why_not_edit(graph):
                left[graph] = reason
                continue
            rewrites = {
                node: editor.guard.why_not_replace(node) or data_format_rewrite(node, self.to, editor.analyses)
                for node in nodes
            }
            left |= {node: reason for node, reason in rewrites.items() if isinstance(reason, str)}
            forced[graph] = {node: rewrite for node, rewrite in rewrites.items() if isinstance(rewrite, LayoutRewrite)}
        if sum(_isolate(node, rewrite, editor) for rewrites in forced.values() for node, rewrite in rewrites.items()):
            return True
        plans = [Plan(graph, self.to, rewrites, editor.guard) for graph, rewrites in forced.items()]
        context.changed("ops converted", sum(map(len, forced.values())))
        for plan in (plan for plan in plans if plan.converted):
            LayoutConverter(plan, self.to, editor).run()
        return any(plan.converted for plan in plans)


def _isolate(node: Node, rewrite: LayoutRewrite, editor: Editor) -> bool:
    """Leave to Identity nodes what a converted node cannot do: to be fed, and to read a variable as late as it runs."""
    refs = [slot for slot in (*rewrite.reads, *rewrite.rows) if node.inputs[slot].dtype.is_ref]
    if refs:
        waits = [*node.control_inputs, *(editor.anchor(value) for value in node.inputs if not value.dtype.is_ref)]
        for slot in refs:
            read = editor.add(node, "Identity", [node.inputs[slot]], name="read", after=waits)
            editor.reroute([Use(node, slot)], read.outputs[0])
    is_fed = editor.context.is_input(node)
    if is_fed:
        uses = node.output_uses()
        values = node.outputs if len(node.outputs) > 1 else editor.add(node, "Identity", node.outputs).outputs
        front = editor.hand_over_name(node, values, "computed")
        for value, use in uses:
            editor.reroute([use], front.outputs[value.port])
    return is_fed or bool(refs)
