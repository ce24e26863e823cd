"""Steps of `legalize-ops` for what OpenVINO gets wrong about loops and outputs. They change no result."""

from typing import Any

from graphxform import DType, Module, Node, Pass, Value
from graphxform.analysis.reach import bodies_of, function_in
from graphxform.analysis.value_flow import behind
from graphxform.dialect.control_flow import WHILES
from graphxform.dialect.traits import SUMS
from graphxform.ir.derived import written_attrs
from graphxform.pipeline.context import Context
from graphxform.rewriting.editor import Editor
from graphxform.targets.openvino import (
    ADAPTED,
    bare_sources,
    handed_on,
    has_name_of_result,
    reserved_length,
    unread_ports,
)


class _NodeAdder:
    """Adds nodes beside another. An input that is no value becomes a constant."""

    def __init__(self, editor: Editor, beside: Node) -> None:
        self._editor, self._beside = editor, beside

    def __call__(self, op: str, *inputs: Any, **attrs: Any) -> Value:
        values = [each if isinstance(each, Value) else self._constant(each) for each in inputs]
        return self._editor.add(self._beside, op, values, attrs=attrs).outputs[0]

    def _constant(self, elements: Any) -> Value:
        return self._editor.constant(self._beside, elements, DType.bool_ if elements is True else DType.int32)


class CopyLoopVariables(Pass):
    """Has a loop's body copy the variables that it hands to others."""

    def run(self, module: Module, context: Context) -> None:
        editor = Editor(context)
        for loop in [node for graph in module.graphs() for node in graph.with_ops(WHILES, in_order=True)]:
            if editor.guard.why_not_edit(bodies_of(loop)[0].graph):
                continue
            for use in handed_on(loop):
                value = use.node.inputs[0]
                if not value.dtype.is_handle:
                    editor.reroute([use], _NodeAdder(editor, value.node)("SelectV2", True, value, value))
                    context.changed("loop variables copied")


class FillUpLists(Pass):
    """Appends zeros to the stack of a list that a loop may have left unfinished, and cuts it to the list's length."""

    def run(self, module: Module, context: Context) -> None:
        editor = Editor(context)
        for stack in [node for graph in module.graphs() for node in graph.with_ops({"TensorListStack"}, in_order=True)]:
            length = None if ADAPTED in stack.attrs else reserved_length(stack)
            if length is None or not editor.guard.may_replace(stack):
                continue
            add = _NodeAdder(editor, stack)
            kept = {name: stack.attrs[name] for name in ("element_dtype", "num_elements")}
            items = editor.add(stack, stack.op, stack.inputs, attrs=kept | {ADAPTED: True}, after=stack.control_inputs)
            whole = _filled_up(items.outputs[0], length, add, editor)
            editor.replace(stack, [whole], whole.node)
            context.changed("lists filled up")


def _filled_up(items: Value, length: Value, add: _NodeAdder, editor: Editor) -> Value:
    """After a loop that did not run, the stack has the items of an earlier run, or none and any shape."""
    stack, may_grow = items.node, _may_grow(editor.module)
    has_run = _has_run(behind(stack.inputs[0]).node, None if may_grow else length, add, editor)
    shape, count = add("Shape", items), add("Reshape", length, [1])  # OpenVINO would lose the rank at a Slice of these
    if may_grow:
        grown = add("Maximum", count, add("StridedSlice", shape, [0], [1], [1]))
        count = grown if has_run is None else add("SelectV2", has_run, grown, count)
    wanted = add("ConcatV2", count, add("StridedSlice", shape, [1], [0], [1], end_mask=1), 0)
    size, zero = add("Prod", wanted, [0], keep_dims=True), editor.constant(stack, 0, items.dtype)
    flat = add("ConcatV2", add("Reshape", items, [-1]), add("Fill", size, zero), 0)
    whole = add("Reshape", add("StridedSlice", flat, [0], size, [1]), wanted)
    return whole if has_run is None else add("SelectV2", has_run, whole, zero)


def _has_run(loop: Node, length: Value | None, add: _NodeAdder, editor: Editor) -> Value | None:
    """Whether a loop has counted on. None if only constants and a list's length limit it, or it has no counter."""
    fact, test = editor.analyses.fact, function_in(loop, "cond")
    given = dict(zip((argument.value for argument in test.arguments), loop.inputs, strict=True))
    deciding = [node for node in test.graph if node.op not in ("Const", "Identity", "LogicalAnd")]
    limits = [given.get(node.inputs[1], node.inputs[1]) if node.op == "Less" else None for node in deciding]
    if all(limit and (limit is length or fact(limit).is_constant) for limit in limits):
        return None
    [body] = bodies_of(loop)
    for port, (argument, result) in enumerate(zip(body.arguments, body.results, strict=True)):
        step = behind(result.inputs[0]).node
        counts = step.op in SUMS and behind(step.inputs[0]) is argument.value and fact(step.inputs[1]).scalar() == 1
        if counts and argument.value.dtype == DType.int32 and fact(argument.value).type.rank == 0:
            return add("NotEqual", loop.outputs[port], loop.inputs[port])
    return None


def _may_grow(module: Module) -> bool:
    writes = (node for graph in module.graphs() for node in graph.with_ops({"TensorListSetItem", "TensorListResize"}))
    return any(node.attrs.get("resize_if_index_out_of_bounds", node.op == "TensorListResize") for node in writes)


class ExposeOutputs(Pass):
    """Makes each output the result of an op, and gives it a final Identity, by which OpenVINO knows it."""

    def run(self, module: Module, context: Context) -> None:
        editor = Editor(context)
        for name in [node.name for node in context.required_in(module.graph) if context.is_output(node)]:
            for source in bare_sources(module.graph[name], editor.analyses):
                self._reshape(source, editor)
                context.changed("outputs exposed")
            while unread := unread_ports(module.graph[name]):  # the first port too, once another is read
                editor.add(unread[0].node, "Identity", unread[:1], name="output")
                context.changed("outputs exposed")

    @staticmethod
    def _reshape(source: Value, editor: Editor) -> None:
        node, uses = source.node, list(source.uses)
        add = _NodeAdder(editor, node)
        if node.op != "Placeholder":  # it may have the output's name
            twin = editor.add(node, node.op, node.inputs, attrs=written_attrs(node), after=node.control_inputs)
            same = add("Reshape", twin.outputs[0], add("Shape", twin.outputs[0]))
            editor.replace(node, [same], same.node)
        else:
            editor.reroute(uses, add("Reshape", source, add("Shape", source)))


class RenameClashes(Pass):
    """Renames the nodes that are named as a result of their function is."""

    def run(self, module: Module, context: Context) -> None:
        for node in list(filter(has_name_of_result, module.nodes())):
            node.name = node.graph.unique_name(f"{node.name}/node")
            context.changed("nodes renamed")
