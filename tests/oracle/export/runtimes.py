"""Running the files of each writer in their runtime."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import graphxform as gx
from tests.oracle.support import as_graph_def

CAST = "/float32"


def written(format, graph, folder, **options):
    """A function that runs the graph's file."""
    path = folder / f"model.{format}"
    path.unlink(missing_ok=True)  # an interpreter may still have it mapped
    gx.save(gx.load(as_graph_def(graph)), path, **options)
    return RUNTIMES[format](path)


def in_litert(path):
    """XNNPACK, which LiteRT uses by default, takes no empty inputs. The built-in kernels get those."""
    resolvers = (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    usual, plain = (Interpreter(model_content=path.read_bytes(), experimental_op_resolver_type=r) for r in resolvers)

    def run(feeds):
        interpreter = usual if all(np.size(value) for value in feeds.values()) else plain
        inputs = {end["index"]: np.asarray(feeds[end["name"]]) for end in interpreter.get_input_details()}
        for index, value in inputs.items():
            interpreter.resize_tensor_input(index, np.int32(value.shape))
        interpreter.allocate_tensors()
        for index, value in inputs.items():
            interpreter.set_tensor(index, value.astype(bytes) if value.dtype == object and not value.ndim else value)
        interpreter.invoke()
        return {
            end["name"]: _from_litert(interpreter, end, interpreter is plain)
            for end in interpreter.get_output_details()
        }

    return run


def _from_litert(interpreter, end, had_empty_input):
    """LiteRT's Python may fail to return an empty tensor, if that is of strings or an input was empty."""
    is_text = end["dtype"] == np.bytes_
    if (is_text or had_empty_input) and not end["shape"].all():
        return np.zeros(end["shape"], object if is_text else end["dtype"])
    return interpreter.get_tensor(end["index"])


def in_onnxruntime(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(_with_bfloat16_as_float32(onnx.load(path)).SerializeToString(), options)
    inputs, outputs = ([each.name for each in ends] for ends in (session.get_inputs(), session.get_outputs()))

    def run(feeds):
        given = {name: _for_onnxruntime(feeds[name.removesuffix(CAST)]) for name in inputs}
        results = zip(outputs, session.run(outputs, given), strict=True)
        return {name.removesuffix(CAST): _from_onnxruntime(name, array) for name, array in results}

    return run


def _with_bfloat16_as_float32(model):
    """onnxruntime's Python cannot pass bfloat16, so such inputs and outputs get exact Casts."""
    graph, single, half = model.graph, onnx.TensorProto.FLOAT, onnx.TensorProto.BFLOAT16
    inputs, outputs = (
        [each for each in ends if each.type.tensor_type.elem_type == half] for ends in (graph.input, graph.output)
    )
    for each in inputs:
        graph.node.insert(0, onnx.helper.make_node("Cast", [each.name + CAST], [each.name], to=half))
    for each in outputs:
        graph.node.append(onnx.helper.make_node("Cast", [each.name], [each.name + CAST], to=single))
    for each in (*inputs, *outputs):
        each.name, each.type.tensor_type.elem_type = each.name + CAST, single
    return model


def _for_onnxruntime(array):
    if array.dtype == object:
        return np.array([each.decode() for each in array.flat], object).reshape(array.shape)
    return array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array


def _from_onnxruntime(name, array):
    if array.dtype == object:
        return np.array([each.encode() for each in array.flat], object).reshape(array.shape)
    return array.astype(ml_dtypes.bfloat16) if name.endswith(CAST) else array


RUNTIMES = {"onnx": in_onnxruntime, "tflite": in_litert}
