"""For every pass, a few nodes that it really changes. They are built from the protos, without TensorFlow.

An example reads `x`, a float32 tensor of shape `X_SHAPE`, and ends in `y`, a float32 tensor that broadcasts to it.
The conformance suite puts each into several settings, and the idempotence property into random graphs. A pass
joins both with one entry in the list of its subject:

    PassExample("lower-erfc", [op("y", "Erfc", "x")], without("Erfc"))
"""

from tests.pass_examples.annotating import ATTRIBUTES, ISLANDS, QUANTIZED, SHAPES
from tests.pass_examples.control_flow import CONTROL_FLOW, LOOPS, TENSOR_ARRAYS
from tests.pass_examples.editing import EDITING, LOWERING, OLD_RECIPES, REPAIR, STATE
from tests.pass_examples.simplifying import CLEANUP, FOLDING

PASS_EXAMPLES = [
    *ATTRIBUTES, *ISLANDS, *SHAPES, *QUANTIZED, *CLEANUP, *FOLDING, *CONTROL_FLOW, *TENSOR_ARRAYS, *LOOPS,
    *LOWERING, *OLD_RECIPES, *REPAIR, *EDITING, *STATE,
]  # fmt: skip
