"""The checks of a GraphDef. Each gives a Verdict, gives None if it does not apply, or raises."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

import graphxform as gx
from benchmarks.corpus import oracle, structure
from benchmarks.corpus.finding import read_graph
from benchmarks.corpus.graph import Graph
from benchmarks.corpus.guard import Crashed
from benchmarks.corpus.structure import all_nodes, require_same_wiring, same_message
from benchmarks.corpus.verdicts import Verdict, brief, require

TIE = "infer-shapes tie-dynamic-shapes"
STAYS_OUTSIDE = re.compile(r"Variable|VarHandle|Table|Queue|Iterator|Dataset")
LOWERABLE = re.compile(
    r"Dequantize|QuantizeV2|Requantize|RequantizationRange|QuantizeDownAndShrinkRange|Uniform(Q|Deq|Req)uantize"
    r"|Quantized(Conv2D|MatMul|BiasAdd|Add|Mul|Relu6?|MaxPool|AvgPool|Reshape|Concat|ResizeBilinear)"
)


def round_trip(graph: Graph) -> Verdict:
    module = gx.load(graph.path)
    gx.transform(module, "none")
    with TemporaryDirectory() as scratch:
        gx.save(module, Path(scratch, "out"))
        written = read_graph(Path(scratch, "out"))
    require(written is not None and same_message(written, graph.message), "the message changed")
    return Verdict()


def standard(graph: Graph) -> Verdict:
    ran = graph.require_kept(graph.converted("standard"))
    if not ran or any(STAYS_OUTSIDE.search(node.op) for node in graph.message.node):
        return Verdict(ran)
    module = gx.load(graph.message)
    gx.transform(module, "standard")  # without the case's names, since what those do not need stays outside
    left = structure.left_unwrapped(gx.to_graph_def(module))
    return Verdict(ran, share=(not left, 1), miss=f"outside islands: {', '.join(left[:3])}" if left else "")


def unwrap(graph: Graph) -> Verdict | None:
    wrapped = graph.converted("wrap-islands")
    if structure.islands(graph.message) or not structure.islands(wrapped):
        return None
    require_same_wiring(graph.message, graph.converted("unwrap-islands", wrapped), "wrapping and unwrapping")
    return Verdict()


def idempotent(graph: Graph) -> Verdict:
    for name in ("consolidate-attrs", "legalize-types", "wrap-islands"):
        once = graph.converted(name)
        require(same_message(graph.converted(f"{name} {name}"), once), f"{name} twice differs from once")
        require(same_message(graph.converted(name, once), once), f"{name} changes its own saved output")
    return Verdict()


def shapes(graph: Graph) -> Verdict | None:
    if not graph.loads:
        return None
    bare = type(graph.message)()
    bare.CopyFrom(graph.message)
    for node in bare.node:  # or both sides would only repeat the hints
        node.attr.pop("_output_shapes", None)
    reference = oracle.attempt(graph.guard, "importing it without hints", oracle.imported, bare)
    if oracle.failed(reference):
        return None
    inferred, vaguer, known = graph.transformed("infer-shapes", bare).graph, [], 0
    for tensor in (tensor for op in reference.get_operations() for tensor in op.outputs):
        ours, theirs = tf.TensorShape(inferred.value(tensor.name).type.anonymous().shape), tensor.shape
        require(ours.is_compatible_with(theirs), f"{tensor.name} is inferred as {ours}, but TensorFlow says {theirs}")
        if tensor.name in graph.expected:
            real = np.shape(graph.expected[tensor.name])
            require(ours.is_compatible_with(real), f"{tensor.name} is inferred as {ours}, but comes out as {real}")
        known += theirs.rank is not None
        if not ours.is_subtype_of(theirs):
            vaguer.append(f"{tensor.name} is only {ours}, not {theirs}")
    return Verdict(bool(graph.expected), share=(known - len(vaguer), known), miss="".join(vaguer[:1]))


def tie(graph: Graph) -> Verdict | None:
    if not graph.loads or _has_ties(graph.message):
        return None
    tied = graph.converted(TIE)
    ran = graph.require_kept(tied)
    require_same_wiring(tied, graph.converted(TIE, tied), "tying again")
    require_same_wiring(graph.message, graph.converted("untie-dynamic-shapes", tied), "tying and untying")
    results = [graph.imported.get_tensor_by_name(name) for name in graph.expected if graph.index.feeds(name)]
    if not any(x.shape.rank and not x.shape.is_fully_defined() and x.op.inputs for x in results):
        return Verdict(ran)
    return Verdict(ran, share=(_has_ties(tied), 1), miss="" if _has_ties(tied) else "a dynamic output, but no tie")


def _has_ties(message) -> bool:
    return any("_graphxform_tie" in node.attr for node in all_nodes(message))


def mlir(graph: Graph) -> Verdict | None:
    if not graph.loads:
        return None
    for pipeline in ("none", "standard"):
        text = gx.to_mlir(graph.transformed(pipeline))
        parsed = oracle.attempt(graph.guard, "parsing MLIR", tf.mlir.experimental.run_pass_pipeline, text, "")
        if oracle.failed(parsed):
            return Verdict(share=(0, 1), miss=f"after {pipeline}: {brief(parsed)}")
    return Verdict(share=(1, 1))


def simplifies(pipeline: str, graph: Graph) -> Verdict | None:
    if not graph.loads or not graph.outputs:
        return None
    after = graph.converted(pipeline)
    return Verdict(
        graph.require_kept(after, oracle.CLOSE), nodes=(len(all_nodes(graph.message)), len(all_nodes(after)))
    )


def lower_quantized(graph: Graph) -> Verdict | None:
    ops = {node.op for node in structure.quantized_nodes(graph.message)}
    if not ops or not graph.loads or any("quantiz" in op.lower() and not LOWERABLE.fullmatch(op) for op in ops):
        return None
    after = graph.converted("lower-quantized")
    left = [node.name for node in structure.quantized_nodes(after)]
    require(not left, f"still quantized: {', '.join(left[:3])}")
    exact_enough = oracle.CLOSE if set(filter(LOWERABLE.fullmatch, ops)) <= {"Dequantize"} else None
    return Verdict(graph.require_kept(after, graph.case.get("tolerance", exact_enough)))


def repair(graph: Graph) -> Verdict | None:
    if graph.loads or not re.search(r"incompatible with expected \w+_ref", str(graph.imported)):
        return None
    after = graph.converted("repair")
    graph.require_kept(after)
    oracle.imported(after)
    recorded = graph.case.get("recorded", {})
    for name, got in oracle.run(after, graph.feeds, list(recorded)).items():
        require(not oracle.failed(got), f"{name} does not run: {got}")
        text = oracle.difference(np.ravel(got), np.ravel(recorded[name]).astype(np.asarray(got).dtype), oracle.CLOSE)
        require(not text, f"{name} {text}")
    return Verdict(bool(recorded))


def loads(graph: Graph) -> Verdict | None:
    custom = {node.op for node in all_nodes(graph.message)} - structure.bodies(graph.message).keys()
    if isinstance(graph.imported, Crashed) or not all(map(op_def_registry.get, custom)):
        return None
    [model] = gx.check(graph.path).to_dict()["models"]
    truth = "loads it" if graph.loads else f"refuses it: {graph.imported}"
    require(model["loads"] == graph.loads, f"check says loads={model['loads']}, but TensorFlow {truth}")
    return Verdict()
