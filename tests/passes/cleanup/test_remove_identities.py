from tests.support import applied, const, graph_def, op, placeholder, show


def test_a_control_edge_goes_with_the_check_that_it_waited_for():
    check = op("check", "CheckNumerics", "x", message="m")
    source = graph_def(placeholder("x"), check, op("h", "Tanh", "check"), const("y", 1.0, inputs=["^h"]))
    module, _ = applied(source, "remove-identities", outputs="y")
    assert "y = Const()" in show(module.graph)
