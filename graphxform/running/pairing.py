"""Which inputs and outputs of the models belong together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphxform.dialect.types import TensorType, show_type
from graphxform.errors import NotFoundError, RunError, listing, suggestion
from graphxform.formats.serving import DEFAULT_SIGNATURE
from graphxform.running.model import Model
from graphxform.running.model_io import ForeignModelIO, GraphIO, Side, short
from graphxform.running.settings import Settings


class ClashError(RunError):
    """No value fits both sides of an input, or the given one does not."""


@dataclass
class Input:
    """One value that is fed: its tensor on each side that takes it, and what the user has said of it."""

    label: str
    tensors: dict[Side, str]
    type: TensorType
    is_optional: bool = False
    is_only_new: bool = False
    given: object = None
    pinned: object = None  # the constant that the other side has under its name
    can_be_unfed: bool = False  # the first side has a default, and the other must do without a feed too
    has_same_default: bool = False
    batch_axis: int | None = None  # along which it is split, if the first side takes another batch size


@dataclass
class Pairing:
    """The inputs and outputs of one or two sides."""

    sides: Sequence[Side]
    outputs: dict[str, list[str]] = field(default_factory=dict)  # by label, the tensor of each side
    inputs: list[Input] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    used: set[str] = field(default_factory=set)  # the names of feeds and shapes that were found
    missing: list[str] = field(default_factory=list)  # the outputs of the first side that the second lacks
    old_batch_size: int | None = None  # of the first side, if it is fixed and the second side has another


def choose_sides(
    models: Sequence[Model | ForeignModelIO], settings: Settings
) -> Iterator[tuple[str | None, list[Side]]]:
    """The signatures to run, each with its sides. Two models that share signatures are compared on all of those."""
    offered = [list(model.signatures) for model in models]
    wanted = settings.signature
    if wanted and not any(wanted in names for names in offered):
        known = list(dict.fromkeys(name for names in offered for name in names))
        raise NotFoundError(f"there is no signature {wanted!r}, only {listing(known, 10) or 'none'}")
    for model, known in zip(models, offered, strict=True):
        if wanted and wanted not in known and len(known) > 1:  # an only signature may have been given another name
            raise NotFoundError(f"{model.label} has no signature {wanted!r}, only {listing(known, 10)}")
    shared = [name for name in offered[0] if len(models) > 1 and name in offered[-1]]
    if isinstance(models[-1], ForeignModelIO):  # which was opened for one signature
        shared = [DEFAULT_SIGNATURE] if DEFAULT_SIGNATURE in shared else [n for n in offered[-1][:1] if n in shared]
    to_run: Sequence[str | None] = shared
    if wanted or settings.outputs or not shared:
        to_run = [wanted]
    for chosen in to_run:
        names = [_signature(model, chosen, models, settings) if isinstance(model, Model) else None for model in models]
        sides = (GraphIO(m, name) if isinstance(m, Model) else m for m, name in zip(models, names, strict=True))
        yield next(filter(None, names), None), list(sides)


def missing_signatures(old: Model, new: Model | ForeignModelIO, settings: Settings) -> list[str]:
    """The signatures of `old` that `new` lacks, unless the user chose what to compare.

    A bare graph cannot have any, and an only signature may have been given another name.
    """
    if settings.signature or settings.outputs or not new.signatures:
        return []
    if len(old.signatures) == len(new.signatures) == 1:
        return []
    return [name for name in old.signatures if name not in new.signatures]


def _signature(
    model: Model, wanted: str | None, models: Sequence[Model | ForeignModelIO], settings: Settings
) -> str | None:
    """The wanted signature; or else the one whose keys the user or the other model has, and best the default."""
    if wanted in model.signatures or len(model.signatures) < 2:
        return wanted if wanted in model.signatures else next(iter(model.signatures), None)
    others = [
        GraphIO(m, next(iter(m.signatures), None)) if isinstance(m, Model) else m for m in models if m is not model
    ]
    named = {short(name.partition("=")[0]) for name in settings.outputs}

    def fit(name: str) -> tuple[int, float, int, bool]:
        ends = [(key, tensor) for tensors in model.signatures[name] for key, (tensor, _) in tensors.items()]
        found = sum(any(other.output(*end) or other.input(*end) for other in others) for end in ends)
        is_named = sum(not named.isdisjoint(map(short, end)) for end in ends)
        return is_named, found / max(len(ends), 1), found, name == DEFAULT_SIGNATURE

    fits = {name: fit(name) for name in model.signatures}
    best = [name for name in fits if fits[name] == max(fits.values())]
    if len(best) > 1 and not named:
        raise NotFoundError(f"{model.label} has several signatures; give --signature, one of {listing(best, 10)}")
    return best[0]


def pair(sides: Sequence[Side], settings: Settings) -> Pairing:
    """Match the outputs of the sides, and then the inputs that those need."""
    wanted = [_per_side(name, len(sides)) for name in settings.outputs]
    pairing = Pairing([side.opened_to([names[index] for names in wanted]) for index, side in enumerate(sides)])
    for names in wanted:
        pairing.outputs[short(names[0])] = _named_output(pairing.sides, names)
    if not wanted:
        _match_outputs(pairing, settings)
    _match_inputs(pairing, settings)
    return pairing


def _per_side(name: str, count: int) -> list[str]:
    old, _, new = name.partition("=")
    return [old.strip(), new.strip() or old.strip()][:count]


def _named_output(sides: Sequence[Side], names: list[str]) -> list[str]:
    """A name that only one side knows may be the key or the tensor of an output that the other has too."""
    found = [side.output(name) for side, name in zip(sides, names, strict=True)]
    aliases = [
        alias
        for side, tensor in zip(sides, found, strict=True)
        for key, result in side.results().items() if len(set(names)) == 1 and result == tensor
        for alias in (key, result)
    ]  # fmt: skip
    tensors = []
    for side, name, tensor in zip(sides, names, found, strict=True):
        if not (tensor := tensor or (side.output(*aliases) if aliases else None)):
            raise NotFoundError(f"{side.label} has no output {name!r}{suggestion(short(name), side.names())}")
        tensors.append(tensor)
    return tensors


def _match_outputs(pairing: Pairing, settings: Settings) -> None:
    sides = pairing.sides
    if sides[0].is_declared:
        listed = sides[:1]
    elif sides[-1].is_declared and not settings.needs_all_outputs:
        listed = sides[-1:]
    else:
        listed = sides
    for side in listed:
        missing = []
        for label, tensor in side.results().items():
            found = [tensor if other is side else other.output(label, tensor) for other in sides]
            if not all(found):
                if all(tensor != known[sides.index(side)] for known in pairing.outputs.values()):
                    missing.append(label)
            elif side is sides[0] or found not in pairing.outputs.values():
                pairing.outputs.setdefault(label, list(filter(None, found)))
        if side is sides[0] and (side.is_declared or settings.needs_all_outputs):
            pairing.missing = missing
        elif missing:
            pairing.notes.append(f"not compared, since only {side.label} has them: {listing(missing)}")
    if pairing.outputs:
        compared, offered = {tensors[0] for tensors in pairing.outputs.values()}, sides[0].results()
        pairing.missing = [label for label in pairing.missing if offered[label] not in compared]
        return
    pairing.missing = []
    results = [side.results() for side in sides]
    # Converters rename freely, so the only output of their file is taken for the only one of the model.
    if not isinstance(sides[-1], ForeignModelIO) or list(map(len, results)) != [1, 1]:
        have = ", and ".join(f"{s.label} has {listing(list(r)) or 'none'}" for s, r in zip(sides, results, strict=True))
        advice = "name them with --outputs"
        if len(sides) > 1 and all(results):
            advice += ", as OLD=NEW if they were renamed"
        raise RunError(f"no outputs were found to run: {have}; {advice}")
    pairing.outputs, pairing.notes = {next(iter(results[0])): [next(iter(some.values())) for some in results]}, []


def _match_inputs(pairing: Pairing, settings: Settings) -> None:
    sides = pairing.sides
    linked = [_named_input(sides, _per_side(name, len(sides)), required=True) for name in settings.inputs]
    for name in (*settings.feeds, *settings.shapes):
        _link(linked, _named_input(sides, [name] * len(sides), required=False))
    for _ in range(2):  # a placeholder of one side may cut the other, which then needs less
        needs = {side: side.needs(_outputs_of(pairing, side), _fed(linked, side)) for side in sides}
        for side in sides:
            for tensor in needs[side]:
                _link(linked, _with_counterparts(sides, {side: tensor}))
    needed = [{side: tensor for side, tensor in tensors.items() if tensor in needs[side]} for tensors in linked]
    joined = _joined(list(filter(None, needed)), sides, settings)
    if settings.batch_size_changed:
        pairing.old_batch_size = next((size for _, size in filter(None, map(_old_batch, joined))), None)
    pairing.inputs = [_input(tensors, pairing, settings) for tensors in joined]
    for name, shape in settings.shapes.items():
        for item in _inputs_named(pairing, name):
            if not (merged := item.type.merge(TensorType(item.type.dtype, shape))):
                raise RunError(f"the shape given for {name!r} does not fit it: it is {show_type(item.type)}")
            item.type = merged
    for name, value in (*(settings.pins or {}).items(), *settings.feeds.items()):
        for item in _inputs_named(pairing, name):
            item.given = value


def _inputs_named(pairing: Pairing, name: str) -> list[Input]:
    """The input of a name, unless the outputs do not need it. numpy's name for an unnamed array fits an only input."""
    found = _named_input(pairing.sides, [name] * len(pairing.sides), required=False)
    required = [item for item in pairing.inputs if not item.is_optional]
    is_unnamed = name == "arr_0" and not found and len(required) == 1
    if found or is_unnamed:
        pairing.used |= {name}
    return required if is_unnamed else [item for item in pairing.inputs if item.tensors.items() & found.items()]


