"""Converting the nodes that a plan has chosen, and adding Transposes around them.

A node is converted in place, so it keeps its control edges, its frame and its placement. Each value is transposed at
most once into each order, beside its producer.
"""

from typing import Any

import numpy as np

from graphxform import DType, Node, Value
from graphxform.dialect.tensors import Tensor, elements_of
from graphxform.ir.derived import inherit_hint
from graphxform.ir.hints import forget_own_shapes, hinted, keeping_later_shapes
from graphxform.ir.value import Use
from graphxform.passes.layout.orders import ORIGINAL, LayoutRewrite, Order, arranged_type, as_reshape, between
from graphxform.passes.layout.planning import Plan
from graphxform.rewriting.editor import Editor


def add_operation(editor: Editor, op: str, value: Value, *operands: Any, name: str, **attrs: Any) -> Value:
    """Apply an op to a value and some integers, in the value's frame and branch."""
    constants = [editor.constant(value, item, DType.int32, name=f"{name}/operand") for item in operands]
    node = editor.add(value.node, op, [value, *constants], name=name, attrs=attrs)
    inherit_hint(node, value.node)
    return node.outputs[0]


class LayoutConverter:
    """Edits one graph as its plan says. The editor's facts go on describing the values in their original order."""

    def __init__(self, plan: Plan, layout: str, editor: Editor) -> None:
        self._plan, self._layout, self._editor = plan, layout, editor
        self._views: dict[tuple[Value, Order], Value] = {}
        self._loose: list[Node] = []  # which may no longer be needed
        changed = (node for node, old in plan.permutations.items() if plan.permutation(node) != old)
        self._permutations = {node: plan.permutation(node) for node in changed}
        edited = (*plan.converted, *self._permutations)
        self._types = {value: hinted(value, value.type) for node in edited for value in node.outputs}

    def run(self) -> None:
        plan, editor = self._plan, self._editor
        with keeping_later_shapes(editor.module):
            originals, idle = {node: node.inputs for node in plan.converted}, self._idle()
            self._rewire()
            for node, rewrite in plan.converted.items():
                self._restate(node, rewrite, originals[node])
            for node, permutation in self._permutations.items():
                if permutation:
                    self._set_constant(node, 1, permutation)
            self._write_shapes()
            for node in plan.converted:
                self._keep_name(node)
            for node in idle:
                editor.context.changed(f"{node.op}s removed")
                if not node.is_removed:
                    editor.rewrite(node, lambda idle, _: idle.inputs[:1])
        editor.remove_unused(self._loose)

    def _idle(self) -> list[Node]:
        """The Transposes and Reshapes that will be left with nothing to do."""
        plan = self._plan
        uses = [use for node in plan.converted for _, use in node.output_uses() if plan.takes_any_order(use)]
        reshapes = [node for node in (*plan.converted, *(use.node for use in uses)) if node.op == "Reshape"]
        idle = [node for node in dict.fromkeys(reshapes) if self._keeps_its_shape(node)]
        return idle + [node for node, permutation in self._permutations.items() if not permutation]

    def _keeps_its_shape(self, reshape: Node) -> bool:
        plan, fact = self._plan, self._editor.analyses.fact
        source, result = reshape.inputs[0], reshape.outputs[0]
        read = plan.given(source) if plan.takes_any_order(Use(reshape, 0)) else ORIGINAL
        before, after = (
            as_reshape(fact(value).type.shape, order, order)
            for value, order in ((source, read), (result, plan.given(result)))
        )
        return before is not None and before == after

    def _rewire(self) -> None:
        """Give each reader its values in the order that it wants."""
        plan = self._plan
        uses = {use: value for node in plan.converted for value, use in node.output_uses()}
        for node, rewrite in plan.converted.items():
            uses |= {Use(node, slot): node.inputs[slot] for slot in rewrite.reads}
        for use, value in uses.items():
            reads = plan.converted[use.node].reads if use.node in plan.converted else {}
            if not plan.takes_any_order(use):
                self._redirect(use, value, self._view(value, reads.get(use.slot, ORIGINAL), use))

    def _restate(self, node: Node, rewrite: LayoutRewrite, originals: tuple[Value, ...]) -> None:
        """Bring a node's attributes and its other inputs in line with its new orders."""
        for slot, order in rewrite.broadcast.items():
            use, value = Use(node, slot), node.inputs[slot]
            if (value, order) not in self._views:
                self._views[value, order] = self._converted(value, originals[slot], ORIGINAL, order, use)
            self._redirect(use, value, self._views[value, order])
        for slot, contents in rewrite.constants.items():
            self._set_constant(node, slot, contents)
        for slot, rows in rewrite.rows.items():
            fact, value = self._editor.analyses.fact(originals[slot]), node.inputs[slot]
            known = fact.array() if fact.is_constant else None
            if known is not None and known.shape[:1] > (max(rows),):
                self._set_constant(node, slot, known[list(rows)])
            else:
                self._redirect(Use(node, slot), value, self._gathered(value, rows, self._layout))
        node.attrs.update(rewrite.attrs)

    def _write_shapes(self) -> None:
        for node in {value.node for value in self._types}:
            forget_own_shapes(node)
        for value, type in self._types.items():
            value.type = arranged_type(type, self._plan.given(value))

    def _keep_name(self, node: Node) -> None:
        """A preserved name goes to a node that gives what it did."""
        if self._editor.context.is_preserved(node):
            values = [self._view(value, ORIGINAL) for value in node.outputs]
            if tuple(values) != node.outputs:
                self._editor.hand_over_name(node, values, self._layout)

    def _view(self, value: Value, wanted: Order, use: Use | None = None) -> Value:
        """What a value was, in some order."""
        rewrite, given = self._plan.converted.get(value.node), self._plan.given(value)
        if (value, wanted) not in self._views:
            if rewrite and value.port in rewrite.measures:
                view = self._gathered(value, between(rewrite.measures[value.port], ORIGINAL), "original")
            else:
                view = value if given == wanted else self._converted(value, value, given, wanted, use)
            if view is not value and view.node.op != "Const":
                type = self._types.get(value) or hinted(value, value.type)
                view.type = arranged_type(type.with_dtype(view.dtype), wanted)
            self._views[value, wanted] = view
        return self._views[value, wanted]

    def _converted(self, value: Value, original: Value, given: Order, wanted: Order, use: Use | None) -> Value:
        """A value in another order, which may also have more axes than it."""
        editor, name = self._editor, self._layout if wanted else "original"
        tensor = editor.analyses.constant(original)
        if tensor is not None and (array := elements_of(tensor)) is not None and array.ndim <= len(wanted):
            array = array.reshape((1,) * (len(wanted) - array.ndim) + array.shape).transpose(wanted)
            return self._constant(value, value.node, Tensor.of(array, tensor.dtype), name)
        dtype = (use.node.binding.inputs or ())[use.slot].base if use and not value.dtype else value.dtype
        if (sizes := as_reshape(editor.analyses.fact(original).type.shape, given, wanted)) is not None:
            editor.context.changed("Reshapes added")
            return add_operation(editor, "Reshape", value, sizes, name=name, T=dtype)
        editor.context.changed("Transposes added")
        return add_operation(editor, "Transpose", value, between(given, wanted), name=name, T=dtype)

    def _gathered(self, value: Value, rows: Order, name: str) -> Value:
        return add_operation(self._editor, "GatherV2", value, rows, 0, name=name)

    def _set_constant(self, node: Node, slot: int, contents: Any) -> None:
        value = node.inputs[slot]
        new = self._constant(value, node, Tensor.of(np.asarray(contents), value.dtype), f"operand_{slot}")
        self._redirect(Use(node, slot), value, new)

    def _constant(self, instead_of: Value, beside: Node, tensor: Tensor, name: str) -> Value:
        return self._editor.constant(beside, tensor, name=name, after=self._editor.waits_behind(instead_of))

    def _redirect(self, use: Use, old: Value, new: Value) -> None:
        if new is not old:
            self._editor.reroute([use], new)
            self._loose.append(old.node)
