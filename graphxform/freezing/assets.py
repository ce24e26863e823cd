"""The files that a bare graph fills its tables from, which become assets when it is packed."""

from graphxform import DType, Module, Node
from graphxform.dialect.state import FILE_TABLE_FILLERS
from graphxform.freezing.restoring import origin


def constant_paths(module: Module) -> dict[Node, str]:
    """The constants of the main graph that name the file of a table, also of one that a function fills."""
    paths = [node.inputs[1] for node in module.nodes() if node.op in FILE_TABLE_FILLERS and len(node.inputs) == 2]
    callers, seen = module.callers() if paths else {}, set(paths)
    found: dict[Node, str] = {}
    for value in paths:  # which grows
        node = origin(value).node
        if (function := node.graph.function) and node in function.arguments:
            calls = (call for call in callers.get(function.name, ()) if len(call.inputs) == len(function.arguments))
            passed = [call.inputs[function.arguments.index(node)] for call in calls]
            paths += [value for value in passed if value not in seen]
            seen.update(passed)
        elif not function and node.op == "Const":
            tensor = node.attrs.raw["value"].value
            if tensor.dtype == DType.string and tensor.shape == ():
                found[node] = tensor.numpy().item().decode(errors="surrogateescape")
    return found


def make_feedable(constant: Node) -> str:
    """Put an input of the same name, which no pass folds, in place of a constant. Return its tensor."""
    graph = constant.graph
    default = graph.constant(constant.attrs.raw["value"].value, name=graph.unique_name(f"{constant.name}/default"))
    fed = graph.add("PlaceholderWithDefault", [default], name=graph.unique_name(constant.name), attrs={"shape": ()})
    graph.replace(constant, fed)
    return fed.outputs[0].name
