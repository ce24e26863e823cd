"""Small graphs with one problem each: its rule, when TensorFlow fails on it, and whether there is a fix."""

from tests.support import (
    F32,
    I32,
    AttrValue,
    TensorProto,
    arg,
    call,
    const,
    dims,
    func,
    function,
    graph_def,
    node,
    op,
    op_def_pb2,
    placeholder,
    shape,
    shapes,
    unary,
)

X = placeholder("x", sizes=[3])
TORN = function("torn", [arg("a")], [op("n", "Neg", "nowhere")], [(arg("r"), "n:y:0")])
GENERIC = function(
    "generic",
    [op_def_pb2.OpDef.ArgDef(name="a", type_attr="T")],
    [node("n", "Identity", "a", T=AttrValue(placeholder="T"))],
    [(op_def_pb2.OpDef.ArgDef(name="r", type_attr="T"), "n:output:0")],
)
GENERIC.signature.attr.add(name="T", type="type")


def after_x(*nodes, **options):
    return graph_def(X, *nodes, **options)


def tensor(**fields):
    return graph_def(node("c", "Const", dtype=F32, value=TensorProto(dtype=F32, **fields)))


def convolution(strides):
    return graph_def(placeholder("x", sizes=[1] * 4), op("y", "Conv2D", "x", "x", strides=strides, padding="SAME"))


def edited(message, **fields):
    message.MergeFrom(type(message)(**fields))
    return message


CASES = {
    "dangling input": (after_x(op("y", "Neg", "z")), "dangling-input", "load", False),
    "dangling port": (after_x(op("y", "Neg", "x:1")), "dangling-input", "load", False),
    "dangling colocation": (after_x(op("y", "Neg", "x", _class=["loc:@z"])), "colocation", "load", True),
    "colocation of the wrong kind": (after_x(op("y", "Neg", "x", _class=3)), "attr-kind", "load", True),
    "illegal name": (after_x(op("_x", "Neg", "x"), op("y", "Neg", "_x")), "name", "load", True),
    "name with a space": (after_x(op("it's y", "Neg", "x")), "name", "load", True),
    "cycle": (after_x(op("a", "Add", "x", "b"), op("b", "Neg", "a")), "cycle", "load", False),
    "missing attribute": (after_x(node("y", "Neg", "x")), "missing-attr", "load", False),
    "ill-typed attribute": (after_x(op("y", "LeakyRelu", "x", alpha="high")), "attr-kind", "load", False),
    "ref dtype": (graph_def(placeholder("x", F32.ref)), "attr-value", "load", False),
    "unknown attribute": (after_x(op("y", "Neg", "x", colour=3)), "unknown-attr", None, True),
    "input count": (after_x(op("y", "Add", "x")), "input-count", "load", False),
    "control input first": (after_x(op("y", "Neg", "^x", "x")), "input-order", "load", False),
    "dtype mismatch": (after_x(op("y", "Neg", "x", T=I32)), "input-type", "load", False),
    "frozen ref": (graph_def(const("v", 1.0), op("y", "AssignAdd", "v", "v")), "input-type", "load", True),
    "frozen ref without a formula": (
        graph_def(const("v", 1, dtype=I32), op("y", "CountUpTo", "v", T=I32, limit=3)),
        "input-type",
        "load",
        False,
    ),
    "contradiction": (after_x(const("c", 1.0, 2.0), op("y", "Add", "x", "c")), "shape", "load", False),
    "too few strides": (convolution([1, 1]), "shape", "load", False),
    "stride of zero": (convolution([1, 0, 0, 1]), "shape", "load", False),
    "stale hint": (after_x(op("y", "Neg", "x", _output_shapes=shapes([4]))), "shape", "load", True),
    "stale hint on an input": (
        graph_def(placeholder("x", sizes=[3], _output_shapes=shapes([4]))),
        "shape",
        "load",
        True,
    ),
    "too few hints": (after_x(op("y", "Neg", "x", _output_shapes=shapes())), "shape-hint", "load", True),
    "too many hints": (after_x(op("y", "Neg", "x", _output_shapes=shapes([3], [3]))), "shape-hint", None, True),
    "negative hint": (after_x(op("y", "Neg", "x", _output_shapes=shapes([-5]))), "attr-value", "load", True),
    "default of another shape": (
        after_x(node("y", "PlaceholderWithDefault", "x", dtype=F32, shape=shape([4]))),
        "shape",
        "load",
        False,
    ),
    "constant of unknown shape": (tensor(tensor_shape=dims([None])), "tensor", "load", False),
    "short constant": (tensor(tensor_shape=dims([3]), tensor_content=b"abcd"), "tensor", "run", False),
    "device": (after_x(op("y", "Neg", "x", device="the fast one")), "device", "load", True),
    "retired op": (after_x(op("y", "BatchCholesky", "x")), "retired-op", "load", False),
    "retired op in an old graph": (
        graph_def(placeholder("x"), op("y", "Inv", "x"), op("z", "BatchCholesky", "y"), producer=12),
        "retired-op",
        None,
        False,
    ),
    "missing function": (after_x(call("y", "absent", "x")), "missing-function", "run", False),
    "missing function as an op": (after_x(node("y", "__inference_f_7", "x")), "missing-function", "load", False),
    "call of the wrong type": (after_x(call("y", "f", "x"), functions=[unary("f", dtype=I32)]), "call", "run", False),
    "fault in a callee": (after_x(call("y", "torn", "x"), functions=[TORN]), "dangling-input", "load", False),
    "fault in a branch": (
        after_x(
            node(
                "y",
                "If",
                "x",
                "x",
                Tcond=F32,
                Tin=[F32],
                Tout=[F32],
                then_branch=func("torn"),
                else_branch=func("torn"),
            ),
            functions=[TORN],
        ),
        "dangling-input",
        "run",
        False,
    ),
    "cycle that grows a shape": (
        after_x(const("zero", 0, dtype=I32), op("y", "ConcatV2", "x", "z", "zero", N=2), op("z", "Add", "y", "x")),
        "cycle",
        "load",
        False,
    ),
    "fault in a function that is an op": (
        after_x(node("y", "torn", "x"), functions=[TORN]),
        "dangling-input",
        "load",
        False,
    ),
    "fault in an unused function": (after_x(functions=[TORN]), "dangling-input", None, False),
    "function named like an op": (after_x(functions=[unary("Neg")]), "function", "load", True),
    "generic function": (after_x(functions=[GENERIC]), "function", "load", True),
    "missing gradient": (
        edited(after_x(functions=[unary("f")]), library={"gradient": [{"function_name": "f", "gradient_func": "g"}]}),
        "missing-function",
        "load",
        False,
    ),
    "too new": (edited(after_x(), versions={"min_consumer": 9999}), "version", "load", False),
}
