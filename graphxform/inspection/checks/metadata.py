"""The checks of all that is not a node: versions, the function library, tables, and what a MetaGraph refers to."""

from collections.abc import Iterator
from os.path import exists  # which, unlike its twin in pathlib, never raises
from pathlib import Path, PureWindowsPath

from graphxform import validation
from graphxform.analysis.resources import holders, table_initializers
from graphxform.dialect.registry import op_names
from graphxform.dialect.state import STATIC_TABLES
from graphxform.errors import LoadError, listing
from graphxform.formats import serving
from graphxform.formats.checkpoint import Checkpoint
from graphxform.formats.contexts import context_names
from graphxform.formats.references import resolves, stale_references
from graphxform.formats.source import source_of
from graphxform.inspection.checks.findings import Finding
from graphxform.ir.module import PRODUCER, Module


def check_surroundings(module: Module) -> Iterator[Finding]:
    """What is wrong with a module besides its nodes."""
    versions = module._rest.versions
    if versions.min_consumer > PRODUCER or PRODUCER in versions.bad_consumers:
        yield Finding(None, "version", f"its `versions` rule out TensorFlow 2.22, which is version {PRODUCER}")
    yield from _check_library(module)
    yield from _check_tables(module)
    if module._meta_graph:
        yield from _check_references(module)


def check_variables(module: Module) -> Iterator[Finding]:
    """The variables of a SavedModel that a session would find without a value."""
    if unset := validation.unset_in_session(module):
        cause = f"{validation.explain_unset(module, unset)}: {listing([node.name for node in unset])}"
        yield Finding(None, "variable", cause, "run")


def check_side_files(module: Module) -> Iterator[Finding]:
    """The files that a SavedModel's folder lacks. Its graph can be imported without them."""
    beside, checkpoint = source_of(module).beside, serving.default_checkpoint(module)
    if not (beside and checkpoint and module._meta_graph):
        return
    if serving.restore_op(module):
        yield from _check_checkpoint(checkpoint)
    for name in sorted(set(serving.assets(module).values())):
        if (path := PureWindowsPath(name)).anchor or ".." in path.parts:  # which knows both kinds of slash
            yield Finding(None, "asset-path", f"the asset {name!r} lies outside the model's folder", None)
        elif not exists(beside.folder / "assets" / name):
            yield Finding(None, "missing-file", f"the asset {name!r} is missing", None)


def _check_checkpoint(prefix: Path) -> Iterator[Finding]:
    """Weights that were left out on purpose are a warning. Those that are there must be whole."""
    if not exists(prefix.with_suffix(".index")):
        yield Finding(None, "missing-file", "variables/variables.index is missing, so it has no weights", None)
        return
    try:
        Checkpoint(prefix).check_sizes()
    except LoadError as error:
        yield Finding(None, "checkpoint", str(error))


def _check_library(module: Module) -> Iterator[Finding]:
    remedy = "remove-unused-functions"
    for name, function in module.functions.items():
        if name in op_names():
            yield Finding(None, "function", f"function {name!r} has the name of an op", remedy=remedy)
        if any(port.is_polymorphic for port in (*function.arguments, *function.results)):
            cause = f"function {name!r} leaves dtypes to its callers, which TensorFlow's Python importer refuses"
            yield Finding(None, "function", cause, remedy=remedy)
    for entry in module._rest.library.gradient:
        for name in (entry.function_name, entry.gradient_func):
            if name not in module.functions:
                yield Finding(None, "missing-function", f"the gradients name {name!r}, which does not exist")


def _check_tables(module: Module) -> Iterator[Finding]:
    filled = {state for states in table_initializers(module).values() for state in states}
    for node, state in holders(module, module.graph).items():
        if node.op in STATIC_TABLES and state not in filled:
            yield Finding(node, "table", "nothing initializes this table, so a lookup in it will fail", None)


def _check_references(module: Module) -> Iterator[Finding]:
    meta = module._meta_graph.rest
    for name, place in stale_references(meta, module):
        yield Finding(None, "reference", f"{place} names {name!r}, which does not exist")
    for name in sorted(name for name in context_names(meta)[0] if name and not resolves(module.graph, name)):
        yield Finding(None, "reference", f"a control-flow context names {name!r}, which does not exist")
    for key, (inputs, outputs) in serving.signatures(module).items():
        for name, stated in (*inputs.values(), *outputs.values()):
            if resolves(module.graph, name) and module.graph[name].outputs:
                actual = module.graph.value(name).dtype.base
                if stated.dtype and actual and stated.dtype.base != actual:
                    cause = f"signature {key!r} says that {name!r} is {stated.dtype}, but it is {actual}"
                    yield Finding(None, "signature-type", cause, "run")
