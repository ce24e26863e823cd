"""Building GraphDefs for tests straight from the protos, running passes and the command, and showing the results."""

from collections import Counter
from inspect import signature
from pathlib import Path
from typing import NamedTuple

from click.testing import CliRunner
from tensorboard.compat.proto import attr_value_pb2, function_pb2, graph_pb2, node_def_pb2, op_def_pb2, tensor_pb2
from tensorboard.compat.proto.tensor_shape_pb2 import TensorShapeProto

import graphxform as gx
from graphxform.cli import main

AttrValue, GraphDef, TensorProto = attr_value_pb2.AttrValue, graph_pb2.GraphDef, tensor_pb2.TensorProto

ROOT = Path(__file__).parents[1]
TESTDATA = ROOT / "testdata"

F32, I32, BOOL, RESOURCE, VARIANT = (gx.DType.of(name) for name in ("float32", "int32", "bool", "resource", "variant"))
QUINT8, UINT8 = gx.DType.quint8, gx.DType.uint8

_IS_OLD_CLICK = "mix_stderr" in signature(CliRunner).parameters


def runner():
    """A CliRunner that keeps stderr apart from stdout, which click 8.1 does only when asked."""
    return CliRunner(mix_stderr=False) if _IS_OLD_CLICK else CliRunner()


