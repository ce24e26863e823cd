"""replace-subgraph: one node in the place of many."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from graphxform import Context, DType, Error, Module, Node, Pass, PassError, PipelineError, Value, option, register_pass
from graphxform.dialect.dtypes import FLOATS
from graphxform.dialect.registry import op_names
from graphxform.dialect.types import element_count
from graphxform.errors import listing, suggestion
from graphxform.ir.closure import closure
from graphxform.ir.order import is_back_edge
from graphxform.passes.editing.regions import Region, between, find_scopes, within
from graphxform.pipeline.options import Phrase
from graphxform.rewriting.editor import Editor


@register_pass
class ReplaceSubgraph(Pass, lossy=True):
    """Put one node of a given op, such as a custom one, in the place of a part of the main graph.

        replace-subgraph(inputs=x, outputs=y, op=LeakyRelu, attr="alpha=0.1")

        before   a = Mul(x, 0.1)            after   y = LeakyRelu(x, alpha=0.1)
                 y = Maximum(a, x)

    The part lies between `inputs` and `outputs`, or is a name `scope`; a glob such as `*/gelu` replaces each match.
    The node reads the tensors that enter the scope and gives those that leave it, in the order of the file, unless
    you list them. To pass it a weight, name that in `inputs`. Preserved names, and whatever the rest of the graph
    needs, stay.

    Whether the op computes the same is not checked. An op that neither graphxform nor `--op-defs` knows needs every
    attribute, as in `attr="T=float32"`. The part must hold each loop and conditional whole.
    """

    op: str = option(help="The op of the new node.")
    inputs: tuple[str, ...] = option(default=(), help="The tensors that it reads, in order.")
    outputs: tuple[str, ...] = option(default=(), help="The tensors that it gives, in order.")
    scope: str | None = option(default=None, help="A name scope, or a glob of them.")
    attr: tuple[Phrase, ...] = option(default=(), help='An attribute, as "strides=[1, 2]". May be repeated.')

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.op or not (self.scope or self.outputs):
            raise PipelineError("give `op`, and either `scope` or `inputs` and `outputs`")
        if not re.fullmatch(r"[\w>.-]+", self.op):
            raise PipelineError(f"{self.op!r} cannot be the name of an op")
        if malformed := [text for text in self.attr if not re.match(r"\s*[^\s=]+\s*=", text)]:
            raise PipelineError(f"the attribute {malformed[0]!r} is not of the form NAME=VALUE")
        if joined := [text for text in self.attr if re.match(r"[^='\"]+=[^'\"]*,\s*\w+\s*=", text)]:
            raise PipelineError(f"{joined[0]!r} holds several attributes; repeat `attr` for each, or quote the value")

    def run(self, module: Module, context: Context) -> None:
        graph, editor = module.graph, Editor(context)
        inputs, outputs = ([graph.value(name) for name in names] for names in (self.inputs, self.outputs))
        if len(set(outputs) - set(inputs)) < len(outputs):
            raise PassError("a tensor is named twice as an output, or both as an input and as an output")
        if module.find_signature(self.op) is None:
            twins = [name for name in op_names() if name.casefold() == self.op.casefold()]
            context.note(f"{self.op!r} is no known op, so it is taken for a custom one{suggestion(self.op, twins)}")
        if not self.scope:
            self._replace(between(inputs, outputs), editor)
            return
        scopes = find_scopes(graph, self.scope)
        if len(scopes) > 1 and (inputs or outputs):
            raise PassError(f"{self.scope!r} matches several scopes, and so cannot go with `inputs` or `outputs`")
        for scope, nodes in scopes.items():
            new = self._replace(within(nodes, inputs, outputs, context), editor)
            if not context.is_preserved(new):
                new.name = scope if new.name == scope else graph.unique_name(scope)

    def _replace(self, region: Region, editor: Editor) -> Node:
        context, last = editor.context, region.outputs[0].node
        _check_ends(region, editor, may_be_circular=bool(self.inputs) or len(region.outputs) > 1)
        weights = [node for node in region.nodes if node.op == "Const" and _is_weight(node)]
        names = {node: node.name for node in weights}
        new = editor.add(last, self.op, region.inputs, attrs=self._attrs(last.graph.module), after=region.awaited)
        results = _results(new, region.outputs, editor)
        for node in dict.fromkeys(value.node for value in results):
            if all(value in results for value in node.outputs):
                values = tuple(results[value] for value in node.outputs)
                editor.replace(node, values, new if values == new.outputs else None)
                continue
            for value in filter(results.__contains__, node.outputs):
                editor.reroute(value.uses, results[value])
        _remove_unneeded({node for node in region.nodes if not node.is_removed}, editor)
        context.changed("subgraphs replaced")
        context.changed("nodes removed", sum(node.is_removed for node in region.nodes))
        if gone := sorted(name for node, name in names.items() if node.is_removed):
            context.note("these weights are gone; to pass them to the node, name them in `inputs`", *gone)
        return new

    def _attrs(self, module: Module) -> dict[str, Any]:
        signature = module.find_signature(self.op)
        texts = {name.strip(): text.strip() for name, _, text in (given.partition("=") for given in self.attr)}
        for name in texts:
            if signature and name not in signature.attrs and not name.startswith("_"):  # TensorFlow would ignore it
                raise PassError(f"{self.op} has no attribute {name!r}{suggestion(name, signature.attrs)}")
        is_text = {name for name, spec in signature.attrs.items() if spec.kind == "string"} if signature else ()
        return {name: text if name in is_text else _literal(text) for name, text in texts.items()}


def _results(new: Node, outputs: Sequence[Value], editor: Editor) -> dict[Value, Value]:
    """The new node's value for each output. It is removed again if it does not give those."""
    given, wanted = ([str(value.dtype) for value in values] for values in (new.outputs, outputs))
    if new.signature and given[: len(wanted)] != wanted:
        editor.remove([new])
        names = listing([value.name for value in outputs])
        raise PassError(f"{new.op} would give ({', '.join(given)}) in place of {names} ({', '.join(wanted)})")
    for port, old in enumerate(outputs):
        new.output(port).type = old.type
    return dict(zip(outputs, new.outputs, strict=False))


