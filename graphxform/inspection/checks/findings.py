"""Findings of checks, and their severity."""

from typing import NamedTuple

from graphxform.analysis.reach import direct_callee, with_callees
from graphxform.inspection.checks.report import Problem, Stage
from graphxform.ir.boundary import Boundary
from graphxform.ir.closure import closure
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.pipeline.context import label

REPAIR = "repair"


class Finding(NamedTuple):
    """A problem as it would be in the main graph. `remedy` is a pipeline that is worth trying on it."""

    node: Node | None
    rule: str
    message: str
    fails: Stage | None = "load"
    remedy: str | None = None


class Judge:
    """Turns findings into problems. A fault in a function counts only once TensorFlow looks at the body."""

    def __init__(self, module: Module) -> None:
        functions = module.functions

        def called_directly(graph: Graph) -> list[str]:
            return [function.name for node in graph if (function := direct_callee(node))]

        callees = (name for node in module.graph for name in node.callees)
        self._called = with_callees(module, [*callees, *module.exports.functions])
        # The importer infers shapes through plain calls, but not through If or While. `tf.saved_model.load`
        # imports every function of a model that has an object graph.
        self._imported = closure(called_directly(module.graph), lambda name: called_directly(functions[name].graph))
        if module._meta_graph and module._meta_graph.rest.object_graph_def.nodes:
            self._imported.update(functions)

    def problem(self, finding: Finding) -> Problem:
        """The problem, with its remedy as a fix that is yet to be tried."""
        node, rule, message, fails, remedy = finding
        if node is None:
            return Problem(rule, message, fails, fix=remedy)
        function = node.graph.function
        if function and fails and function.name not in self._imported:
            fails = "run" if function.name in self._called else None
            if not fails:
                message += ", but nothing calls this function"
        return Problem(rule, message, fails, label(node), None if isinstance(node, Boundary) else node.op, remedy)
