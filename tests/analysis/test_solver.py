import graphxform as gx
from graphxform.analysis.frames import DeadNodes
from graphxform.analysis.reach import CallGraph
from graphxform.analysis.solver import Solver


def test_a_fact_goes_round_a_cycle_until_it_is_fixed():
    module = gx.Module()
    graph = module.graph
    start = graph.constant(0, name="start")
    merge = graph.add("Merge", [start, start], name="merge")
    merge.set_input(1, graph.add("NextIteration", [merge.outputs[0]], name="next"))
    depth, visits = {}, []

    def transfer(node):
        visits.append(node.name)
        new = min(4, 1 + max((depth.get(value.node, 0) for value in node.inputs), default=0))
        if depth.get(node) != new:
            depth[node] = new
            solver.schedule(node.consumers)

    solver = Solver(list(graph), CallGraph(module), transfer)
    solver.solve_all()
    assert visits == ["start", "merge", "next", "merge", "next", "merge"]
    assert list(depth.values()) == [1, 4, 4]


def test_the_results_of_a_function_wake_its_caller_once():
    module = gx.Module()
    pair = module.add_function("pair")
    x = pair.add_argument("x", "float32")
    for name in "ab":
        pair.add_result(name, x)
    call = module.graph.add("PartitionedCall", [module.graph.constant(1.0)], attrs={"f": pair})
    visits = []
    solver = Solver([call, *pair.results], CallGraph(module), visits.append)
    solver.schedule(pair.results)
    solver.solve()
    assert visits == [call]


def test_the_branch_that_is_not_taken_is_dead_up_to_its_merge():
    graph = gx.Module().graph
    switch = graph.add("Switch", [graph.constant(1.0), graph.constant(True)])
    no, yes = (graph.add("Neg", [value]) for value in switch.outputs)
    waiting = graph.add("NoOp", control_inputs=[no])
    both_dead = graph.add("Merge", [no, no])
    graph.add("Merge", [no, yes])
    assert DeadNodes(graph.execution_order(), {switch: 1}).nodes == {no, waiting, both_dead}
