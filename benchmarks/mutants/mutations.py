"""The five kinds of fault. Each function edits one node, and says what it did; or returns None if it does not apply."""

import numpy as np

import graphxform as gx

Rng = np.random.Generator

_SIMILAR = [
    "Relu Relu6 Elu Selu Softplus",
    "Tanh Sigmoid Softsign",
    "Greater GreaterEqual",
    "Less LessEqual",
    "Equal NotEqual",
    "Maximum Minimum",
    "AddV2 Sub",
    "Mul RealDiv",
    "Sum Mean Max",
    "Round Floor Ceil",
    "FloorMod TruncateMod",
    "Log Log1p",
    "Exp Expm1",
    "Sqrt Rsqrt",
    "Softmax LogSoftmax",
    "ArgMax ArgMin",
    "MaxPool AvgPool",
    "ResizeBilinear ResizeBicubic",
]
_OTHER_PADDING = {"SAME": "VALID", "VALID": "SAME", "REFLECT": "SYMMETRIC", "SYMMETRIC": "REFLECT"}
_GUARDS = {"Maximum", "Minimum", "ClipByValue", "Relu", "Abs"}
_UNGUARDED = {"DivNoNan": "RealDiv", "MulNoNan": "Mul", "Xdivy": "RealDiv", "Relu6": "Relu"}


def constant(node: gx.Node, rng: Rng) -> str | None:
    """Change one element of a constant: an integer by 1, a float by 1% to 100%."""
    if node.op != "Const" or not (array := node.attrs["value"].copy()).size or array.dtype.kind not in "fi":
        return None
    index = int(rng.integers(array.size))
    old = array.flat[index]
    step = 1 if array.dtype.kind == "i" else (abs(old) or 1) * 10 ** rng.uniform(-2, 0)
    array.flat[index] = old + rng.choice([-1, 1]) * step
    node.attrs["value"] = array
    return f"element {index} is {array.flat[index]:g}, not {old:g}"


def attribute(node: gx.Node, rng: Rng) -> str | None:
    """Flip a flag, or change a number or one in a list."""
    changeable = ("bool", "float", "int", "list(int)", "list(float)")
    names = [name for name, attr in node.attrs.raw.items() if attr.kind in changeable and name[0].islower()]
    if not names:
        return None
    name = sorted(names)[rng.integers(len(names))]
    old = node.attrs[name]
    items = list(old) if isinstance(old, list) else [old]
    if not items:
        return None
    index = rng.integers(len(items))
    if isinstance(items[index], bool):
        items[index] = not items[index]
    elif isinstance(items[index], int):
        items[index] += int(rng.choice([-1, 1]))
    else:
        items[index] = (items[index] or 0.01) * float(rng.choice([0.1, 0.9, 1.1, 10]))
    node.attrs[name] = items if isinstance(old, list) else items[0]
    return f"{name} is {node.attrs[name]}, not {old}"


def padding(node: gx.Node, rng: Rng) -> str | None:
    """Pad in another mode or on another side, or by the amounts that SAME gives only for some sizes."""
    if node.op in ("Pad", "MirrorPad") and node.inputs[1].node.op == "Const" and rng.random() < 0.5:
        amounts = node.inputs[1].node.attrs["value"].copy()
        axis = rng.integers(len(amounts))
        amounts[axis] = [0, amounts[axis].sum()]
        node.set_input(1, node.graph.constant(amounts))
        return f"pads by {amounts.tolist()}"
    name = "mode" if node.op == "MirrorPad" else "padding"
    if (mode := node.attrs.get(name)) not in _OTHER_PADDING:
        return None
    if mode == "SAME" and node.op in ("Conv2D", "MaxPool") and rng.random() < 0.7:
        before = int(rng.integers(2))
        node.attrs.update(padding="EXPLICIT", explicit_paddings=[0, 0, before, 1, before, 1, 0, 0])
        return f"pads by {before} and 1, not as SAME"
    node.attrs[name] = _OTHER_PADDING[mode]
    return f"{name} is {node.attrs[name]}, not {mode}"


def op(node: gx.Node, rng: Rng) -> str | None:
    """Put a similar op in the node's place."""
    others = [other for group in map(str.split, _SIMILAR) if node.op in group for other in group if other != node.op]
    if not others:
        return None
    old, node.op = node.op, others[rng.integers(len(others))]
    return f"is {node.op}, not {old}"


def guard(node: gx.Node, rng: Rng) -> str | None:
    """Remove a clip, a mask, an epsilon, a check for zero, or the axes of a Squeeze."""
    if node.op in _UNGUARDED:
        old, node.op = node.op, _UNGUARDED[node.op]
        return f"is {node.op}, not {old}"
    if node.op == "Squeeze" and node.attrs.get("squeeze_dims"):
        node.attrs["squeeze_dims"] = []
        return "squeezes every axis of size 1"
    if node.op in ("Select", "SelectV2"):
        kept = node.inputs[2 if node.inputs[1].node.op == "Const" else 1]
    elif node.op in _GUARDS or (node.op in ("Add", "AddV2") and _is_epsilon(node.inputs[1].node)):
        kept = node.inputs[0]
    else:
        return None
    if not node.is_used:
        return None
    node.outputs[0].replace_uses(kept)
    return f"({node.op}) is bypassed"


KINDS = [constant, attribute, padding, op, guard]


def _is_epsilon(node: gx.Node) -> bool:
    return node.op == "Const" and node.attrs["value"].size == 1 and 0 < node.attrs["value"].item() <= 0.01