class Invoked(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str
    output: str  # both


def invoke(*arguments, program=main, **options):
    """Run the command in this process. A crash is raised, and so never passes for a refusal."""
    result = runner().invoke(program, list(map(str, arguments)), catch_exceptions=False, **options)
    output = result.stdout + result.stderr if _IS_OLD_CLICK else result.output
    return Invoked(result.exit_code, result.stdout, result.stderr, output)


def dims(shape):
    if shape is None:
        return TensorShapeProto(unknown_rank=True)
    return TensorShapeProto(dim=[{"size": -1 if size is None else size} for size in shape])


def shape(sizes):
    return AttrValue(shape=dims(sizes))


def shapes(*listed):
    return AttrValue(list={"shape": [dims(sizes) for sizes in listed]})


def func(name):
    return AttrValue(func={"name": name})


def funcs(*names):
    return AttrValue(list={"func": [{"name": name} for name in names]})


def attr(value):
    if isinstance(value, AttrValue):
        return value
    if isinstance(value, TensorProto):
        return AttrValue(tensor=value)
    fields = {gx.DType: "type", bool: "b", int: "i", float: "f", str: "s"}
    items = [
        item.encode() if isinstance(item, str) else item for item in (value if isinstance(value, list) else [value])
    ]
    if isinstance(value, list):
        return AttrValue(list={fields[type(value[0])]: items} if value else {})
    return AttrValue(**{fields[type(value)]: items[0]})


def node(name, op, *inputs, device="", **attrs):
    attrs = {key: attr(value) for key, value in attrs.items()}
    return node_def_pb2.NodeDef(name=name, op=op, input=inputs, device=device, attr=attrs)


def op(name, kind, *inputs, **attrs):
    """A node with a `T`, which is float32 unless it is given."""
    return node(name, kind, *inputs, **{"T": F32, **attrs})


def placeholder(name, dtype=F32, sizes=None, **attrs):
    return node(name, "Placeholder", dtype=dtype, shape=shape(sizes), **attrs)


def const(name, *values, dtype=F32, inputs=(), **attrs):
    field = "float_val" if dtype == F32 else "bool_val" if dtype == BOOL else "int_val"
    sizes = [] if len(values) == 1 else [len(values)]
    tensor = TensorProto(dtype=dtype, tensor_shape=dims(sizes), **{field: values})
    return node(name, "Const", *inputs, dtype=dtype, value=tensor, **attrs)


def array(name, values):
    """A Const that holds a numpy array or scalar."""
    dtype = gx.DType.of(values.dtype.name)
    tensor = TensorProto(dtype=dtype, tensor_shape=dims(values.shape), tensor_content=values.tobytes())
    return node(name, "Const", dtype=dtype, value=tensor)


def arg(name, dtype=F32, handle_data=()):
    contents = [{"dtype": element, "shape": dims(sizes)} for element, sizes in handle_data]
    return op_def_pb2.OpDef.ArgDef(name=name, type=dtype.base, is_ref=dtype.is_ref, handle_data=contents)


def function(name, args, nodes, results, control=(), arg_attrs=None, **attrs):
    """`results` pairs each output ArgDef with what it returns."""
    outputs = [arg_def for arg_def, _ in results]
    return function_pb2.FunctionDef(
        signature={"name": name, "input_arg": args, "output_arg": outputs, "control_output": control},
        node_def=nodes,
        ret={arg_def.name: source for arg_def, source in results},
        control_ret={target: target for target in control},
        attr={key: attr(value) for key, value in attrs.items()},
        arg_attr={index: function_pb2.FunctionDef.ArgAttrs(attr=given) for index, given in (arg_attrs or {}).items()},
    )


def unary(name, kind="Identity", dtype=F32):
    """A function of one argument that applies one op."""
    label = "output" if kind == "Identity" else "y"
    return function(name, [arg("a", dtype)], [op("n", kind, "a", T=dtype)], [(arg("r", dtype), f"n:{label}:0")])


def call(name, callee, *inputs, Tin=(F32,), Tout=(F32,), kind="PartitionedCall"):
    return node(name, kind, *inputs, Tin=list(Tin), Tout=list(Tout), f=func(callee))


def chain(*ops, sizes=(2, 3)):
    """`x`, and then one node for each op, of which the last is `y`."""
    names = ["x", *(f"n{index}" for index in range(len(ops) - 1)), "y"]
    return [placeholder("x", F32, list(sizes)), *map(op, names[1:], ops, names)]


def graph_def(*nodes, functions=(), producer=2474):
    library = {"function": functions} if functions else None
    return GraphDef(node=nodes, library=library, versions={"producer": producer})


def saved(*nodes, name="in.pb"):
    """Write a graph into the working folder, and return the file's name."""
    Path(name).write_bytes(graph_def(*nodes).SerializeToString())
    return name


def load(*nodes, **options):
    return gx.load(graph_def(*nodes, **options))


def transformed(source, pipeline, **options):
    module = gx.load(source)
    gx.transform(module, pipeline, **options)
    return module


def applied(source, step, **options):
    """The module after one pass, and that pass's report."""
    module = gx.load(source)
    report = gx.transform(module, step, **options).passes[0]
    return module, report


def op_counts(source):
    """How many nodes of each op there are in a module, or in anything that loads as one. Functions count too."""
    return Counter(n.op for n in (source if isinstance(source, gx.Module) else gx.load(source)).nodes())


def ops_of(source):
    return set(op_counts(source))


def node_defs(message):
    """The nodes of a GraphDef and of its functions."""
    return [*message.node, *(n for body in message.library.function for n in body.node_def)]


def show(graph):
    """One line for each node, in file order, then one for each result of a function."""

    def sources(vertex):
        values = [value.name.removesuffix(":0") for value in vertex.inputs]
        return ", ".join(values + [f"^{control.name}" for control in vertex.control_inputs])

    ends = (*graph.function.results, *graph.function.control_results) if graph.function else ()
    return [f"{n.name} = {n.op}({sources(n)})" for n in graph] + [f"return {sources(end)}" for end in ends]


def by_name(message):
    """A GraphDef's contents, without the order of nodes and functions."""
    bodies = {}
    for original in message.library.function:
        head = function_pb2.FunctionDef()
        head.CopyFrom(original)
        head.ClearField("node_def")
        bodies[original.signature.name] = head, {n.name: n for n in original.node_def}
    return {n.name: n for n in message.node}, bodies


def islands(message):
    return [function for function in message.library.function if function.signature.summary == "graphxform island 1"]


def rules(module):
    return sorted({fault.rule for fault in gx.verify(module)})
