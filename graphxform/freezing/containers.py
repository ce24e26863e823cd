"""`freeze` and `pack` on whole models: reading the checkpoint, freezing, and putting the result in its container."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os.path import isfile
from pathlib import Path
from typing import TypeVar

from graphxform.dialect.state import INITIALIZER
from graphxform.errors import LoadError, NotFoundError, PassError, printable
from graphxform.formats import enclosing, serving
from graphxform.formats.checkpoint import Checkpoint
from graphxform.formats.folders import Made, checkpoint_files
from graphxform.formats.objects import ObjectGraph
from graphxform.formats.source import source_of
from graphxform.formats.vocabularies import find_file, unambiguous
from graphxform.freezing import freeze as freezing
from graphxform.freezing.assets import constant_paths, make_feedable
from graphxform.freezing.freeze import Plan
from graphxform.freezing.inner import inner_names, set_outputs
from graphxform.freezing.packing import Keyed, resolve_signature
from graphxform.freezing.pinning import pin_inputs
from graphxform.freezing.restoring import Restoring, find_restoring
from graphxform.freezing.whole import freeze_whole
from graphxform.gate.inputs import note
from graphxform.ir.module import Module
from graphxform.ir.verifier import new_faults
from graphxform.pipeline.context import Context
from graphxform.pipeline.parser import resolve_pipeline
from graphxform.pipeline.preserved_names import resolve_interface, without_keys
from graphxform.pipeline.report import PassReport
from graphxform.pipeline.runner import describe_faults, run_passes

_Result = TypeVar("_Result")
_TRAIN_SIGNATURE = "__saved_model_train_op"
_NO_OBJECTS = "the Python objects are gone; after `tf.saved_model.load`, call one of `signatures`"


@dataclass(frozen=True)
class FreezeOptions:
    """The arguments of `gx.freeze`."""

    signature: str | None
    checkpoint: str | os.PathLike[str] | None
    restore_op: str | None
    outputs: Sequence[str]
    keep: Sequence[str]
    pin: Mapping[str, object]
    in_place: bool = False  # for a graph, from a module that nothing else needs
    is_for_writer: bool = False  # for a graph that a writer takes at once; large tensors stay in the checkpoint


def freeze_graph(module: Module, options: FreezeOptions) -> tuple[Module, list[PassReport]]:
    """One signature of a model as a bare graph, and what was done."""
    if inner := inner_names(module, options.outputs):
        outer = [name for name in options.outputs if name not in inner and module.graph.get(name)]
        frozen, reports = freeze_graph(module, replace(options, outputs=[], keep=[*options.keep, *outer]))
        return frozen, [*reports, *_cut_inside(frozen, list(options.outputs), inner, list(options.keep))]
    files, origin = serving.asset_files(module), source_of(module).file
    frozen, assets, reports = _freeze(module, _graph_plan(module, options), options, freezing.freeze)
    carried = {tensor: files[old] for tensor, old in assets.items() if old in files}
    given = {value for value in options.pin.values() if isinstance(value, str)}
    pinned = {node: find_file(path, ()) for node, path in constant_paths(frozen).items() if path in given}
    carried |= {f"{node.name}:0": file for node, file in pinned.items() if file}
    source = source_of(frozen)  # The original's folder still bounds the files that packing may take.
    frozen._source = replace(source, file=origin, assets={**source.assets, **carried})
    return frozen, reports


def freeze_model(module: Module, options: FreezeOptions) -> tuple[Module, list[PassReport]]:
    """A model as a SavedModel with constants for the variables that are only read, and what was done."""
    meta, checkpoint = serving.meta_graph_of(module), _checkpoint(module, options)
    if options.signature:
        serving.read_signature(module, options.signature, required=True)
    names = [options.signature] if options.signature else list(serving.signatures(module))
    if not names:
        raise NotFoundError("the model has no signatures, and a frozen SavedModel keeps nothing else")
    if _TRAIN_SIGNATURE in meta.signature_def and not options.signature:
        names.append(_TRAIN_SIGNATURE)
    pin = {name: value for key, value in options.pin.items() for name in _pinned(module, names, key)}
    plan = _model_plan(module, names, options)
    frozen, (setup, saver), reports = _freeze(module, plan, replace(options, pin=pin), freeze_whole)
    excerpt = Checkpoint(checkpoint).excerpt(saver.keys) if saver.keys else {}
    files: dict[Path, Path | bytes] = {Path(f"variables/variables{end}"): data for end, data in excerpt.items()}
    if (folder := serving.asset_folder(module)) and not source_of(module).beside:
        files |= {Path("assets", name): _asset(folder, name) for name in serving.assets(module).values()}
    fields = enclosing.describe_saver(saver.names, saver.variables)
    model = enclosing.as_frozen_model(frozen, module, names, setup, fields, Made(files, checkpoint))
    model.tags = model.tags or ("serve",)
    reports[-1].notes |= _losses(module)
    return model, reports


def pack(module: Module, tags: Sequence[str], signature: str, inputs: Keyed, outputs: Keyed) -> Module:
    """A copy of a graph in a SavedModel, with its assets."""
    if constant_paths(module) or serving.assets(module):
        original, module = module, serving.bare_copy(module)
        module.inputs, module.outputs = original.inputs, original.outputs
        module._source = replace(source_of(module), file=source_of(original).file, assets=serving.asset_files(original))
        adopt_files(module)
    assets = source_of(module).assets
    for name, file in assets.items():
        if name in module.graph and not isfile(file):
            raise LoadError(f"cannot pack: the asset {printable(str(file))} is missing")
    return enclosing.as_saved_model(module, tags, signature, *resolve_signature(module, inputs, outputs, assets))


def adopt_files(module: Module, folders: Sequence[Path] = (), given: Collection[str] = ()) -> dict[str, list[str]]:
    """Make assets of the files that a bare graph's constants name for its tables. Return notes for a report.

    A path that the user has not `given` may lead only to a file in the model's folders.
    """
    source, notes = source_of(module), dict[str, list[str]]()
    assets, folders = dict(source.assets), [*folders, *([source.file.parent] if source.file else [])]
    paths = constant_paths(module)
    found = unambiguous({path: find_file(path, () if path in given else folders) for path in paths.values()})
    for constant, path in paths.items():
        name = constant.name
        if file := assets.get(f"{name}:0") or found.get(path):
            assets[make_feedable(constant)] = file
            notes.setdefault(f"{printable(str(file))} is copied into the model, as the asset of", []).append(name)
        else:
            notes.setdefault(f"no file beside the graph is {path!r}, so that path stays in", []).append(name)
    module._source = replace(source, assets=assets)
    return notes


def _freeze(
    module: Module, plan: Plan, options: FreezeOptions, step: Callable[[Module, Plan, Restoring, Context], _Result]
) -> tuple[Module, _Result, list[PassReport]]:
    """Pin the inputs of a bare copy, and freeze it with `step`."""
    beside, objects, done = source_of(module).beside, ObjectGraph(module), PassReport("freeze")
    frozen = serving.strip(module) if options.in_place else serving.bare_copy(module)
    restoring = find_restoring(frozen, plan.restore_op, options.restore_op, objects)  # before pinning prunes the savers
    plan, pinning = pin_inputs(frozen, plan, options.pin) if options.pin else (plan, [])
    result = step(frozen, plan, restoring, Context(frozen, report=done))
    if options.checkpoint is None and beside:
        beside.weights.verify()
    if faults := new_faults(frozen):
        raise PassError(f"freezing would break the graph: {describe_faults(faults)}")
    return frozen, result, [*pinning, done]


def _cut_inside(frozen: Module, outputs: list[str], inner: list[str], keep: list[str]) -> list[PassReport]:
    """Prune a frozen signature to some outputs, of which the `inner` ones lie in functions and keep their names."""

    def run(pipeline: str, kept: list[str]) -> list[PassReport]:
        interface = resolve_interface(frozen, None, None, kept)
        return run_passes(frozen, resolve_pipeline(pipeline), interface, allow_invalid=False).passes

    keep = [*keep, INITIALIZER] if INITIALIZER in frozen.graph else keep
    inlining = run("inline-calls", [*keep, *(set(outputs) - set(inner))])
    set_outputs(frozen, outputs, inner)
    return [*inlining, *run("prune remove-unused-functions", keep)]


def _graph_plan(module: Module, options: FreezeOptions) -> Plan:
    outputs = options.outputs or ([] if options.signature or module.exports.has_signatures else module.outputs)
    fed, offered = serving.read_signature(module, options.signature, required=not outputs)
    keys = {name: key for key in (*fed, *offered) for name in (key, f"{key}:0") if not module.graph.get(key)}
    kept_keys = [keys[name] for name in options.keep if name in keys]
    outputs = [keys[name] if name not in offered and keys.get(name) in offered else name for name in outputs]
    fetched = [name for name in outputs if name not in offered]
    return replace(
        _loading_plan(module, options),
        inputs=fed,
        outputs={key: tensor for key, tensor in offered.items() if key in (*outputs, *kept_keys) or not outputs},
        fetched=fetched,
        keep=[name for name in options.keep if name not in keys],
        every_input=not fetched or not fed.keys().isdisjoint(kept_keys),
    )


def _model_plan(module: Module, names: Sequence[str], options: FreezeOptions) -> Plan:
    """Signatures may share a key, so each tensor goes by its own name."""
    sides = [serving.tensors_of(module, name) for name in names]
    fed, offered = ({tensor[0]: tensor for side in sides for tensor in side[index].values()} for index in (0, 1))
    if inner := inner_names(module, options.outputs):
        raise NotFoundError(f"{inner[0]!r} is inside a function; to cut the model there, freeze it into a graph")
    fetched = [*without_keys(module, list(options.outputs)), *enclosing.collected_constants(module)]
    keep = without_keys(module, list(options.keep))
    return replace(_loading_plan(module, options), inputs=fed, outputs=offered, fetched=fetched, keep=keep)


def _loading_plan(module: Module, options: FreezeOptions) -> Plan:
    """A plan that keeps nothing yet."""
    return Plan(
        inputs={},
        outputs={},
        fetched=[],
        keep=[],
        every_input=True,
        restore_op=serving.restore_op(module),
        init_ops=serving.init_ops(module),
        local_initializers=serving.local_initializers(module),
        assets=serving.assets(module),
        weights=Checkpoint(_checkpoint(module, options), streams=options.is_for_writer),
        is_for_writer=options.is_for_writer,
    )


def _checkpoint(module: Module, options: FreezeOptions) -> Path | None:
    location = serving.default_checkpoint(module) if options.checkpoint is None else Path(options.checkpoint)
    with suppress(OSError):  # reading it will say what is wrong
        if location:
            for file in checkpoint_files(location):
                note(file)
    return location


def _pinned(module: Module, signatures: Sequence[str], name: str) -> list[str]:
    """The tensors that some signatures feed under a key, or else the name itself."""
    inputs = (serving.tensors_of(module, signature)[0] for signature in signatures)
    return [tensors[name][0] for tensors in inputs if name in tensors] or [name]


def _asset(folder: Path, name: str) -> Path:
    if Path(name).name != name or not isfile(folder / name):
        raise LoadError(f"the asset {name!r} is not a file in {printable(str(folder))}")
    return folder / name


def _losses(module: Module) -> dict[str, list[str]]:
    """What a frozen SavedModel lacks that its users might look for."""
    notes, model = dict[str, list[str]](), source_of(module).saved_model
    if serving.meta_graph_of(module).object_graph_def.nodes:
        notes[_NO_OBJECTS] = []
    if others := [",".join(tags) for tags in (model.tag_sets() if model else ()) if tags != tuple(module.tags)]:
        notes["only one MetaGraph is frozen, and these are left out; --tags picks another"] = others
    return notes
