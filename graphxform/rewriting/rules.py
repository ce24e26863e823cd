"""Rules, and the passes that consist of them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from types import MethodType
from typing import TYPE_CHECKING, ClassVar

from graphxform.dialect.control_flow import V1_CONTROL_FLOW
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.errors import Declined, Error, PassError
from graphxform.ir.boundary import Boundary
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.pipeline.base import Pass
from graphxform.pipeline.context import Context, label
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.rewriter import Replacement, Rewriter

IRREPLACEABLE = V1_CONTROL_FLOW | PLACEHOLDERS
_REWRITES_PER_NODE = 20
_SPARE_REWRITES = 1000
_Function = Callable[..., Replacement | None]


class Rule(Pass):
    """A local rewrite, as `rule` makes it. It is also a pass of its own."""

    if TYPE_CHECKING:  # or they would be options
        function: _Function
        ops: frozenset[str]
        counts: str

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, function: _Function, ops: frozenset[str], counts: str) -> None:
        info = self.info._replace(name=function.__name__.strip("_").replace("_", "-"), manual=function.__doc__ or "")
        counts = counts or f"uses of {info.name}"
        vars(self).update(function=function, ops=ops, counts=counts, info=info, __module__=function.__module__)

    def __call__(self, node: Node, rw: Rewriter) -> Replacement | None:
        return self.function(node, rw)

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
        offered = by_op.get(node._op, [])
        if offered and (reason := editor.guard.why_not_replace(node)):
            if node in editor.guard.faulty or not context.is_looked_up(node):
                reasons[node] = reason
                return None
            offered = [_held_back(item, reason) for item in offered]  # most are initializers, which no rule wants
        for item in offered:
            try:
                if applied := editor.rewrite(node, item):
                    context.changed(item.counts)
                    return item.info.name, applied.touched
            except Declined as declined:
                if declined.reason:
                    reasons[node] = declined.reason
            except Exception as error:
                cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
                raise PassError(f"the rule {item.info.name} failed at {label(node)!r}: {cause}") from error
        return None

    for graph in editor.guard.graphs():
        _run_worklist(graph, graph.with_ops(by_op, in_order=True), offer)
    for node, reason in reasons.items():
        if not node.is_removed:
            context.skipped(node, reason)


def _held_back(item: Rule, reason: str) -> Rule:
    """A rule that declines with a reason just where another would apply."""

    @wraps(item.function)
    def decline(node: Node, rw: Rewriter) -> None:
        if item(node, rw) is not None:
            rw.decline(reason)

    return Rule(decline, item.ops, item.counts)


def _run_worklist(graph: Graph, nodes: Iterable[Node], offer: Callable[[Node], tuple[str, list[Node]] | None]) -> None:
    """Offer nodes until none is left.

    For a node that it rewrites, `offer` returns the name of the rewrite and the nodes to offer again.
    """
    worklist = deque(nodes)
    waiting = set(worklist)
    applied, limit = 0, _REWRITES_PER_NODE * len(graph) + _SPARE_REWRITES
    while worklist:
        node = worklist.popleft()
        waiting.remove(node)
        if node in graph and (outcome := offer(node)):
            applied += 1
            if applied > limit:
                raise PassError(f"the rewrites do not settle in {graph}: {outcome[0]} still applies to {node.name!r}")
            for touched in outcome[1]:
                if touched not in waiting and not isinstance(touched, Boundary):
                    waiting.add(touched)
                    worklist.append(touched)
