"""Removing unused arguments and results of While, If and Case, and moving constants into their functions."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphxform import Function, Node, Tensor, Value
from graphxform.analysis.constants import constant_path
from graphxform.analysis.effects import is_lowered, side_effects_test
from graphxform.analysis.reach import condition_and_body, downstream, upstream
from graphxform.dialect.control_flow import CALL_FORMS, V1_CONTROL_FLOW, WHILES
from graphxform.ir.closure import closure
from graphxform.ir.derived import INPUT_SHAPES
from graphxform.passes.control_flow.loop_variables import invariants
from graphxform.rewriting.calls import CallEditor
from graphxform.rewriting.editor import Editor

_SMALL = 256  # bytes of a constant that may be stored more than once
_ORIGINAL_OUTPUTS = "_num_original_outputs"
# A session gates each iteration on the first variable, and some converters take the second for its limit.
_FIXED_VARIABLES = 2


class _Plan(NamedTuple):
    arguments: list[int]  # those that stay
    results: list[int]
    constants: dict[int, Tensor]  # for arguments that go, in case something reads them


class Trimmer:
    """Trims nodes for one round. One that shares a function must wait for `separate`, and then for the next."""

    def __init__(self, editor: Editor) -> None:
        self._editor, self._analyses, self._context = editor, editor.analyses, editor.context
        self.calls = CallEditor(editor)
        self._has_side_effects = side_effects_test(editor.analyses.calls)
        self._sharing: dict[Node, None] = {}
        self.declined: dict[Node, str] = {}

    def trim(self, node: Node) -> bool:
        """Return whether the node was replaced."""
        if not (node.is_used or self._context.is_preserved(node)):
            return False
        removed = self._editor.removed  # TensorFlow gives every output an Identity, whether or not it is needed
        self._editor.remove_unused(reader for reader in node.consumers if reader.op == "Identity")
        self._context.changed("nodes removed", self._editor.removed - removed)
        if node.is_removed:
            return True
        functions = [self._editor.module.functions[name] for name in node.callees]
        passed = node.inputs[CALL_FORMS[node.op].own_inputs :]
        plan = self._plan(node, functions, passed)
        if len(plan.arguments) == len(passed) and len(plan.results) == len(node.outputs):
            return False
        if not (shared := [function for function in functions if self._is_shared(function)]):
            self._apply(node, functions, plan)
        elif any(_is_large(const) for function in shared for const in function.graph.with_ops({"Const"})):
            self.declined[node] = "it shares a function whose weights a copy would store twice"
        else:
            self._sharing[node] = None
        return not shared

    def separate(self) -> bool:
        """Give functions of their own to the nodes that wait for them. The analyses know nothing of those."""
        for node in self._sharing:
            if not node.is_removed:
                self.calls.own(node)
        return bool(self._sharing)

    def _is_shared(self, function: Function) -> bool:
        return len(self._analyses.calls.sites(function.name)) > 1 or self._editor.module.is_exported(function)

    # Planning

    def _plan(self, node: Node, functions: list[Function], passed: Sequence[Value]) -> _Plan:
        is_loop, is_preserved = node.op in WHILES, self._context.is_preserved(node)
        bodies = [condition_and_body(node)[1]] if is_loop else functions
        constants = self._constants(node, functions, passed)
        results = {value.port for value, _ in node.output_uses()}
        if is_preserved:
            results.update(range(len(node.outputs)))
        results.update(port for body in bodies for port in self._with_effects(body))
        # What waits for a lowered node may wait for an input through it, which no output would do in its place.
        is_awaited = is_lowered(node) and (is_preserved or bool(node.control_users))
        held = {index for index, value in enumerate(passed) if is_awaited and not self._analyses.is_free(value)}
        if is_loop:
            results.update(held, range(len(passed))[:_FIXED_VARIABLES])
        results = results or set(range(len(node.outputs))[:1])
        ends = [body.results for body in bodies]
        position = {a: i for function in functions for i, a in enumerate(function.arguments) if i not in constants}

        def needs(vertex: Node) -> Iterable[Node]:
            return [ends[0][position[vertex]]] if is_loop and vertex in position else vertex.producers

        roots = [vertex for function in functions for vertex in self._roots(function, is_body=function in bodies)]
        needed = closure([*roots, *(each[port] for each in ends for port in results)], needs)
        arguments = held | {index for argument, index in position.items() if argument in needed}
        if is_loop:
            arguments = results = arguments | results
        return _Plan(sorted(arguments), sorted(results), constants)

    def _roots(self, function: Function, *, is_body: bool) -> list[Node]:
        """The vertices that stay whichever outputs are read."""
        staying = (node for node in function.graph if node.op in V1_CONTROL_FLOW or self._has_side_effects(node))
        return [*staying, *function.control_results, *(() if is_body else function.results)]

    def _with_effects(self, body: Function) -> list[int]:
        """The results behind which is an effect that no control result runs."""
        effects, certain = self._analyses.effects, upstream(body.control_results)
        unlisted = (node for node in body.graph if node not in certain or is_lowered(node))
        after = downstream(node for node in unlisted if effects.is_observable(node) or effects.uses_step_locals(node))
        return [port for port, result in enumerate(body.results) if result in after]

    def _constants(self, node: Node, functions: list[Function], passed: Sequence[Value]) -> dict[int, Tensor]:
        """The arguments that are always one constant, and whose readers can have it without a weight stored twice."""
        steady = invariants(condition_and_body(node)[1]) if node.op in WHILES else range(len(passed))
        arguments, constants = [function.arguments for function in functions], {}
        for index in steady:
            path = constant_path(passed[index], self._analyses.is_opaque)
            if not path or (is_lowered(node) and not self._analyses.is_free(passed[index])):
                continue
            is_read_once = sum(each[index].is_used for each in arguments) <= 1
            if not _is_large(path[-1]) or (is_read_once and self._has_one_use(path)):
                constants[index] = path[-1].attrs.raw["value"].value
        return constants

    def _has_one_use(self, chain: list[Node]) -> bool:
        """Whether a constant, and the Identity nodes after it, go once their one use does."""
        editor = self._editor
        is_plain = not any(node.control_inputs for node in chain)
        return is_plain and all(node.outputs[0].only_use and editor.guard.is_hidden(node) for node in chain)

    # Editing

    def _apply(self, node: Node, functions: list[Function], plan: _Plan) -> None:
        editor, count = self._editor, CALL_FORMS[node.op].own_inputs
        own, passed, outputs = node.inputs[:count], node.inputs[count:], len(node.outputs)
        dropped = sorted(set(range(len(passed))).difference(plan.arguments))
        hints = {f: f.attrs.raw[INPUT_SHAPES].items("shape") for f in functions if INPUT_SHAPES in f.attrs}
        for function in functions:
            is_body = node.op not in WHILES or function is condition_and_body(node)[1]
            self._trim_function(function, plan, dropped, is_body=is_body)
        if not is_lowered(node):  # a kernel takes all its inputs
            editor.wait_for(node, [wait for index in dropped for wait in editor.waits_behind(passed[index])])
        if isinstance(original := node.attrs.get(_ORIGINAL_OUTPUTS), int):
            node.attrs[_ORIGINAL_OUTPUTS] = sum(port < original for port in plan.results)
        new = self.calls.rebuild(node, [*own, *(passed[index] for index in plan.arguments)], plan.results)
        for function, shapes in hints.items():
            if len(shapes) == len(passed):
                function.attrs[INPUT_SHAPES] = [shapes[index] for index in plan.arguments]
        if new.op in WHILES:
            self._context.changed("loop variables dropped", len(dropped))
        else:
            self._context.changed("branch arguments dropped", len(dropped))
            self._context.changed("branch results dropped", outputs - len(plan.results))

    def _trim_function(self, function: Function, plan: _Plan, dropped: list[int], *, is_body: bool) -> None:
        arguments, kept = function.arguments, set(plan.results)
        for port, result in enumerate(function.results):
            if is_body and port not in kept:
                function.remove(result)
        self._editor.remove_unused(function.graph)
        for index in dropped:
            if arguments[index].is_used:
                argument = arguments[index]
                constant = self._editor.constant(function.graph, plan.constants[index], name=f"{argument.name}/value")
                self._editor.reroute(argument.value.uses, constant)
                self._editor.move_waits(argument, constant.node)
                self._context.changed("constants moved")
            function.remove(arguments[index])


def _is_large(const: Node) -> bool:
    return bool(const.attrs.raw["value"].size > _SMALL)
