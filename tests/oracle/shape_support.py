"""Comparing the shapes that we infer with those that TensorFlow infers, and with those that it then computes."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

import graphxform as gx
from graphxform.analysis.shapes import Shapes
from tests.oracle.support import building, placeholder, session

Declared = list[int | None] | None  # the shape that a placeholder declares


@dataclass(frozen=True)
class Constant:
    """Marks an example that is a Const in the graph, where others are fed."""

    value: Any


def check_shapes(build: Callable[..., Any], *examples: Any, mixes: int = 4, at_least: bool = True) -> None:
    """Check the shapes of what `build` returns, which is a tensor or a nest of them.

    Each example is fed through a placeholder, unless it is a `Constant`; whatever `build` closes over is
    constant too. The placeholders are static, dynamic, unranked, and `mixes` seeded mixtures of these.
    Each time, our shapes must hold at run time, with one size for each name, and fit TensorFlow's.
    With `at_least` they must also say all that TensorFlow's do.
    """
    arrays = [np.asarray(example) for example in examples if not isinstance(example, Constant)]
    feeds, trials = {}, []
    with building() as graph:
        for declared in _declarations(arrays, mixes):
            fed = [placeholder("x", tf.as_dtype(a.dtype), shape) for a, shape in zip(arrays, declared, strict=True)]
            feeds |= {tensor.name: array for tensor, array in zip(fed, arrays, strict=True)}
            rest = iter(fed)
            arguments = [tf.constant(e.value) if isinstance(e, Constant) else next(rest) for e in examples]
            trials.append((declared, fed + tf.nest.flatten(build(*arguments))))
        queries = {t.name: tf.raw_ops.Shape(input=t).name for _, tensors in trials for t in tensors}
    module = gx.load(graph.as_graph_def())
    shapes = Shapes(module, trust_hints=False)
    assert not shapes.contradictions
    inferred = {(node.name, value.port): shapes[value].type.shape for node in module.graph for value in node.outputs}
    with session(graph) as running:
        seen = running.run(queries, feeds)
    sizes: dict[str, int] = {}
    for declared, tensors in trials:
        for tensor in tensors:
            ours, actual = inferred[tensor.op.name, tensor.value_index], seen[tensor.name].tolist()
            context = f"{tensor.name} of {declared}: ours {ours}, TensorFlow's {tensor.shape}, at run time {actual}"
            assert _holds(ours, actual, sizes), f"unsound: {context}"
            theirs = tensor.shape
            mine = tf.TensorShape(None if ours is None else [dim if isinstance(dim, int) else None for dim in ours])
            assert mine.is_compatible_with(theirs), f"contradicts TensorFlow: {context}"
            assert not at_least or mine.is_subtype_of(theirs), f"knows less than TensorFlow: {context}"


def _declarations(arrays: Sequence[Any], mixes: int) -> Iterator[list[Declared]]:
    choose = random.Random(str([array.shape for array in arrays])).random
    candidates: list[list[Declared]] = [
        [list(array.shape) for array in arrays],
        [[None] * array.ndim for array in arrays],
        [None] * len(arrays),
    ]
    for _ in range(mixes):
        candidates.append(
            [None if choose() < 0.2 else [None if choose() < 0.4 else n for n in a.shape] for a in arrays]
        )
    return (declared for index, declared in enumerate(candidates) if declared not in candidates[:index])


def _holds(ours: Sequence[Any] | None, actual: list[int], sizes: dict[str, int]) -> bool:
    """Whether a shape is true of a run. `sizes` collects the size that each name has in it."""
    if ours is None:
        return True
    return len(ours) == len(actual) and all(
        dim is None or (sizes.setdefault(dim, size) if isinstance(dim, str) else dim) == size
        for dim, size in zip(ours, actual, strict=True)
    )
