"""The engine: a script that runs models for graphxform, in whatever Python has TensorFlow.

It imports nothing of graphxform, and works from Python 3.7 and TensorFlow 1.15. Requests and answers are pickles of
plain data on its standard input and output. It knows nothing of SavedModels or checkpoints: it is sent a graph, and
what to feed and to fetch.
"""

from __future__ import annotations

import importlib.util
import os
import pickle
import queue
import sys
import threading
from typing import IO, Any

GREETING = b"graphxform engine 1\n"  # whatever comes before it was printed by a wrapper
PROTOCOL = 4
ONNX_BFLOAT16 = 16


def encode(value: Any) -> tuple[str, tuple[int, ...], Any]:
    """An array as plain data, which any version of numpy can read."""
    import numpy as np

    array = np.asarray(value, object if isinstance(value, bytes) else None)
    if array.dtype.kind in "OSU":
        return "O", array.shape, [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
    if array.dtype.names:  # quantized
        array = array[array.dtype.names[0]]
    elif array.dtype.type.__module__ != "numpy":  # such as bfloat16
        array = array.astype(np.float32)
    return array.dtype.str, array.shape, array.tobytes()


def decode(dtype: str, shape: tuple[int, ...], data: Any) -> Any:
    """The converse of `encode`."""
    import numpy as np

    return (np.array(data, object) if dtype == "O" else np.frombuffer(data, dtype)).reshape(shape)


def _bfloat16_bits(array: Any) -> Any:
    """numpy has no bfloat16, whose bits are the upper half of a float32's."""
    import numpy as np

    return np.array(array.astype("f").view("u4") >> 16, "u2")


def _from_bfloat16_bits(bits: Any) -> Any:
    return (bits.astype("u4") << 16).view("f")


class TensorFlow:
    """A GraphDef. Grappler is off, so that what runs is the graph as it is written."""

    needs = ("tensorflow",)

    def __init__(self, model: bytes, signature: None) -> None:
        import tensorflow

        self.v1, self.name = tensorflow.compat.v1, "TensorFlow " + tensorflow.__version__
        self.graph, self.session, self.seconds = self.v1.Graph(), None, 0.0
        with self.graph.as_default():
            self.v1.import_graph_def(self.v1.GraphDef.FromString(model), name="")

    def ends(self) -> tuple[list[Any], list[Any]]:
        return [], []

    def reset(self) -> None:
        config = self.v1.ConfigProto(allow_soft_placement=True)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        self.session = self.v1.Session(graph=self.graph, config=config)

    def run(self, feeds: dict[str, Any], fetches: list[str]) -> Any:
        assert self.session
        return self.session.run(fetches, feeds, self.v1.RunOptions(timeout_in_ms=int(1000 * self.seconds)))


class Onnx:
    """An ONNX file."""

    needs = ("onnxruntime",)

    def __init__(self, model: str, signature: None) -> None:
        import onnxruntime

        self.name = "onnxruntime " + onnxruntime.__version__
        self.session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])

    def ends(self) -> tuple[list[Any], list[Any]]:
        def describe(end: Any) -> Any:
            shape = [dim if isinstance(dim, int) else None for dim in end.shape]
            is_optional = end.type.startswith("optional") or end.name in defaults
            return [end.name], end.type.rpartition("(")[2].rstrip(")"), shape or None, is_optional

        defaults = {end.name: end for end in self.session.get_overridable_initializers()}
        inputs = [*self.session.get_inputs(), *defaults.values()]
        return list(map(describe, inputs)), list(map(describe, self.session.get_outputs()))

    def reset(self) -> None:
        pass

    def run(self, feeds: dict[str, Any], fetches: list[str]) -> Any:
        for name in [name for name, value in feeds.items() if value.dtype == object]:
            feeds[name] = decode("O", feeds[name].shape, [item.decode() for item in feeds[name].flat])
        ends = (*self.session.get_inputs(), *self.session.get_outputs())
        halves = {end.name for end in ends if "bfloat16" in end.type}
        return self._run_with_halves(feeds, fetches, halves) if halves else self.session.run(fetches, feeds)

    def _run_with_halves(self, feeds: dict[str, Any], fetches: list[str], halves: set[str]) -> Any:
        """onnxruntime's Python passes bfloat16 only as bits."""
        import ctypes

        import numpy as np
        from onnxruntime import OrtValue

        def wrapped(name: str, array: Any) -> Any:
            if name not in halves:
                return OrtValue.ortvalue_from_numpy(array)
            return OrtValue.ortvalue_from_numpy_with_onnx_type(_bfloat16_bits(array), ONNX_BFLOAT16)

        def unwrapped(name: str, value: Any) -> Any:
            if name not in halves:
                return value.numpy()
            bits = np.frombuffer(ctypes.string_at(value.data_ptr(), 2 * int(np.prod(value.shape()))), "H")
            return _from_bfloat16_bits(bits).reshape(value.shape())

        values = {name: wrapped(name, array) for name, array in feeds.items()}
        return list(map(unwrapped, fetches, self.session.run_with_ort_values(fetches, values)))


