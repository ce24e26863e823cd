"""Threading a variable's value from each write to the next access, also into functions and out of them."""

from collections.abc import Mapping, Sequence

from graphxform import Function, Graph, Node, Result, Value
from graphxform.analysis.effects import is_call, is_lowered
from graphxform.analysis.reach import bodies_of, upstream
from graphxform.dialect.control_flow import CALL_FORMS, FOR, V1_CONTROL_FLOW, WHILE
from graphxform.dialect.state import VARIABLE_HINTS
from graphxform.ir.hints import drop_hint
from graphxform.ir.names import NameMaker
from graphxform.ir.value import Use
from graphxform.passes.variables.ordering import accesses, check_order
from graphxform.passes.variables.survey import Variable
from graphxform.passes.variables.uses import VariableTracer, VariableUses
from graphxform.rewriting.calls import CallEditor, pass_by_value
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.variables import READS, WRITES, lower_access, retype_forwarding

Slots = Mapping[int, Variable]
CurrentValues = Mapping[Variable, Node]  # for each variable a node whose input is the latest value


def add_current_value(editor: Editor, value: Value, name: str) -> Node:
    """A node that `rewrite` makes an Identity. Until then it is none, or the editor might take it for an anchor."""
    return editor.add(value.node.graph, "Snapshot", [value], name=name)


