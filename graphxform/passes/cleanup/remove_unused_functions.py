"""remove-unused-functions: drop the part of the library that nothing can call."""

from graphxform import Context, Graph, Module, Pass, register_pass
from graphxform.ir.closure import closure

_INTERFACE = "api_implements"


@register_pass
class RemoveUnusedFunctions(Pass):
    """Remove the functions that the main graph does not reach.

    Registered gradients stay, as do the functions that a SavedModel's objects name, and a used function's gradient
    and `api_implements` alternatives. A file that holds only a library is left alone.
    """

    def run(self, module: Module, context: Context) -> None:
        functions, (gradients, registered) = module.functions, module.gradients()
        if not functions:
            return
        if not len(module.graph):
            context.skipped(module.graph, "it is empty, so the library is all that there is")
            return
        calls = {name: f.attrs.raw[_INTERFACE].value for name, f in functions.items() if _INTERFACE in f.attrs}
        implementations: dict[object, list[str]] = {}
        for name, interface in calls.items():
            implementations.setdefault(interface, []).append(name)

        def kept_by(name: str) -> list[str]:
            kept = _callees(functions[name].graph) if name in functions else []
            kept += implementations.pop(calls.get(name), [])
            return [*kept, gradients[name]] if name in gradients else kept

        roots = [*_callees(module.graph), *module.exports.functions, *(gradients.keys() - functions.keys())]
        used = closure([*roots, *registered.values()], kept_by)
        if unused := [function for name, function in functions.items() if name and name not in used]:
            module.remove_functions(*unused)
            context.changed("functions removed", len(unused))


def _callees(graph: Graph) -> list[str]:
    return [name for node in graph for name in node.callees]