def _literal(text: str) -> Any:
    """A number, a truth value, a dtype, a string, or a list of those."""
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false") else text)
    if text.startswith("[") and text.endswith("]"):
        return [_literal(item.strip()) for item in text[1:-1].split(",")]
    with suppress(Error):
        return DType.of(text.removeprefix("DT_").lower() if text.startswith("DT_") else text)
    return text


def _is_weight(constant: Node) -> bool:
    return constant.outputs[0].dtype in FLOATS and (element_count(constant.outputs[0].shape) or 0) > 1


def _check_ends(region: Region, editor: Editor, *, may_be_circular: bool) -> None:
    """Raise unless one node can run where the region does."""
    sources = [*(value.node for value in region.inputs), *region.awaited]
    for node in sources:
        editor.analyses.flow(node)  # which takes in those that an earlier replacement made
    for value in region.outputs:
        if reason := editor.guard.why_not_replace(value.node):
            raise PassError(f"{value.name!r} cannot be replaced: {reason}")
        flow = editor.analyses.flow(value.node)
        may_be_dead = any(map(flow.may_be_dead, region.inputs)) or any(map(flow.may_be_dead, region.awaited))
        is_level = all(flow.in_loop(node) == flow.in_loop(value.node) for node in sources)
        if not is_level or may_be_dead != flow.may_be_dead(value):
            raise PassError(f"the subgraph of {value.name!r} holds only a part of a loop or a conditional")
    if may_be_circular:
        readers = (use.node for value in region.outputs for use in value.uses if use.node not in region.nodes)
        later = closure(readers, lambda node: [user for user in node.consumers if not is_back_edge(node, user)])
        if circular := [node.name for node in sources if node in later]:
            raise PassError(f"the subgraph needs {circular[0]!r}, which is computed from one of its own outputs")


def _remove_unneeded(nodes: set[Node], editor: Editor) -> None:
    """Remove those of some nodes that nothing else needs, loops and effects included."""
    needed = [node for node in nodes if editor.context.is_preserved(node) or not node.is_only_used_by(nodes)]
    editor.remove(nodes - closure(needed, lambda node: nodes.intersection(node.producers)))
