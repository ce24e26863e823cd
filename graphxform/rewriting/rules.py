"""Rules, and the passes that consist of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from types import MethodType
from typing import TYPE_CHECKING, ClassVar

from graphxform.dialect.control_flow import V1_CONTROL_FLOW
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.errors import Declined, Error, PassError
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.pipeline.base import Pass
from graphxform.pipeline.context import Context, label
from graphxform.rewriting.driver import run_worklist
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.rewriter import Replacement, Rewriter

IRREPLACEABLE = V1_CONTROL_FLOW | PLACEHOLDERS
_Function = Callable[..., Replacement | None]


class Rule(Pass):
    """A local rewrite, as `rule` makes it. It is also a pass of its own."""

    if TYPE_CHECKING:  # or they would be options
        function: _Function
        ops: frozenset[str]
        counts: str

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, function: _Function, ops: frozenset[str], counts: str) -> None:
        info = replace(self.info, name=function.__name__.strip("_").replace("_", "-"), manual=function.__doc__ or "")
        counts = counts or f"uses of {info.name}"
        vars(self).update(function=function, ops=ops, counts=counts, info=info, __module__=function.__module__)

    def __repr__(self) -> str:
        return f"{self.__module__}.{self.function.__qualname__}"

    def __reduce__(self) -> str:
        return self.function.__qualname__  # for the workers of a batch, which import it by that name

    def run(self, module: Module, context: Context) -> None:
        apply_rules(context, [self])


class RulePass(Pass):
    """A pass that applies rules until none applies: those listed in `rules`, and then its methods that are rules."""

    rules: ClassVar[Sequence[Rule]] = ()

    def run(self, module: Module, context: Context) -> None:
        members = {name: item for cls in reversed(type(self).__mro__) for name, item in vars(cls).items()}.values()
        methods = [Rule(MethodType(m.function, self), m.ops, m.counts) for m in members if isinstance(m, Rule)]
        apply_rules(context, [*self.rules, *methods])


def rule(*ops: str, counts: str = "") -> Callable[[_Function], Rule]:
    """Decorate a function of a node of these ops and a `Rewriter`, which returns what replaces the node, or None.

    `counts` is what the report calls each use of the rule.
    """
    if not ops or not all(isinstance(op, str) for op in ops):
        raise TypeError('this decorator takes the names of ops, as in @rule("Relu")')
    if barred := sorted(IRREPLACEABLE.intersection(ops)):
        raise ValueError(f"a rule cannot replace {barred[0]}, which is an input or a part of a loop or conditional")
    return lambda function: Rule(function, frozenset(ops), counts)


def apply_rules(context: Context, rules: Iterable[Rule]) -> None:
    """Offer each node of every graph to the rules for its op, producers first, until none applies."""
    by_op: dict[str, list[Rule]] = {}
    for item in rules:
        for op in item.ops:
            by_op.setdefault(op, []).append(item)
    if not any(graph.with_ops(by_op) for graph in context.module.graphs()):
        return
    editor, reasons = Editor(context), dict[Node, str]()

    def offer(node: Node) -> tuple[str, list[Node]] | None:
        reasons.pop(node, None)
        if (offered := by_op.get(node._op, ())) and (reason := editor.against(node)):
            reasons[node] = reason
            return None
        for item in offered:
            rw = Rewriter(editor, node)
            try:
                result = item.function(node, rw)
                if result is not None and result is not node and all(result is not value for value in node.outputs):
                    changed = rw.commit(result)
                    context.changed(item.counts)
                    return item.info.name, changed
            except Declined as declined:
                if str(declined):
                    reasons[node] = str(declined)
            except Exception as error:
                rw.undo()
                cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
                raise PassError(f"the rule {item.info.name} failed at {label(node)!r}: {cause}") from error
            rw.undo()
        return None

    for graph in editor.graphs():
        run_worklist(graph, graph.with_ops(by_op, in_order=True), offer)
    for node, reason in reasons.items():
        if not node.is_removed:
            context.skipped(node, reason)
