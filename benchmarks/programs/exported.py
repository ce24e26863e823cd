"""A program's results in another runtime, from the files that a writer makes of it."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

import graphxform as gx
from benchmarks.programs.generator import Program

Run = Callable[[dict], np.ndarray | None]  # None if the file needs a feed that the original does not


def _in_onnxruntime(path: Path) -> Run:
    onnx.checker.check_model(path, full_check=True)
    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in (*session.get_inputs(), *session.get_overridable_initializers())]
    return lambda feeds: session.run(None, {name: feeds[name] for name in names if name in feeds})[0]


def _in_litert(path: Path) -> Run:
    runner = Interpreter(model_content=path.read_bytes()).get_signature_runner()
    names = runner.get_input_details()
    return lambda feeds: runner(**{n: feeds[n] for n in names}).popitem()[1] if names.keys() <= feeds.keys() else None


FORMATS = {"onnx": _in_onnxruntime, "tflite": _in_litert}  # whose names ask for this, in the place of passes


def runner_for(format: str, program: Program, fetch: str) -> Run | None:
    """A function that computes one tensor, or None if the writer refuses, as it does what reads a variable."""
    module = gx.load(program.graph_def)
    module.inputs, module.outputs = [program.cut] if program.cut else [], [fetch]
    with tempfile.TemporaryDirectory() as folder:
        try:
            gx.save(module, path := Path(folder, f"program.{format}"))
        except gx.Error as error:
            if "not written" not in str(error):
                raise
            return None
        run = FORMATS[format](path)
    return lambda feeds: run({name.removesuffix(":0"): np.asarray(value) for name, value in feeds.items()})
