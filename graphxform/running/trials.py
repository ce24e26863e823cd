"""Getting from paired inputs and outputs to programs that are safe to run, and to inputs on which they do run."""

from collections.abc import Sequence
from dataclasses import dataclass
from os.path import isfile

import numpy as np

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.operation import Array
from graphxform.dialect.types import show_shape
from graphxform.errors import Error, RefusedError, RunError, printable
from graphxform.ir.module import Module
from graphxform.ir.value import Value
from graphxform.running.pairing import Input, Pairing
from graphxform.running.program import Program, is_own_file
from graphxform.running.roles import Roles
from graphxform.running.safety import refuse_dangers
from graphxform.running.samples import SIZES, TRIALS, Samples, Trial
from graphxform.running.session import Session, Values
from graphxform.running.settings import Settings
from graphxform.running.sides import GraphSide, Side


@dataclass
class Plan:
    """A program for each side, and the values to feed them."""

    pairing: Pairing
    programs: list[Program]
    samples: Samples

    def feeds_for(self, side: Side, feeds: Values) -> dict[str, Array]:
        """Some feeds in the dtypes that one side takes, which a converter may have changed."""
        taken = {item.label: item.tensors[side] for item in self.pairing.inputs if side in item.tensors}
        dtypes = {label: side.type_of(tensor).dtype for label, tensor in taken.items() if label in feeds}
        return {
            label: feeds[label].astype(numpy_dtype(dtype)) if dtype else feeds[label] for label, dtype in dtypes.items()
        }


def make_plan(pairing: Pairing, settings: Settings) -> Plan:
    """Raise if a side is not safe to run, or if the user must say more about an input."""
    programs = [_program(pairing, side, pairing.inputs, settings) for side in pairing.sides]
    places: dict[str, tuple[Roles, Value]] = {}
    for side, program in reversed(list(zip(pairing.sides, programs, strict=True))):
        if isinstance(side, GraphSide) and isinstance(module := program.content, Module):
            roles = Roles(module, [p for p in program.files.values() if is_own_file(side.model, p) and isfile(p)])
            places |= {label: (roles, module.graph.value(tensor)) for label, tensor in program.inputs.items()}
    samples = Samples(pairing.inputs, places, len(programs))
    fed = [item for item in pairing.inputs if item.label in samples.labels]
    if len(fed) < len(pairing.inputs):  # the others must get their defaults back
        programs = [_program(pairing, side, fed, settings) for side in pairing.sides]
        pairing.inputs = fed
    return Plan(pairing, programs, samples)


def _program(pairing: Pairing, side: Side, inputs: Sequence[Input], settings: Settings) -> Program:
    outputs = {label: tensors[pairing.sides.index(side)] for label, tensors in pairing.outputs.items()}
    try:
        program = side.program({item.label: item.tensors[side] for item in inputs if side in item.tensors}, outputs)
        if isinstance(side, GraphSide) and isinstance(module := program.content, Module) and not settings.trust:
            own = [name for name, path in program.files.items() if is_own_file(side.model, path)]
            given = [program.inputs[i.label] for i in inputs if i.given is not None and i.label in program.inputs]
            refuse_dangers(module, *([module.graph.value(name) for name in names] for names in (own, given)))
    except Error as error:
        raise error.reworded(f"{side.label}: {error}") from None
    return program


def run_trials(plan: Plan, session: Session, count: int = TRIALS) -> tuple[list[Values], list[Values]]:
    """Feeds on which the first side runs, and its results for them in turn, from its first state.

    Open dimensions get the first two sizes that it takes. A trial is dropped if only its range of values fails.
    """
    samples, side = plan.samples, plan.pairing.sides[0]
    count = count if samples.drawn else 1
    distinct = {tuple(samples.shapes(sizes).values()): sizes for sizes in reversed(SIZES)}.values()
    candidates = [sizes for sizes in SIZES if sizes in distinct and not samples.is_too_large(sizes)] or SIZES[-1:]
    done: list[tuple[Trial, Values, Values]] = []
    failures, runs = [], 0
    for number in range(count):
        used = [trial.sizes for trial, _, results in done if _has_elements(results)]
        later = candidates[candidates.index(used[0]) + 1 :] if used else candidates
        found = []
        for sizes in [*(later if len(used) < 2 else ()), *used[:1]]:
            feeds, runs = samples.feeds(trial := Trial(number, sizes)), runs + 1
            try:
                results = session.run(plan.feeds_for(side, feeds))
            except RefusedError as error:
                failures.append((feeds, error))
                continue
            found.append((trial, feeds, results))
            if _has_elements(results):  # a detector finds nothing in a tiny image
                del found[:-1]
                break
        done += found[:1]
        if not done:
            raise _cannot_run(samples, *failures[0])
    trials = [feeds for _, feeds, _ in done]
    # A run that does not count may have changed the model's state.
    return trials, [results for _, _, results in done] if runs == len(done) else replay(plan, session, side, trials)


def replay(plan: Plan, session: Session, side: Side, trials: Sequence[Values]) -> list[Values]:
    """The results of some trials in turn, from the state in which the model is loaded."""
    session.reset()
    return [session.run(plan.feeds_for(side, feeds)) for feeds in trials]


def _has_elements(results: Values) -> bool:
    return any(array.size for array in results.values())


def _cannot_run(samples: Samples, feeds: Values, error: RefusedError) -> RunError:
    shaped = list(samples.shapes(SIZES[0]))
    if not shaped or not str(error).startswith("running"):
        return error
    drawn = ", ".join(f"{label}={show_shape(np.shape(feeds[label]))}" for label in shaped[:4])
    return RunError(
        f"{error}; its inputs were drawn, {printable(drawn)}; if they do not suit it, give --input-shape or --feed"
    )
