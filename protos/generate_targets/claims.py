"""The ops that converters say they know, whether or not an example can try them."""

from __future__ import annotations

import re
from contextlib import suppress

import tensorflow.compat.v1 as tf

from .isolation import Crash, Isolated
from .runtimes import openvino_core, saved
from .signatures import TODAY


def openvino_translators() -> set[str]:
    """The ops for which OpenVINO finds a translator, which it shows by any other complaint about a dummy node."""
    known = set()
    with Isolated(_lacks_translator) as lacks_translator:
        for op in TODAY:
            lacking = False  # a translator that crashes on the dummy exists
            with suppress(Crash):
                lacking = (op.startswith("_") and not op.startswith("_Fused")) or lacks_translator(op)
            if not lacking:
                known.add(op)
    return known


def _lacks_translator(op: str) -> bool:
    graph = tf.GraphDef()
    graph.node.add(name="x", op="Placeholder").attr["dtype"].type = tf.float32.as_datatype_enum
    graph.node.add(name="probe", op=op, input=["x"] * len(TODAY[op].input_arg))
    try:
        with saved(graph) as path:
            openvino_core().read_model(path)
    except Exception as error:
        return bool(re.search("no translator|No conversion rule|openvino-tokenizers", str(error), re.IGNORECASE))
    return False
