"""The steps of converting one model: freezing it, running the passes, and packing it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from graphxform import api, validation
from graphxform.conversion.options import ConvertOptions
from graphxform.conversion.signatures import options_by_signature
from graphxform.dialect.registry import parse_op_list, register_op_list
from graphxform.dialect.sources import ARGUMENTS, PLACEHOLDERS, REQUIRED_FEEDS, VARIABLES
from graphxform.dialect.state import INITIALIZER
from graphxform.errors import Error, NotFoundError, PassError, PipelineError, listing, printable
from graphxform.export.ends import inputs_of, outputs_of
from graphxform.formats.form import Container
from graphxform.formats.serving import DEFAULT_SIGNATURE, assets, read_signature
from graphxform.formats.source import open_path, source_of
from graphxform.freezing.inner import expose, inner_names
from graphxform.gate.delivery import Delivery
from graphxform.gate.files import Scratch
from graphxform.gate.inputs import separate_job
from graphxform.gate.transaction import write_files
from graphxform.ir.module import Module
from graphxform.ir.names import legal_name
from graphxform.ir.value import Value
from graphxform.ir.verifier import faulty_nodes
from graphxform.pipeline.base import Pass, PassInfo, declares, named_inputs, option_of, with_renamed_inputs
from graphxform.pipeline.context import Context
from graphxform.pipeline.preserved_names import PreservedNames, resolve_interface
from graphxform.pipeline.report import PassReport, Report, merge_reports
from graphxform.progress import doing

if TYPE_CHECKING:
    from graphxform.running.report import Comparison
    from graphxform.running.verifying import Verifier

_INLINE = "inline-calls(for_inference=true)"
_STILL_FAULTY = "TensorFlow refuses these nodes; `graphxform check` says why, and what mends them"
_NOT_FROZEN = "a bare graph has no weights for its variables; give --checkpoint to freeze them"


class Converted(NamedTuple):
    """A model after its passes. Only a file of another runtime may have several graphs, each for a signature."""

    graphs: dict[str, Module]
    report: Report
    comparison: Comparison | None

    @property
    def module(self) -> Module:
        """The first graph."""
        return next(iter(self.graphs.values()))


def load_and_apply(options: ConvertOptions, source: Path, *, every: bool = False) -> Converted:
    """Load and transform a model; with `every`, each MetaGraph that the tags allow. Errors name the source."""
    for op_list in options.op_lists:
        register_op_list(parse_op_list(op_list))
    freezes = options.freezes(Container.SAVED_MODEL)
    only_called = freezes and not options.freezes_whole(Container.SAVED_MODEL) and not options.verify
    with api.bulk_work():
        modules = open_path(source, options.tags, every=every and not freezes, borrows=True, only_called=only_called)
    try:
        results = [apply_to_signatures(options, module, is_ours=True) for module in modules]
    except Error as error:
        raise error.reworded(f"{printable(str(source))}: {error}") from error
    return _merged(results[0].graphs, results)


def apply_to_signatures(options: ConvertOptions, module: Module, *, is_ours: bool = False) -> Converted:
    """Transform a model that is loaded, once for each signature that its file is to have."""
    wanted, results = options_by_signature(options, module), {}
    for name, own in wanted.items():
        results[name] = converted = apply_options(own, module, is_ours=is_ours and len(wanted) == 1)
        if len(wanted) > 1 and (refusals := legalization(options, converted.report)).skipped:
            others = listing([other for other in wanted if other != name])
            refusals.notes[f"that is in the signature {name!r}; --signature writes one alone, such as {others}"] = []
    return _merged({name: each.module for name, each in results.items()}, list(results.values()))


def _merged(graphs: dict[str, Module], results: Sequence[Converted]) -> Converted:
    comparisons = [each.comparison for each in results if each.comparison is not None]
    worst = max(comparisons, key=lambda found: found.worst.relative_error, default=None)
    return Converted(graphs, merge_reports(each.report for each in results), worst)


def apply_options(options: ConvertOptions, module: Module, *, is_ours: bool = False) -> Converted:
    """Transform a model that is loaded: in place, unless it is packed, or frozen and not ours alone."""
    container, file = source_of(module).form.container, source_of(module).file
    _check_fit(options, module, container)
    conversion = _Conversion(
        options, module, options.passes, options.inputs, options.outputs, verifier := _verifier(options)
    )
    if verifier:
        verifier.begin(module, options.checkpoint, options.restore_op, _leading_pins(options.passes)[0])
    if options.freezes_whole(container):
        conversion.freeze_model()
    elif options.freezes(container):
        signature = None if options.packs(container) and not module.exports.has_signatures else options.signature
        conversion.freeze_graph(signature, in_place=is_ours and not verifier)
    if options.packs(container):
        conversion.transform_and_pack(file)
    else:
        conversion.transform()
    for part in conversion.report.passes[-1:]:
        part.notes |= _remarks(options, conversion.module, container)
    graphs = {options.signature or DEFAULT_SIGNATURE: conversion.module}
    if verifier is None:
        return Converted(graphs, conversion.report, None)
    comparison = verifier.check()
    if options.exports and (options.allow_unsupported or not legalization(options, conversion.report).skipped):
        comparison = _check_exported(verifier, options, graphs, comparison)
    return Converted(graphs, conversion.report, comparison)


def _check_exported(
    verifier: Verifier, options: ConvertOptions, graphs: dict[str, Module], of_passes: Comparison
) -> Comparison:
    """Run the file in its own runtime. It is written aside, so that one that fails never takes its place."""
    assert options.writer
    scratch, name = Scratch(), f"model{options.writer.suffix}"
    try:
        files = options.export(graphs, name)
        with separate_job():  # so that this file is no input of the conversion
            write_files(scratch.folder / name, files.main, files.beside, Delivery())
            found = verifier.check_file(scratch.folder / name, is_lossy=bool(files.loss))
    finally:
        scratch.remove()
    return of_passes if of_passes.lossy else found


@dataclass
class _Conversion:
    """A model on its way through a conversion, with the passes that are still to run and the names as they are now."""

    options: ConvertOptions
    module: Module
    passes: tuple[Pass, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    verifier: Verifier | None
    report: Report = field(default_factory=Report)

    def freeze_model(self) -> None:
        """Signatures are removed first, so that the variables which only they write are frozen too."""
        early = takewhile(lambda step: not declares(step, _renames_signatures), self.passes)
        if removals := [step for step in early if declares(step, lambda info: info.removes_signatures)]:
            self.passes = tuple(step for step in self.passes if not any(step is removal for removal in removals))
            self._run(removals)
        self._freeze(self.options.signature, (*self.options.keep, *self.inputs), whole=True)

    def freeze_graph(self, signature: str | None, *, in_place: bool) -> None:
        source = self.module
        named = [] if source.exports.has_signatures else [name for name in self.inputs if name in source.graph]
        keys = {name: _key_of(name, source, signature) for step in self.passes for name in named_inputs(step)}
        inner = inner_names(source, self.inputs) if inner_names(source, self.outputs) else []
        self._freeze(signature, (*self.options.keep, *self.options.variable_writers), in_place=in_place)
        graph = self.module.graph
        expose(self.module, inner)  # such outputs have had the calls inlined
        if unread := [name for name in named if name not in graph]:
            raise NotFoundError(f"the outputs do not read {unread[0]!r}, so it cannot be an input of the frozen graph")
        keys = {name: key for name, key in keys.items() if key and name not in graph}
        self.passes = tuple(with_renamed_inputs(step, keys) for step in self.passes)
        self.inputs, self.outputs = (*self.module.inputs, *self.inputs), tuple(self.module.outputs)

    def transform(self) -> None:
        if self.options.gives_graph or self.options.input_keys:  # the names are needed as the passes leave them
            self.inputs, self.outputs = _flatten_to(self.module, self.inputs, self.outputs, self._keep(), self.report)
            if self.options.exports:
                self._name_all_ends()
            elif self.options.feeds_a_converter:
                self.inputs = self._all_inputs(outputs_of(self.module, self.outputs), REQUIRED_FEEDS)
            if self.options.inputs:
                self._prepare_cut()
            self.module.inputs, self.module.outputs = list(self.inputs), list(self.outputs)
        preserved = self._run(self.passes)
        if self.options.exports and preserved:  # such a file holds nothing but what its outputs need
            graph = self.module.graph
            declared = {graph[name].name for name in self.module.outputs} | {INITIALIZER}
            self.module.outputs += [name for name in preserved.outputs if name not in declared]

    def _prepare_cut(self) -> None:
        """Drop the inputs of the signature that a cut replaces, and begin by naming the new ones."""
        from graphxform.conversion.cuts import NameInputs, replaced_inputs, stop_waiting_for_replaced

        keys = {key: tensor.partition("@")[0] for key, tensor in self.options.input_keys}
        if keys and not self.outputs:  # or every placeholder would stay
            self.outputs = tuple(value.name for value in outputs_of(self.module, ()))
        named = [name.partition("@")[0] for name in self.options.inputs]
        replaced = replaced_inputs(self.module, named, self.outputs, is_named=bool(keys))
        self.inputs = tuple(name for name in self.inputs if self.module.graph.get(name) not in replaced)
        if keys:
            preserved = resolve_interface(self.module, self.inputs, self.outputs, self._keep())
            stop_waiting_for_replaced(Context(self.module, preserved))
        if self.verifier:
            self.verifier.before_cut(self.module, keys)
        if keys:
            renamed = {tensor: key for key, tensor in keys.items()}
            later = (with_renamed_inputs(step, renamed) for step in self.passes)
            self.passes = (NameInputs(keys=tuple(keys), tensors=tuple(keys.values())), *later)

    def _name_all_ends(self) -> None:
        """Fix the file's inputs and outputs now, so that no pass drops an input that it leaves unread, or a port."""
        module = self.module
        module._is_export = True
        kept = [node for glob in self.options.keep for node in module.graph.find(name=glob)]
        outputs = [*outputs_of(module, self.outputs), *(value for node in kept for value in node.outputs)]
        self.inputs = self._all_inputs(outputs, PLACEHOLDERS | ARGUMENTS)
        self.outputs = tuple(dict.fromkeys(value.name for value in outputs))

    def _all_inputs(self, outputs: Sequence[Value], ops: Collection[str]) -> tuple[str, ...]:
        """The named inputs, and the sources with these ops that the outputs need, unless they are pinned."""
        pinned = {self.module.graph.get(name) for name in _pinned(self.passes)}
        named = set(map(self.module.graph.value, self.inputs))
        needed = (value for value in inputs_of(self.module, self.inputs, outputs) if value.node not in pinned)
        return tuple(value.name for value in needed if value in named or value.node.op in ops)

    def transform_and_pack(self, file: Path | None) -> None:
        from graphxform.freezing.containers import adopt_files  # which needs numpy
        from graphxform.freezing.packing import default_results

        options, served = self.options, self.outputs or default_results(self.module)  # as they are before the passes
        pins, later = _leading_pins(self.passes)
        if pins:  # which may give the path of a table's file
            self._run(self.passes[: len(pins)])
        notes = adopt_files(self.module, [file.parent] if file else [], pins.values())
        preserved = self._run(later)
        if preserved:
            served = [*served, *(name for name, is_fed in preserved.added if not is_fed)]
        inputs, outputs = (
            _keyed(options.input_keys, self.inputs, preserved),
            _keyed(options.output_keys, served, preserved),
        )
        signature = options.signature or DEFAULT_SIGNATURE
        self.module = api.pack(
            self.module, tags=options.tags or "serve", signature=signature, inputs=inputs, outputs=outputs
        )
        done = PassReport("pack", notes=notes)
        if count := len(assets(self.module)):
            done.changes["assets copied"] = count
        if notes or done.changes:
            self.report.passes.append(done)
        if self.verifier:
            self.verifier.after("pack", self.module, preserved)

    def _freeze(
        self, signature: str | None, keep: Sequence[str], *, whole: bool = False, in_place: bool = False
    ) -> None:
        from graphxform.freezing.containers import FreezeOptions, freeze_graph, freeze_model

        options, (pin, self.passes) = self.options, _leading_pins(self.passes)
        wanted = FreezeOptions(
            signature,
            options.checkpoint,
            options.restore_op,
            list(self.outputs),
            list(keep),
            pin,
            in_place,
            options.exports,
        )
        with api.bulk_work(), doing("freezing"):
            self.module, reports = (freeze_model if whole else freeze_graph)(self.module, wanted)
        self.report.passes += reports
        if self.verifier:
            self.verifier.after("freeze", self.module)

    def _run(self, passes: Sequence[Pass]) -> PreservedNames | None:
        """Run passes. Return the names as the last one leaves them."""
        seen: list[PreservedNames] = []

        def watch(step: Pass, module: Module, preserved: PreservedNames, report: PassReport) -> None:
            seen.append(preserved)
            if self.verifier:
                self.verifier.after(step, module, preserved, report)

        names = (self.inputs, self.outputs, self._keep())
        self.report.passes += api.run_pipeline(self.module, passes, names, self.options.allow_invalid, watch).passes
        if not self.options.allow_invalid:
            # Ahead of verifying, which could only say that the result does not load.
            validation.check_shapes(self.module)
        return seen[-1] if seen else None

    def _keep(self) -> tuple[str, ...]:
        return (*self.options.keep, INITIALIZER) if INITIALIZER in self.module.graph else self.options.keep


