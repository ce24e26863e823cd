"""Finding the first node at which two graphs give different values.

A tensor in a loop has many values, and one in a branch may have none, so neither can be fetched. Each is copied to a
staging area on its way to its readers instead.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from graphxform import api
from graphxform.analysis.frames import FrameAnalysis
from graphxform.analysis.reach import CallGraph, bodies_of, direct_callee, downstream
from graphxform.dialect.control_flow import ENTER, EXIT, V1_CONTROL_FLOW, WHILES
from graphxform.dialect.operation import Array
from graphxform.dialect.traits import ACTIVATIONS
from graphxform.formats.serving import bare_copy
from graphxform.ir.closure import closure
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.pipeline.context import label
from graphxform.running.distance import distance
from graphxform.running.process import Engine
from graphxform.running.program import Program
from graphxform.running.report import FirstDifference
from graphxform.running.session import Values, loaded

_ITERATIONS = 32  # of a loop, that are looked at
# A pass may give a linear op's name to a rescaled form of it, which a later op makes up for. None does so for these.
_ACTIVATIONS = ACTIVATIONS | {"Softplus", "Softmax", "MaxPool"}


class IntermediateDiff:
    """How far apart the tensors are that two programs both have, in one run of each."""

    def __init__(self, engine: Engine, programs: Sequence[Program], feeds: Sequence[Values]) -> None:
        self._old, self._new = old, new = [_Probed(program) for program in programs]
        shared = [key for key in old.places if key in new.places]
        ours, theirs = old.observe(engine, shared, feeds[0]), new.observe(engine, shared, feeds[1])
        self._distances = {key: list(map(distance, ours[key], theirs[key])) for key in shared}
        self._errors = {key: max(d.relative for d in some) for key, some in self._distances.items() if some}
        self._scalars = {key for key in self._errors if not ours[key][0].ndim}

    def behind_outputs(self, outputs: Collection[str], limit: float) -> FirstDifference | None:
        """The first tensor that is off by more than `limit`, and whose error reaches some outputs."""
        return self._first([self._old.ends[name] for name in outputs], limit)

    def behind_activations(self, limit: float) -> FirstDifference | None:
        """The first tensor that is off by more than `limit`, and whose error reaches an activation."""
        values = (self._old.places[key] for key, error in self._errors.items() if error > limit)
        return self._first([value for value in values if value.node.op in _ACTIVATIONS], limit)

    def _first(self, ends: list[Value], limit: float) -> FirstDifference | None:
        old, errors = self._old, self._errors
        at_ends = [errors[end.name] for end in ends if end.name in errors]
        harmless = min(limit, max(at_ends, default=limit) / 10)
        # A scalar may be the flow of a tensor array, which is always 0.
        agreeing = {key for key, error in errors.items() if error <= harmless and key not in self._scalars}
        firsts = {
            key: next(index for index, d in enumerate(self._distances[key]) if d.relative > limit)
            for key in old.behind(ends, agreeing)
            if errors.get(key, 0) > limit
        }
        # In a loop, all of one iteration comes before the next, and all of them before what follows the loop.
        repeated = {key for key in firsts if len(self._distances[key]) > 1}
        later = downstream(old.roots[key] for key in repeated)
        early = [key for key in firsts if key in repeated or old.roots[key] not in later]
        return self._describe(key, firsts[key]) if (key := min(early, key=firsts.__getitem__, default=None)) else None

    def _describe(self, key: str, iteration: int) -> FirstDifference:
        value, some = self._old.places[key], self._distances[key]
        prefix, ops = key.removesuffix(value.name), (value.node.op, self._new.places[key].node.op)
        inputs = (
            self._distances.get(prefix + source.name, [])[iteration:][:1] for source in self._old.inputs[value.node]
        )
        has_equal_inputs = all(found and not found[0].absolute for found in inputs)
        absolute, relative, mismatch = some[iteration]
        when = iteration if len(some) > 1 else None
        return FirstDifference(label(value.node), *ops, absolute, relative, when, has_equal_inputs, mismatch)


class _Probed:
    """A flat copy of a program, whose tensors can be watched. Their keys include the loops around them."""

    def __init__(self, program: Program) -> None:
        assert isinstance(program.content, Module)
        self._module = module = bare_copy(program.content)
        fed = [*program.inputs.values(), *program.files]
        kept = [*program.outputs.values(), *(name for step in program.setup for name in step)]
        api.transform(module, "inline-calls", inputs=fed, outputs=kept, allow_invalid=True)
        graph, self._calls = module.graph, CallGraph(module)
        self.ends = {key: graph.value(name) for key, name in program.outputs.items()}
        self._program = program.on_copy(module)
        self.roots: dict[str, Node] = {}  # the node of the main graph that makes each tensor, or runs its function
        self.places = dict(self._tensors(graph, "", None))
        self.inputs = {node: node.inputs for node in module.nodes()}  # as they are without probes

    def behind(self, ends: Iterable[Value], agreeing: Collection[str]) -> list[str]:
        """The tensors that reach some others without passing one that agrees, in the order of computation."""

        def sources(item: Value | Node) -> Sequence[Value | Node]:
            if isinstance(item, Node):
                return self.inputs.get(item, ())
            return () if item.name in agreeing else [item.node]

        by_value = {value: self.roots[key] for key, value in self.places.items()}
        seeds: list[Value | Node] = [by_value.get(end, end) for end in ends]
        reached = closure(seeds, sources)
        return [key for key, root in self.roots.items() if root in reached]

    def observe(self, engine: Engine, keys: Sequence[str], feeds: Values) -> dict[str, list[Array]]:
        """The values that some tensors take in one run."""
        graph, flow = self._module.graph, FrameAnalysis(self._module.graph)
        hidden = [k for k in keys if self.places[k].node not in graph or flow.is_confined(self.places[k])]
        areas = {key: self._stage(self.places[key], f"probe_{index}") for index, key in enumerate(hidden)}
        plain = [key for key in keys if key not in areas]
        for node in self._module.nodes():
            if node.op in ENTER or node.op in WHILES:
                node.attrs["parallel_iterations"] = 1
        with loaded(engine, self._program) as session:
            arrays = session.fetch([*plain, *self._program.outputs.values()], feeds)
            seen: dict[str, list[Array]] = {key: [] for key in areas}
            seen |= {key: [array] for key, array in zip(plain, arrays, strict=False)}
            counts = session.fetch([size for size, _ in areas.values()], {}) if areas else []
            for iteration in range(min(max(counts, default=0), _ITERATIONS)):
                left = [key for key, count in zip(areas, counts, strict=True) if count > iteration]
                for key, array in zip(left, session.fetch([areas[key][1] for key in left], {}), strict=True):
                    seen[key].append(array)
        return seen

    def _stage(self, value: Value, name: str) -> tuple[str, str]:
        """Have a tensor's values collected. Return the tensors that count them, and that take out the next."""
        home, uses = value.node.graph, value.uses
        copy = home.add("Identity", [value], control_inputs=[home.add("Stage", [value], attrs={"shared_name": name})])
        for use in uses:
            value.redirect(use, copy.outputs[0])
        attrs = {"shared_name": name, "dtypes": [value.dtype]}
        size, taker = (self._module.graph.add(op, attrs=attrs).outputs[0].name for op in ("StageSize", "Unstage"))
        return size, taker

    def _tensors(self, graph: Graph, prefix: str, root: Node | None) -> Iterator[tuple[str, Value]]:
        nodes = set(graph)
        for node in (vertex for vertex in graph.execution_order() if vertex in nodes):
            # What is still a call may be one that is compiled, and a compiler knows no staging area.
            if not direct_callee(node):
                for index, body in enumerate(bodies_of(node)):
                    if len(self._calls.sites(body.name)) == 1:
                        yield from self._tensors(body.graph, f"{prefix}{node.name} {index} ", root or node)
            if node.op in V1_CONTROL_FLOW - EXIT:
                continue
            read = {value for value, _ in node.output_uses()}
            for value in node.outputs:
                if value in read and value.dtype and not (value.dtype.is_handle or value.dtype.is_ref):
                    self.roots[prefix + value.name] = root or node
                    yield prefix + value.name, value
