"""The tables of ops that graphxform ships agree with TensorFlow's registries."""

import subprocess
import sys

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

from graphxform.dialect import state
from graphxform.dialect.dtypes import QUANTIZED
from graphxform.passes.quantized.retyping import BITWISE_OPS
from tests.support import ROOT


def test_the_op_table_is_current():
    # In a process of its own, because other tests add to the registry, as the TFLite converter does.
    check = "from protos.generate_op_table import *; assert op_table() == op_table().FromString(TABLE.read_bytes())"
    assert subprocess.run([sys.executable, "-c", check], cwd=ROOT, check=False).returncode == 0


def runs_on_cpu(op, attr, dtype):
    allowed = attr.allowed_values.list.type
    return (not allowed or dtype in allowed) and any(
        all(dtype in limit.allowed_values.list.type for limit in kernel.constraint if limit.name == attr.name)
        for kernel in kernels.get_registered_kernels_for_op(op.name).kernel
        if kernel.device_type in ("CPU", "DEFAULT") and not kernel.label
    )


@pytest.mark.parametrize("dtype", [dtype for dtype in sorted(QUANTIZED) if not dtype.is_ref], ids=str)
def test_bitwise_ops_take_the_plain_twin_of_each_quantized_type(dtype):
    assert tf.as_dtype(int(dtype)).is_quantized
    ops = [op_def_registry.get(name) for name in sorted(BITWISE_OPS)]
    attrs = [(op, attr) for op in ops for attr in op.attr if attr.type in ("type", "list(type)")]
    taking = [(op, attr) for op, attr in attrs if runs_on_cpu(op, attr, dtype)]
    assert len(taking) > len(ops) // 2
    assert [(op.name, attr.name) for op, attr in taking if not runs_on_cpu(op, attr, dtype.storage)] == []


def test_the_families_of_stateful_ops_name_stateful_ops():
    assert [
        name for name in sorted(state.READ_ONLY | state.CHECKPOINT) if not op_def_registry.get(name).is_stateful
    ] == []
