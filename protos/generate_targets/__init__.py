"""Regenerate graphxform/targets/tables/ from the installed runtimes.

    python -m protos.generate_targets openvino tensorflow-cpu    # with '.[oracle]' and openvino
    python -m protos.generate_targets tensorflow-1.15            # with Python 3.7 and TensorFlow 1.15

A table lists the ops that a runtime accepts. An op's entry names each attribute of which the runtime refuses some
value, with the values that it takes. Every probe that fails is printed with its reason.

OpenVINO's table comes from the rows in tests/oracle/export/, by `from_rows.py`. The rest of this package runs on Python
3.7, so it cannot import graphxform.
"""

import os

# TensorFlow reads these as it is imported.
os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")