def _outputs_of(pairing: Pairing, side: Side) -> list[str]:
    return [tensors[pairing.sides.index(side)] for tensors in pairing.outputs.values()]


def _fed(linked: list[dict[Side, str]], side: Side) -> list[str]:
    return [tensors[side] for tensors in linked if side in tensors]


def _link(linked: list[dict[Side, str]], tensors: dict[Side, str]) -> None:
    if tensors and not any(tensors.items() & known.items() for known in linked):
        linked.append(tensors)


def _named_input(sides: Sequence[Side], names: list[str], *, required: bool) -> dict[Side, str]:
    found = {side: tensor for side, name in zip(sides, names, strict=True) if (tensor := side.input(name))}
    for side, name in zip(sides, names, strict=True):
        if required and side not in found and (not found or len(set(names)) > 1):
            raise NotFoundError(f"{side.label} has no input {name!r}{suggestion(short(name), side.names())}")
    fed = {side: tensor for side, tensor in found.items() if not _is_constant(side, tensor)}
    return _with_counterparts(sides, fed if fed and not required else found)


def _with_counterparts(sides: Sequence[Side], found: dict[Side, str]) -> dict[Side, str]:
    """A constant is no counterpart of an input: it is what has become of one that was pinned."""
    names = [name for side, tensor in found.items() for name in side.aliases(tensor)]
    others = {side: side.input(*names) for side in sides if names and side not in found}
    known = found | {side: tensor for side, tensor in others.items() if tensor and not _is_constant(side, tensor)}
    return {side: known[side] for side in sides if side in known}


