"""Finding all the parts of a tensor array, and whether they may be touched."""

from dataclasses import dataclass, field

from graphxform import Graph, Node, Value
from graphxform.analysis.effects import is_call
from graphxform.analysis.tensor_arrays import AliasSet, ArrayTracer, accesses_of
from graphxform.analysis.value_flow import passed_as
from graphxform.dialect.containers import ARRAY_ACCESSES, ARRAY_CLOSE
from graphxform.dialect.control_flow import BRANCHING
from graphxform.errors import Declined
from graphxform.rewriting.calls import CallEditor
from graphxform.rewriting.editor import Editor


@dataclass
class Array:
    """A tensor array, with all that its handle and its flow reach."""

    node: Node
    handles: AliasSet
    flows: AliasSet
    accesses: list[Node]
    sites: dict[Graph, Node]  # the functions that it enters, outermost first, each with its call
    # The reads that follow writes which their flow lacks: the flow to start from instead, and the writes to repeat.
    repairs: dict[Node, tuple[Value, list[Node]]] = field(default_factory=dict)

    @property
    def calls(self) -> list[Node]:
        """The calls, conditionals and loops that it enters."""
        return list(dict.fromkeys(self.sites.values()))


class Survey:
    """Traces the arrays of a module that is not edited meanwhile."""

    def __init__(self, editor: Editor, calls: CallEditor) -> None:
        self._editor, self._calls, self._tracer = editor, calls, ArrayTracer(editor.guard.faulty)
        self._verdicts: dict[Node, str | None] = {}

    def trace(self, node: Node) -> Array:
        """The array that a node makes. Raises Declined if some part of it cannot be changed."""
        if reason := self._editor.guard.why_not_replace(node):
            raise Declined(reason)
        if node.attrs["dtype"].is_handle:
            raise Declined("it holds handles")
        sites: dict[Graph, Node] = {}
        handles, flows = (self._tracer.follow(value, sites) for value in node.outputs)
        accesses = accesses_of(handles)
        if accesses is None:
            raise Declined(_why_lost(handles))
        array = Array(node, handles, flows, accesses, sites)
        taking = {access for access in accesses if access.op != ARRAY_CLOSE}
        users = {use.node for _, use in flows.ends if use.slot == len(use.node.inputs) - 1}
        users |= {value.node for value in flows.sources}
        if not flows.is_pure or taking != {user for user in users if user.op in ARRAY_ACCESSES}:
            raise Declined("its flow is computed, or is mixed with another")
        self._check_names(array)
        for part in (
            *accesses,
            *(value.node for aliases in (handles, flows) for value in aliases.sources),
            *array.calls,
        ):
            if reason := self._why_not_lower(part):
                raise Declined(reason)
        if any(use.node in self._editor.guard.faulty for _, use in flows.ends):
            raise Declined("a faulty node uses it")
        return array

    def _why_not_lower(self, node: Node) -> str | None:
        if node not in self._verdicts:
            why_not = self._calls.why_not_edit if is_call(node) else self._editor.guard.why_not_replace
            self._verdicts[node] = why_not(node)
        return self._verdicts[node]

    def _check_names(self, array: Array) -> None:
        context = self._editor.context
        if any(context.is_preserved(value.node) for value in array.handles.sources):
            raise Declined("its handle is preserved")
        for node in (value.node for value in array.flows.sources):
            if context.is_input(node):
                raise Declined("its flow is an input")
            if context.is_preserved(node) and (is_call(node) or node.op in BRANCHING):
                raise Declined("its flow is an output of a preserved call, loop or Switch")


def _why_lost(handles: AliasSet) -> str:
    strangers = [use for _, use in handles.ends if use.node.op not in ARRAY_ACCESSES or use.slot]
    if any(use.node.op.startswith("TensorArrayGrad") for use in strangers):
        return "it has a gradient array"
    if any(passed_as(*use) for use in strangers):
        return "its handle goes into a For, or into one function twice"
    return "its handle is returned, or used by another op" if strangers else "its handle is mixed with another"
