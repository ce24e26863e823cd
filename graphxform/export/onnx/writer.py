"""From a legal graph to an ONNX model."""

from graphxform.dialect.dtypes import DType
from graphxform.errors import SaveError
from graphxform.export.ends import end_name, inputs_of, outputs_of
from graphxform.export.facts import Facts
from graphxform.export.onnx.builder import Builder
from graphxform.export.onnx.expressions import Body, Expr
from graphxform.export.onnx.file import ModelFile
from graphxform.export.onnx.kernels import ELEMENT_TYPES
from graphxform.export.onnx.walk import translate_graph
from graphxform.export.settings import OPSETS, ExportSettings
from graphxform.export.streaming import Files
from graphxform.ir.module import Module
from graphxform.ir.value import Value
from graphxform.pipeline.context import Context
from graphxform.pipeline.preserved_names import resolve_interface


def write_onnx(module: Module, name: str, settings: ExportSettings) -> Files:
    """The files of a model that is to be called `name`. Its opset is the lowest that will do, unless one is set."""
    facts = Facts(Context(module, resolve_interface(module, None, None, None)))
    opset = settings.opset or OPSETS[0]
    while True:
        b = Builder(facts, opset)
        b.allows_custom_ops = settings.allow_unsupported
        model = _Model(b, module)
        if b.needed_opset == opset:
            return model.file().files(name)
        if settings.opset:
            advice = f"give --opset {b.needed_opset}, or leave it out"
            raise SaveError(f"{b.needed_by!r} cannot be written at opset {opset}; {advice}")
        opset = b.needed_opset


class _Model:
    """A translated module, with its inputs and outputs. One of unknown rank has an optional type, as only that may."""

    def __init__(self, b: Builder, module: Module) -> None:
        self._b, self._names = b, dict[Expr, str]()
        self._defaults: dict[Expr, Expr] = {}
        self._optional: list[Expr] = []
        wanted = outputs_of(module, module.outputs)
        if not wanted:
            raise SaveError("the graph has no outputs; name them with --outputs")
        fed = inputs_of(module, module.inputs, wanted)
        self._inputs = {value: self._input(value) for value in fed}
        given = dict(self._inputs)
        for value in (value for node in module.graph.execution_order() for value in node.outputs if value in given):
            b.scope = value.node.name
            if value.node.op == "PlaceholderWithDefault":  # whose default may be computed from earlier inputs
                given[value] = self._with_default(value, given)
            elif given[value].shape is None:
                self._optional.append(given[value])
                given[value] = given[value].apply("OptionalGetElement")
        results = translate_graph(b, module.graph, given, wanted)
        self._outputs = [self._output(value, result) for value, result in zip(wanted, results, strict=True)]

    def file(self) -> ModelFile:
        main = Body(list(self._inputs.values()), self._b.operations, self._outputs)
        return ModelFile(main, self._names, self._defaults, self._optional, self._b.opset)

    def _input(self, value: Value) -> Expr:
        name, shape = end_name(value), self._b.facts.shape(value)
        if value.dtype not in ELEMENT_TYPES:
            raise SaveError(f"the input {name!r} is {value.dtype}, which ONNX lacks")
        tensor = self._b.input(value.dtype, shape)
        self._names[tensor] = tensor.label = name
        return tensor

    def _with_default(self, value: Value, given: dict[Value, Expr]) -> Expr:
        """A constant default is an initializer of the input's name. For any other, the input has an optional type."""
        b, tensor, source = self._b, given[value], value.node.inputs[0]
        if (constant := b.facts.analyses.constant(source)) and tensor.shape is not None:
            self._defaults[tensor] = b.weights(constant.numpy, constant.dtype, constant.shape)
            return tensor
        self._optional.append(tensor)
        is_fed = b.op("OptionalHasElement", tensor, dtype=DType.bool_)
        [chosen] = b.branch(
            is_fed,
            lambda: [b.op("OptionalGetElement", tensor)],
            lambda: translate_graph(b, value.node.graph, given, [source]),
        )
        return chosen.shaped(tensor.shape)

    def _output(self, value: Value, result: object) -> Expr:
        b, name = self._b, end_name(value)
        if not isinstance(result, Expr):
            raise SaveError(f"the output {name!r} is a tensor list; name other outputs with --outputs")
        shape = result.shape if (proved := b.facts.shape(value)) is None else proved
        result = b.settled(result)
        if shape is None:
            self._optional.append(result := result.apply("Optional"))
        if self._names.get(result) == name:  # an input
            return result
        if result.producer is None or result in self._names:
            result = result.apply("Identity")
        self._names[result] = f"{name}:0" if name in self._names.values() else name
        return result.shaped(shape)
