"""remove-control-dependencies: only data orders the nodes."""

from graphxform import Context, Module, Pass, register_pass
from graphxform.rewriting.editor import Editor


@register_pass
class RemoveControlDependencies(Pass, lossy=True):
    """Delete control inputs, so that nodes no longer wait for assertions, updates and the like.

        before   y = Identity(x, ^check)        after   y = Identity(x)

    The nodes that were waited for stay until `prune` removes them. A control input from within a TensorFlow 1 loop or
    branch stays, and a function still runs its control results.
    """

    def run(self, module: Module, context: Context) -> None:
        editor = Editor(context)
        for node in module.nodes():
            controls = node.control_inputs
            loose = [control for control in controls if not editor.analyses.is_confined(control)]
            editor.stop_waiting(node, loose)
            context.changed("control inputs removed", len(loose))
            if len(loose) < len(controls):
                context.skipped(node, "it waits for a node of a loop or a branch")