def legalization(options: ConvertOptions, report: Report) -> PassReport:
    """The report of the pass that legalized for the target, which names what that still refuses. Empty without one."""
    name = options.passes[-1].info.name if options.runtime else None
    return next((part for part in reversed(report.passes) if part.name == name), PassReport(""))


def _verifier(options: ConvertOptions) -> Verifier | None:
    if options.verify is None:
        return None
    from graphxform.running.verifying import Verifier

    return Verifier(options.verify)


def _check_fit(options: ConvertOptions, module: Module, container: Container) -> None:
    """Raise for a setting that means nothing for this model."""
    keys = [*(() if options.gives_graph or container is Container.GRAPH else options.input_keys), *options.output_keys]
    if keys and not options.packs(container):
        advice = "use the pass rename-signature" if module.exports.has_signatures else "give --to saved-model"
        raise PipelineError(f"{'='.join(keys[0])!r} names a key of a model that is being packed; {advice}")
    if options.freezes(container):
        return
    if (
        options.freeze
        and INITIALIZER not in module.graph
        and (names := [n.name for n in module.graph.with_ops(VARIABLES)])
    ):
        raise PassError(f"a bare graph has no weights for {listing(names)}; give --checkpoint to freeze it")
    if options.restore_op:
        raise PipelineError("a restore op is only for freezing; give --to graphdef, or --checkpoint for a GraphDef")
    if options.signature and not options.writer:
        raise PipelineError("a signature is only for freezing or packing; say which with --to")
    if options.signature and container is Container.SAVED_MODEL:
        raise PipelineError("this is a SavedModel already, and keeps its signatures; freeze it to pick one")


