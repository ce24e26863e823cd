"""Raising the Switches and Merges of a TensorFlow 1 conditional to an If."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from graphxform import DType, FuncRef, Node, Tensor, Value, can_have_side_effects
from graphxform.analysis.scopes import Conditional
from graphxform.dialect.attributes import Attr
from graphxform.dialect.control_flow import V1_CONTROL_FLOW
from graphxform.errors import Declined
from graphxform.ir.closure import closure
from graphxform.passes.control_flow.outlining import TANGLED, End, Outliner, scope_name

_LEFTOVER = "unconsumed nodes of a branch, which now give zero instead of failing when the other is taken"
_INTERLEAVED = "its results feed back into it, around an effect that cannot be copied"


class Group:
    """The nodes under one predicate that belong together: as a rule, what one `tf.cond` made."""

    def __init__(self, outliner: Outliner, conditional: Conditional, nodes: set[Node], ends: set[Node]) -> None:
        self._outliner, self._scopes, self._conditional = outliner, outliner.scopes, conditional
        self._merges, self._members = outliner.in_order(nodes & ends), nodes - ends
        self._switches = {node for node in self._members if self._scopes[node] is conditional.outer}
        # Such as the read that TensorFlow adds to each assignment. The If returns them too.
        self._leftovers = outliner.in_order(filter(self._is_leftover, self._members - self._switches))
        self.is_used = bool(self._merges or self._leftovers)
        self.subject = (self._merges or outliner.in_order(self._members))[0]

    def raise_all(self) -> int:
        """Return the number of If nodes made. That is more than one if a result is needed for another's input."""
        outliner, merges = self._outliner, [*self._merges, *self._leftovers]
        outliner.check(self._members, self._switches, set(merges))
        if any(switch.control_users for switch in self._switches):
            raise Declined(TANGLED)
        outliner.check_unneeded(self._members, self._behind(merges))
        outliner.check_growth(self._members)
        parts = [merges] if merges else []
        if merges and outliner.closes_a_cycle(merges, self._members - {*self._leftovers}):
            ranked = sorted(merges, key=outliner.levels.__getitem__)
            parts = [list(part) for _, part in groupby(ranked, outliner.levels.__getitem__)]
            self._check_sharing(parts)
        for part in parts:
            if len(parts) > 1 and outliner.closes_a_cycle(part, self._behind(part) & self._members - {*part}):
                raise Declined(TANGLED)
            self._raise(part)
        outliner.editor.remove(node for node in self._members if not node.is_removed)
        for node in self._leftovers:
            outliner.editor.context.note(_LEFTOVER, node.name)
        return len(parts)

    def _is_leftover(self, node: Node) -> bool:
        if node.is_used or node.signature is None or not self._outliner.editor.context.is_guessed(node):
            return False
        return node.op not in V1_CONTROL_FLOW and not any(v.dtype.is_handle for v in node.outputs)

    def _check_sharing(self, parts: Sequence[Sequence[Node]]) -> None:
        seen: set[Node] = set()
        for part in parts:
            needed = self._behind(part) & self._members
            if any(map(can_have_side_effects, needed & seen)):
                raise Declined(_INTERLEAVED)
            seen |= needed

    def _is_within(self, control: Node, end: Node) -> bool:
        """Whether the If takes over a control input of a Merge or of a leftover."""
        return control in self._members or end in self._members

    def _is_inside(self, node: Node) -> bool:
        return node in self._members and node not in self._switches

    def _skip(self, control: Node, _user: Node) -> bool:
        """Whether a control edge only keeps a node in its branch, which the function now does."""
        conditional, scopes = self._conditional, self._scopes
        if control.op != "Identity" or scopes[conditional.predicate] is not conditional.outer:
            return False
        if control in self._outliner.gates:
            return True
        switch = control.inputs[0].node
        if switch not in self._switches or control.control_inputs:
            return False
        is_pivot = scopes.source(switch.inputs[0]) is conditional.predicate and not self._waits(switch, 2)
        return is_pivot or control in self._outliner.free

    def _waits(self, switch: Node, inputs: int = 1) -> list[Node]:
        """What a Switch waits for that the If does not: its control inputs, and those on the way from the predicate."""
        waits = list(switch.control_inputs)
        for value in switch.inputs[::-1][:inputs]:
            node, controls = value.node, list[Node]()
            while node is not self._conditional.predicate.node and len(controls) < 2:
                controls += node.control_inputs
                node = node.inputs[0].node
            # A single one is as a rule the pivot of the loop or the branch around, whose function then drops the edge.
            waits += controls if len(controls) < 2 else [value.node]
        return waits

    def _ends(self, merges: Sequence[Node], port: int) -> Iterator[End]:
        branch, is_preserved = self._conditional.scopes[port], self._outliner.editor.context.is_preserved
        for merge in merges:
            if merge in self._members:
                zeros = [End(Tensor.of(b"" if v.dtype == DType.string else 0, v.dtype)) for v in merge.outputs]
                if self._scopes[merge] is branch:
                    yield from [End(value) for value in merge.outputs] or [End(Tensor.of(0), [merge])]
                else:
                    yield from zeros or [End(Tensor.of(0))]
                continue
            slot = [self._scopes[value] for value in merge.inputs].index(branch)
            yield End(merge.inputs[slot], [node for node in merge.control_inputs if self._scopes[node] is branch])
            if merge.outputs[1].is_used or is_preserved(merge):
                yield End(Tensor.of(slot))

    def _behind(self, merges: Sequence[Node], ports: Sequence[int] = (0, 1)) -> set[Node]:
        ends = [end for port in ports for end in self._ends(merges, port)]
        return self._outliner.behind(ends, self._is_inside, self._skip)

    def _raise(self, merges: Sequence[Node]) -> None:
        outliner, outer, name = self._outliner, self._conditional.outer, scope_name(merges[0], "cond")
        ends = [list(self._ends(merges, port)) for port in (0, 1)]
        nodes = [outliner.in_order(filter(self._is_inside, self._behind(merges, [port]))) for port in (0, 1)]
        entering, inputs = self._arguments([*nodes[0], *nodes[1]], [*ends[0], *ends[1]])
        arguments = [(value.node.name, value.dtype.base) for value in inputs]
        otherwise, then = (
            outliner.finish(
                outliner.function(arguments, entering, nodes[port], ends[port], self._skip), f"{name}_{role}"
            )
            for port, role in enumerate(("false", "true"))
        )
        widths = [len(list(self._ends([merge], 0))) for merge in merges]
        shapes = [
            () if port and merge not in self._members else outliner.shape_of(merge)
            for merge, width in zip(merges, widths, strict=True)
            for port in range(width)
        ]
        attrs = {"then_branch": FuncRef(then.name), "else_branch": FuncRef(otherwise.name), "Tcond": DType.bool_}
        attrs |= {"Tin": Attr.of([dtype for _, dtype in arguments], "list(type)")}
        attrs |= {"output_shapes": Attr.of(shapes, "list(shape)")}
        outputs = iter(outliner.add_op("If", name, outer, [self._conditional.predicate, *inputs], attrs).outputs)
        for merge in merges:
            inner = [control for control in merge.control_inputs if self._is_within(control, merge)]
            outliner.editor.stop_waiting(merge, inner)
        results = {merge: [next(outputs) for _ in range(width)] for merge, width in zip(merges, widths, strict=True)}
        outliner.replace(results, [value.node for value in inputs], outer)

    def _arguments(self, nodes: Sequence[Node], ends: Sequence[End]) -> tuple[dict[Value | Node, int], list[Value]]:
        """For all that the nodes need from outside, the position of an input; and the inputs."""
        outliner, outer = self._outliner, self._conditional.outer
        wanted: list[Value | Node] = [end.value for end in ends if isinstance(end.value, Value)]
        for node in nodes:
            wanted += [*node.inputs, *(control for control in node.control_inputs if not self._skip(control, node))]
        passed: dict[Node, Value] = {}
        positions: dict[Value, int] = {}
        entering: dict[Value | Node, int] = {}
        for item in dict.fromkeys(wanted):
            source = item.node if isinstance(item, Value) else item
            if self._is_inside(source):
                continue
            if source in self._switches:
                value = passed[source] = passed.get(source) or outliner.passed(source, outer, self._waits(source))
            elif isinstance(item, Value):
                value = item
            else:  # as a control input of the If, it would hold up every result
                value = outliner.add(
                    self._scopes[item], self.subject, "Const", name="after", attrs={"value": True}, after=[item]
                )
            entering[item] = positions.setdefault(value, len(positions))
        return entering, list(positions)


def groups_of(outliner: Outliner, conditional: Conditional) -> list[Group]:
    """The parts of a conditional that share no node, nor the `pred_id` that `tf.cond` makes for each."""
    ends = set(conditional.merges)
    members = {*conditional.switches, *(n for scope in conditional.scopes for n in scope.nodes if not n.is_removed)}
    by_predicate: dict[Value, list[Node]] = {}
    for switch in conditional.switches:
        if switch.inputs[1] is not conditional.predicate:
            by_predicate.setdefault(switch.inputs[1], []).append(switch)
    switches = set(conditional.switches)

    def neighbours(node: Node) -> list[Node]:
        siblings = by_predicate.pop(node.inputs[1], []) if node in switches else []
        before = [] if node in switches else [other for other in node.producers if other in members]
        after = [] if node in ends else [other for other in node.consumers if other in members or other in ends]
        return [*siblings, *before, *after]

    groups, seen = [], set[Node]()
    for switch in conditional.switches:
        if switch not in seen:
            seen |= (nodes := closure([switch], neighbours))
            groups.append(Group(outliner, conditional, nodes, ends))
    return groups
