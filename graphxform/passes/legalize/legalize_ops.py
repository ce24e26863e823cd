"""legalize-ops: rewrite what a runtime refuses, and nothing else."""

from collections.abc import Callable
from functools import wraps

from graphxform import Context, Module, Node, Pass, Rewriter, option, register_pass
from graphxform.analysis.training import seeded_draws
from graphxform.passes.legalize.input_ranks import RankInputs
from graphxform.passes.legalize.patterns import RULES, attributes
from graphxform.passes.legalize.steps import AFTER_RULES, BEFORE_RULES, CLEANUP, LAST, LegalizationStep
from graphxform.passes.legalize.tables import asset_holders
from graphxform.pipeline.context import label
from graphxform.pipeline.parser import resolve_pipeline
from graphxform.pipeline.report import NoteKind, kind_of
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.rewriter import Replacement
from graphxform.rewriting.rules import Rule, apply_rules
from graphxform.targets.commands import has_input_pipeline
from graphxform.targets.cuts import cut_advice
from graphxform.targets.legality import Legality
from graphxform.targets.openvino import MENDED_LAST
from graphxform.targets.registry import find_target
from graphxform.targets.shape_advice import shape_advice
from graphxform.targets.target import Target, Violation

_AUGMENTS = (
    "Keras's random layers stay on unless an ExportArchive is given `lambda x: model(x, training=False)`, "
    "and these draw anew on every call"
)
_MAX_ROUNDS = 4  # each is linear, and a further one is needed only for refused nodes that a step has added


@register_pass
class LegalizeOps(Pass):
    """Rewrite the nodes that a runtime refuses, until it takes them all or no rewrite applies.

        before   y = Inv(x)        after   y = RealDiv(1, x)        with target=onnx

    A graph that the runtime takes stays as it is. Otherwise, as far as the refused nodes call for it, the pass
    repairs and prunes the graph, inlines calls, folds constants, converts layouts, loops and lists, replaces ops, and
    strips devices and attributes. Floats may differ in rounding, and an assertion may go. Only lowering quantized ops
    is lossy. The report says so, and names each node that is still refused, and what would help.
    """

    target: str = option(help="A built-in target, such as onnx or tflite, or one that you registered.")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "target", find_target(self.target).name)

    def run(self, module: Module, context: Context) -> None:
        target = find_target(self.target)
        if target.needs_ranks:
            context.delegate(RankInputs())
        work = _Legalization(target, context)
        for _ in range(_MAX_ROUNDS):
            changes = [*map(work.try_passes, BEFORE_RULES), work.try_rules(), *map(work.try_passes, AFTER_RULES)]
            if not any(changes):
                break
        work.try_passes(LAST)
        work.report()


class _Legalization:
    """One run of the pass. `refused` is the verdict on the module as it is."""

    def __init__(self, target: Target, context: Context) -> None:
        self._target, self._context = target, context
        self._declined: dict[str, str] = {}  # by a node's label, why the last step left it
        self._judge()

    def try_passes(self, step: LegalizationStep) -> bool:
        """Run some passes if a refused node calls for them. Return whether they changed anything."""
        refused = ((node, why) for node, why in self.refused.items() if step is LAST or why not in MENDED_LAST)
        if not any(step.helps(node, violation, self._legality) for node, violation in refused):
            return False
        return self._run(resolve_pipeline(step.pipeline), clean_up=step.needs_cleanup)

    def try_rules(self) -> bool:
        """Offer the refused nodes to the rules. Return whether any applied."""
        if not self.refused:
            return False
        whole = [step for step in self._target.rules if not isinstance(step, Rule)]
        return self._run([*whole, _RulesWhereRefused(target=self._target.name)], clean_up=True)

    def report(self) -> None:
        """Name what is still refused."""
        lacking = {
            node: violation
            for node, violation in self.refused.items()
            if NoteKind.NEEDS_SHAPE in (kind_of(violation.advice), kind_of(self._declined.get(label(node))))
        }
        shapes = shape_advice(lacking, self._legality) if lacking else {}
        holders = asset_holders(self.refused, Editor(self._context))
        for node, violation in sorted(self.refused.items(), key=lambda pair: pair[0] in holders):
            if node in holders:  # the obstacle is what reads the file
                violation = Violation(f"{self._target.name} has no place for the path of an asset")
            why = self._declined.get(label(node))
            reason = f"{violation.reason}, and it could not be replaced: {why}" if why else violation.reason
            self._context.skipped(node, str(Violation(reason, shapes.get(node, violation.advice))))
        if self._target.defaults and (defaults := self._defaults()):
            self._context.note(self._target.defaults, *defaults)
        if self._target.remark and (remark := self._target.remark(self._context.module)):
            self._context.note(remark)
        if seeded := seeded_draws(self.refused):
            self._context.note(_AUGMENTS, *seeded)
        if self.refused and (cut := cut_advice(self.refused, self._legality)):
            self._context.note(cut)

    def _defaults(self) -> list[Node]:
        """The inputs with a default that the target treats otherwise than TensorFlow does."""
        if not self._context.module.graph.with_ops({"PlaceholderWithDefault"}):
            return []
        seen = [node for node in self._legality.seen() if node.op == "PlaceholderWithDefault"]
        return [n for n in seen if self._target.list_ops or not (self._context.fed_ports(n) or has_input_pipeline(n))]

    def _run(self, steps: list[Pass], *, clean_up: bool) -> bool:
        reports = [self._context.delegate(step) for step in steps]
        self._declined |= {name: why for part in reports for why, names in part.skipped.items() for name in names}
        if not any(part.changed for part in reports):
            return False
        if clean_up:
            for step in resolve_pipeline(CLEANUP):
                self._context.delegate(step)
        self._judge()
        return True

    def _judge(self) -> None:
        self._legality = Legality(self._target, self._context)
        self.refused: dict[Node, Violation] = self._legality.survey()


class _RulesWhereRefused(Pass):
    """Applies rules to refused nodes, and keeps a result if each of its nodes is legal or has a rule of its own."""

    target: str

    def run(self, module: Module, context: Context) -> None:
        target = find_target(self.target)
        rules = [*(step for step in target.rules if isinstance(step, Rule)), *RULES]
        legality, with_rules = Legality(target, context), {op for item in rules for op in item.ops}
        # A writer does not translate the parts of a fused op, such as Gelu's Erfc, and would not know it without them.
        unseen = {node for graph in module.graphs() for node in graph if target.needed_nodes}
        if unseen:
            unseen -= set(legality.seen())

        def guarded(function: Callable[..., Replacement | None]) -> Callable[..., Replacement | None]:
            @wraps(function)
            def apply(node: Node, rw: Rewriter) -> Replacement | None:
                violation = None if node in unseen else legality.why_illegal(node)
                result = function(node, rw) if violation and violation not in MENDED_LAST else None
                if result is not None:
                    made = rw.needed_for(result)
                    if any(new.callees for new in made):  # the next round judges a loop, once its shapes are inferred
                        return result
                    for new in made:
                        left = legality.why_illegal(new)
                        if (
                            left
                            and left not in MENDED_LAST
                            and (left == violation or not (new.op in with_rules or left.attr))
                        ):
                            rw.decline()
                return result

            return apply

        general = attributes.rules_for(legality, frozenset(target.ops))
        apply_rules(context, [Rule(guarded(item.function), item.ops, item.counts) for item in (*rules, *general)])