def _is_constant(side: Side, tensor: str) -> bool:
    return isinstance(side, GraphIO) and side.graph[tensor].op == "Const"


def _joined(inputs: list[dict[Side, str]], sides: Sequence[Side], settings: Settings) -> list[dict[Side, str]]:
    """The inputs, of which each side must not have some of its own: those would be one input under two names."""
    named = {side.input(name) for side in sides for name in (*settings.feeds, *(settings.pins or ()))}
    alone = [
        [
            tensors
            for tensors in inputs
            if list(tensors) == [side] and tensors[side] not in named and not side.is_optional(tensors[side])
            if side.type_of(tensors[side]).rank != 0
        ]
        for side in sides
    ]
    if len(sides) == 1 or not all(alone):
        return inputs
    if isinstance(sides[1], ForeignModelIO) and len(alone[0]) == len(alone[1]) == 1:
        alone[0][0].update(alone[1][0])
        return [tensors for tensors in inputs if tensors is not alone[1][0]]
    old, new = ([short(t[side]) for t in some] for side, some in zip(sides, alone, strict=True))
    have = f"only {sides[0].label} has {listing(old)}, and only {sides[1].label} has {listing(new)}"
    raise RunError(f"the inputs do not match: {have}; pair them as in --inputs {old[0]}={new[0]}")


