import numpy as np
import pytest

import graphxform as gx
from graphxform.analysis.shapes import Shapes


@pytest.mark.parametrize(("second", "read"), [((2, 3), (2, 3)), ((5, 3), (None, 3)), ((3,), None)])
def test_a_read_of_an_array_has_the_shape_that_all_writes_share(second, read):
    module = gx.Module()
    graph = module.graph
    handle, flow = graph.add("TensorArrayV3", [graph.constant(2)], attrs={"dtype": "float32"}).outputs
    flows = [
        graph.add("TensorArrayWriteV3", [handle, graph.constant(index), graph.constant(np.ones(shape, "f")), flow])
        for index, shape in enumerate([(2, 3), second])
    ]
    # It waits for the first write alone, but may see the second.
    item = graph.add("TensorArrayReadV3", [handle, graph.constant(0), flows[0]], attrs={"dtype": "float32"})
    assert Shapes(module, trust_hints=False)[item.outputs[0]].type.anonymous().shape == read
