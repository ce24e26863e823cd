"""What graphxform is compared with: `python -m benchmarks.peers PEER SRC DST ...`. Each imports only what it needs."""

import os
import sys

RECIPE = (
    "strip_unused_nodes remove_nodes(op=Identity, op=CheckNumerics) fold_constants(ignore_errors=true) "
    "fold_batch_norms fold_old_batch_norms"
)


def tensorflow(source: str, target: str) -> None:
    """Import the graph, and write it back with its shapes."""
    import tensorflow as tf

    with open(source, "rb") as stream, tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(stream.read()), name="")
    with open(target, "wb") as stream:
        stream.write(graph.as_graph_def(add_shapes=True).SerializeToString())


def tool(source: str, target: str, recipe: str = RECIPE, inputs: str = "x", outputs: str = "Identity") -> None:
    """The Graph Transform Tool's `main`, which the Linux wheel still exports, without TensorFlow's Python."""
    import ctypes
    from importlib.machinery import PathFinder

    [wheel] = PathFinder.find_spec("tensorflow").submodule_search_locations
    libraries = [ctypes.CDLL(f"{wheel}/libtensorflow_{part}.so.2", ctypes.RTLD_GLOBAL) for part in ("framework", "cc")]
    flags = {"in_graph": source, "out_graph": target, "inputs": inputs, "outputs": outputs, "transforms": recipe}
    argv = [b"transform_graph", *(os.fsencode(f"--{flag}={value}") for flag, value in flags.items())]
    main = libraries[-1]["_ZN10tensorflow16graph_transforms27ParseFlagsAndTransformGraphEiPPcb"]
    failed = main(len(argv), (ctypes.c_char_p * (len(argv) + 1))(*argv), False)
    os._exit(bool(failed))  # as the native program would, with no interpreter to tear down


def tf2onnx(source: str, target: str) -> None:
    from tf2onnx import convert

    sys.argv[1:] = ["--graphdef", source, "--output", target, *"--inputs x:0 --outputs Identity:0 --opset 17".split()]
    convert.main()


def tflite(source: str, target: str) -> None:
    import tensorflow as tf

    with open(target, "wb") as stream:
        stream.write(tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(source, ["x"], ["Identity"]).convert())


def freeze(source: str, target: str) -> None:
    """Load a SavedModel, and write its signature with constants for its variables."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    model = tf.saved_model.load(source)
    frozen = convert_variables_to_constants_v2(model.signatures["serving_default"])
    with open(target, "wb") as stream:
        stream.write(frozen.graph.as_graph_def().SerializeToString())


if __name__ == "__main__":
    {peer.__name__: peer for peer in (tensorflow, tool, tf2onnx, tflite, freeze)}[sys.argv[1]](*sys.argv[2:])
