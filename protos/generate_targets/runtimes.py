"""How each runtime converts and runs a frozen graph."""

from __future__ import annotations

import tempfile
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Iterator

import tensorflow.compat.v1 as tf

from .cases import Case


def run_tensorflow(case: Case) -> list[Any]:
    config = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Session(graph=case.graph, config=config) as session:
        return session.run(case.fetches, case.feeds)


def run_openvino(case: Case) -> list[Any]:
    with saved(_graph_def(case)) as path:
        model = openvino_core().read_model(path)
    compiled = openvino_core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    names = {name for port in compiled.inputs for name in port.names}
    results = compiled({name: _with_text(value, str) for name, value in case.feeds.items() if name in names})
    named = {name for port in compiled.outputs for name in port.names}  # an input that is passed on keeps its own name
    return [results[name if name in named else place] for place, name in enumerate(case.fetches)]


@lru_cache(maxsize=None)
def openvino_core() -> Any:
    import openvino

    return openvino.Core()


@contextmanager
def saved(graph: tf.GraphDef) -> Iterator[str]:
    """The path of a temporary file that holds a graph."""
    with tempfile.NamedTemporaryFile(suffix=".pb") as file:
        file.write(graph.SerializeToString())
        file.flush()
        yield file.name


def _graph_def(case: Case) -> tf.GraphDef:
    """The part of the graph that the results need, with every input."""
    return tf.graph_util.extract_sub_graph(case.graph.as_graph_def(), [*map(_node, [*case.feeds, *case.fetches])])


def _node(tensor: str) -> str:
    return tensor.split(":")[0]


def _with_text(value: Any, dtype: type = object) -> Any:
    return value.astype(str).astype(dtype) if value.dtype == object else value
