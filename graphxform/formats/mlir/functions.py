"""The module and its functions."""

from collections.abc import Iterator, Mapping, Sequence

from graphxform.dialect.mlir.literals import dictionary, quote, symbol
from graphxform.dialect.mlir.printing import format_attribute
from graphxform.formats.mlir.bodies import BodyPrinter, indented, location, result_types
from graphxform.formats.mlir.entry import Ends, function_ends, main_ends, tensor_name
from graphxform.formats.mlir.layout import Layout, inline_islands
from graphxform.formats.mlir.operations import printed_attributes
from graphxform.ir.boundary import Argument
from graphxform.ir.function import Function
from graphxform.ir.module import Module
from graphxform.ir.names import NameMaker
from graphxform.ir.value import Value


def to_mlir(module: Module, *, elide: bool = False, default_outputs: Sequence[str] | None = None) -> str:
    """The module in the `tf` and `tf_executor` dialects. `elide` leaves out the elements of large constants.

    Unless the module declares outputs, `main` returns `default_outputs`, or else every unconsumed node.
    """
    islands = inline_islands(module)
    inline = set(islands.values())
    # Of several entries for one function, the first counts.
    gradients = {entry.function_name: entry.gradient_func for entry in reversed(module._rest.library.gradient)}

    layout = Layout(module.graph, main_ends(module, default_outputs), islands)
    main = symbol(NameMaker().make("main", module.functions))
    lines = list(_function(main, layout, {"tf.entry_function": _entry_function(layout.ends)}, elide))
    for name, function in module.functions.items():
        if function not in inline:
            attributes = _function_attributes(function, gradients.get(name), elide)
            layout = Layout(function.graph, function_ends(function), islands)
            lines += _function(f"private {symbol(name)}", layout, attributes, elide)
    head = f"module attributes {dictionary({'tf.versions': _versions(module)})} {{"
    return "\n".join([head, *indented(lines), "}", ""])


def _versions(module: Module) -> str:
    versions = module._rest.versions
    return dictionary(
        {
            "bad_consumers": f"[{', '.join(f'{version} : i32' for version in versions.bad_consumers)}]",
            "min_consumer": f"{versions.min_consumer} : i32",
            "producer": f"{versions.producer} : i32",
        }
    )


def _entry_function(ends: Ends) -> str:
    names = {
        "inputs": [tensor_name(value) for value in ends.arguments],
        "outputs": [tensor_name(value) for value in ends.results],
        "control_outputs": [node.name for node in ends.controls],
    }
    return dictionary({key: quote(",".join(listed)) for key, listed in names.items()})


def _function_attributes(function: Function, gradient: str | None, elide: bool) -> dict[str, str]:
    attributes = printed_attributes(function._attrs, "tf.", elide=elide)
    if function.is_stateful:
        attributes["tf.signature.is_stateful"] = ""
    if gradient:
        attributes["tf.gradient"] = symbol(gradient)
    return attributes


def _function(name: str, layout: Layout, attributes: Mapping[str, str], elide: bool) -> Iterator[str]:
    arguments = ", ".join(_argument(value, layout, elide) for value in layout.ends.arguments)
    words = [f"func.func {name}({arguments})"]
    if results := layout.read(layout.ends.results):
        words += ["->", result_types(results)]
    if attributes:
        words += ["attributes", dictionary(attributes)]
    yield " ".join([*words, "{"])
    yield from indented(BodyPrinter(layout, elide=elide).block(layout.graph, layout.ends, "return"))
    yield "}"


def _argument(value: Value, layout: Layout, elide: bool) -> str:
    node, operand = value.node, layout.operands[value]
    attributes = {"tf.device": quote(node.device)} if node.device else {}
    if isinstance(node, Argument):
        attributes |= printed_attributes(node._attrs, "tf.", elide=elide)
        if node.resource_id is not None:
            attributes["tf._resource_arg_unique_id"] = format_attribute(node.resource_id)
    words = [f"{operand.name}: {operand.type}", *([dictionary(attributes)] if attributes else [])]
    return " ".join([*words, location(node.name)])
