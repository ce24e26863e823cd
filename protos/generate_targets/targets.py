"""How each target's table is put together."""

from __future__ import annotations

import tensorflow.compat.v1 as tf

from . import kernels
from .examples import EXAMPLES
from .probing import Prober
from .signatures import TODAY, allowed, is_type
from .table import Table

# For some dtypes, these have only oneDNN's stand-in for a kernel.
_WITH_STAND_INS = {"QuantizedAvgPool", "QuantizedConv2D", "QuantizedMatMul", "QuantizedMaxPool"}


def openvino() -> Table:
    from .from_rows import openvino_table

    return openvino_table()


def tensorflow_cpu() -> Table:
    if kernels.unknown_attrs() or tf.__version__.startswith("1."):
        raise SystemExit(f"TensorFlow {tf.__version__} is older than graphxform/dialect/ops.pb")
    return _tensorflow()


def tensorflow_1_15() -> Table:
    if not tf.__version__.startswith("1.15."):
        raise SystemExit(f"tensorflow-1.15 needs TensorFlow 1.15, and this Python has {tf.__version__}")
    table = _tensorflow()
    table.unknown_attrs = {op: attrs for op, attrs in kernels.unknown_attrs().items() if op in table.ops}
    return table


def _tensorflow() -> Table:
    """What the registries say, less what kernels refuse only when they are built or run."""
    ops = kernels.accepted()
    with Prober() as prober:
        for op in sorted(set(ops) & set(EXAMPLES)):
            for attr in TODAY[op].attr:
                if attr.name in ("data_format", "padding") or (op in _WITH_STAND_INS and is_type(attr)):
                    values = set(ops[op].get(attr.name, allowed(attr) or ()))
                    taken = [value for value in sorted(values) if prober.takes(op, {attr.name: value})]
                    if len(taken) < len(values):
                        ops[op][attr.name] = taken
            if not prober.dilates(op):
                ops[op]["dilations"] = [1]
    return Table(f"TensorFlow {tf.__version__} with plain CPU kernels", ops)


TARGETS = {
    "openvino": openvino,
    "tensorflow-cpu": tensorflow_cpu,
    "tensorflow-1.15": tensorflow_1_15,
}
