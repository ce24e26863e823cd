"""The shapes that TensorFlow would find impossible."""

from graphxform import Context, Module, Node
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.control_flow import CALL_FORMS, IF
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.ir.closure import closure
from graphxform.passes.shapes.signature_shapes import call_instead
from graphxform.rewriting.hints import absorb_hints

_MAX_COPIED_NODES = 200_000  # nested calls multiply; beyond this, callers share a function


def find_contradictions(module: Module, *, every_branch: bool) -> list[str]:
    """Describe each node that cannot take the shapes of its inputs. This edits the module, so pass a bare copy.

    A branch that a constant condition rules out counts only with `every_branch`.
    """
    absorb_hints(module, Context(module))
    originals = _unshare_functions(module)
    shapes = Shapes(module, trust_hints=True, fed=module.graph.with_ops(PLACEHOLDERS))

    def called(node: Node) -> list[Node]:
        names = node.callees
        if names and CALL_FORMS.get(node.op) is IF and not every_branch:
            names = _possible_branches(node, shapes)
        return [inner for name in names if name in module.functions for inner in module.functions[name].graph]

    def describe(node: Node) -> str:
        function = node.graph.function
        where = f" in function {originals.get(function.name, function.name)!r}" if function else ""
        return f"node {node.name!r} ({node.op}){where}: {shapes.contradictions[node]}"

    if not shapes.contradictions:
        return []
    running = closure(module.graph, called)
    return list(dict.fromkeys(describe(node) for node in shapes.contradictions if node in running))


def _unshare_functions(module: Module) -> dict[str, str]:
    """Give each caller functions of its own, since TensorFlow infers each call apart. Return each copy's original."""
    originals: dict[str, str] = {}
    sites, budget = module.callers(), _MAX_COPIED_NODES
    pending = [(node, frozenset[str](), False) for node in module.graph if node.callees]
    for node, callers, is_copied in pending:  # which grows
        copies = {}
        for name in dict.fromkeys(node.callees):
            if name not in module.functions or name in callers or budget < 0:
                continue
            function, is_shared = module.functions[name], is_copied or len(sites[name]) > 1
            if is_shared:
                function = module.copy_function(function)
                copies[name], originals[function.name] = function.name, name
                budget -= len(function.graph)
            pending += [(inner, callers | {name}, is_shared) for inner in function.graph if inner.callees]
        if copies:
            call_instead(node, copies)
    return originals


def _possible_branches(node: Node, shapes: Shapes) -> list[str]:
    condition = shapes[node.inputs[0]]
    if not condition.is_constant or condition.type.shape != ():
        return node.callees
    return [node.attrs["then_branch" if condition.array() else "else_branch"].name]
