"""Making the flows of tensor arrays carry lists, and taking their handles out of loops, branches and calls."""

from graphxform import DType, Graph, Node, TensorType, Value
from graphxform.analysis.effects import is_call
from graphxform.analysis.reach import bodies_of
from graphxform.analysis.value_flow import own_inputs, passed_as
from graphxform.dialect.containers import ARRAY_ACCESSES, ARRAY_CLOSE
from graphxform.dialect.control_flow import BRANCHING, MERGE, NEXT_ITERATION, WHILES
from graphxform.dialect.traits import FORWARDING
from graphxform.ir.boundary import Argument, Port
from graphxform.ir.closure import closure
from graphxform.ir.derived import OUTPUT_SHAPES
from graphxform.ir.value import Use
from graphxform.passes.tensor_arrays.survey import Array
from graphxform.rewriting.calls import CallEditor
from graphxform.rewriting.editor import Editor

_LIST = TensorType(DType.variant, ())


def carry_lists(editor: Editor, call_editor: CallEditor, arrays: list[Array]) -> None:
    """Leave only the arrays' own ops to be replaced. Each takes its flow twice, unless it must await its handle."""
    for node in (node for array in arrays for node in (array.node, *array.accesses)):
        editor.analyses.follows_effects(node)  # worked out now, while the calls that it looks through are still there
    awaited = [_awaited(editor, array) for array in arrays]
    unused = [value for array, uses in zip(arrays, awaited, strict=True) for value in _unused_handles(array, uses)]
    waiting = {use.node for uses in awaited for _, use in uses}
    calls = list(dict.fromkeys(call for array in arrays for call in array.calls))
    _retype([value for array in arrays for aliases in (array.handles, array.flows) for value in aliases.sources], calls)
    for array in arrays:
        _keep_floats(editor, array)
        _repair(editor, array)
        for access in array.accesses:
            if access not in waiting:
                editor.reroute([Use(access, 0)], access.inputs[-1])
    _remove(editor, call_editor, unused, calls)


# The handle


def _loaded(array: Array) -> set[Value]:
    """The handles that come after more than their flow does. Whatever takes one must still wait for it."""
    predicates = {value.node.inputs[1] for value in array.flows.sources if value.node.op in BRANCHING}
    onward: dict[Value, list[Value]] = {}
    seeds = []
    for value, sources in array.handles.sources.items():
        node = value.node
        for source in sources:
            onward.setdefault(source, []).append(value)
        if node.op in MERGE:
            is_loaded = not any(source.node.op in NEXT_ITERATION for source in sources)
        elif node.op in BRANCHING:
            is_loaded = node.inputs[1].node.op == "LoopCond" and node.inputs[1] not in predicates
        else:
            is_loaded = node.op == "IdentityN" or is_call(node)
        if is_loaded or (sources and node.control_inputs):
            seeds.append(value)
    return closure(seeds, lambda value: onward.get(value, ()))


def _awaited(editor: Editor, array: Array) -> list[tuple[Value, Use]]:
    """The uses of the handle, by accesses and calls, that decide when or whether those run."""
    loaded, handles, flows = _loaded(array), array.handles.sources, array.flows.sources
    awaited = []
    for node in (*array.accesses, *array.calls):
        flow, others = editor.analyses.flow(node), [value for value in node.inputs if value not in handles]
        has_flow = node.op != ARRAY_CLOSE and any(value in flows for value in others)
        for slot, value in enumerate(node.inputs):
            if value in handles and (
                value in loaded or not has_flow or not any(flow.implies(v, value) for v in others)
            ):
                awaited.append((value, Use(node, slot)))
    return awaited


def _unused_handles(array: Array, awaited: list[tuple[Value, Use]]) -> list[Value]:
    """The handles that nothing waits for. The others stay, and carry the empty list."""
    sources = array.handles.sources
    tied: dict[Value, list[Value]] = {}  # what can only go together
    for call in array.calls:
        for slot in (slot for slot, value in enumerate(call.inputs) if value in sources):
            group = [*passed_as(call, slot), *([call.outputs[slot]] if call.op in WHILES else ())]
            tied.update(dict.fromkeys(group, group))
    tied.update({value: list(value.node.outputs) for value in sources if value.node.op in BRANCHING})
    seeds = [array.node.outputs[0], *(value for held, use in awaited for value in (held, *passed_as(*use)))]
    for value in sources:
        node = value.node
        has_other_use = node.op == "IdentityN" or (node.op in MERGE and node.outputs[1].is_used)
        if not is_call(node) and (has_other_use or node.control_users):
            seeds.append(value)
    needed = closure(seeds, lambda value: [*sources[value], *tied.get(value, ())])
    return [value for value in sources if value not in needed]


