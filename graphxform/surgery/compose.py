"""Two models as one graph: chained, or side by side."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphxform import api
from graphxform.analysis.frames import FrameAnalysis
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.dialect.state import INITIALIZER
from graphxform.dialect.types import TensorType, show_type
from graphxform.errors import Error, NotFoundError, PassError, PipelineError, listing, printable
from graphxform.formats.serving import DEFAULT_SIGNATURE, bare_copy, signatures
from graphxform.formats.source import source_of
from graphxform.formats.vocabularies import find_file
from graphxform.freezing.assets import constant_paths
from graphxform.freezing.packing import default_results
from graphxform.ir.exports import Exports
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.pipeline.context import Context
from graphxform.pipeline.report import PassReport, Report
from graphxform.surgery.clashes import separate_names, separate_state

Connections = Mapping[str, str] | Iterable[tuple[str, str]]


@dataclass(frozen=True)
class _Part:
    """One of the two models, as a bare graph of our own."""

    label: str
    module: Module

    @classmethod
    def of(cls, model: Any, label: str, report: Report) -> "_Part":
        source = api.as_module(model)
        label = printable(str(model)) if isinstance(model, str | os.PathLike) else label
        with _blaming(label):
            if source.exports.is_meta_graph:
                _check_signature(source)
                return cls(label, api.freeze(source, report=report))
            if missing := list(source.graph._dangling):
                raise PassError(f"its nodes read {listing(missing)}, which it lacks; `graphxform check` says more")
        module = bare_copy(source)
        module._source = replace(source_of(module), file=source_of(source).file)
        module.outputs = [name for name in default_results(source) if name != INITIALIZER]
        module.inputs = [*source.inputs] or [f"{node.name}:0" for node in module.graph.with_ops(PLACEHOLDERS)]
        return cls(label, module)

    def values(self, names: Iterable[str]) -> list[Value]:
        with _blaming(self.label):
            return [self.module.graph.value(name) for name in names]

    def files(self) -> dict[Value, Path]:
        """The file that each of its assets, and each constant path of a table, stands for."""
        graph, source = self.module.graph, source_of(self.module)
        folders = [source.file.parent] if source.file else []
        found = {node.outputs[0]: find_file(path, folders) for node, path in constant_paths(self.module).items()}
        found |= {graph.value(name): file for name, file in source.assets.items() if name in graph}
        return {value: file for value, file in found.items() if file}


def _check_signature(module: Module) -> None:
    """Raise if only options that `compose` lacks could say what to freeze."""
    names = list(signatures(module))
    if len(names) != 1 and DEFAULT_SIGNATURE not in names:
        lack, option = ("no default signature", "--signature NAME") if names else ("no signatures", "--outputs NAME")
        raise NotFoundError(f"it has {lack}; freeze it first, with `graphxform convert --to graphdef {option}`")


def compose(first: Any, second: Any, connect: Connections = (), *, report: Report | None = None) -> Module:
    """A new module, a bare graph, that holds two models. Each is a module, or anything that `load` reads.

    `connect` pairs tensors of the first with the inputs of the second that they feed. Without it, the models lie
    side by side. A SavedModel or a MetaGraph is frozen first. What was done is added to `report`.

    The second model is cut at a connected tensor that is no placeholder. Shapes that may not agree are checked when
    the graph runs. Functions, loops, variables and tables are kept apart, but an initializer that both models have
    sets up both. The result has the older producer version, so that retired ops still load; up to version 21,
    TensorFlow takes a scalar placeholder for one of any shape.
    """
    report = Report() if report is None else report
    pairs = list(connect.items() if isinstance(connect, Mapping) else connect)
    with api.bulk_work():
        parts = _Part.of(first, "the first model", report), _Part.of(second, "the second model", report)
        fed = _placeholders(parts[1], [name for _, name in pairs])
        links = dict(zip(fed, parts[0].values(name for name, _ in pairs), strict=True))
        report.passes.append(PassReport("compose"))
        return _join(*parts, links, Context(parts[0].module, report=report.passes[-1]))


def compose_files(first: str, second: str, target: Path, connect: Connections) -> tuple[Module, Report]:
    """Compose two models, and write the result to a file that is no part of either."""
    module = compose(first, second, connect, report=(report := Report()))
    api.write(module, target, None, allow_invalid=False)
    return module, report


def _placeholders(part: _Part, names: list[str]) -> list[Node]:
    """The placeholder for each tensor that is to be fed. The graph is cut at those that have none."""
    module = part.module
    try:
        values = part.values(names)
    except NotFoundError as error:
        raise NotFoundError(f"{error} (its inputs: {listing(module.inputs, 10) or 'none'})") from None
    if repeated := [value.name for value in values if values.count(value) > 1]:
        raise PipelineError(f"{repeated[0]!r} is connected more than once")
    if any(value.node.op not in PLACEHOLDERS for value in values):
        keep = [node.name for node in module.graph if _is_initializer(node)]
        with _blaming(part.label):
            api.transform(module, "prune", inputs=names, keep=keep)
        values = [v.node.inputs[v.port] if v.node.op == "IdentityN" else v for v in part.values(names)]
    for name, value in zip(names, values, strict=True):
        if value.node.op not in PLACEHOLDERS:
            raise PassError(f"{part.label}: {name!r} cannot be fed alone, since its node is needed for more than that")
    return [value.node for value in values]


def _join(first: _Part, second: _Part, links: dict[Node, Value], context: Context) -> Module:
    """Copy the second model into the first."""
    module, other = first.module, second.module
    given = _given_types(first, second, links)
    fed = {*module.graph.with_ops(PLACEHOLDERS), *other.graph.with_ops(PLACEHOLDERS)} - links.keys()
    theirs = second.values(name for name in other.inputs if name in other.graph)  # a cut may have removed some
    inputs = [*first.values(module.inputs), *(value for value in theirs if value.node not in links)]
    outputs = [*(v for v in first.values(module.outputs) if v not in links.values()), *second.values(other.outputs)]
    steps = {node.name: node for node in other.graph if _is_initializer(node)}
    twins = {node: steps[node.name] for node in module.graph if _is_initializer(node) and node.name in steps}
    files = {value: file for value, file in (first.files() | second.files()).items() if value.node not in links}
    separate_state(module, other)
    separate_names(module.graph, other.graph, fed | {value.node for value in outputs}, context)
    _lower_version(module, other, context)
    copies = module.graph.copy_nodes(other.graph)
    module.inputs, module.outputs = [v.name for v in inputs], [v.name for v in outputs]
    for placeholder, value in links.items():
        _feed(copies[placeholder], value, given[value])
    for step, twin in twins.items():
        step.add_control_input(copies[twin])
    context.changed("nodes added", len(copies))
    context.changed("inputs connected", len(links))
    context.changed("initializers joined", len(twins))
    module.exports = Exports(outputs={INITIALIZER: "the initializer"} if INITIALIZER in module.graph else {})
    _join_sources(module, other, {value.name: file for value, file in files.items()})
    return module


def _join_sources(module: Module, other: Module, assets: dict[str, Path]) -> None:
    """Keep what packing needs of where the two came from."""
    ours, theirs = source_of(module), source_of(other)
    file, unpacked = ours.file or theirs.file, ours.unpacked or theirs.unpacked
    module._source = replace(ours, inputs=ours.inputs | theirs.inputs, file=file, unpacked=unpacked, assets=assets)


def _is_initializer(node: Node) -> bool:
    """Whether a node is one like `initialize_state` or `init_all_tables`, which only groups steps of setting up."""
    return node.op == "NoOp" and not node.is_used and node.name.startswith("init")


def _given_types(first: _Part, second: _Part, links: dict[Node, Value]) -> dict[Value, TensorType]:
    """The type of each connected tensor. Raise for one that its placeholder would not take."""
    module, wanted = first.module, [value.node for value in links.values()]
    shapes = Shapes(module, trust_hints=True, fed=module.graph.with_ops(PLACEHOLDERS), wanted=wanted)
    flow, types = FrameAnalysis(module.graph), {}
    for placeholder, value in links.items():
        taken = placeholder.outputs[0].type.anonymous()
        given = types[value] = shapes[value].type.anonymous().with_dtype(value.dtype.base or taken.dtype)
        if flow.in_loop(value.node):
            raise PassError(f"{first.label}: {value.name!r} cannot be connected: it is inside a loop")
        if not given.merge(taken):
            takes = f"{placeholder.name!r} of {second.label} takes {show_type(taken)}"
            raise PassError(f"{value.name!r} of {first.label} is {show_type(given)}, but {takes}")
    return types


def _feed(placeholder: Node, value: Value, given: TensorType) -> None:
    """Put a tensor in a placeholder's place. What the placeholder checked of its shape is still checked."""
    graph, taken = placeholder.graph, placeholder.outputs[0].type.anonymous()
    op, attrs = ("Identity", {}) if given.merge(taken) == given else ("EnsureShape", {"shape": taken.shape})
    graph.replace(placeholder, graph.add(op, [value], attrs={"T": taken.dtype, **attrs}))


def _lower_version(module: Module, other: Module, context: Context) -> None:
    """Combine the versions as TensorFlow's importer does. The older producer keeps its retired ops and lax shapes."""
    ours, theirs = module._rest.versions, other._rest.versions
    if ours.producer != theirs.producer:
        older, newer = sorted([ours.producer, theirs.producer])
        context.note(f"the models have the producer versions {older} and {newer}, and the result has {older}")
        ours.producer = older
    ours.min_consumer = max(ours.min_consumer, theirs.min_consumer)
    ours.bad_consumers[:] = sorted({*ours.bad_consumers, *theirs.bad_consumers})


@contextmanager
def _blaming(label: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise error.reworded(f"{label}: {error}") from None
