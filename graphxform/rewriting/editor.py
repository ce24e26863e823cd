"""Adding, replacing, bypassing and removing nodes, so that the graph runs as it did."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from graphxform.analysis.constants import constant_path
from graphxform.analysis.effects import can_have_side_effects, is_call, is_lowered
from graphxform.dialect.control_flow import BRANCHING, EXIT, KEPT_BY_GRAPPLER, MERGE, NEXT_ITERATION
from graphxform.dialect.dtypes import DType
from graphxform.dialect.sources import PLACEHOLDERS, REQUIRED_FEEDS
from graphxform.dialect.tensors import Tensor
from graphxform.errors import Declined
from graphxform.ir.boundary import Argument, Boundary
from graphxform.ir.colocation import CLASS, colocate, colocated_names
from graphxform.ir.derived import OUTPUT_SHAPES, inherit_hint
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.ir.value import Use, Value
from graphxform.pipeline.context import Context
from graphxform.rewriting.guard import Guard
from graphxform.rewriting.rewriter import Replacement, Rewriter

_PLACEMENT = (CLASS, "_XlaCompile", "_XlaScope", "_XlaSeparateCompiledGradients", "_XlaInternalScope")
_PARTS_OF_A_LOOP = EXIT | MERGE | NEXT_ITERATION
_COPIED_CONTROLS = 8  # a node with more is waited for instead, or handing them down a chain would be quadratic

Rewrite = Callable[[Node, Rewriter], Replacement | None]


class Applied(NamedTuple):
    """What a rule put in a node's place, and the nodes around it to which a rule may now apply."""

    result: Replacement
    touched: list[Node]


