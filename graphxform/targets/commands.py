"""The command that takes a converted graph into its runtime."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from graphxform.analysis.reach import upstream_to
from graphxform.dialect.sources import REQUIRED_FEEDS
from graphxform.dialect.types import Shape
from graphxform.errors import as_argument
from graphxform.ir.closure import closure
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.pipeline.interface import default_outputs
from graphxform.targets.target import Target


@dataclass(frozen=True)
class Handover:
    """A graph's file, the tensors to feed with their shapes, and those to fetch."""

    path: Path
    inputs: dict[str, Shape | None]
    outputs: list[str]
    is_legal: bool = True  # whether the runtime's own ops are enough

    def file(self, suffix: str | None = None) -> str:
        """The file, or its twin in another format."""
        if suffix is None:
            return as_argument(self.path)
        return as_argument(self.path.with_suffix(f".converted{suffix}" if suffix == self.path.suffix else suffix))


def next_command(target: Target, module: Module, path: Path, *, is_legal: bool = True) -> str | None:
    """What to paste into a shell once the module is saved under `path`."""
    graph = module.graph
    named = module.outputs or default_outputs(graph)
    outputs = list(dict.fromkeys(graph.value(name) for name in named if graph[name].outputs))
    if target.command is None or not outputs:
        return None
    shapes = {value.name: value.shape for value in _feeds(module, outputs)}
    return shlex.join(target.command(Handover(path, shapes, [value.name for value in outputs], is_legal)))


def has_input_pipeline(node: Node) -> bool:
    """Whether a node is an input whose default comes from a dataset or a queue, which no converter takes along."""
    if node.op != "PlaceholderWithDefault":
        return False
    sources = closure(node.producers, lambda source: () if source.op == node.op else source.producers)
    return any(source.op.startswith(("IteratorGetNext", "QueueDequeue")) for source in sources)


def _feeds(module: Module, outputs: list[Value]) -> list[Value]:
    """The tensors that the outputs need to be fed."""
    graph = module.graph
    fed = {value for value in map(graph.value, module.inputs) if not _gathers_placeholders(value.node)}
    fed |= {node.outputs[0] for node in graph if node.op in REQUIRED_FEEDS or has_input_pipeline(node)}
    needed = upstream_to(outputs, fed)
    read = fed.intersection([*outputs, *(value for node in needed for value in node.inputs)])
    return [v for node in graph for v in node.outputs if v in read or (node in needed and node.op in REQUIRED_FEEDS)]


def _gathers_placeholders(node: Node) -> bool:
    """Whether a node is what a cut leaves of one with several outputs."""
    return node.op == "IdentityN" and all(source.op in REQUIRED_FEEDS for source in node.producers)


def tf2onnx(graph: Handover) -> list[str]:
    """To ONNX. A text file, which tf2onnx does not read, is first made binary."""
    if graph.path.suffix == ".pbtxt":
        ends = {"--inputs": list(graph.inputs), "--outputs": graph.outputs}
        options = [word for flag, names in ends.items() if names for word in (flag, ",".join(names))]
        return ["graphxform", "convert", graph.file(), graph.file(".onnx.pb"), "--target=onnx", "-p", "none", *options]
    names = ["--inputs", _with_shapes(graph.inputs, "-1"), "--outputs", ",".join(graph.outputs)]
    files = ["--graphdef", graph.file(), "--output", graph.file(".onnx")]
    return ["python", "-m", "tf2onnx.convert", *files, *names, "--opset", "17"]


def tflite_convert(graph: Handover) -> list[str]:
    """To TensorFlow Lite. Its converter takes nodes rather than tensors, and reads the shapes from the graph."""
    arrays = {"input": graph.inputs, "output": graph.outputs}
    names = [f"--{key}_arrays={','.join(name.removesuffix(':0') for name in arrays[key])}" for key in arrays]
    shapes = [shape for shape in graph.inputs.values() if shape and None not in shape]
    names += [f"--input_shapes={':'.join(_sizes(s, '') for s in shapes)}"] if len(shapes) == len(graph.inputs) else []
    files = [f"--graph_def_file={graph.file()}", f"--output_file={graph.file('.tflite')}"]
    flex = [] if graph.is_legal else ["--target_ops=TFLITE_BUILTINS,SELECT_TF_OPS"]
    return ["tflite_convert", "--enable_v1_converter", *files, *names, *flex]


def ovc(graph: Handover) -> list[str]:
    """To OpenVINO's own format, without its default of rounding the weights."""
    names = ["--input", _with_shapes(graph.inputs, "?"), "--output", ",".join(graph.outputs)]
    return ["ovc", graph.file(), "--output_model", graph.file(".xml"), *names, "--compress_to_fp16", "False"]


def run(graph: Handover) -> list[str]:
    """TensorFlow needs no converter."""
    return ["graphxform", "run", graph.file(), "--outputs", ",".join(graph.outputs)]


def _with_shapes(inputs: dict[str, Shape | None], unknown: str) -> str:
    return ",".join(name + (f"[{_sizes(shape, unknown)}]" if shape else "") for name, shape in inputs.items())


def _sizes(shape: Shape, unknown: str) -> str:
    return ",".join(str(size) if isinstance(size, int) else unknown for size in shape)
