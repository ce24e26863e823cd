"""From legal graphs to a TensorFlow Lite model."""

from collections.abc import Mapping

from graphxform.analysis.resources import needed_steps
from graphxform.dialect.state import INITIALIZER
from graphxform.export.ends import end_name, ends_of_file
from graphxform.export.expressions import Body, Operation
from graphxform.export.facts import Facts
from graphxform.export.liveness import all_steps
from graphxform.export.settings import ExportSettings
from graphxform.export.streaming import Files
from graphxform.export.tflite.builder import LiteBuilder
from graphxform.export.tflite.file import Signature, model_bytes
from graphxform.export.tflite.fusing import fuse
from graphxform.export.tflite.integers import STAND_IN, use_integers
from graphxform.export.tflite.subgraphs import Subgraph, bodies_in, flattened, prune
from graphxform.export.tflite.varying_shapes import guard_varying_shapes
from graphxform.export.tflite.weights import pack
from graphxform.export.walk import input_for, translate_graph, translate_outputs
from graphxform.ir.module import Module

_INTEGERS = "the ops between FakeQuants compute in integers, which now and then round to the next level"


def write_tflite(modules: Mapping[str, Module], name: str, settings: ExportSettings) -> Files:
    """The file of a model that has a signature for each module."""
    builders = {
        key: LiteBuilder(Facts.of(module), allows_custom_ops=settings.allow_unsupported)
        for key, module in modules.items()
    }
    signatures = [_signature(builders[key], key, module) for key, module in modules.items()]
    setup = [operation for key, module in modules.items() for operation in _setup(builders[key], module)]
    if setup:  # the signatures share their variables, and whichever runs first sets up all
        initializer = Subgraph(INITIALIZER, [], setup, [])
        for signature in signatures:
            signature.subgraph.operations.insert(
                0, Operation("CALL_ONCE", [], {"init_subgraph_index": initializer}, "")
            )
    operations = (operation for signature in signatures for operation in signature.subgraph.operations)
    is_integer = any(operation.op == "QUANTIZE" for operation in operations)
    return Files(model_bytes(signatures), {}, _INTEGERS if is_integer else "")


def _signature(b: LiteBuilder, name: str, module: Module) -> Signature:
    fed, wanted = ends_of_file(module)
    given = {value: input_for(b, value) for value in fed}
    main = _finished(b, name, b.body(list(given.values()), translate_outputs(b, module, given, wanted)))
    inputs, outputs = (list(map(end_name, values)) for values in (fed, wanted))
    main.names = dict(zip([*main.inputs, *main.outputs], [*inputs, *outputs], strict=True))
    return Signature(name, main, inputs, outputs)


def _setup(b: LiteBuilder, module: Module) -> list[Operation]:
    """The operations that give the variables their first values."""
    if INITIALIZER not in module.graph:
        return []
    fed, wanted = ends_of_file(module)
    readers = [node for node, _ in all_steps(b, module.graph, wanted, fed) if node.op == "VarHandleOp"]
    with b.inside([]):
        translate_graph(b, module.graph, {}, [], needed_steps(module, [module.graph[INITIALIZER]], readers))
        return _finished(b, INITIALIZER, b.body([], [])).operations


def _finished(b: LiteBuilder, name: str, main: Body) -> Subgraph:
    readers = prune(main)
    for body in bodies_in(main):
        fuse(b, body.operations, readers)
        if any(operation.op == STAND_IN for operation in body.operations):
            use_integers(b, body.operations)
        pack(body.operations)
    prune(main)
    guard_varying_shapes(b, main)
    prune(main)
    return flattened(name, main)
