"""How passes edit a model's signatures, so that both of TensorFlow's loaders and the later passes follow."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial

from graphxform.analysis.reach import direct_callee, upstream
from graphxform.errors import EditError, NotFoundError, listing, suggestion
from graphxform.formats import signatures
from graphxform.formats.serving import tensors_of
from graphxform.ir.derived import INPUT_SHAPES
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.pipeline.context import Context


class Signatures:
    """The signatures of a context's module. It is an error if there are none."""

    def __init__(self, context: Context) -> None:
        self._context, self._module = context, context.module
        if not self.keys():
            advice = "for packing, give --signature NAME, --inputs KEY=TENSOR and --outputs KEY=TENSOR"
            raise NotFoundError(f"the model has no signatures; {advice}")

    def keys(self) -> dict[str, tuple[list[str], list[str]]]:
        """The input keys and the output keys of each."""
        return signatures.signature_keys(self._module)

    def matching(self, glob: str) -> list[str]:
        """The one of this name, or else those that fit it as a glob, of which there must be some."""
        known = list(self.keys())
        if found := [glob] if glob in known else [name for name in known if fnmatchcase(name, glob)]:
            return found
        raise NotFoundError(f"there is no signature {glob!r}, only {listing(known, 10)}{suggestion(glob, known)}")

    def remove(self, name: str) -> None:
        """Remove one, and no longer preserve the nodes that only it named."""
        before = self._module.exports
        signatures.remove_signature(self._module, name)
        self._context.release_exports(before)

    def rename(self, old: str, new: str) -> None:
        """Give one another name."""
        if new in self.keys():
            raise EditError(f"there is a signature {new!r} already; first use remove-signatures(name={new})")
        if not new or new.startswith("__"):
            raise EditError(f"{new!r} cannot be the name of a signature")
        signatures.rename_signature(self._module, old, new)

    def rename_keys(self, name: str, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
        """Rename some of the keys that one has."""
        for keys, new in zip(self.keys()[name], (inputs, outputs), strict=True):
            after = [new.get(key, key) for key in keys]
            if twice := [key for key in new.values() if after.count(key) > 1]:
                raise EditError(f"the signature {name!r} would have the key {twice[0]!r} twice")
        try:
            signatures.rename_keys(self._module, name, inputs, outputs, partial(self._reorder, name))
        except EditError as error:
            raise EditError(f"cannot rename the keys of {name!r}: {error}; with --freeze they can be") from None

    def _reorder(self, signature: str, name: str, arguments: list[int], results: list[int]) -> str:
        """Wrap a signature's function in one that has its first arguments and results in other orders.

        The main graph calls that one too, so that a later change of shapes reaches it.
        """
        graph, inner = self._module.graph, self._module.functions[name]
        arguments = [*arguments, *range(len(arguments), len(inner.arguments))]
        results = [*results, *range(len(results), len(inner.results))]
        outer = _wrap(inner, arguments, results)
        ends = (graph.get(tensor) for tensor, _ in tensors_of(self._module, signature)[1].values())
        needed = upstream(filter(None, ends))
        for call in [node for node in graph if node in needed and direct_callee(node) is inner]:
            new = _call(graph, outer, [call.inputs[index] for index in arguments], f"{call.name}_keyed")
            new.device = call.device
            for control in call.control_inputs:
                new.add_control_input(control)
            if results != sorted(results):  # the signature names the old ports
                ports = sorted(range(len(results)), key=results.__getitem__)
                new = graph.add("IdentityN", [new.outputs[port] for port in ports], name=graph.unique_name(call.name))
            graph.replace(call, new)
        return outer.name


def _wrap(inner: Function, arguments: Sequence[int], results: Sequence[int]) -> Function:
    module = inner.graph.module
    outer = module.add_function(module.unique_function_name(f"{inner.name}_keyed"))
    outer.is_stateful = inner.is_stateful
    passed, originals = {}, inner.arguments
    for index in arguments:
        argument = originals[index]
        passed[index] = outer.add_argument(argument.name, argument.value.type)
        passed[index].node.attrs.update({key: argument.attrs[key] for key in argument.attrs})
    if len(shapes := inner.attrs.get(INPUT_SHAPES, ())) == len(arguments) > 0:
        outer.attrs[INPUT_SHAPES] = [shapes[index] for index in arguments]
    call = _call(outer.graph, inner, [passed[index] for index in sorted(passed)], "call")
    for index in results:
        outer.add_result(outer.graph.unique_name(f"result_{index}"), call.outputs[index])
    if inner.is_stateful:
        outer.add_control_result(call)
    return outer


def _call(graph: Graph, function: Function, inputs: Sequence[Value], name: str) -> Node:
    op = "StatefulPartitionedCall" if function.is_stateful else "PartitionedCall"
    attrs = {"f": function, "Tout": [result.dtype for result in function.results]}
    return graph.add(op, inputs, name=graph.unique_name(name), attrs=attrs)