def _old_batch(tensors: dict[Side, str]) -> tuple[int, int] | None:
    """The axis and the size of an input's batch on the first side, if it is fixed and the other side has another."""
    old, new = (side.type_of(tensors[side]).shape for side in (next(iter(tensors)), next(reversed(tensors))))
    pairs = enumerate(zip((old or ())[:2], new or (), strict=False))
    return next(((axis, ours) for axis, (ours, theirs) in pairs if isinstance(ours, int) and ours != theirs), None)


def _input(tensors: dict[Side, str], pairing: Pairing, settings: Settings) -> Input:
    (first, tensor), *_ = tensors.items()
    sides = pairing.sides
    names, types = first.aliases(tensor), [side.type_of(name) for side, name in tensors.items()]
    axis = None
    shape, batch = types[0].shape, _old_batch(tensors)
    if pairing.old_batch_size and shape and (batch or not isinstance(shape[0], int)):
        axis = batch[0] if batch else 0
        types[0] = types[0].with_shape([*shape[:axis], None, *shape[axis + 1 :]])
    dtype = types[0].dtype or types[-1].dtype
    type = types[0].with_dtype(dtype).merge(types[-1].with_dtype(dtype))
    if type is None:
        shapes = " and ".join(f"{show_type(t)} in {side.label}" for side, t in zip(tensors, types, strict=True))
        raise ClashError(f"no value fits both sides of the input {short(names[0])!r}: it is {shapes}")
    item = Input(short(names[0]), tensors, type, all(side.is_optional(name) for side, name in tensors.items()))
    item.is_only_new, item.batch_axis = sides[0] not in tensors, axis
    if settings.pins is None and not type.shape:
        for other in sides:
            if other not in tensors and isinstance(other, GraphIO) and (twin := other.input(*names)):
                item.pinned = other.graph[twin].attrs["value"] if _is_constant(other, twin) else None
    if len(tensors) == 2:
        _note_defaults(item, settings)
    return item


def _note_defaults(item: Input, settings: Settings) -> None:
    """Work out whether an input of both sides is to be tried without a feed."""
    (old, ours), (new, theirs) = item.tensors.items()
    if not (isinstance(old, GraphIO) and isinstance(new, GraphIO) and old.has_pure_default(ours)):
        return
    if new.is_optional(theirs):
        item.can_be_unfed = new.has_pure_default(theirs)
        first, second = old.default_of(ours), new.default_of(theirs)
        item.has_same_default = first is not None and second is not None and np.array_equal(first, second)
    else:  # The default is lost. That is right if callers must feed the input anyway.
        is_named = ours in {old.input(name.partition("=")[0]) for name in settings.inputs}
        item.can_be_unfed = not (is_named or len(old.aliases(ours)) > 1)
