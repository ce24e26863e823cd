"""Editing the arguments and results of a call, a conditional or a loop, together with its functions."""

from collections import Counter
from collections.abc import Mapping, Sequence

from graphxform.analysis.reach import bodies_of
from graphxform.analysis.value_flow import is_loop, own_inputs
from graphxform.dialect.attributes import Attr, FuncRef
from graphxform.dialect.control_flow import CALL_FORMS, WHILE
from graphxform.dialect.dtypes import DType
from graphxform.ir.boundary import Argument, Port
from graphxform.ir.derived import INPUT_SHAPES, OUTPUT_SHAPES, RESULT_SHAPES, derive, written_attrs
from graphxform.ir.function import Function
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.rewriting.editor import Editor

_READ_ONLY_INPUTS = "_read_only_resource_inputs"
_RESTATED = frozenset({"T", "Tin", "Tout", "Tcond", OUTPUT_SHAPES, RESULT_SHAPES, _READ_ONLY_INPUTS})


class CallEditor:
    """Make one for each pass. First `own` a node's functions, then edit them, and then `rebuild` the node."""

    def __init__(self, editor: Editor) -> None:
        self._editor, self._module = editor, editor.module
        self._references = Counter(name for node in self._module.nodes() for name in node.callees)
        self._references.update([*self._module.exports.functions, *self._module.gradient_functions()])

    def why_not_edit(self, node: Node) -> str | None:
        """Why a node's functions cannot be given another interface, if so."""
        editor, functions = self._editor, self._module.functions
        if reason := "it is an input" if editor.context.is_input(node) else editor.guard.why_not_replace(node):
            return reason
        references = [reference for attr in node.attrs.raw.values() for reference in attr.items("func")]
        if node.op not in CALL_FORMS or any(each.attrs or each.name not in functions for each in references):
            return "its function is generic, or is called as an op"
        for function in (functions[each.name] for each in references):
            if reason := editor.guard.why_not_edit(function.graph):
                return reason
            if function.gradient or not editor.guard.faulty.isdisjoint(function.graph.vertices):
                return "its function is faulty, or has a gradient of its own"
        return None

    def own(self, node: Node) -> list[Function]:
        """A node's functions, each replaced by a copy if anything else refers to it. A While's `cond` is among them."""
        owned = []
        for key, attr in list(node.attrs.raw.items()):
            functions = [self._private(self._module.functions[each.name]) for each in attr.items("func")]
            if [function.name for function in functions] != [each.name for each in attr.items("func")]:
                references = [FuncRef(function.name) for function in functions]
                node.attrs[key] = references[0] if attr.kind == "func" else references
            owned += functions
        return owned

    def rebuild(self, node: Node, inputs: Sequence[Value], ports: Sequence[int | None]) -> Node:
        """Put a node in the place of one whose functions were edited, with other inputs and their results as outputs.

        `ports` says for each new output which old one it stands for, if any. Nothing may read the other old ones.
        A preserved node must keep all its outputs where they are.
        """
        graph, form = node.graph, CALL_FORMS[node.op]
        attrs = {key: attr for key, attr in written_attrs(node).items() if key not in _RESTATED}
        dtypes = [result.dtype for result in bodies_of(node)[0].results]
        if "Tout" in written_attrs(node):
            attrs["Tout"] = Attr.of(dtypes, "list(type)")
        olds = [None if port is None else node.outputs[port] for port in ports]
        kept = [old if old and old.dtype == dtype else None for old, dtype in zip(olds, dtypes, strict=True)]
        stated = written_attrs(node)[RESULT_SHAPES].items("shape") if RESULT_SHAPES in written_attrs(node) else ()
        # A While that states no shapes is taken to keep those of its inputs.
        if len(stated) == len(node.outputs) or (form is WHILE and None in kept):
            shapes = [stated[old.port] if old and len(stated) == len(node.outputs) else None for old in kept]
            attrs[RESULT_SHAPES] = Attr.of(shapes, "list(shape)")
        new = graph.add(node.op, inputs, name=graph.unique_name(node.name), attrs=attrs, device=node.device)
        for old, output in zip(kept, new.outputs, strict=True):
            output.type = old.type if old else output.type
        successors = {old: output for old, output in zip(olds, new.outputs, strict=True) if old}
        for value, use in node.output_uses():
            value.redirect(use, successors[value])
        producers = node.producers
        graph.replace(node, new)
        for function in map(self._module.functions.__getitem__, new.callees):
            if INPUT_SHAPES in function.attrs:  # which has an entry for each argument
                derive(function, INPUT_SHAPES)
        self._editor.remove_unused(producers)
        return new

    def _private(self, function: Function) -> Function:
        if self._references[function.name] <= 1:
            return function
        self._references[function.name] -= 1
        copy = self._module.copy_function(function)
        self._references.update([copy.name, *(name for node in copy.graph for name in node.callees)])
        return copy


def retype_call(call: Node, inputs: Mapping[int, DType], outputs: Mapping[int, DType]) -> None:
    """Have a call, a conditional or a loop take and give values where it had handles, by slot and by port."""
    if call.op in CALL_FORMS:
        passed = {slot - own_inputs(call): dtype for slot, dtype in inputs.items()}
        lists = {"T": passed} if is_loop(call) else {"Tin": passed, "Tout": outputs}
        call.attrs.update(
            {name: [new.get(index, old) for index, old in enumerate(call.attrs[name])] for name, new in lists.items()}
        )
    if call.attrs.get(_READ_ONLY_INPUTS):
        call.attrs[_READ_ONLY_INPUTS] = [slot for slot in call.attrs[_READ_ONLY_INPUTS] if slot not in inputs]


def pass_by_value(port: Port, dtype: DType) -> None:
    """Make an argument or a result that was the handle of a variable carry its value."""
    port.dtype, port.handle_data = dtype, ()
    if isinstance(port, Argument):
        port.resource_id = None
        for name in ("_handle_dtypes", "_handle_shapes"):
            port.attrs.pop(name, None)
