"""wrap-islands on random graphs of feeds, effects, control edges, conditionals and loops."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.oracle.random_graphs import NODES, PICK, RandomGraph, least_feeds
from tests.oracle.support import check_islands


@settings(max_examples=40, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(NODES, st.lists(PICK, min_size=1, max_size=4), st.lists(PICK, max_size=2), st.booleans())
def test_no_output_gains_a_feed_or_an_effect(nodes, fetched, cut, name_outputs):
    built = RandomGraph(nodes)
    outputs = [built.pick(index) for index in fetched]
    cuts = [value.name for value in map(built.pick, cut) if built.graph.is_feedable(value)]
    steps = [("init", {})]
    for tensors, fed in [*[([output], fed) for output in outputs for fed in ([], cuts)], (outputs, cuts)]:
        steps += [([tensor.name for tensor in tensors], least_feeds(tensors, fed)), (built.reads, {})]
    names = [tensor.op.name for tensor in outputs] + [name.removesuffix(":0") for name in built.reads] + ["init"]
    check_islands(built.graph, steps, inputs=cuts, **{"outputs" if name_outputs else "keep": names})
