"""A plugin for the manual's examples: `graphxform convert IN OUT --plugin docs/plugin.py -p relu-to-maximum`."""

import graphxform as gx


@gx.rule("Relu")
def relu_to_maximum(node, rw):
    """Write each Relu as a Maximum with zero."""
    return rw.op("Maximum", node.inputs[0], 0)
