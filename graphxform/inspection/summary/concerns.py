"""What will matter when a model is converted, each with the pass or flag that deals with it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from graphxform import validation
from graphxform.analysis import training
from graphxform.analysis.resources import outermost, table_initializers
from graphxform.dialect.registry import op_def_bytes
from graphxform.dialect.state import OPTIMIZER
from graphxform.errors import counted
from graphxform.formats.source import source_of
from graphxform.inspection.inference import Types
from graphxform.inspection.summary.certainty import needed_by
from graphxform.inspection.summary.model_io import End
from graphxform.inspection.summary.remedies import Remedies, spelt
from graphxform.inspection.summary.screen import first_few
from graphxform.inspection.summary.weights import Weight
from graphxform.ir.islands import is_island
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.verifier import faulty_nodes
from graphxform.pipeline.context import label

_EXPORT_AGAIN = "no flag turns that off: export the model for inference"
_MAX_PINS = 3


@dataclass(frozen=True)
class Concern:
    """A finding, what to do about it, and the nodes that it is about."""

    topic: str
    finding: str
    advice: str
    nodes: list[str]


def concerns(module: Module, weights: list[Weight], outputs: list[End], types: Types) -> list[Concern]:
    """All that applies to a module, the most pressing first."""
    nodes = list(module.nodes())
    updates, flags = [node for node in nodes if OPTIMIZER.match(node.op)], training.flags(module)
    remedies = Remedies(module, outputs, is_training=bool(updates))
    return [
        *_faults(module),
        *_custom_ops(module, nodes),
        *_quantized(nodes),
        *_unset_variables(module),
        *_variables(module, weights, remedies),
        *_tables(module),
        *_optimizer(module, updates, remedies),
        *_flags(flags, remedies),
        *_training_mode(module, nodes, types, flags, remedies),
        *_layout(nodes, types),
        *_devices(nodes),
        *_islands(module),
    ]


def _faults(module: Module) -> Iterator[Concern]:
    if faulty := sorted(label(node) for node in faulty_nodes(module)):
        yield Concern("faults", f"faults at {first_few(faulty, 50)}", "graphxform check explains them", faulty)


def _custom_ops(module: Module, nodes: list[Node]) -> Iterator[Concern]:
    if custom := [node for node in nodes if op_def_bytes(node.op) is None and node.op not in module.functions]:
        is_described = all(node.signature for node in custom)
        advice = "the runtime needs their kernels" if is_described else "--op-defs FILE describes them"
        yield Concern("custom ops", f"custom ops: {_commonest(n.op for n in custom)}", advice, _names(custom))


def _quantized(nodes: list[Node]) -> Iterator[Concern]:
    dtypes = {node: [str(v.dtype.base) for v in node.outputs if v.dtype.is_quantized] for node in nodes}
    if found := [node for node in nodes if dtypes[node]]:
        finding = f"{counted(len(found), 'quantized node')}: {_commonest(d for n in found for d in dtypes[n])}"
        is_legalized = any(node.op == "Bitcast" for node in found)  # which is what legalize-types leaves
        advice = "-p lower-quantized" if is_legalized else "-p legalize-types, or -p lower-quantized"
        yield Concern("quantized types", finding, advice, _names(found))


def _unset_variables(module: Module) -> Iterator[Concern]:
    if unset := validation.unset_in_session(module):
        finding = f"a session, and so Serving, gives {counted(len(unset), 'variable')} no value"
        advice = "--freeze cures it" if validation.freezing_cures(module, unset) else "graphxform check names them"
        yield Concern("unset variables", finding, advice, _names(unset))


def _variables(module: Module, weights: list[Weight], remedies: Remedies) -> Iterator[Concern]:
    if not (names := [weight.name for weight in weights if weight.kind == "variable"]):
        return
    finding, initializer = counted(len(names), "variable"), remedies.initializer
    updated = remedies.updated_variables()
    if all((node := module.graph.get(name)) and node.op == "_Arg" for name in names):
        yield Concern("variables", finding, "they are _Arg nodes: use --to graphdef on the original model", names)
    elif initializer and not module.exports.is_meta_graph:
        yield Concern("variables", f"{finding} that freezing had to keep", f"run {initializer.name} first", names)
    elif not (initializer or (len(updated) == len(names) and not module.exports.is_meta_graph)):
        yield Concern("variables", finding, f"{remedies.freezing} freezes them", names)
    else:
        yield Concern("variables", finding, "they hold state, so they cannot be frozen", names)
    if updated:
        options = remedies.for_inference or ("" if initializer else f"{remedies.outputs} ")
        advice = f"{options}-p 'expose-state deploy' makes them inputs and outputs"
        advice = advice if remedies.can_expose_state() else "only a runtime with variables can run that"
        yield Concern("state", f"each call updates {counted(len(updated), 'variable')}", advice, updated)


def _tables(module: Module) -> Iterator[Concern]:
    if names := _names(outermost(module, table_initializers(module))):
        advice = "a loader runs that" if source_of(module).saved_model else "run that first; passes keep it"
        yield Concern("tables", f"tables are initialized by {first_few(names, 40)}", advice, names)


def _optimizer(module: Module, updates: list[Node], remedies: Remedies) -> Iterator[Concern]:
    if updates:
        passes = "prune" if all(node.graph is module.graph for node in updates) else "deploy"
        advice = (
            f"{remedies.freezing} drops them" if module.exports.is_meta_graph else f"-p {passes} {remedies.outputs}"
        )
        yield Concern("optimizer", counted(len(updates), "optimizer update"), advice, _names(updates))


def _flags(flags: dict[Node, str], remedies: Remedies) -> Iterator[Concern]:
    if flags:
        doubt = "" if any(map(training.is_certain, flags)) else "possible "
        finding = f"{doubt}training flag{'s' * (len(flags) > 1)}: {first_few(_names(flags), 50)}"
        yield Concern("training flags", finding, _pinning(flags, remedies), _names(flags))


def _pinning(flags: dict[Node, str], remedies: Remedies) -> str:
    """The options that pin the flags, or one that may be a flag, and drop the branches that this leaves untaken."""
    chosen = ([node for node in flags if training.is_certain(node)] or list(flags)[:1])[:_MAX_PINS]
    pipeline = " ".join([*(f"pin-input(name={spelt(node)}, value={flags[node]})" for node in chosen), "deploy"])
    return f"{remedies.for_inference}-p '{pipeline}'"


def _training_mode(
    module: Module, nodes: list[Node], types: Types, flags: dict[Node, str], remedies: Remedies
) -> Iterator[Concern]:
    norms, masks = training.batch_norms(nodes, types.shape), training.dropouts(nodes)
    needed, certain = needed_by(module, remedies.ends) if norms or masks else (set(), set())
    if norms := [node for node in norms if node in needed]:
        finding = f"{counted(len(norms), 'batch norm')} in training mode"
        if not certain.isdisjoint(norms):
            advice = _EXPORT_AGAIN
        else:
            advice = "pinning the flag drops them" if flags else "they run only if their branch is taken"
        yield Concern("training mode", finding, advice, _names(norms))
    if masks := [node for node in masks if node in certain]:
        yield Concern(
            "dropout", f"dropout is always on at {first_few(_names(masks), 50)}", _EXPORT_AGAIN, _names(masks)
        )


def _layout(nodes: list[Node], types: Types) -> Iterator[Concern]:
    formats = {node: attr.value for node in nodes if (attr := node.attrs.raw.get("data_format"))}
    found = [
        n for n, name in formats.items() if name in ("NCHW", "NCDHW") and not training.is_layer_norm(n, types.shape)
    ]
    if found:
        finding = f"{counted(len(found), 'node')} in {_commonest(formats[n] for n in found)}, which a CPU may refuse"
        yield Concern("layout", finding, "-p 'convert-layout(to=NHWC)'", _names(found))


def _devices(nodes: list[Node]) -> Iterator[Concern]:
    if placed := [node for node in nodes if node.device]:
        finding = f"{counted(len(placed), 'node')} placed on {_commonest(node.device for node in placed)}"
        yield Concern("device pins", finding, "-p remove-device", _names(placed))


def _islands(module: Module) -> Iterator[Concern]:
    if count := sum(map(is_island, module.functions.values())):
        yield Concern("islands", f"{counted(count, 'island')}, with names hidden inside", "-p unwrap-islands", [])


def _commonest(items: Iterable[str]) -> str:
    return first_few([item for item, _ in Counter(items).most_common()], 60)


def _names(nodes: Iterable[Node]) -> list[str]:
    return [label(node) for node in nodes]