class Editor:
    """The edits of one pass, in any graph of its module. Make it before the first edit, while the module is whole.

    A local rewrite is better written as a rule, which makes these edits for you. Before replacing or removing a node
    yourself, ask `guard` whether it may be touched.
    """

    def __init__(self, context: Context) -> None:
        self.guard = Guard(context)
        self.context, self.module, self.analyses = context, context.module, self.guard.analyses
        self.removed = 0  # the nodes that went because nothing needed them any more
        self._anchors: dict[Value, Node] = {}
        named = context.required_in(self.module.graph)
        self._has_inner_feeds = any(context.is_input(node) and node.op not in PLACEHOLDERS for node in named)

    # Adding

    def add(
        self,
        beside: Node | Graph,
        op: str,
        inputs: Iterable[Value | Node] = (),
        *,
        name: str = "",
        attrs: Mapping[str, Any] | None = None,
        after: Iterable[Node] = (),
    ) -> Node:
        """Add a node that waits for those in `after`. Its name ends in `name`, or else in the op.

        Beside a node, it is placed as that one is and named under it. In a graph, it has neither a place nor a prefix.
        """
        if isinstance(beside, Graph):
            return beside.add(op, inputs, name=beside.unique_name(name or op), attrs=attrs, control_inputs=after)
        graph, own = beside.graph, beside._attrs
        # A session inlines a call `c` under the names `c/NODE`, and aborts if one is taken.
        joint = "_" if is_call(beside) else "/"
        name = graph.unique_name(beside.name + (name if name.startswith("_") else joint + (name or op)))
        attrs = {**{key: own[key] for key in _PLACEMENT if key in own}, **(attrs or {})}
        node = graph.add(op, inputs, name=name, attrs=attrs, control_inputs=after, device=beside.device)
        if op == "Identity" and CLASS in attrs and node.outputs[0].dtype == DType.resource:
            del node.attrs[CLASS]  # a handle is colocated with its resource, which may be elsewhere
        return node

    def constant(
        self,
        beside: Node | Graph | Value,
        contents: Any,
        dtype: object = None,
        *,
        name: str = "",
        after: Iterable[Node] = (),
    ) -> Value:
        """Add a Const of an array or a number. Beside a value, it is in that one's loop and branch."""
        if isinstance(beside, Value):
            after = [*after, self.anchor(beside)] if self.analyses.is_confined(beside) else after
            beside = beside.node
        tensor = contents if isinstance(contents, Tensor) and dtype is None else Tensor.of(contents, dtype)
        return self.add(beside, "Const", name=name, attrs={"value": tensor}, after=after).outputs[0]

    def hand_over_name(self, node: Node, values: Sequence[Value], suffix: str) -> Node:
        """Give a node's name to the new node that gives these values, or to an IdentityN of them, and return that."""
        name, front = node.name, values[0].node if len(values) == 1 else self._gather(node, values)
        node.name = node.graph.unique_name(f"{name}/{suffix}")
        front.name = name
        return front

    def _gather(self, beside: Node, values: Sequence[Value]) -> Node:
        """Add a node whose outputs are these values."""
        node = self.add(beside, identity_op(len(values)), values)
        inherit_hint(node, beside)
        for output, value in zip(node.outputs, values, strict=True):
            output.type = value.type.with_dtype(output.dtype)
        return node

    # Rewiring

    def redirect(self, use: Use, value: Value) -> None:
        """Have one use read another value. The reader still waits for the old one's effects, loop and branch."""
        old = use.value
        self.reroute([use], value)
        if not isinstance(use.node, Boundary):
            self.wait_for(use.node, self.waits_behind(old))

    def reroute(self, uses: Iterable[Use], value: Value) -> None:
        """Redirect `uses` to `value`, adding no control edges.

        `value` must already depend on all that the old values did, as it does if it is computed from them.
        """
        for use in [use for use in uses if use.node is not value.node]:
            use.value.redirect(use, value)

    def keep_inputs(self, node: Node, slots: Iterable[int]) -> None:
        """Drop all but some inputs of a node that takes any number, such as a Merge."""
        node.set_inputs([node.inputs[slot] for slot in slots])

    def wait_for(self, node: Node, producers: Iterable[Node]) -> None:
        """Have a node run only after some others."""
        for producer in producers:
            node.add_control_input(producer)

    def stop_waiting(self, node: Node, producers: Iterable[Node]) -> None:
        """Remove some of a node's control inputs."""
        for producer in producers:
            node.remove_control_input(producer)

    def move_waits(self, old: Node, new: Node) -> None:
        """Have all that waits for one node wait for another instead."""
        for user in old.control_users:
            user.remove_control_input(old)
            user.add_control_input(new)

    # Waiting for a value

    def is_own_anchor(self, node: Node) -> bool:
        """Whether a control edge from a node means the same as reading one of its outputs. Not so for these:

        A Switch runs whichever branch is taken, a fed node runs its producers all the same, and a call runs whole.
        """
        if node.op in BRANCHING or is_call(node) or (node.signature is None and not isinstance(node, Argument)):
            return False
        return not self.is_inner_feed(node)

    def is_inner_feed(self, node: Node) -> bool:
        """Whether a node is a feedable inner node, or an argument that may be passed the value of one."""
        if isinstance(node, Argument):
            return self._has_inner_feeds
        return self.context.is_input(node) and node.op not in REQUIRED_FEEDS

    def anchor(self, value: Value) -> Node:
        """The node to take a control edge from in order to depend on just this value. It may be a new Identity."""
        if self.is_own_anchor(value.node) or not value.dtype:
            return value.node
        is_fed = self.is_inner_feed(value.node)  # Grappler would remove a plain Identity, and overlook the feed
        readers = [self._anchors[value]] if value in self._anchors else [use.node for use in value.uses]
        for reader in readers:
            is_plain = not reader.is_removed and reader.op == "Identity" and not reader.control_inputs
            is_fit = is_plain and (KEPT_BY_GRAPPLER in reader.attrs if is_fed else self.guard.may_replace(reader))
            if is_fit and reader.inputs == (value,):
                break
        else:
            marks = {KEPT_BY_GRAPPLER: True} if is_fed else {}
            reader = self.add(value.node, "Identity", [value], name=f"anchor_{value.port}", attrs=marks)
        self._anchors[value] = reader
        return reader

    def waits_behind(self, value: Value) -> list[Node]:
        """What a node must wait for once it no longer reads a value: its effects, its frame and its branch."""
        if path := constant_path(value, self.analyses.is_opaque):
            controls = [control for node in path for control in node.control_inputs]
            return controls if len(controls) <= _COPIED_CONTROLS else [value.node]
        return [] if self.analyses.is_free(value) else [self.anchor(value)]

    # Replacing and removing

    def apply(self, rule: Rewrite, node: Node) -> Applied | None:
        """Apply a rule, or a function like one, to a node. Return None if the guard objects or the rule declines."""
        try:
            if not self.guard.why_not_replace(node):
                return self.rewrite(node, rule)
        except Declined:
            pass
        return None

    def rewrite(self, node: Node, rule: Rewrite) -> Applied | None:
        """`apply` without the guard, for a node that is to go because it is faulty, or in the middle of a larger edit.

        Raises Declined if the rule does. Whatever it raises, all that it has built is removed.
        """
        rw = Rewriter(self, node)
        try:
            result = rule(node, rw)
            if result is not None and result is not node and all(result is not value for value in node.outputs):
                return Applied(result, rw.commit(result))
        except Exception:
            rw.undo()
            raise
        rw.undo()
        return None

    def substitute(self, old: Node, new: Node) -> None:
        """Put a node in another's place, with its name, uses and control edges. The old one's producers stay."""
        old.graph.replace(old, new)

    def merge(self, duplicate: Node, twin: Node) -> None:
        """Remove a node, and have all that reads it or waits for it use one that computes the same."""
        duplicate.graph.redirect(duplicate, twin)
        duplicate.graph.remove(duplicate)

    def remove(self, nodes: Iterable[Node]) -> None:
        """Remove some nodes of one graph that only one another use, whatever their effects. Their producers stay."""
        if doomed := list(nodes):
            doomed[0].graph.remove(*doomed)

    def replace(self, node: Node, values: Sequence[Value | None], stand_in: Node | None = None) -> None:
        """Replace a node by a value for each output that is needed. They must already wait for all that it did.

        Its name goes to `stand_in`, a new node, or else to one that gathers the values if anything needs the node.
        """
        producers, given = node.producers, [value for value in values if value]
        for old, new in zip(node.outputs, values, strict=False):
            if new and new.node.op != "Const" and (old.shape is not None or old.type.subtypes):
                new.type = new.type.merge(old.type) or new.type
        if stand_in is None and (self.context.is_preserved(node) or node.control_users):
            stand_in = self._gather(node, given)
            values = stand_in.outputs if self.context.is_input(node) else values
        for old, use in node.output_uses():
            old.redirect(use, cast(Value, values[old.port]))
        for control in node.control_inputs:
            node.remove_control_input(control)
        if stand_in is None:
            _remove(node)
        else:
            _pass_on_hint(node, stand_in, values)
            node.graph.replace(node, stand_in)
        self.remove_unused([*producers, *(value.node for value in given if value.node is not stand_in)])

    def why_not_bypass(self, node: Node, values: Sequence[Value]) -> str | None:
        """Why a node's consumers cannot read some other values instead, and take over its control edges."""
        if self.context.is_preserved(node):
            return "it is preserved"
        if reason := self.guard.why_not_replace(node):
            return reason
        users, controls, waiting = node.consumers, len(node.control_inputs), node.control_users
        if not self.guard.faulty.isdisjoint(users):
            return "a faulty node uses it"
        if any(isinstance(user, Boundary) for user in waiting):
            return "it is a control result"
        if waiting and not all(self.is_own_anchor(value.node) for value in values):
            return "it anchors a branch, or one output of a call or of an input"
        # A result has no control inputs, and a Merge runs even if one of its own is dead. A lowered op would wait
        # with all its outputs, and not only with those that read this input.
        cannot_wait = controls and any(isinstance(u, Boundary) or u.op in MERGE or is_lowered(u) for u in users)
        if cannot_wait or (controls > _COPIED_CONTROLS and users):
            return "its consumers cannot take over its control inputs"
        return None

    def only_forwards(self, node: Node, values: Sequence[Value]) -> bool:
        """Whether a node that gives these values does nothing else: no reading of a variable, no copy to a device."""
        return all(v.dtype and not v.dtype.is_ref and node.device in ("", v.node.device) for v in values)

    def bypass(self, node: Node, values: Sequence[Value]) -> None:
        """Remove a node, and have its consumers read other values. Its producers stay."""
        controls = node.control_inputs
        for user in node.consumers:
            for control in controls:
                user.add_control_input(control)
        for old, use in node.output_uses():
            old.redirect(use, values[old.port])
        for user in node.control_users:
            user.remove_control_input(node)
            for value in values:
                if not self.analyses.is_free(value):
                    user.add_control_input(value.node)
        _remove(node)

    def remove_unused(self, nodes: Iterable[Node], spent: Collection[Node] = ()) -> None:
        """Remove those that nothing needs any more, then their producers in turn. Only `spent` ones may be stateful."""
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if node._succ or node._graph is None or isinstance(node, Boundary) or self.context.is_preserved(node):
                continue
            if node._op not in _PARTS_OF_A_LOOP and (node in spent or not can_have_side_effects(node)):
                pending += node._pred
                _remove(node)
                self.removed += 1


def _remove(node: Node) -> None:
    """Remove a node. Those that were colocated with it stay where it would have put them."""
    for other in node.graph.colocated_with(node.name):
        other.device = other.device or node.device
        if CLASS in node.attrs:
            colocate(other, dict.fromkeys(colocated_names(other.attrs.raw) + colocated_names(node.attrs.raw)))
    node.graph.remove(node)


def identity_op(count: int) -> str:
    """The op that hands on so many values."""
    return {0: "NoOp", 1: "Identity"}.get(count, "IdentityN")


def _pass_on_hint(old: Node, new: Node, values: Sequence[Value | None]) -> None:
    """Repeat a node's `_output_shapes` on one whose outputs are its first ones. A Const states its own shape."""
    hint, count = old._attrs.get(OUTPUT_SHAPES), len(new.outputs)
    if hint and count and new.op != "Const" and tuple(values[:count]) in (new.outputs, new.inputs):
        dtypes = [[value.dtype.base for value in node.outputs[:count]] for node in (old, new)]
        if dtypes[0] == dtypes[1] and len(shapes := hint.items("shape")) >= count:  # not so for a handle's contents
            new.attrs[OUTPUT_SHAPES] = hint if len(shapes) == count and hint.kind == "list(shape)" else shapes[:count]
