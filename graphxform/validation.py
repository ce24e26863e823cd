"""The faults that only a whole model shows, and that keep it from being written."""

from graphxform.analysis.resources import state_of
from graphxform.analysis.variables import unset_variables
from graphxform.errors import SaveError, listing
from graphxform.formats import serving
from graphxform.formats.meta_graph import read_meta_graph
from graphxform.formats.objects import ObjectGraph
from graphxform.formats.source import source_of
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.pipeline.runner import describe_faults

ANYWAY = "allow_invalid=True, or --allow-invalid, writes it anyway"


def check_shapes(module: Module) -> None:
    """Raise if an input has been given a shape that the graph cannot take."""
    if not module._has_new_input_shapes:
        return
    from graphxform.passes.shapes.contradictions import find_contradictions  # which needs numpy

    has_objects = bool(serving.meta_graph_of(module).object_graph_def.nodes)  # whose loader imports every function
    if found := find_contradictions(serving.bare_copy(module), every_branch=has_objects):
        raise SaveError(f"the new input shapes contradict the graph: {describe_faults(found)}; {ANYWAY}")
    module._has_new_input_shapes = False


def check_variables(module: Module) -> None:
    """Raise if edits have left a variable that a SavedModel's signatures read without its value."""
    model = source_of(module).saved_model
    if model is None or not (unset := unset_in_session(module)):
        return
    span = next(model.spans[index] for index, opened in model.opened.items() if opened is module)
    inherited = set(map(_identity, _unset(read_meta_graph(model.data, span, only_called=True))))
    if lost := [node.name for node in unset if _identity(node) not in inherited]:
        raise SaveError(f"the signatures read {listing(lost)}, which nothing restores or initializes now; {ANYWAY}")


def unset_in_session(module: Module) -> list[Node]:
    """The variables that a SavedModel's signatures read, and that loading it into a session gives no value."""
    return _unset(module) if source_of(module).saved_model else []


def freezing_cures(module: Module, unset: list[Node]) -> bool:
    """Whether the object graph ties all of some variables to the checkpoint."""
    from graphxform.freezing.restoring import find_restoring

    own = serving.restore_op(module)
    return own in module.graph and all(map(find_restoring(module, own, None, ObjectGraph(module)).covers, unset))


def explain_unset(module: Module, unset: list[Node]) -> str:
    """What some unset variables mean for a model's users. Their names should follow."""
    problem = "a session, and so TensorFlow Serving, cannot run this model"
    if freezing_cures(module, unset):
        return f"{problem}, and `convert --freeze` cures that; only `tf.saved_model.load` restores these variables"
    return f"{problem}; its loader neither restores nor initializes these variables"


def _unset(module: Module) -> list[Node]:
    sides = serving.signatures(module).values()
    fed, fetched = ([name for side in sides for name, _ in side[index].values()] for index in (0, 1))
    setup = [serving.restore_op(module), *serving.init_ops(module), *serving.local_initializers(module).values()]
    return unset_variables(module, fetched, fed, setup)


def _identity(variable: Node) -> object:
    """What a variable is known by in every copy of its model, even if its node is renamed."""
    state = state_of(variable)
    return state if isinstance(state, tuple) else (variable.attrs.get("container") or "", variable.name)
