"""Rules, and the passes that consist of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from types import MethodType
from typing import TYPE_CHECKING, Any, ClassVar

from graphxform.dialect.control_flow import DATAFLOW
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.errors import EditError, Error, PassError
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.pipeline.base import Pass
from graphxform.pipeline.context import Context, label
from graphxform.rewriting.driver import run_worklist
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.rewriter import DeclinedError, Replacement, Rewriter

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
    if barred := sorted((DATAFLOW | PLACEHOLDERS).intersection(ops)):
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
        for item in by_op.get(node.op, ()):
            try:
                changed = attempt(editor, node, item.function)
            except DeclinedError as declined:
                reasons.update({node: str(declined)} if str(declined) else {})
                continue
            except Exception as error:
                cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
                raise PassError(f"the rule {item.info.name} failed at {label(node)!r}: {cause}") from error
            if changed is not None:
                context.changed(item.counts)
                return item.info.name, [near for new in changed if not new.is_removed for near in (new, *new.producers)]
        return None

    for graph in editor.graphs():
        run_worklist(graph, graph.with_ops(by_op, in_order=True), offer)
    for node, reason in reasons.items():
        if not node.is_removed:
            context.skipped(node, reason)


def attempt(editor: Editor, node: Node, function: _Function) -> list[Node] | None:
    """Apply a rule to a node, and return the nodes that it changed. If it declines or fails, nothing has changed."""
    rewriter = Rewriter(editor, node)
    try:
        if reason := editor.against(node):
            rewriter.decline(reason)
        result: Any = function(node, rewriter)
        if result is None or result is node or any(result is value for value in node.outputs[:1]):
            rewriter.undo()
            return None
        values = result.outputs if isinstance(result, Node) else [result] if isinstance(result, Value) else result
        if not isinstance(values, Sequence) or not all(new is None or isinstance(new, Value) for new in values):
            raise EditError(f"it returned {result!r}, which is not a value, a node or a list of values")
        for old, new in zip(rewriter.node.outputs, values, strict=False):
            if new is not None and old.dtype and new.dtype and old.dtype.base != new.dtype.base:
                raise EditError(f"its result is {new.dtype}, but {old.name!r} is {old.dtype}")
        return rewriter.commit(result)
    except BaseException:
        rewriter.undo()
        raise
