"""Find what TensorFlow's kernels refuse only when they are built or run, by trying examples."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from .cases import CHANNELS_FIRST, Case, add_node, with_channels_first
from .examples import EXAMPLES
from .isolation import Crash, Isolated
from .signatures import TODAY


class Prober(Isolated):
    """Tries examples in the installed TensorFlow."""

    def __init__(self) -> None:
        super().__init__(_fault)

    def takes(self, op: str, changes: dict[str, Any]) -> bool:
        """Whether an op's example is right with some attributes changed."""
        try:
            fault = self(op, changes)
        except Crash as crash:
            fault = str(crash)
        if fault:
            print(f"{op} {changes}: {fault}", flush=True)
        return not fault

    def dilates(self, op: str) -> bool:
        """Whether an op's example is right with a dilated filter, if it can have one."""
        if all(attr.name != "dilations" for attr in TODAY[op].attr):
            return True
        inner = len(EXAMPLES[op].attrs["strides"]) - 2
        return self.takes(op, {"dilations": (1, *[2] * inner, 1)})


def _fault(op: str, changes: dict[str, Any]) -> str:
    """With the channels first, the results must be those with the channels last."""
    twin = CHANNELS_FIRST.get(changes.get("data_format"))
    try:
        results = _run(op, changes)
        others = _run(op, {**changes, "data_format": twin}) if twin else []
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]
    for got, other in zip(results, others):
        want = with_channels_first(op, other)
        if got.shape != want.shape or not np.allclose(got, want, 0, 1e-3 * np.abs(want).max(initial=1e-3)):
            return f"WRONG: {got.ravel()[:6].tolist()} instead of {want.ravel()[:6].tolist()}"
    return ""


def _run(op: str, changes: dict[str, Any]) -> list[np.ndarray]:
    case = Case()
    with case.graph.as_default():
        add_node(case, op, changes)
    config = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Session(graph=case.graph, config=config) as session:
        return [np.asarray(result) for result in session.run(case.fetches, case.feeds)]