class Lite:
    """A TensorFlow Lite file. Its quantized inputs and outputs are shown as the floats that they stand for."""

    needs = ("ai_edge_litert", "tflite_runtime", "tensorflow")

    def __init__(self, model: str, signature: str | None) -> None:
        if importlib.util.find_spec("ml_dtypes"):  # until it is imported, the interpreter finds no bfloat16 in numpy
            importlib.import_module("ml_dtypes")
        home = next(filter(importlib.util.find_spec, self.needs))
        module = importlib.import_module(home if home == "tensorflow" else home + ".interpreter")
        self.name = "TensorFlow Lite"
        self.interpreter = getattr(module, "lite", module).Interpreter(model_path=model)
        self.signatures = list(getattr(self.interpreter, "get_signature_list", dict)())
        chosen = [name for name in (signature, "serving_default", *self.signatures) if name in self.signatures]
        self.runner = self.interpreter.get_signature_runner(chosen[0]) if chosen else None
        if self.runner:
            self.inputs, self.outputs = self.runner.get_input_details(), self.runner.get_output_details()
        else:
            self.inputs = {end["name"]: end for end in self.interpreter.get_input_details()}
            self.outputs = {end["name"]: end for end in self.interpreter.get_output_details()}

    def ends(self) -> tuple[list[Any], list[Any]]:
        def describe(key: str, end: Any) -> Any:
            dtype = "float32" if end["quantization"][0] else end["dtype"].__name__.rstrip("_")
            shape = [int(dim) if dim >= 0 else None for dim in end.get("shape_signature", end["shape"])]
            return [key, end["name"], key], dtype.replace("bytes", "string"), shape, False

        return [describe(*end) for end in self.inputs.items()], [describe(*end) for end in self.outputs.items()]

    def reset(self) -> None:
        pass

    def run(self, feeds: dict[str, Any], fetches: list[str]) -> Any:
        import numpy as np

        for name, value in feeds.items():
            (scale, zero), dtype = self.inputs[name]["quantization"], self.inputs[name]["dtype"]
            if scale:
                steps = np.round(value / scale + zero)
                feeds[name] = np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
            elif dtype.__name__ == "bfloat16":  # which is sent as float32
                feeds[name] = value.astype(dtype)
            elif value.dtype == object and not value.ndim:  # of which the interpreter would take the address
                feeds[name] = value.astype(bytes)
        values, results = (self.runner or self._invoke)(**feeds), []
        for name in fetches:
            scale, zero = self.outputs[name]["quantization"]
            results.append((values[name].astype(np.float32) - zero) * scale if scale else values[name])
        return results

    def _invoke(self, **feeds: Any) -> dict[str, Any]:
        import numpy as np

        for name, value in feeds.items():
            self.interpreter.resize_tensor_input(self.inputs[name]["index"], np.array(value.shape, np.int32))
        self.interpreter.allocate_tensors()
        for name, value in feeds.items():
            self.interpreter.set_tensor(self.inputs[name]["index"], value)
        self.interpreter.invoke()
        return {name: self.interpreter.get_tensor(end["index"]) for name, end in self.outputs.items()}


