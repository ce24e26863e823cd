"""For each op on a variable: the value that it gives, as ordinary ops on the variable's value."""

from collections.abc import Callable
from typing import Any

from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.rewriting.rewrites import anchor


class Formula:
    """Adds nodes beside one that is to be replaced, in its loop and its branch."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.inputs = node.inputs

    def op(self, op: str, *inputs: Value, **attrs: Any) -> Value:
        """The first output of a new node."""
        graph = self.node.graph
        name = graph.unique_name(f"{self.node.name}/{op}")
        return graph.add(op, inputs, name=name, attrs=attrs, device=self.node.device).outputs[0]

    def constant(self, value: object) -> Value:
        """A new constant, which exists where the variable does."""
        return self.after_variable(self.op("Const", value=value))

    def after_variable(self, value: Value) -> Value:
        """Tie a node that does not read the variable to the variable's loop and branch."""
        variable = self.inputs[0]
        if variable.node.op != "Const" or variable.node.producers:
            value.node.add_control_input(anchor(variable))
        return value


def _rows(f: Formula) -> tuple[Value, Value, Value]:
    """A Scatter op's variable, its indices as a vector, and one row of updates for each. They may be one scalar."""
    variable, indices, updates = f.inputs
    flat = f.op("Reshape", indices, f.constant([-1]))
    row = f.op("Slice", f.op("Shape", variable), f.constant([1]), f.constant([-1]))
    given, wanted = (f.op("ConcatV2", f.op("Shape", front), row, f.constant(0)) for front in (indices, flat))
    return variable, flat, f.op("Reshape", f.op("BroadcastTo", updates, given), wanted)


def _scatter(op: str) -> Callable[[Formula], Value]:
    def formula(f: Formula) -> Value:
        variable, indices, updates = _rows(f)
        return f.op(op, variable, f.op("ExpandDims", indices, f.constant(1)), updates)

    return formula


def _scale(op: str) -> Callable[[Formula], Value]:
    def formula(f: Formula) -> Value:
        variable, indices, updates = _rows(f)
        count = f.op("Gather", f.op("Shape", variable), f.constant(0))
        return f.op(op, variable, f.op("UnsortedSegmentProd", updates, indices, count))

    return formula


def _assign(f: Formula) -> Value:
    return f.after_variable(f.op("Identity", f.inputs[1]))


def _gather(f: Formula) -> Value:
    batch_dims = f.node.attrs.get("batch_dims", 0)
    return f.op("GatherV2", *f.inputs, f.constant(batch_dims), batch_dims=batch_dims)


def _same_inputs(op: str, *attrs: str) -> Callable[[Formula], Value]:
    return lambda f: f.op(op, *f.inputs, **{name: f.node.attrs[name] for name in attrs if name in f.node.attrs})


_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_COMBINERS = ("Update", "Add", "Sub", "Min", "Max")

# These give the variable's new value.
WRITES: dict[str, Callable[[Formula], Value]] = {
    "Assign": _assign,
    "AssignAdd": _same_inputs("Add"),
    "AssignSub": _same_inputs("Sub"),
    "ApplyGradientDescent": lambda f: f.op("Sub", f.inputs[0], f.op("Mul", *f.inputs[1:])),
    "StridedSliceAssign": _same_inputs("TensorStridedSliceUpdate", *_MASKS),
    "ScatterMul": _scale("Mul"),
    "ScatterDiv": _scale("Div"),
    **{f"Scatter{how}": _scatter(f"TensorScatter{how}") for how in _COMBINERS},
    **{f"ScatterNd{how}": _same_inputs(f"TensorScatter{how}", "bad_indices_policy") for how in _COMBINERS},
}
# Their twins for resource variables take the same inputs, and have no output.
WRITES |= {f"{op}VariableOp" if op.startswith("Assign") else f"Resource{op}": formula for op, formula in WRITES.items()}
OVERWRITES = frozenset({"Assign", "AssignVariableOp"})
READS: dict[str, Callable[[Formula], Value]] = {
    **dict.fromkeys(["ReadVariableOp", "DestroyTemporaryVariable"], _same_inputs("Identity")),
    **dict.fromkeys(["IsVariableInitialized", "VarIsInitializedOp"], lambda f: f.constant(True)),
    "VariableShape": _same_inputs("Shape", "out_type"),
    "ResourceGatherNd": _same_inputs("GatherNd"),
    "ResourceGather": _gather,
}
# These only pass a ref on, and have a twin that does the same for a value, or for a handle.
FORWARDERS = {f"Ref{op}": op for op in ("Identity", "Switch", "Merge", "Enter", "Exit", "NextIteration")}
