"""From a legal graph to an ONNX model."""

from collections.abc import Mapping

from graphxform.dialect.dtypes import DType
from graphxform.errors import SaveError
from graphxform.export.ends import end_name, ends_of_file
from graphxform.export.expressions import Body, Expr
from graphxform.export.facts import Facts
from graphxform.export.onnx.builder import OnnxBuilder
from graphxform.export.onnx.file import ModelFile
from graphxform.export.settings import OPSETS, ExportSettings
from graphxform.export.streaming import Files
from graphxform.export.walk import input_for, translate_graph, translate_outputs
from graphxform.ir.module import Module
from graphxform.ir.value import Value


def write_onnx(modules: Mapping[str, Module], name: str, settings: ExportSettings) -> Files:
    """The files of a model that is to be called `name`. Its opset is the lowest that will do, unless one is set."""
    [module] = modules.values()
    facts = Facts.of(module)
    opset = settings.opset or OPSETS[0]
    while True:
        b = OnnxBuilder(facts, opset, allows_custom_ops=settings.allow_unsupported)
        model = _Model(b, module)
        if b.needed_opset == opset:
            return model.file().files(name)
        if settings.opset:
            advice = f"give --opset {b.needed_opset}, or leave it out"
            raise SaveError(f"{b.needed_by!r} cannot be written at opset {opset}; {advice}")
        opset = b.needed_opset


class _Model:
    """A translated module, with its inputs and outputs. One of unknown rank has an optional type, as only that may."""

    def __init__(self, b: OnnxBuilder, module: Module) -> None:
        self._b, self._names = b, dict[Expr, str]()
        self._defaults: dict[Expr, Expr] = {}
        self._optional: list[Expr] = []
        fed, wanted = ends_of_file(module)
        self._inputs = {value: input_for(b, value) for value in fed}
        self._names |= {tensor: tensor.label for tensor in self._inputs.values()}
        given = dict(self._inputs)
        for value in (value for node in module.graph.execution_order() for value in node.outputs if value in given):
            b.scope = value.node.name
            if value.node.op == "PlaceholderWithDefault":  # whose default may be computed from earlier inputs
                given[value] = self._with_default(value, given)
            elif given[value].shape is None:
                self._optional.append(given[value])
                given[value] = given[value].apply("OptionalGetElement")
        results = translate_outputs(b, module, given, wanted)
        self._outputs = [self._output(value, result) for value, result in zip(wanted, results, strict=True)]

    def file(self) -> ModelFile:
        main = Body(list(self._inputs.values()), self._b.operations, self._outputs)
        return ModelFile(main, self._names, self._defaults, self._optional, self._b.opset)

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

    def _output(self, value: Value, result: Expr) -> Expr:
        b, name = self._b, end_name(value)
        shape = result.shape if (proved := b.facts.shape(value)) is None else proved
        result = b.settled(result)
        if shape is None:
            self._optional.append(result := result.apply("Optional"))
        if self._names.get(result) == name:  # an input
            return result
        if result.producer is None or result in self._names:
            result = b.copy(result)
        self._names[result] = f"{name}:0" if name in self._names.values() else name
        return result.shaped(shape)
