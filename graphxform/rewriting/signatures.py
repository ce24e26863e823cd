"""How passes edit a model's signatures, so that both of TensorFlow's loaders and the later passes follow."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from graphxform.errors import EditError, NotFoundError, listing, suggestion
from graphxform.formats import signatures
from graphxform.ir.derived import INPUT_SHAPES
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
            signatures.rename_keys(self._module, name, inputs, outputs, self._reordered)
        except EditError as error:
            raise EditError(f"cannot rename the keys of {name!r}: {error}; with --freeze they can be") from None

    def _reordered(self, name: str, arguments: list[int], results: list[int]) -> str:
        """A function that calls one, and has its first arguments and results in other orders."""
        module = self._module
        inner, outer = module.functions[name], module.add_function(module.unique_function_name(f"{name}_keyed"))
        order = [*arguments, *range(len(arguments), len(inner.arguments))]
        passed = {}
        for index in order:
            argument = inner.arguments[index]
            passed[index] = outer.add_argument(argument.name, argument.value.type)
            passed[index].node.attrs.update({key: argument.attrs[key] for key in argument.attrs})
        if len(shapes := inner.attrs.get(INPUT_SHAPES, ())) == len(order) > 0:
            outer.attrs[INPUT_SHAPES] = [shapes[index] for index in order]
        op, outer.is_stateful = "StatefulPartitionedCall" if inner.is_stateful else "PartitionedCall", inner.is_stateful
        attrs = {"f": inner, "Tout": [result.dtype for result in inner.results]}
        call = outer.graph.add(
            op, [passed[i] for i in sorted(passed)], name=outer.graph.unique_name("call"), attrs=attrs
        )
        for index in [*results, *range(len(results), len(inner.results))]:
            outer.add_result(outer.graph.unique_name(f"result_{index}"), call.outputs[index])
        if inner.is_stateful:
            outer.add_control_result(call)
        return outer.name
