"""Regenerate graphxform/dialect/ops.pb from the installed TensorFlow.

    pip install '.[oracle]' && python protos/generate_op_table.py

The table is an OpList: every registered op but those of TensorFlow's own tests, sorted by name, without its prose.
"""

import inspect
import re
from pathlib import Path

from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.framework import test_ops

TABLE = Path(__file__).parents[1] / "graphxform" / "dialect" / "ops.pb"


def op_table() -> op_def_pb2.OpList:
    """The registry of the running TensorFlow, internal ops included."""
    registry = op_def_pb2.OpList.FromString(c_api.TF_GetBuffer(c_api.TF_GetAllOpList()))
    for op in registry.op:
        op.summary = op.description = ""
        for part in (*op.input_arg, *op.output_arg, *op.attr):
            part.description = ""
        if op.HasField("deprecation"):
            op.deprecation.explanation = ""
    for_tests = set(re.findall(r'_apply_op_helper\(\s*"([^"]+)"', inspect.getsource(test_ops)))
    return op_def_pb2.OpList(op=sorted((op for op in registry.op if op.name not in for_tests), key=lambda op: op.name))


if __name__ == "__main__":
    table = op_table()
    TABLE.write_bytes(table.SerializeToString(deterministic=True))
    print(f"{len(table.op)} ops, {table.ByteSize()} bytes")
