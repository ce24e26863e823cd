"""How a model is loaded and called, as its MetaGraph says."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from graphxform.dialect.types import TensorType, shape_from_proto
from graphxform.errors import NotFoundError, listing, suggestion
from graphxform.formats.form import Container, Form
from graphxform.formats.messages import message_class
from graphxform.formats.output import serialize
from graphxform.formats.reader import read_module
from graphxform.formats.references import parsed_entries
from graphxform.formats.source import Source, source_of
from graphxform.formats.specs import restate_shapes
from graphxform.ir.exports import Exports
from graphxform.ir.module import Module
from graphxform.mapping import streamed

DEFAULT_SIGNATURE = "serving_default"
INIT_SIGNATURE = "__saved_model_init_op"
MAIN_OP = "saved_model_main_op"

Tensors = Mapping[str, tuple[str, TensorType]]  # by key: the name of a tensor, and its type


def bare_copy(module: Module) -> Module:
    """A copy of a module's graph and functions, without what surrounds them."""
    return copier(module)()


def copier(module: Module) -> Callable[[], Module]:
    """A function that makes bare copies of a module as it is now. Until it is called, no large tensor is copied."""
    chunks, source = serialize(module, Container.GRAPH), source_of(module)
    custom_ops, classes = module._custom_ops, module._message_classes

    def make() -> Module:
        chunks[:] = [data := b"".join(streamed(chunks))]
        copy = read_module(data, [(0, len(data))], custom_ops)
        copy._message_classes = classes
        copy._source = _bare(source)
        return copy

    return make


def strip(module: Module) -> Module:
    """The module itself, made what `bare_copy` gives."""
    module._source, module._meta_graph, module.exports = _bare(source_of(module)), None, Exports()
    module.inputs, module.outputs, module.tags = [], [], ()
    return module


def _bare(source: Source) -> Source:
    return Source(Form(), inputs=source.inputs, unpacked=source.unpacked, assets=source.assets)


def default_checkpoint(module: Module) -> Path | None:
    """Where the checkpoint that was saved with a module would be."""
    source = source_of(module)
    if source.made:
        return source.made.checkpoint
    if source.beside and source.saved_model:
        return source.beside.folder / "variables" / "variables"
    return source.file.with_suffix("") if source.file and source.form.container is Container.META_GRAPH else None


def signatures(module: Module) -> dict[str, tuple[Tensors, Tensors]]:
    """The inputs and outputs of each signature that can be called."""
    names = sorted(meta_graph_of(module).signature_def)
    return {name: tensors_of(module, name) for name in names if not name.startswith("__")}


def tensors_of(module: Module, signature: str) -> tuple[Tensors, Tensors]:
    """The inputs and outputs of a signature that the model has."""
    definition = meta_graph_of(module).signature_def[signature]
    return _tensors(definition.inputs), _tensors(definition.outputs)


def read_signature(module: Module, name: str | None, *, required: bool) -> tuple[Tensors, Tensors]:
    """The inputs and outputs of a signature: by default `serving_default`, or else the only one."""
    known = list(found := signatures(module))
    chosen = name or (known[0] if len(known) == 1 else DEFAULT_SIGNATURE)
    if chosen in found:
        return found[chosen]
    if name is None and not required:
        return {}, {}
    if not known:
        raise NotFoundError("the model has no signatures; to freeze it, name its outputs instead")
    raise NotFoundError(f"there is no signature {chosen!r}, only {listing(known, 10)}{suggestion(chosen, known)}")


def restore_op(module: Module) -> str:
    """The node that loads the checkpoint, or the empty string."""
    return str(meta_graph_of(module).saver_def.restore_op_name)


def init_ops(module: Module) -> list[str]:
    """The nodes that are run once the checkpoint is loaded."""
    meta = meta_graph_of(module)
    if INIT_SIGNATURE in meta.signature_def:
        return [info.name for info in meta.signature_def[INIT_SIGNATURE].outputs.values()]
    return _node_list(meta, MAIN_OP) or _node_list(meta, "legacy_init_op") or _node_list(meta, "table_initializer")


def local_initializers(module: Module) -> dict[str, str]:
    """The variables that a checkpoint usually leaves out, each with the node that initializes it."""
    variables = parsed_entries(meta_graph_of(module), "local_variables", "VariableDef")
    return {variable.variable_name: variable.initializer_name for variable in variables}


def assets(module: Module) -> dict[str, str]:
    """The tensors that a loader feeds with the path of an asset, each with the file's name."""
    meta = meta_graph_of(module)
    listed = (*meta.asset_file_def, *parsed_entries(meta, "saved_model_assets", "AssetFileDef"))
    return {asset.tensor_info.name: asset.filename for asset in listed}


def asset_folder(module: Module) -> Path | None:
    """Where the assets that a MetaGraph lists would be."""
    source = source_of(module)
    folder = source.beside.folder if source.beside else source.file and source.file.parent
    return folder and folder / "assets"


def asset_files(module: Module) -> dict[str, Path]:
    """The tensors that a loader feeds with the path of an asset, each with the file as it lies now."""
    source, folder = source_of(module), asset_folder(module)
    made = {path: file for path, file in (source.made.files if source.made else {}).items() if isinstance(file, Path)}
    listed = {name: file for name, file in assets(module).items() if Path(file).name == file}  # no paths that lead out
    found = {name: made.get(Path("assets", file), folder and folder / file) for name, file in listed.items()}
    return {**source.assets, **{name: file for name, file in found.items() if file}}


def meta_graph_of(module: Module) -> Any:
    """The MetaGraphDef around a module, without its graph. It is empty for a bare graph."""
    meta = module._meta_graph.rest if module._meta_graph else message_class("MetaGraphDef")()
    restate_shapes(meta, module.exports)
    return meta


def _node_list(meta: Any, key: str) -> list[str]:
    return list(meta.collection_def[key].node_list.value) if key in meta.collection_def else []


def _tensors(infos: Mapping[str, Any]) -> Tensors:
    return dict(item for key in sorted(infos) for item in _components(key, infos[key]))


def _components(key: str, info: Any) -> Iterator[tuple[str, tuple[str, TensorType]]]:
    """The plain tensors of an input or output. Those of a sparse or composite one get keys below its own."""
    if info.name:
        shape = shape_from_proto(info.tensor_shape) if info.HasField("tensor_shape") else None
        yield key, (info.name, TensorType(info.dtype, shape))
    if info.HasField("coo_sparse"):
        for part in ("indices", "values", "dense_shape"):
            yield f"{key}/{part}", (getattr(info.coo_sparse, f"{part}_tensor_name"), TensorType(0))
    for index, component in enumerate(info.composite_tensor.components):
        yield from _components(f"{key}/{index}", component)
