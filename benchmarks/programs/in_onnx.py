"""A program's results in onnxruntime, from the files that the ONNX writer makes of it."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import graphxform as gx
from benchmarks.programs.generator import Program

PIPELINE = "onnx"  # the name that asks for this, in the place of passes


def session_for(program: Program, fetch: str) -> onnxruntime.InferenceSession | None:
    """A session that computes one tensor, or None if the writer refuses, as it does what reads a variable."""
    module = gx.load(program.graph_def)
    module.inputs, module.outputs = [program.cut] if program.cut else [], [fetch]
    with tempfile.TemporaryDirectory() as folder:
        try:
            gx.save(module, path := Path(folder, "program.onnx"))
        except gx.Error as error:
            if "not written" not in str(error):
                raise
            return None
        onnx.checker.check_model(path, full_check=True)
        onnxruntime.set_default_logger_severity(4)
        return onnxruntime.InferenceSession(path)


def run(session: onnxruntime.InferenceSession, feeds: dict):
    names = [each.name for each in (*session.get_inputs(), *session.get_overridable_initializers())]
    given = {name.removesuffix(":0"): value for name, value in feeds.items()}
    return session.run(None, {name: np.asarray(given[name]) for name in names if name in given})[0]