class StateThreader:
    """Rewrites the accesses of variables as ops on values. First `check` a graph, and then `rewrite` it."""

    def __init__(self, editor: Editor, tracer: VariableTracer) -> None:
        self._editor, self._tracer, self._calls = editor, tracer, CallEditor(editor)
        self._open: set[str] = set()  # the functions being rewritten

    def check(self, graph: Graph, usages: Mapping[Variable, VariableUses], live: set[Node]) -> None:
        """Raise if the accesses in a graph, of which the `live` nodes are sure to run, have no form on values."""
        order = list(graph.execution_order())
        position = {node: index for index, node in enumerate(order)}
        for variable, usage in usages.items():
            for node in sorted({use.node for use in usage.uses}, key=position.__getitem__):
                if reason := self._why_not_lower(node, usage, live):
                    raise variable.refusal(node, reason)
        check_order(order, usages, live, self._editor.context)

    def rewrite(self, graph: Graph, usages: Mapping[Variable, VariableUses], current_values: CurrentValues) -> None:
        """Rewrite a graph in which the variables are values already. `current_values` end up with their last ones."""
        slots: dict[Node, dict[int, Variable]] = {}
        timed = {variable: accesses(usage, self._editor.context) for variable, usage in usages.items()}
        for variable, usage in usages.items():
            for use in usage.uses:
                slots.setdefault(use.node, {})[use.slot] = variable
        for node in [node for node in graph.execution_order() if node in slots and not isinstance(node, Result)]:
            given = dict(sorted(slots[node].items()))
            for slot, variable in given.items():
                if node in timed[variable]:
                    self._read_latest(Use(node, slot), current_values[variable])
            taken = {slot: variable for slot, variable in given.items() if node in usages[variable].accessors}
            written = [variable for variable in dict.fromkeys(taken.values()) if node in usages[variable].writes]
            if any(node in usages[variable].forwards for variable in given.values()):
                _retype_identity(node)
            elif taken:
                values = self._call(node, taken, written) if is_call(node) else [lower_access(node, self._editor)]
                for variable, value in zip(written, filter(None, values), strict=False):
                    self._editor.reroute([Use(current_values[variable], 0)], value)
        for current_value in current_values.values():
            current_value.op = "Identity"

    def _why_not_lower(self, node: Node, usage: VariableUses, live: set[Node]) -> str | None:
        editor = self._editor
        if node in editor.guard.faulty:
            return "is faulty"
        if node not in usage.accessors:
            return None
        if node.op in V1_CONTROL_FLOW or (node in usage.writes and editor.analyses.is_confined(node)):
            return "uses it in a TensorFlow 1 loop or branch that raise-control-flow cannot raise"
        if node in usage.writes and node not in live:
            return "writes to it, but no result that is sure to be needed waits for that"
        if is_call(node):
            is_recursive = not self._open.isdisjoint(node.callees)
            reason = "its function is recursive" if is_recursive else self._calls.why_not_edit(node)
            return reason and f"cannot take it as a value: {reason}"
        if node.op not in WRITES and node.op not in READS and node.op not in VARIABLE_HINTS:
            return f"is {node.op}, which has no form on values"
        return (reason := editor.guard.why_not_replace(node)) and f"cannot be replaced: {reason}"

    def _read_latest(self, use: Use, current_value: Node) -> None:
        old, latest = use.value, current_value.inputs[0]
        if old is latest:
            return
        if old.node.producers:
            self._editor.redirect(use, latest)
        else:
            self._editor.reroute([use], latest)

    def _call(self, node: Node, taken: Slots, written: Sequence[Variable]) -> list[Value]:
        """Make a call, a conditional or a loop take values. Return those that it leaves in the written variables."""
        form, count = CALL_FORMS[node.op], len(node.outputs)
        passed = {slot - form.own_inputs: variable for slot, variable in taken.items()}
        is_loop, outer = form is WHILE or form is FOR, set(self._open)
        self._open |= set(node.callees)
        functions, bodies = self._calls.own(node), bodies_of(node)
        returned: list[Slots] = [passed] if is_loop else []
        for function in functions:
            arguments = {position + (form is FOR): variable for position, variable in passed.items()}
            if function in bodies:
                returned.append(self._function(node, function, arguments, () if is_loop else written))
            elif writer := self._writer(function, arguments):
                raise writer[0].refusal(writer[1], "writes to it in the condition of a loop")
            else:
                self._function(node, function, arguments, ())
        self._open = outer
        if any(each != returned[0] for each in returned):
            raise next(iter(taken.values())).refusal(node, "decides as it runs which variable an output stands for")
        added = [] if is_loop else [None] * len(written)
        new = self._calls.rebuild(node, node.inputs, [*range(count), *added])
        ports = {variable: port for port, variable in passed.items()}
        return [new.outputs[ports[variable]] for variable in written] if is_loop else list(new.outputs[count:])

    def _writer(self, function: Function, arguments: Slots) -> tuple[Variable, Node] | None:
        usages = self._follow(function, arguments).items()
        return next(((variable, n) for variable, usage in usages for n in function.graph if n in usage.writes), None)

    def _follow(self, function: Function, arguments: Slots) -> dict[Variable, VariableUses]:
        sources: dict[Variable, list[Value]] = {}
        declared = function.arguments
        for position, variable in arguments.items():
            sources.setdefault(variable, []).append(declared[position].value)
        return {variable: self._tracer.follow(values) for variable, values in sources.items()}

    def _function(self, call: Node, function: Function, arguments: Slots, appended: Sequence[Variable]) -> Slots:
        """Rewrite a function, and append results for some variables. Return those that it returned already."""
        graph, usages, declared = function.graph, self._follow(function, arguments), function.arguments
        self.check(graph, usages, _sure_to_run(call, function))
        current_values: dict[Variable, Node] = {}
        for position, variable in arguments.items():
            pass_by_value(declared[position], variable.type.dtype)
            drop_hint(declared[position])  # which was the handle's
            if variable not in current_values:
                current_values[variable] = add_current_value(self._editor, declared[position].value, "state")
        self.rewrite(graph, usages, current_values)
        owners = {result: variable for variable, usage in usages.items() for result in usage.returned}
        returned = {port: owners[result] for port, result in enumerate(function.results) if result in owners}
        for result in filter(owners.__contains__, function.results):
            pass_by_value(result, owners[result].type.dtype)
            self._editor.reroute([Use(result, 0)], current_values[owners[result]].outputs[0])
        maker, names = NameMaker(), {port.name for port in (*declared, *function.results)}
        for variable in appended:
            names.add(name := maker.make("next_state", names))
            function.add_result(name, current_values[variable])
        self._editor.remove_unused(current_values.values())
        return returned


def _sure_to_run(call: Node, function: Function) -> set[Node]:
    """The nodes of a function that run whenever its caller does. A session prunes the others in some settings."""
    form = CALL_FORMS[call.op]
    is_whole = not (is_lowered(call) or call.graph.function) or function not in bodies_of(call) or not call.is_used
    pairs = zip(function.results, call.outputs, strict=False)
    results = function.results if is_whole or form is WHILE else [result for result, value in pairs if value.is_used]
    is_awaited = not is_lowered(call) or form is WHILE or call.control_users
    return upstream([*results, *(function.control_results if is_awaited else ())])


def _retype_identity(node: Node) -> None:
    if node.op == "RefIdentity":
        node.op = "Identity"
    retype_forwarding(node, {port: value.dtype.base for port, value in enumerate(node.inputs)})
    drop_hint(node)  # which may have been the handle's
