"""Planning a comparison: the two programs, checked to be safe, and the inputs to generate for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os.path import isfile

from graphxform.errors import Error, NotFoundError, listing, suggestion
from graphxform.ir.module import Module
from graphxform.running.input_spec import Place
from graphxform.running.model import Model
from graphxform.running.model_io import ForeignModelIO, GraphIO, Side, short
from graphxform.running.pairing import Input, Pairing, choose_sides, missing_signatures, pair
from graphxform.running.program import Program, is_own_file
from graphxform.running.safety import refuse_dangers
from graphxform.running.samples import Samples
from graphxform.running.settings import Settings
from graphxform.running.usage import InputUsage


@dataclass
class Plan:
    """A program for each side, and the values to feed them."""

    pairing: Pairing
    programs: list[Program]
    samples: Samples
    missing_signatures: list[str] = field(default_factory=list)  # the first model's; set on the first plan only


def plan_all(
    models: Sequence[Model | ForeignModelIO], settings: Settings, *, strict: bool = True
) -> list[tuple[str | None, Plan]]:
    """Return a plan for each signature to run. With `strict`, raise if a feed or a shape matches no input."""
    pairings = [(signature, pair(sides, settings)) for signature, sides in choose_sides(models, settings)]
    unused = [name for name in (*settings.shapes, *settings.feeds) if not any(name in p.used for _, p in pairings)]
    if strict and unused:
        labels = [item.label for _, pairing in pairings for item in pairing.inputs]
        hint = suggestion(short(unused[0]), labels) or f"; the inputs are {listing(labels, 10) or 'none'}"
        raise NotFoundError(f"there is no input {unused[0]!r}{hint}")
    missing = missing_signatures(models[0], models[-1], settings) if isinstance(models[0], Model) else []
    for index, model in enumerate(models):
        if isinstance(model, Model) and not settings.signature:
            run = {side.signature for _, pairing in pairings if isinstance(side := pairing.sides[index], GraphIO)}
            if rest := [name for name in model.signatures if name not in run and name not in missing]:
                pairings[0][1].notes.append(f"signatures of {model.label} that were not run: {listing(rest)}")
    plans = [(signature, _plan(pairing, settings)) for signature, pairing in pairings]
    plans[0][1].missing_signatures = missing
    return plans


def _plan(pairing: Pairing, settings: Settings) -> Plan:
    """Plan one pairing. Raise if a model is unsafe to run, or if an input needs more detail from the user."""
    programs = [_program(pairing, side, pairing.inputs, settings) for side in pairing.sides]
    places: dict[str, list[Place]] = {}
    for side, program in zip(pairing.sides, programs, strict=True):
        if isinstance(side, GraphIO) and isinstance(module := program.content, Module):
            usage = InputUsage(module, [p for p in program.files.values() if is_own_file(side.model, p) and isfile(p)])
            for label, tensor in program.inputs.items():
                places.setdefault(label, []).append((usage, module.graph.value(tensor)))
    samples = Samples(pairing.inputs, places, len(programs))
    fed = [item for item in pairing.inputs if item.label in samples.labels]
    if len(fed) < len(pairing.inputs):  # rebuild, so that the inputs that are not fed use their defaults
        programs = [_program(pairing, side, fed, settings) for side in pairing.sides]
        pairing.inputs = fed
    return Plan(pairing, programs, samples)


def _program(pairing: Pairing, side: Side, inputs: Sequence[Input], settings: Settings) -> Program:
    outputs = {label: tensors[pairing.sides.index(side)] for label, tensors in pairing.outputs.items()}
    try:
        program = side.program({item.label: item.tensors[side] for item in inputs if side in item.tensors}, outputs)
        if isinstance(side, GraphIO) and isinstance(module := program.content, Module) and not settings.trust:
            own = [name for name, path in program.files.items() if is_own_file(side.model, path)]
            given = [program.inputs[i.label] for i in inputs if i.given is not None and i.label in program.inputs]
            refuse_dangers(module, *([module.graph.value(name) for name in names] for names in (own, given)))
    except Error as error:
        raise error.reworded(f"{side.label}: {error}") from None
    return program
