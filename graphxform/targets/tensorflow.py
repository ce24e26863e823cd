"""The targets `tensorflow-cpu` and `tensorflow-1.15`, which run a graph or a SavedModel as it is."""

from graphxform.ir.module import Module
from graphxform.ir.names import is_local_cpu
from graphxform.ir.node import Node
from graphxform.targets.commands import ConverterArgs
from graphxform.targets.conditions import refuse, ungrouped
from graphxform.targets.legality import Legality
from graphxform.targets.target import EVERY_OP, Target


def _run(args: ConverterArgs) -> list[str]:
    """TensorFlow needs no converter."""
    return ["graphxform", "run", args.file(), "--outputs", ",".join(args.outputs)]


def _is_placed_elsewhere(node: Node, _: Legality) -> bool:
    """Whether a node asks for a device that a plain process may not have."""
    return not is_local_cpu(node.device)


def _needs_a_session(module: Module) -> str | None:
    """Such objects stand for the tensors that a custom gradient captures."""
    if not module.exports.open_functions:
        return None
    return "tf.saved_model.load_v2 of TensorFlow 1.15 cannot read this model's custom gradients; load it into a session"


_ON_THE_CPU = ([EVERY_OP], refuse("{target} may not have the node's device", _is_placed_elsewhere, "device"))

CPU = Target(
    name="tensorflow-cpu", loads_saved_models=True, command=_run, conditions=[_ON_THE_CPU, (["Conv3D"], ungrouped)]
)
VERSION_1_15 = Target(
    name="tensorflow-1.15",
    aliases=("tensorflow1.15", "tf-1.15", "tf1.15"),
    remark=_needs_a_session,
    loads_saved_models=True,
    command=_run,
    conditions=[_ON_THE_CPU, (["Conv2D", "Conv3D"], ungrouped)],
)
