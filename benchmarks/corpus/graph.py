"""A GraphDef under test: what TensorFlow makes of the original, and whether a converted one keeps to that."""

from contextlib import suppress
from functools import cached_property, partial

import tensorflow as tf

import graphxform as gx
from benchmarks.corpus import oracle
from benchmarks.corpus.finding import Entry, read_graph
from benchmarks.corpus.guard import Crashed, Guard
from benchmarks.corpus.structure import Index, all_nodes, node_of, require_same_interface
from benchmarks.corpus.verdicts import require

MOST_FETCHES = 32  # without a case; each one costs TensorFlow a pass over the graph


class Graph:
    def __init__(self, entry: Entry, guard: Guard) -> None:
        self.path, self.case, self.guard = entry.path, entry.case or {}, guard
        self.message = read_graph(entry.path)
        self.index = Index(self.message)

    @cached_property
    def imported(self) -> tf.Graph | Exception:
        return oracle.attempt(self.guard, "importing the original", oracle.imported, self.message)

    @property
    def loads(self) -> bool:
        return not oracle.failed(self.imported)

    @cached_property
    def feeds(self) -> dict:
        """The case's, or else seeded ones."""
        if "feeds" in self.case or not self.loads:
            return oracle.given_feeds(self.case)
        inputs = [op.outputs[0] for op in self.imported.get_operations() if op.type in ("Placeholder", "PlaceholderV2")]
        feeds = {x.name: oracle.seeded_feed(x.name, x.dtype.base_dtype, x.shape) for x in inputs}
        return {name: value for name, value in feeds.items() if value is not None}

    @cached_property
    def outputs(self) -> list[str]:
        """The names that must survive. Inside a TensorFlow 1 loop, an unconsumed node is not one."""
        if "fetches" in self.case:
            return self.case["fetches"]
        ops = {name: {node.op for node in self.index.upstream(name)} for name in self.index.unconsumed()}
        fetched = {node_of(fetch) for fetch in self.expected}
        return [name for name in ops if name in fetched or ops[name].isdisjoint(("Enter", "RefEnter"))]

    @cached_property
    def noise(self) -> float:
        """How far two runs may differ: AccumulateNV2 adds its inputs in the order in which they arrive."""
        return oracle.ROUNDING if any(node.op == "AccumulateNV2" for node in all_nodes(self.message)) else 0

    @cached_property
    def expected(self) -> dict:
        """The results that the original gives twice alike."""
        if self.loads:
            compute = partial(oracle.run, self.message, self.feeds)
            with suppress(Crashed):
                results = self.guard("running the original", oracle.repeatable, compute, self._fetches(), self.noise)
                missing = [fetch for fetch in self.case.get("fetches", ()) if fetch not in results]
                require(not missing, f"the original does not give {', '.join(missing)} twice alike, as its case asks")
                return results
        return {}

    def _fetches(self) -> list[str]:
        if "fetches" in self.case:
            return self.case["fetches"]
        ops = map(self.imported.get_operation_by_name, filter(self.index.is_fit_to_run, self.index.unconsumed()))
        return [x.name for op in ops for x in op.outputs if x.dtype not in (tf.resource, tf.variant)][:MOST_FETCHES]

    def transformed(self, pipeline: str, source=None) -> gx.Module:
        module = gx.load(self.message if source is None else source)
        gx.transform(module, pipeline, inputs=list(self.case.get("feeds", ())), outputs=self.case.get("fetches"))
        return module

    def converted(self, pipeline: str, source=None):
        return gx.to_graph_def(self.transformed(pipeline, source))

    def require_kept(self, after, tolerance: float | None = 0) -> bool:
        """Compare outputs, feeds and, given a tolerance, results. Say whether there were results to compare."""
        require_same_interface(self.message, after, self.outputs, self.case.get("feeds", ()))
        if self.expected and tolerance is not None:
            results = oracle.run(after, self.feeds, list(self.expected))
            oracle.require_same_results(results, self.expected, max(tolerance, self.noise))
            return True
        if self.loads:
            oracle.imported(after)
        return False
