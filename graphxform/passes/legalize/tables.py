"""Passes that bring lookup tables into the one form that the writers take: a handle, filled from two constants."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from graphxform import Context, DType, Module, Node, Pass, Tensor, Value
from graphxform.analysis.resources import state_of
from graphxform.dialect.state import ASSIGNMENTS, FILE_TABLE_FILLERS, TABLES
from graphxform.errors import Error, printable
from graphxform.formats.source import source_of
from graphxform.formats.vocabularies import columns, find_file, unambiguous
from graphxform.gate.inputs import read_input
from graphxform.rewriting.editor import Editor

_ON_REFERENCES = frozenset(
    """InitializeTable InitializeTableFromTextFile LookupTableExport LookupTableFind LookupTableImport LookupTableInsert
    LookupTableSize""".split()
)


class LowerTables(Pass):
    """Gives TensorFlow 1's tables, which are references to strings, handles instead."""

    def run(self, module: Module, context: Context) -> None:
        editor = Editor(context)
        for table in module.graph.with_ops(
            {"HashTable", "MutableHashTable", "MutableHashTableOfTensors"}, in_order=True
        ):
            users = [use.node for use in table.outputs[0].uses]
            if context.is_preserved(table) or not all(user.op in _ON_REFERENCES for user in users):
                continue
            [handle] = (new := _successor(table, [], editor)).outputs
            for user in users:
                editor.substitute(user, _successor(user, [handle, *user.inputs[1:]], editor))
            editor.substitute(table, new)
            context.changed("tables given handles")


def _successor(node: Node, inputs: list[Value], editor: Editor) -> Node:
    attrs = {name: value for name, value in node.attrs.raw.items() if name != "_output_shapes"}
    return editor.add(node, f"{node.op}V2", inputs, attrs=attrs)


class ReadVocabularies(Pass):
    """Fills tables from constants instead of text files. Only the files in the model's own folder are read."""

    def run(self, module: Module, context: Context) -> None:
        editor = Editor(context)
        origins = editor.analyses.value_flow.origins
        fillers = [node for node in module.nodes() if node.op in FILE_TABLE_FILLERS and node.op.endswith("V2")]
        paths = {filler: _path_behind(filler.inputs[1], editor) for filler in fillers}
        files = _files(module, [path for path in paths.values() if path])
        for filler, path in paths.items():
            tables = [node for node in origins(filler.inputs[0]) if node.op in TABLES]
            try:
                if path not in files or not tables:
                    raise ValueError(_why_no_file(module, path))
                contents = _read(files[path], filler, tables[0])
            except ValueError as error:
                for lookup in _lookups(tables, editor):
                    context.skipped(lookup, str(error))
                continue
            inputs = [filler.inputs[0], *(editor.constant(filler, tensor) for tensor in contents)]
            editor.substitute(filler, editor.add(filler, "InitializeTableV2", inputs))
            context.changed("vocabulary files read")


def _lookups(tables: list[Node], editor: Editor) -> list[Node]:
    origins, states = editor.analyses.value_flow.origins, set(map(state_of, tables))
    lookups = (node for node in editor.module.nodes() if node.op.startswith("LookupTable"))
    return [node for node in lookups if not states.isdisjoint(map(state_of, origins(node.inputs[0])))]


def _path_behind(value: Value, editor: Editor) -> Node | None:
    """The one node that a path comes from. TensorFlow 2 passes it through a variable."""
    origins = editor.analyses.value_flow.origins
    sources = origins(value)
    if len(sources) == 1 and sources[0].op == "ReadVariableOp":
        states = set(map(state_of, origins(sources[0].inputs[0])))
        writers = (node for node in editor.module.nodes() if node.op in ASSIGNMENTS)
        own = [node for node in writers if states == set(map(state_of, origins(node.inputs[0])))]
        sources = list({source for node in own for source in origins(node.inputs[1])})
    return sources[0] if len(sources) == 1 else None


def asset_holders(nodes: Iterable[Node], editor: Editor) -> set[Node]:
    """The reads, among some nodes, of variables that only hold the path of an asset; and their handles."""
    found, assets = set[Node](), source_of(editor.module).assets
    for read in (node for node in nodes if node.op == "ReadVariableOp" and node.outputs[0].dtype == DType.string):
        if (path := _path_behind(read.outputs[0], editor)) and f"{path.name}:0" in assets:
            found.update([read, *editor.analyses.value_flow.origins(read.inputs[0])])
    return found


def _text(node: Node | None) -> str | None:
    tensor = node.attrs.raw["value"].value if node and node.op == "Const" else None
    if tensor is None or tensor.dtype != DType.string or tensor.shape != ():
        return None
    return str(tensor.numpy().item().decode(errors="surrogateescape"))


def _files(module: Module, paths: list[Node]) -> dict[Node | None, Path]:
    """The file for each asset and constant. Only one that the user has pinned may lie outside the model's folder."""
    source, files = source_of(module), dict[Node | None, Path]()
    folders = [source.file.parent] if source.file else []
    texts = {node: text for node in paths if (text := _text(node)) is not None}
    found = unambiguous({text: find_file(text, folders) for text in texts.values()}) if folders else {}
    for node in paths:
        asset = source.assets.get(f"{node.name}:0")
        if node in texts:
            file = asset if asset and asset == find_file(texts[node], ()) else found.get(texts[node])
        else:
            file = find_file(str(asset), folders) if asset and folders else None
            file = file if file and asset and file == asset.resolve() else None  # and not another of its name
        if file:
            files[node] = file
    return files


def _why_no_file(module: Module, path: Node | None) -> str:
    if path is None:
        return "only a run tells the table's file"
    if asset := source_of(module).assets.get(f"{path.name}:0"):
        return f"the asset {printable(str(asset))} is missing, or leads out of the model's folder; copy the file there"
    if (text := _text(path)) is not None:
        return f"no file beside the model is {text!r}; copy it there"
    return f"the table's file is fed; copy it beside the model, and add --pin {path.name}=FILE"


def _read(file: Path, filler: Node, table: Node) -> list[Tensor]:
    dtypes = table.attrs["key_dtype"], table.attrs["value_dtype"]
    try:
        pairs = zip(columns(read_input(file), filler.attrs, dtypes), dtypes, strict=True)
        return [Tensor.of(np.array(items, object if d == DType.string else str(d)), d) for items, d in pairs]
    except (ValueError, OverflowError, OSError, Error) as error:
        raise ValueError(f"no table can be filled from {printable(str(file))}: {error}") from None