def _remarks(options: ConvertOptions, module: Module, container: Container) -> dict[str, list[str]]:
    """What would surprise someone who goes on to run the result."""
    remarks: dict[str, list[str]] = {}
    if faulty := faulty_nodes(module):
        remarks[_STILL_FAULTY] = [node.name for node in module.graph if node in faulty]
    if unset := validation.unset_in_session(module):
        remarks[validation.explain_unset(module, unset)] = [node.name for node in unset]
    if options.gives_graph and not options.freezes(container):
        remarks[_NOT_FROZEN] = [node.name for node in module.graph if node.op in VARIABLES]
    return {text: names for text, names in remarks.items() if names}


def _keyed(keys: Sequence[tuple[str, str]], names: Sequence[str], preserved: PreservedNames | None) -> list[str]:
    """The ends of a signature as `pack` takes them, by the names that the passes have left them."""
    return [*(f"{key}={_current(name, preserved)}" for key, name in keys), *(_current(n, preserved) for n in names)]


def _current(name: str, preserved: PreservedNames | None) -> str:
    return preserved.current([name], 0, fed=False)[0] if preserved else name


def _flatten_to(
    module: Module, inputs: tuple[str, ...], outputs: tuple[str, ...], keep: Sequence[str], report: Report
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Inline the calls of a bare graph if some of its inputs or outputs lie in them. Return their new names."""
    if not (inner := inner_names(module, [*inputs, *outputs])):
        return inputs, outputs
    fed, fetched = ([name for name in names if name not in inner] for names in (inputs, outputs))
    report.passes += api.transform(module, _INLINE, inputs=fed, outputs=fetched, keep=keep).passes
    expose(module, inner)
    plain = {name: name.partition("@")[0] for name in inner}
    return tuple(plain.get(name, name) for name in inputs), tuple(plain.get(name, name) for name in outputs)


def _pinned(passes: Sequence[Pass]) -> list[str]:
    return [option_of(part, "name") for step in passes for part in step._parts() if part.info.pins_input]


def _renames_signatures(info: PassInfo) -> bool:
    return info.edits_signatures and not info.removes_signatures


def _key_of(name: str, source: Module, signature: str | None) -> str:
    """The name that freezing will give a node which the signature feeds, or the empty string."""
    node, (fed, _) = source.graph.get(name), read_signature(source, signature, required=False)
    return next((legal_name(key) for key, (tensor, _) in fed.items() if node and source.graph.get(tensor) is node), "")


def _leading_pins(passes: tuple[Pass, ...]) -> tuple[dict[str, str], tuple[Pass, ...]]:
    """The values that a pipeline begins by pinning, and the rest of it."""
    values: dict[str, str] = {}
    while passes and passes[0].info.pins_input and (name := option_of(passes[0], "name")) not in values:
        values[name], passes = option_of(passes[0], "value"), passes[1:]
    return values, passes
