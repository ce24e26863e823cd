"""Judging two models as a whole, from the verdicts on the outputs of each signature."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from graphxform.errors import listing
from graphxform.running.model_io import GraphIO
from graphxform.running.planning import Plan
from graphxform.running.process import Engine
from graphxform.running.report import Comparison, OutputError
from graphxform.running.session import Values, loaded
from graphxform.running.verdicts import MOST_ROUNDING, TOLERANCE, Criterion, Results, Uninformative

_ADVICE = "give --feed with inputs that the model is meant for"


def judge(
    engine: Engine, plans: Sequence[tuple[str | None, Plan]], criterion: Criterion, *, locate: bool
) -> Comparison:
    """Compare two models. With `locate`, look for the node at which they diverge."""
    result = Comparison(criterion.limit)
    reasons: dict[Uninformative | None, Results] = {}
    empty: list[str] = []
    for signature, plan in plans:
        with loaded(engine, plan.programs[0]) as old, loaded(engine, plan.programs[1]) as new:
            results = Results(engine, plan, [old, new], criterion)
            outputs = [results.judge(label, signature) for label in plan.pairing.outputs]
        outputs = _settle_unstable(outputs, results, result)
        result.outputs += [*outputs, *_missing(plan, signature)]
        result.runs = max(result.runs, len(results.runs))
        result.engine = " and ".join(dict.fromkeys([old.runtime, new.runtime]))
        result.notes += [note for note in _notes(plan, results.runs[0].feeds) if note not in result.notes]
        result.doubts += [f"{o.name!r} cannot be judged: {o.remark}" for o in outputs if o.verdict == "inconclusive"]
        for label in plan.pairing.outputs:
            reasons[why := results.why_uninformative(label)] = results
            if why is Uninformative.EMPTY and not _is_always_empty(plan, label):
                empty.append(label)
        differing = [output.name for output in outputs if output.verdict == "different"]
        if locate and differing and not result.first_difference and results.can_look_inside:
            result.first_difference = results.locate(differing, result.tolerance) or results.locate(differing, 0)
    if None not in reasons and result.same:
        _doubt_uninformative(result, reasons)
    if empty and result.same:
        result.doubts.append(f"no input gave an element of {listing(empty)}, which stayed empty; {_ADVICE}")
    return result


def _settle_unstable(outputs: list[OutputError], results: Results, comparison: Comparison) -> list[OutputError]:
    """Call the outputs that rounding moves too far different, if a node before them turns equal inputs into others."""
    if not results.unstable or not results.can_look_inside:
        return outputs
    found = results.locate(results.unstable, TOLERANCE)
    if not found or not found.has_equal_inputs or found.relative_error <= MOST_ROUNDING:
        return outputs
    comparison.first_difference = comparison.first_difference or found
    return [replace(o, verdict="different", remark=None) if o.name in results.unstable else o for o in outputs]


def _missing(plan: Plan, signature: str | None) -> list[OutputError]:
    """Return a difference for each output and each signature that the second model lacks."""
    new = plan.pairing.sides[1].label
    lacks = [(name, signature, f"{new} lacks this output; --outputs leaves it out") for name in plan.pairing.missing]
    lacks += [("*", name, f"{new} lacks this signature; --signature picks another") for name in plan.missing_signatures]
    return [OutputError(name, owner, "different", math.inf, math.inf, None, remark) for name, owner, remark in lacks]


def _is_always_empty(plan: Plan, label: str) -> bool:
    side = plan.pairing.sides[0]
    return isinstance(side, GraphIO) and side.is_empty(plan.pairing.outputs[label][0])


def _doubt_uninformative(result: Comparison, reasons: Mapping[Uninformative | None, Results]) -> None:
    """Outputs that agree but show nothing are no proof, unless they are merely faint and inner tensors agree too."""
    doubt, faint = f"every output {' or '.join(map(str, reasons))}", reasons.get(Uninformative.FAINT)
    if not faint or not faint.can_look_inside:
        result.doubts.append(f"{doubt}; {_ADVICE}")
    elif found := faint.look_inside():
        result.first_difference = found
        result.doubts.append(f"{doubt}, and the models differ inside; {_ADVICE}")
    else:
        result.notes.append(f"{doubt}, so the inner tensors that both models have were compared too")


def _notes(plan: Plan, feeds: Values) -> list[str]:
    pairing = plan.pairing
    notes = [*pairing.notes, *(note for program in plan.programs for note in program.notes)]
    for side in pairing.sides:
        alone = [item.label for item in pairing.inputs if list(item.tensors) == [side]]
        if shown := [f"{name}={feeds[name].item()!r}" if feeds[name].size == 1 else name for name in alone]:
            notes.append(f"fed only to {side.label}: {listing(shown)}")
    if pairing.old_batch_size:
        notes.append(f"{pairing.sides[0].label} was run on {pairing.old_batch_size} of the examples at a time")
    return notes
