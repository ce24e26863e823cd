"""The table of checks."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from benchmarks.corpus import graph_checks as graphs
from benchmarks.corpus import saved_model, tree
from benchmarks.corpus.finding import Entry
from benchmarks.corpus.graph import Graph
from benchmarks.corpus.guard import Guard
from benchmarks.corpus.oracle import CLOSE
from benchmarks.corpus.saved_model import SavedModel, survives
from benchmarks.corpus.verdicts import Verdict, brief


class Check(NamedTuple):
    of_graph: Callable | None = None
    of_saved_model: Callable | None = None
    of_folder: Callable | None = None
    share: str = ""
    floor: int = 0  # in percent


CHECKS = {
    "round-trip": Check(graphs.round_trip, partial(survives, "none", 0)),
    "standard": Check(graphs.standard, partial(survives, "standard", 0), share="graphs fully wrapped", floor=99),
    "unwrap": Check(graphs.unwrap),
    "idempotent": Check(graphs.idempotent),
    "shapes": Check(graphs.shapes, share="shapes matched", floor=98),
    "tie": Check(graphs.tie, partial(survives, graphs.TIE, 0), share="dynamic graphs tied", floor=98),
    "mlir": Check(graphs.mlir, share="graphs accepted", floor=98),
    "fold-constants": Check(partial(graphs.simplifies, "fold-constants")),
    "deploy": Check(partial(graphs.simplifies, "deploy"), partial(survives, "deploy", CLOSE)),
    "lower-quantized": Check(graphs.lower_quantized),
    "repair": Check(graphs.repair),
    "loads": Check(graphs.loads),
    "freeze": Check(of_saved_model=saved_model.freeze),
    "tree": Check(of_folder=tree.same_bytes),
}


def verdict_of(function: Callable | None, subject: object) -> Verdict | None:
    """Any error is a failure: what TensorFlow may refuse of an original is caught where it is tried."""
    try:
        return function(subject) if function else None
    except Exception as error:
        return Verdict(failure=brief(error))


def check_model(entry: Entry, names: list[str], guard: Guard) -> Iterator[Verdict | None]:
    model = (SavedModel if entry.is_saved_model else Graph)(entry, guard)
    for check in map(CHECKS.get, names):
        yield verdict_of(check.of_saved_model if entry.is_saved_model else check.of_graph, model)
