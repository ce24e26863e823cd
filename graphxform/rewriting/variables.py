"""Turning variables into values: each access as ordinary ops on the variable's value, and the ops that forward one."""

from collections.abc import Callable, Mapping

from graphxform.dialect.axis_attrs import SLICE_MASKS
from graphxform.dialect.dtypes import HALVES, DType
from graphxform.dialect.state import VARIABLE_QUERIES
from graphxform.dialect.traits import WITHOUT_REF
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.rewriter import Rewriter

Formula = Callable[[Node, Rewriter], Value]


def _rows(node: Node, rw: Rewriter) -> tuple[Value, Value, Value]:
    """A Scatter op's variable, its indices as a vector, and one row of updates for each. They may be one scalar."""
    variable, indices, updates = node.inputs
    flat = rw.op("Reshape", indices, [-1])
    row = rw.op("Slice", rw.op("Shape", variable), [1], [-1])
    given, wanted = (rw.op("ConcatV2", rw.op("Shape", front), row, 0) for front in (indices, flat))
    return variable, flat, rw.op("Reshape", rw.op("BroadcastTo", updates, given), wanted)


def _scatter(op: str) -> Formula:
    def formula(node: Node, rw: Rewriter) -> Value:
        variable, indices, updates = _rows(node, rw)
        return rw.op(op, variable, rw.op("ExpandDims", indices, 1), updates)

    return formula


def _scale(op: str) -> Formula:
    """The formula for a scatter that multiplies or divides: apply the product of each row's updates.

    That product can overflow where applying the updates one by one would not, so some dtypes use float64.
    """

    def formula(node: Node, rw: Rewriter) -> Value:
        variable, indices, updates = _rows(node, rw)
        dtype, count = variable.dtype.base, rw.op("Gather", rw.op("Shape", variable), 0)
        product = rw.op("UnsortedSegmentProd", updates, indices, count)
        if not (dtype in (*HALVES, DType.float32) or (op == "Div" and "int" in dtype.name)):
            return rw.op(op, variable, product)
        wide = rw.op("UnsortedSegmentProd", rw.op("Cast", updates, DstT=DType.float64), indices, count)
        if dtype not in (DType.int64, DType.uint64):
            return rw.op("Cast", rw.op(op, rw.op("Cast", variable, DstT=DType.float64), wide), DstT=dtype)
        fits = rw.op("Less", rw.op("Abs", wide), 2.0 ** (63 if dtype == DType.int64 else 64))
        return rw.op("SelectV2", fits, rw.op(op, variable, rw.op("SelectV2", fits, product, 1)), 0)

    return formula


def _add(node: Node, rw: Rewriter) -> Value:
    """More runtimes have Add, but only AddV2 takes every unsigned type."""
    return rw.op("AddV2" if node.inputs[1].dtype.name.startswith("uint") else "Add", *node.inputs)


def _gather(node: Node, rw: Rewriter) -> Value:
    batch_dims = node.attrs.get("batch_dims", 0)
    return rw.op("GatherV2", *node.inputs, batch_dims, batch_dims=batch_dims)


def _same_inputs(op: str, *attrs: str) -> Formula:
    return lambda node, rw: rw.op(op, *node.inputs, **{key: node.attrs[key] for key in attrs if key in node.attrs})


_COMBINERS = ("Update", "Add", "Sub", "Min", "Max")

# These give the variable's new value.
WRITES: dict[str, Formula] = {
    "Assign": lambda node, rw: rw.op("Identity", node.inputs[1]),
    "AssignAdd": _add,
    "AssignSub": _same_inputs("Sub"),
    "ApplyGradientDescent": lambda node, rw: rw.op("Sub", node.inputs[0], rw.op("Mul", *node.inputs[1:])),
    "StridedSliceAssign": _same_inputs("TensorStridedSliceUpdate", *SLICE_MASKS),
    "ScatterMul": _scale("Mul"),
    "ScatterDiv": _scale("Div"),
    **{f"Scatter{how}": _scatter(f"TensorScatter{how}") for how in _COMBINERS},
    **{f"ScatterNd{how}": _same_inputs(f"TensorScatter{how}", "bad_indices_policy") for how in _COMBINERS},
}
# Their twins for resource variables take the same inputs, and have no output.
WRITES |= {f"{op}VariableOp" if op.startswith("Assign") else f"Resource{op}": formula for op, formula in WRITES.items()}
READS: dict[str, Formula] = {
    **dict.fromkeys(["ReadVariableOp", "DestroyTemporaryVariable"], _same_inputs("Identity")),
    **dict.fromkeys(VARIABLE_QUERIES, lambda _, rw: rw.op("Const", value=True)),
    "VariableShape": _same_inputs("Shape", "out_type"),
    "ResourceGatherNd": _same_inputs("GatherNd"),
    "ResourceGather": _gather,
}


def lower_access(node: Node, editor: Editor) -> Value | None:
    """Replace an access to a variable whose value it now takes. Return what it reads or writes; None for a hint."""
    formula = WRITES.get(node.op) or READS.get(node.op)
    applied = editor.rewrite(node, formula or (lambda _, rw: rw.add("NoOp")))
    return applied.result if applied and isinstance(applied.result, Value) else None


def lower_ref_forwarding(node: Node, editor: Editor) -> None:
    """Replace a RefSwitch, a RefEnter or their kin, which now takes a value, by the op that forwards values."""
    editor.rewrite(node, lambda _, rw: rw.add(WITHOUT_REF[node.op], *node.inputs, like=node))


def retype_forwarding(node: Node, dtypes: Mapping[int, DType]) -> None:
    """Have an op that forwarded handles forward tensors of other dtypes, by port."""
    if node.op == "IdentityN":
        node.attrs["T"] = [dtypes.get(port, old) for port, old in enumerate(node.attrs["T"])]
    else:
        node.attrs["T"] = dtypes[0]
