"""`gx.draw`: choosing what a picture shows."""

from pathlib import Path
from typing import Any

from graphxform.analysis.reach import upstream
from graphxform.api import StrPath, as_module, bulk_work
from graphxform.errors import Error, counted
from graphxform.formats.output import delivery_of
from graphxform.formats.serving import read_signature
from graphxform.gate.delivery import Delivery
from graphxform.inspection.drawing.clutter import without_clutter, without_dead_code
from graphxform.inspection.drawing.dot import to_dot
from graphxform.inspection.drawing.focus import find_focus, neighbourhood
from graphxform.inspection.drawing.graphviz import check_target, write_picture
from graphxform.inspection.drawing.items import Item, copy_graphs, users_of
from graphxform.inspection.drawing.picture import Picture
from graphxform.inspection.drawing.weights import READS, fold_weights
from graphxform.inspection.inference import Types
from graphxform.inspection.opening import Tags
from graphxform.ir.boundary import Result
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.pipeline.preserved_names import resolve_key

_MAX_INFERRED = 30_000  # nodes; inference takes seconds beyond this


def draw(
    model: Any,
    path: StrPath | None = None,
    *,
    tags: Tags = None,
    function: str | None = None,
    around: str | None = None,
    depth: int = 2,
    boxes: int = 50,
    everything: bool = False,
) -> str:
    """A picture of a model, as DOT text. `model` is a module, which is not changed, or anything that `load` takes.

    With `path`, also write it: as text to `.dot` or `.gv`, or through Graphviz to `.svg` or `.png`.
    `function` draws one function. `around` draws what lies within `depth` edges of a node or a name scope.
    Scopes and functions are opened for as long as the picture has at most `boxes` boxes.
    `everything` keeps savers, optimizers and the like, and what the outputs do not need.
    """
    if depth < 0 or boxes < 1:
        raise Error("depth must not be negative, and boxes must be at least 1")
    module = as_module(model, tags)
    if path is not None:
        check_target(Path(path))
    with bulk_work():
        graph = None if function is None else module.functions[function].graph
        if around is None:
            items, caption = _overview(module, graph, boxes, everything)
        else:
            items, caption = _close_up(module, graph, around, depth)
        types = Types(module, infer=sum(map(len, module.graphs())) <= _MAX_INFERRED)
        dot = to_dot(Picture(items, boxes, types), caption if items else ["The graph is empty."])
    if path is not None:
        write_picture(dot, Path(path), delivery_of(module, Delivery()))
    return dot


def _overview(module: Module, graph: Graph | None, boxes: int, everything: bool) -> tuple[list[Item], list[str]]:
    """The items of a whole graph, and a caption that owns up to what is left out."""
    caption = [f"Function {graph.function.name}"] if graph and graph.function else []
    outputs = set() if graph else _declared_outputs(module)
    needed = upstream(outputs) if outputs and not everything else None
    items = copy_graphs([graph] if graph else _top_graphs(module), only=needed, outputs=outputs)
    if needed:
        copied, items = len(items), without_dead_code(items)
        if unneeded := copied - len(items) + sum(node not in needed for node in module.graph):
            caption.append(f"Left out: {counted(unneeded, 'node')} that the outputs do not need")
    if not everything:
        items, left_out = without_clutter(items)
        caption += ["Left out: " + counted(count, f"{kind} node") for kind, count in sorted(left_out.items())]
    if not outputs:
        _guess_outputs(items)
    return fold_weights(items, boxes), caption


def _close_up(module: Module, graph: Graph | None, around: str, depth: int) -> tuple[list[Item], list[str]]:
    focus = find_focus(module, around if graph else resolve_key(module, around), graph)
    items = copy_graphs([graph or module.graph], focus=set(focus))
    if not any(item.is_focus for item in items):  # no call that was opened leads there
        items = copy_graphs([focus[0].graph], focus=set(focus))
    centre = [item for item in items if item.is_focus]
    if len(focus) > 1 and any(item.sources and item.node.op not in READS for item in centre):
        for item in centre:
            item.is_focus = False  # so that a layer's own weights fold as any others do
    items = fold_weights(items, len(items))
    return neighbourhood(items, centre, depth), [f"Around {around}, to a depth of {depth}"]


def _declared_outputs(module: Module) -> set[Node]:
    """The module's own outputs; or those of the default signature, which others tend to repeat; or of them all."""
    if module.outputs:
        return {module.graph[name] for name in module.outputs}
    places = module.exports.outputs.items()
    served = [
        name for name, place in places if place.startswith("signature ") and not place.startswith("signature '__")
    ]
    if served and (default := read_signature(module, None, required=False)[1]):
        served = [name for name, _ in default.values()]
    return {node for name in served if (node := module.graph.get(name))}


def _top_graphs(module: Module) -> list[Graph]:
    """The main graph or, in a bare library, the functions that no other calls."""
    if len(module.graph) or not module.functions:
        return [module.graph]
    callers = module.callers()
    return [
        module.graph,
        *([f.graph for f in module.functions.values() if f.name not in callers] or module.graphs()[1:]),
    ]


def _guess_outputs(items: list[Item]) -> None:
    for item, readers in users_of(items, control=False).items():
        node = item.node
        if not readers and item.links and not (item.body and item.body.call):
            item.is_output = isinstance(node, Result) or node.op == "_Retval" or bool(node.outputs and not node.is_used)
