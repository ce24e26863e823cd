import graphxform as gx
from graphxform.analysis.frames import FrameAnalysis
from graphxform.pipeline.preserved_names import default_outputs
from tests.support import BOOL, TESTDATA, load, op, placeholder

INPUTS = [placeholder("x"), placeholder("p", BOOL), placeholder("q", BOOL)]


def dead(*nodes):
    graph = load(*INPUTS, *nodes).graph
    flow = FrameAnalysis(graph)
    return [node.name for node in graph if flow.may_be_dead(node)]


def test_a_merge_of_both_branches_is_live_however_the_predicate_arrives():
    switches = [op("id", "Identity", "p", T=BOOL), op("s", "Switch", "x", "p"), op("t", "Switch", "x", "id")]
    assert dead(*switches, op("a", "Relu", "s:1"), op("m", "Merge", "a", "t:0", N=2)) == ["a"]


def test_a_merge_of_different_predicates_may_be_dead():
    switches = [op("s", "Switch", "x", "p"), op("t", "Switch", "x", "q")]
    assert dead(*switches, op("m", "Merge", "s:1", "t:0", N=2), op("y", "Relu", "m")) == ["m", "y"]


def test_nested_branches_merge_at_once():
    switches = [op("s", "Switch", "x", "p"), op("t", "Switch", "s:1", "q")]
    assert dead(*switches, op("m", "Merge", "s:0", "t:0", "t:1", N=3)) == ["t"]


def test_deadness_follows_control_edges_but_not_from_the_switch_itself():
    branch = [op("s", "Switch", "x", "p"), op("pivot", "Identity", "s:1")]
    assert dead(*branch, op("a", "Relu", "x", "^pivot"), op("b", "Relu", "x", "^s")) == ["pivot", "a"]


def test_a_loop_ends_at_its_exit_and_only_its_result_is_an_output():
    graph = gx.load(TESTDATA / "dataflow.pbtxt").graph
    flow = FrameAnalysis(graph)
    assert [node.name for node in graph if not flow.is_confined(node)] == ["x", "while/Exit", "y/input", "y"]
    assert default_outputs(graph) == ["y"]
