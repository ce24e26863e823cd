"""The Rewriter, through which a rule matches nodes, reads constants and builds its result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NoReturn

from graphxform.dialect.attributes import Attr
from graphxform.dialect.control_flow import V1_CONTROL_FLOW
from graphxform.dialect.dtypes import DType
from graphxform.dialect.state import RANDOM
from graphxform.dialect.tensors import Tensor, elements_of
from graphxform.dialect.traits import VIEWS
from graphxform.dialect.types import Shape, TensorType
from graphxform.errors import Declined, EditError, suggestion
from graphxform.ir.closure import closure
from graphxform.ir.colocation import CLASS
from graphxform.ir.derived import OUTPUT_SHAPES, written_attrs
from graphxform.ir.function import Function
from graphxform.ir.node import Node
from graphxform.ir.value import Value

if TYPE_CHECKING:
    from graphxform.dialect.operation import Array
    from graphxform.rewriting.editor import Editor

# A value for a node's one output, a new node for all of them, or a value for each, with None for any that is not given.
Replacement = Value | Node | Sequence[Value | None]


_UNKNOWN = "it reads an op that is not registered, and so may have effects"
_COPY = "it may hold a variable's value from before an update"


class Rewriter:
    """Replaces one node. Its methods decline, which ends the rule and undoes all that it has built."""

    def __init__(self, editor: Editor, node: Node) -> None:
        self._editor, self.guard, self.analyses, self.context = editor, editor.guard, editor.analyses, editor.context
        self.node = node  # the last of those matched, which the result replaces
        self._matched = {node: None}
        self._is_whole = True  # whether all the matched nodes go once the node is replaced
        self._made: dict[Node, Node | None] = {}  # each with the matched node that it is a new form of
        self._functions: list[Function] = []

    # Matching

    def decline(self, reason: str = "") -> NoReturn:
        """Leave the node as it is. The report gives the reason, if there is one."""
        raise Declined(reason)

    def producer(self, value: Value, *ops: str, shared: bool = False) -> Node:
        """The node that gives a value, whose inputs the result may then read.

        Declines if it is fed or has effects; and, unless it may be `shared`, if anything but the match needs it.
        A random op can be matched by name, and never shared: nothing else can then tell whether it still draws.
        """
        node, editor = value.node, self._editor
        is_random = node.op in RANDOM and node.op in ops and editor.guard.may_replace(node)
        if (ops and node.op not in ops) or not (is_random or editor.guard.may_look_through(node)):
            self.decline(_UNKNOWN if node.signature is None and node.op in ops else "")
        is_own = node.is_only_used_by(self._matched.keys()) and editor.guard.is_hidden(node)
        if is_random and not (is_own and self._is_whole):
            self.decline()
        if not is_own:
            if not shared:
                self.decline()
            self._keep_copies(node.inputs, [node])
            self._is_whole = False
        self._matched[node] = None
        return node

    def consumer(self, *ops: str) -> Node:
        """The only reader of the node being replaced. From here on the result replaces that one."""
        reader = self._editor.guard.sole_reader(self.node)
        if reader is None or (ops and reader.op not in ops) or reader.op in V1_CONTROL_FLOW:
            self.decline()
        self.node, self._matched[reader] = reader, None
        return reader

    def constant(self, value: Value) -> Array:
        """The elements of a value that a Const gives and nobody feeds. Declines for any other."""
        tensor = self.analyses.constant(value)
        elements = None if tensor is None else elements_of(tensor)
        return self.decline() if elements is None else elements

    def shape(self, value: Value) -> Shape | None:
        """The shape that is proved for a value, or None if not even its rank is. Hints prove nothing."""
        return self.analyses.fact(value).type.shape

    # Building

    def op(self, op: str, /, *inputs: Any, **settings: Any) -> Value:
        """The first output of a new node, which `add` makes."""
        return self.add(op, *inputs, **settings).output(0)

    def add(
        self,
        op: str,
        /,
        *inputs: Any,
        like: Node | None = None,
        name: str = "",
        after: Iterable[Node] = (),
        **attrs: Any,
    ) -> Node:
        """A new node, which waits for the new nodes in `after`. An input that is not a value becomes a constant.

        With `like`, it takes over a matched node's name, its placement, and the attributes that the op has and that
        the inputs do not imply.
        """
        signature = self._editor.module.find_signature(op)
        items = [item.output(0) if isinstance(item, Node) else item for given in inputs for item in _flat(given)]
        kept = {key: attr for key, attr in written_attrs(like).items() if key != OUTPUT_SHAPES} if like else {}
        dtypes: Sequence[DType] = ()
        if signature:
            if stranger := next((key for key in attrs if key not in signature.attrs and key[:1] != "_"), None):
                raise EditError(f"{op} has no attribute {stranger!r}{suggestion(stranger, signature.attrs)}")
            kept = {key: attr for key, attr in kept.items() if key in signature.attrs or key[:1] == "_"}
            if like or not all(isinstance(item, Value) for item in items):
                stated = {k: Attr.of(v, signature.attrs[k].kind) for k, v in attrs.items() if k in signature.type_attrs}
                known = [item.dtype if isinstance(item, Value | Tensor) else DType.opaque for item in items]
                is_same = like and tuple(known) == like.binding.inputs  # which may have lists that only it tells apart
                kept |= signature.infer(known, (kept if is_same else {}) | stated)
                dtypes = signature.bind(kept | stated).inputs or ()
        values = [
            item if isinstance(item, Value) else self.op("Const", value=Tensor.of(item, dtype or None))
            for item, dtype in zip_longest(items, dtypes[: len(items)])
        ]
        node = self._editor.add(like or self.node, op, values, name=name, attrs=kept | attrs, after=after)
        self._made[node] = like
        return node

    def add_function(self, stem: str, types: Sequence[TensorType]) -> tuple[Function, Rewriter]:
        """A new function with some arguments and no results yet, and a rewriter that builds in it."""
        module = self._editor.module
        self._functions.append(function := module.add_function(module.unique_function_name(stem)))
        arguments = [function.add_argument(f"arg{slot}", type) for slot, type in enumerate(types)]
        return function, Rewriter(self._editor, arguments[0].node)

    # Finishing

    def needed_for(self, result: Replacement) -> set[Node]:
        """The new nodes that a result consists of."""
        parts = [result] if isinstance(result, Node | Value) else filter(None, result)
        return self._behind(part.node if isinstance(part, Value) else part for part in parts)

    def undo(self) -> None:
        """Remove all that was built."""
        if self._made:
            self.node.graph.remove(*self._made)
            self._made.clear()
        if self._functions:
            self._editor.module.remove_functions(*self._functions)
            self._functions.clear()

    def commit(self, result: Replacement) -> list[Node]:
        """Put a result in the place of the matched nodes. Return the nodes to which a rule may now apply."""
        node, editor = self.node, self._editor
        values, ends = self._checked(result)
        users, old = node.consumers, [value for value in values if value and value.node not in self._made]
        self._keep_copies(old, self._matched)
        samplers = [matched for matched in self._matched if matched.op in RANDOM]
        if len(values) == len(old) == 1 and self._can_bypass(old):
            loose = node.producers
            editor.bypass(node, old)
            editor.remove_unused(loose, spent=samplers)
            return [old[0].node, *users]
        waits = self._waits(values, ends)
        if old and (waits or len(values) == 1 or not editor.only_forwards(node, old)):
            pairs = zip_longest(values, (output.dtype.base for output in node.outputs[: len(values)]))
            values = [self.op("Identity", v, T=v.dtype.base or dtype) if v in old else v for v, dtype in pairs]
            ends = [value.node for value in values if value]
        ends = ends or [self.add("NoOp")]
        self._gate(waits)
        names = {new: like.name for new, like in self._made.items() if like}
        editor.replace(node, values, self._stand_in(values, ends[0]))
        editor.remove_unused([*waits, *samplers, *(() if values else ends)], spent=samplers)
        for new, name in names.items():
            if not new.is_removed and name not in new.graph and new.name.startswith(name):
                new.name = name
        return [near for new in self._made if not new.is_removed for near in (*new.producers, new)] + [*users]

    def _checked(self, result: Any) -> tuple[list[Value | None], list[Node]]:
        """A result's values, and the nodes that give them. The new nodes that it does not need are removed."""
        node, context = self.node, self.context
        values = result.outputs if isinstance(result, Node) else [result] if isinstance(result, Value) else result
        if not isinstance(values, Sequence) or not all(new is None or isinstance(new, Value) for new in values):
            raise EditError(f"it returned {result!r}, which is not a value, a node or a list of values")
        for old, new in zip_longest(node.outputs, values[: len(node.outputs)]):
            if new is None and (old.is_used or context.is_preserved(node)):
                self.decline("it is preserved, or its other outputs are used")
            if new and old.dtype and new.dtype and old.dtype.base != new.dtype.base:
                raise EditError(f"its result is {new.dtype}, but {old.name!r} is {old.dtype}")
        ends = [result] if isinstance(result, Node) else [value.node for value in values if value]
        if context.is_input(node) and all(end.op == "Const" for end in ends):
            self.decline("it is an input")  # and a feed must fit the shape of a Const
        offered, needed = {value for matched in self._matched for value in matched.inputs}, self._behind(ends)
        for value in (*filter(None, values), *(value for new in self._made for value in new.inputs)):
            if value not in offered and value.node not in self._made:
                raise EditError(f"{value.name!r} is no input of a matched node; reach it through `rw.producer`")
        for new in self._made:
            if not self._made.keys() >= set(new.control_inputs):
                raise EditError("`after` takes only new nodes")
            if new not in needed and self.analyses.effects.is_observable(new):
                raise EditError(f"nothing waits for its {new.op}; give that as `after` to the result")
            if new.signature is None:
                context.note("not a known op, so the runtime has to supply it", new.op)
        node.graph.remove(*(new for new in self._made if new not in needed))
        self._made = {new: like for new, like in self._made.items() if new in needed}
        return list(values), ends

    def _keep_copies(self, values: Sequence[Value], instead_of: Iterable[Node]) -> None:
        """Decline to read a ref variable's buffer in place of a copy of it, such as `v + 0`."""
        analyses = self.analyses
        copies = (n for n in instead_of if n.op not in VIEWS and not analyses.effects.touches_state(n))
        if values and any(copies) and any(value.node in analyses.variable_views for value in values):
            self.decline(_COPY)

    def _behind(self, ends: Iterable[Node]) -> set[Node]:
        """The new nodes that some nodes need."""
        return closure(self._made.keys() & ends, lambda node: self._made.keys() & node.producers)

    def _dropped(self, read: Iterable[Value]) -> list[Node]:
        """The control dependencies that replace the matched nodes' inputs which are not in `read`."""
        kept = set(read)
        inputs = (value for node in self._matched for value in node.inputs)
        dropped = [value for value in inputs if value not in kept and value.node not in self._matched]
        return [wait for value in dict.fromkeys(dropped) for wait in self._editor.waits_behind(value)]

    def _can_bypass(self, values: list[Value]) -> bool:
        node, editor = self.node, self._editor
        if self._dropped(values) or any(matched.control_inputs for matched in self._matched if matched is not node):
            return False
        return editor.only_forwards(node, values) and not editor.why_not_bypass(node, values)

    def _waits(self, values: list[Value | None], ends: list[Node]) -> list[Node]:
        """The control inputs that keep the replacement in the original node's order, frame and branch."""
        touches_state = self.analyses.effects.touches_state
        effects = [new for new in self._made if touches_state(new) or any(v.dtype.is_ref for v in new.inputs)]
        reads = [{value} for value in values if value and value.node not in self._made]
        for end in {*ends, *effects} & self._made.keys():
            reads.append({value for node in self._behind([end]) for value in node.inputs})
        controls = [control for node in self._matched for control in node.control_inputs]
        return list(dict.fromkeys([*controls, *self._dropped(set.intersection(*reads) if reads else ())]))

    def _gate(self, waits: list[Node]) -> None:
        """Make the new nodes wait. Those without inputs would otherwise be outside the node's loop and branch."""
        first = [node for node in self._made if self._made.keys().isdisjoint(node.producers)]
        if not waits and (first := [node for node in first if not node.inputs]):
            inputs = (value for node in self._matched for value in node.inputs if value.node not in self._matched)
            waits = [self._editor.anchor(value) for value in [*filter(self.analyses.is_confined, inputs)][:1]]
        if len(waits) * len(first) > len(waits) + len(first):
            waits = [self._editor.add(self.node, "NoOp", name="ready", after=waits)]
        for node in first:
            for wait in waits:
                node.add_control_input(wait)

    def _stand_in(self, values: list[Value | None], first: Node) -> Node | None:
        """The new node that can take the name, because its outputs are the result."""
        node = self.node
        is_placed = node.device or CLASS in node.attrs or node.graph.colocated_with(node.name)
        if first not in self._made or (is_placed and first.device not in ("", node.device)):
            return None
        # A name that nothing needs may go to the first output alone.
        named = values[:1] if self._editor.guard.is_hidden(node) else values
        return first if all(v is None or (v.node is first and v.port == port) for port, v in enumerate(named)) else None


def _flat(item: Any) -> Sequence[Any]:
    """A list of values as the inputs that it holds. Any other list is one constant."""
    return item if isinstance(item, list | tuple) and any(isinstance(part, Value | Node) for part in item) else [item]