class OpenVino:
    """An OpenVINO model, on the CPU. It computes in float32, where some processors would take bfloat16 by default."""

    needs = ("openvino",)

    def __init__(self, model: str, signature: None) -> None:
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # it would report the import
        import openvino

        self.name = "OpenVINO " + openvino.__version__.split("-")[0]
        self.model = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def ends(self) -> tuple[list[Any], list[Any]]:
        def describe(end: Any) -> Any:
            names, dims, kind = sorted(end.names) or [end.node.friendly_name], end.partial_shape, end.element_type
            dtype = {"bf16": "bfloat16", "string": "string"}.get(kind.get_type_name()) or kind.to_dtype().name
            shape = [dim.get_length() if dim.is_static else None for dim in dims] if dims.rank.is_static else None
            self.ports[names[0]] = end
            return [names[0], *names], dtype, shape, False

        self.ports: dict[str, Any] = {}
        return list(map(describe, self.model.inputs)), list(map(describe, self.model.outputs))

    def reset(self) -> None:
        pass

    def run(self, feeds: dict[str, Any], fetches: list[str]) -> Any:
        import openvino

        def as_tensor(value: Any, kind: Any) -> Any:
            if kind != openvino.Type.bf16:
                return value.astype(bytes) if value.dtype == object else value.copy()
            tensor = openvino.Tensor(kind, list(value.shape))
            tensor.data.view("u2")[...] = _bfloat16_bits(value)
            return tensor

        def as_array(value: Any, kind: Any) -> Any:
            return _from_bfloat16_bits(value.view("u2")) if kind == openvino.Type.bf16 else value

        results = self.model({name: as_tensor(x, self.ports[name].element_type) for name, x in feeds.items()})
        return [as_array(results[self.ports[name]], self.ports[name].element_type) for name in fetches]


class Server:
    """Each public method answers the request of its name."""

    def __init__(self) -> None:
        self._kinds: dict[str, Any] = {"tensorflow": TensorFlow, "onnx": Onnx, "tflite": Lite, "openvino": OpenVino}
        self._models: list[Any] = []

    def can_run(self, kind: str) -> bool:
        return any(map(importlib.util.find_spec, self._kinds[kind].needs))

    def open(self, kind: str, model: Any, signature: str | None) -> Any:
        opened = self._kinds[kind](model, signature)
        self._models.append(opened)
        return len(self._models) - 1, opened.name, opened.ends(), getattr(opened, "signatures", [])

    def reset(self, index: int) -> None:
        self._models[index].reset()

    def limit(self, index: int, seconds: float) -> None:
        self._models[index].seconds = seconds

    def run(self, index: int, feeds: dict[str, Any], fetches: list[str]) -> list[Any]:
        results = self._models[index].run({name: decode(*value) for name, value in feeds.items()}, fetches)
        return [None if value is None else encode(value) for value in results]

    def close(self, index: int) -> None:
        self._models[index] = None


def _listen(stream: IO[bytes], requests: queue.Queue[Any]) -> None:
    """Reading goes on during a run, so that the engine ends with its parent even if a model never does."""
    try:
        while True:
            requests.put(pickle.load(stream))
    finally:
        os._exit(0)


def _describe(error: BaseException) -> tuple[str, str]:
    """The node at fault, if it is known, and the message. TensorFlow raises an error again, with traces added."""
    node = getattr(getattr(error, "node_def", None), "name", "")
    first = error.__context__ if type(error.__context__) is type(error) else error
    return node, str(getattr(first, "message", first)) or type(error).__name__


def main() -> None:
    """Answer requests until the input ends. All else that is printed goes to stderr."""
    answers, server = os.fdopen(os.dup(1), "wb"), Server()
    os.dup2(2, 1)
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != os.path.dirname(os.path.realpath(__file__))]
    requests: queue.Queue[Any] = queue.Queue()
    threading.Thread(target=_listen, args=(os.fdopen(os.dup(0), "rb"), requests), daemon=True).start()
    answers.write(b"\n" + GREETING)
    while True:
        answers.flush()
        name, *arguments = requests.get()
        answer: Any
        try:
            answer = None, getattr(server, name)(*arguments)
        except Exception as error:  # runtimes refuse things with errors of every class
            answer = _describe(error), None
        pickle.dump(answer, answers, PROTOCOL)


if __name__ == "__main__":
    main()