def _remove(editor: Editor, call_editor: CallEditor, unused: list[Value], calls: list[Node]) -> None:
    """Remove values that only feed one another, and give the calls the signatures that their functions now have."""
    doomed, nodes = set(unused), list(dict.fromkeys(value.node for value in unused))
    stubs: dict[Graph, Value] = {}  # what they read meanwhile, since they form cycles
    for node in nodes:
        if node.graph not in stubs:
            stubs[node.graph] = editor.constant(node.graph, 0)
        editor.reroute([use for value, use in node.output_uses() if value in doomed], stubs[node.graph])
    for node in nodes:
        if node.op in FORWARDING or node.op in MERGE:
            editor.remove([node])
    for call in calls:
        functions = [call.graph.module.functions[name] for name in call.callees]
        gone = {index + own_inputs(call) for index, each in enumerate(functions[0].arguments) if each.value in doomed}
        ports = [value.port for value in call.outputs if value not in doomed]
        for body in bodies_of(call):
            for result, value in zip(body.results, call.outputs, strict=True):
                if value in doomed:
                    body.remove(result)
        for function in functions:
            for argument in (each for each in function.arguments if each.value in doomed):
                function.remove(argument)
        call_editor.rebuild(call, [value for slot, value in enumerate(call.inputs) if slot not in gone], ports)
    for stub in stubs.values():
        if not stub.node.is_removed:
            editor.remove([stub.node])


# The flow


def _retype(values: list[Value], calls: list[Node]) -> None:
    """Make values lists. The calls and the arrays' own ops disagree with that until they are replaced."""
    for node in dict.fromkeys(value.node for value in values if not is_call(value.node)):
        if OUTPUT_SHAPES in node.attrs.raw:
            del node.attrs[OUTPUT_SHAPES]
    retyped = set(values)
    for node in dict.fromkeys(value.node for value in values):
        if isinstance(node, Argument):
            _retype_port(node)
        elif node.op == "IdentityN":
            node.attrs["T"] = [DType.variant if value in retyped else value.dtype for value in node.outputs]
        elif node.op in FORWARDING or node.op in MERGE:
            node.attrs["T"] = DType.variant
    for value in values:
        value.type = _LIST
    for call in calls:
        for body in bodies_of(call):
            for result, value in zip(body.results, call.outputs, strict=True):
                if value in retyped:
                    _retype_port(result)


def _retype_port(port: Port) -> None:
    port.dtype, port.handle_data = DType.variant, ()
    if isinstance(port, Argument):
        port.resource_id = None


def _repair(editor: Editor, array: Array) -> None:
    """Give each read a list with all the writes that it follows. They are repeated, so that none waits for another."""
    repeats: dict[tuple[Value, Node], Node] = {}
    for read, (flow, writes) in array.repairs.items():
        if flow is not read.inputs[-1] and read.inputs[-1].node is not array.node:
            editor.wait_for(read, [editor.anchor(read.inputs[-1])])
        for write in writes:
            if (flow, write) not in repeats:
                repeats[flow, write] = editor.add(write, write.op, [flow, *write.inputs[1:-1], flow], name="again")
                repeats[flow, write].outputs[0].type = _LIST
            flow = repeats[flow, write].outputs[0]
        editor.reroute([Use(read, len(read.inputs) - 1)], flow)
    array.accesses += repeats.values()


def _keep_floats(editor: Editor, array: Array) -> None:
    """Give a zero, which is what a flow holds, to whatever reads one as a number or fetches it by name."""
    zeros: dict[Value, Value] = {}

    def zero(flow: Value) -> Value:
        if flow not in zeros:
            zeros[flow] = editor.constant(flow.node, 0, DType.float32, name="flow", after=[editor.anchor(flow)])
        return zeros[flow]

    for flow, use in array.flows.ends:
        if use.node.op not in ARRAY_ACCESSES or use.slot != len(use.node.inputs) - 1:
            editor.reroute([use], zero(flow))
    for node in dict.fromkeys(value.node for value in array.flows.sources):
        if editor.context.is_preserved(node):
            editor.hand_over_name(
                node, [zero(value) if value.type is _LIST else value for value in node.outputs], "list"
            )
