"""Writing new shapes into the places where a MetaGraph states those of its signatures and functions."""

from collections.abc import Iterator, Sequence
from typing import Any

from graphxform.dialect.types import Shape, shape_to_proto
from graphxform.ir.exports import Exports


def restate_shapes(meta: Any, exports: Exports) -> None:
    """Give a MetaGraphDef the shapes that passes have changed."""
    if exports.shapes:
        for signature in meta.signature_def.values():
            for info in (*signature.inputs.values(), *signature.outputs.values()):
                if info.name in exports.shapes:
                    _write(info.tensor_shape, exports.shapes[info.name])
    if exports.ports:
        _restate_objects(meta.object_graph_def, exports)


def _restate_objects(objects: Any, exports: Exports) -> None:
    changed = {name: objects.concrete_functions[name] for name in exports.ports if name in objects.concrete_functions}
    for node in objects.nodes:
        bare, function = node.bare_concrete_function, node.function
        for names, spec in ((function.concrete_functions, function), ([bare.concrete_function_name], bare)):
            # A function that declares its inputs has one trace, or one for each value of its other arguments.
            for name in (name for name in names if name in changed):
                shapes = _passed(changed[name], exports.ports[name][0])
                _restate_declared(spec.function_spec.input_signature, changed[name], shapes)
    for name, concrete in changed.items():
        arguments, results = exports.ports[name]
        for structure, shapes in (
            (concrete.canonicalized_input_signature, _passed(concrete, arguments)),
            (concrete.output_signature, results),
        ):
            for spec, shape in _paired(structure, shapes):
                _write(spec.shape, shape)


def _passed(concrete: Any, arguments: Sequence[Shape | None]) -> Sequence[Shape | None]:
    """The arguments that callers pass. What the function captured comes after them."""
    return arguments[: len(arguments) - len(concrete.bound_inputs)]


def _restate_declared(declared: Any, concrete: Any, shapes: Sequence[Shape | None]) -> None:
    """Update the `input_signature` of a `tf.function`, which may list keyword arguments in another order."""
    traced = list(_paired(concrete.canonicalized_input_signature, shapes))
    by_name = {spec.name: shape for spec, shape in traced}
    specs = [spec for spec in _specs(declared) if spec is not None]
    if len(by_name) == len(traced) and sorted(spec.name for spec in specs) == sorted(by_name):
        pairs = [(spec, by_name[spec.name]) for spec in specs]
    else:
        pairs = list(_paired(declared, shapes))
    for spec, shape in pairs:
        _write(spec.shape, shape)


def _paired(structure: Any, shapes: Sequence[Shape | None]) -> Iterator[tuple[Any, Shape | None]]:
    """Each plain tensor's spec with its shape, but for those between two composites, whose places are not known."""
    specs = list(_specs(structure))
    if None not in specs:
        if len(specs) == len(shapes):
            yield from zip(specs, shapes, strict=True)
        return
    for some, their_shapes in ((specs, shapes), (specs[::-1], shapes[::-1])):
        yield from zip(some[: some.index(None)], their_shapes, strict=False)


def _specs(value: Any) -> Iterator[Any]:
    """The specs in a StructuredValue, in the order of `tf.nest.flatten`. A composite tensor gives None."""
    kind = value.WhichOneof("kind")
    if kind in ("tensor_spec_value", "bounded_tensor_spec_value"):
        yield getattr(value, kind)
    elif kind == "type_spec_value":
        yield None
    elif kind in ("list_value", "tuple_value", "named_tuple_value"):
        for item in getattr(value, kind).values:
            yield from _specs(item.value if kind == "named_tuple_value" else item)
    elif kind == "dict_value":
        for key in sorted(value.dict_value.fields):
            yield from _specs(value.dict_value.fields[key])


def _write(proto: Any, shape: Shape | None) -> None:
    proto.ParseFromString(shape_to_proto(shape).SerializeToString())
