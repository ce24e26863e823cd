import networkx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphxform as gx
from tests.support import F32, I32, RESOURCE, const, load, node, op, placeholder, shape


@pytest.fixture
def graph():
    nodes = [placeholder("x", sizes=[None, 2]), const("c", 1.0), op("y", "AddN", "c", "x", "c", "^x", N=3)]
    return load(*nodes).graph


def test_edges_show_kind_port_slot_and_type(graph):
    x, y = graph["x"], graph["y"]
    assert dict(graph.nx[x][y]) == {
        1: {"kind": "data", "port": 0, "slot": 1, "type": gx.TensorType(F32, (None, 2))},
        "control": {"kind": "control"},
    }
    assert networkx.ancestors(graph.nx, y) == {x, graph["c"]}


def test_an_edge_shows_the_type_that_the_value_has_now(graph):
    graph.value("x").type = gx.TensorType(F32, (5, 2))
    assert graph.nx.edges[graph["x"], graph["y"], 1]["type"].shape == (5, 2)


def test_edits_show_whether_made_before_or_after_the_first_use(graph):
    def check(y, *producers):
        edges = {(producer, y) for producer in producers}
        for view in (graph.nx, graph.nx.copy()):
            assert set(view.nodes) == set(graph)
            assert set(view.edges()) == {(a, b) for b in view.pred for a in view.pred[b]} == edges
            for adjacency in (view.adj, view.succ):
                assert {(a, b) for a in adjacency for b in adjacency[a]} == edges
            assert networkx.ancestors(view, y) == set(producers)

    before = graph.constant(2.0, name="before")
    graph.replace(graph["c"], before)
    check(graph["y"], graph["x"], before)
    after = graph.constant(3.0, name="after")
    graph.replace(before, after)
    check(graph["y"], graph["x"], after)


def test_inputs_come_by_slot_and_uses_name_their_slots(graph):
    assert [value.name for value in graph["y"].inputs] == ["c:0", "x:0", "c:0"]
    assert graph.value("c").uses == [(graph["y"], 0), (graph["y"], 2)]
    assert graph.value("c").only_use is None
    assert graph.value("x").only_use == (graph["y"], 1)


def test_the_store_is_read_only_but_its_copies_are_not(graph):
    with pytest.raises(networkx.NetworkXError):
        graph.nx.add_edge(graph["x"], "stranger")
    with pytest.raises(TypeError):
        graph.nx.edges[graph["x"], graph["y"], 1]["slot"] = 0
    for copy in (graph.nx.copy(), graph.nx.to_undirected(), networkx.DiGraph(graph.nx)):
        copy.remove_node(graph["c"])
        assert len(copy) == 2
    assert len(graph.nx) == 3


@pytest.mark.parametrize(
    ("source", "producer", "expected"),
    [
        (const("n", 1, 2, dtype=I32), 0, gx.TensorType(I32, (2,))),
        (placeholder("n", sizes=[]), 22, gx.TensorType(F32, ())),
        (placeholder("n", sizes=[]), 21, gx.TensorType(F32)),
        (node("n", "VariableV2", dtype=F32, shape=shape([3])), 0, gx.TensorType(F32.ref, (3,))),
        (
            node("n", "VarHandleOp", dtype=F32, shape=shape([3])),
            0,
            gx.TensorType(RESOURCE, (), [gx.TensorType(F32, (3,))]),
        ),
    ],
)
def test_sources_state_their_types(source, producer, expected):
    assert load(source, producer=producer).graph.value("n").type == expected


def test_an_unknown_op_has_the_opaque_outputs_that_are_read():
    graph = load(node("m", "Mystery"), op("y", "Relu", "m:2")).graph
    assert [value.dtype for value in graph["m"].outputs] == [gx.DType.opaque] * 3
    assert graph.value("y").dtype == F32


def test_topological_order_ignores_only_the_back_edges_of_loops():
    loop = [op("next", "NextIteration", "merge"), op("merge", "Merge", "x", "next", N=2), placeholder("x")]
    assert [n.name for n in load(*loop).graph.topological_order()] == ["x", "merge", "next"]
    with pytest.raises(gx.EditError, match="cycle"):
        load(op("a", "Relu", "b"), op("b", "Relu", "a")).graph.topological_order()


def test_a_long_chain_in_reverse_needs_no_recursion():
    chain = [op(f"n{i + 1}", "Relu", f"n{i}") for i in reversed(range(3000))]
    module = load(*chain, placeholder("n0"))
    assert module.graph.topological_order()[-1].name == "n3000"
    assert gx.transform(module).passes[-1].changes["nodes moved"] == 3000


def test_find_by_op_name_and_pattern():
    nodes = [op("a/add", "AddV2", "x", "x"), op("a/relu", "Relu", "a/add"), op("b/relu", "Relu", "x")]
    graph = load(placeholder("x"), *nodes).graph

    def names(*pattern, **options):
        return [found.name for found in graph.find(*pattern, **options)]

    assert names("Relu") == ["a/relu", "b/relu"]
    assert names(name="a/*") == ["a/add", "a/relu"]
    assert names("Add|AddV2") == ["a/add"]
    assert names(("Relu", ("AddV2", "Placeholder", "*"))) == ["a/relu"]


def test_names_work_with_a_port_and_misspelt_ones_suggest_the_nearest(graph):
    assert graph["x:0"] is graph["x"]
    with pytest.raises(KeyError, match="no node 'yy'; did you mean 'y'"):
        graph["yy"]
    with pytest.raises(gx.NotFoundError, match="no output 1"):
        graph.value("x:1")


def test_the_networkx_graph_shows_edits_from_before_and_after_its_first_use():
    graph = load(placeholder("x")).graph
    early = graph.add("Neg", [graph["x"]])
    view = graph.nx
    late = graph.add("Neg", [early])
    assert view is graph.nx and list(view.edges()) == [(graph["x"], early), (early, late)]
    assert networkx.ancestors(view, late) == {graph["x"], early} and view.in_degree(late) == 1


def test_what_is_remembered_of_inputs_and_order_follows_every_edit():
    graph = load(placeholder("x"), op("a", "Neg", "x"), op("b", "Neg", "x")).graph
    x, a, b = graph.topological_order()
    a.set_input(0, b)
    assert a.inputs == b.outputs and graph.topological_order() == [x, b, a]
    graph.remove(a)
    assert graph.topological_order() == [x, b]
    for query in ("inputs", "control_inputs", "producers", "consumers", "control_users", "is_used"):
        with pytest.raises(gx.EditError, match="was removed"):
            getattr(a, query)
    with pytest.raises(gx.EditError, match="was removed"):
        _ = a.outputs[0].uses


def test_nodes_that_were_read_alike_share_nothing_that_can_change():
    graph = load(placeholder("x"), op("a", "LeakyRelu", "x", alpha=0.5), op("b", "LeakyRelu", "x", alpha=0.5)).graph
    graph["a"].attrs["alpha"] = 0.25
    graph["a"].attrs["T"] = "int32"
    assert (graph["b"].attrs["alpha"], graph["b"].outputs[0].dtype) == (0.5, gx.DType.float32)
    assert {fault.node.name for fault in gx.verify(graph.module)} == {"a"}


EDITS = st.tuples(
    st.sampled_from("add remove input wait unwait op sort".split()), st.integers(0, 99), st.integers(0, 99)
)


def edit(graph, kind, one, other):
    """One edit that closes no cycle, since an edge only ever leads from an older name to a newer one."""
    nodes = sorted(graph, key=lambda node: int(node.name[1:]))
    early, late = sorted((one % len(nodes), other % len(nodes)))
    producer, node = nodes[early], nodes[late]
    if kind == "add":
        graph.add("AddV2", [producer, node], name=f"n{int(nodes[-1].name[1:]) + 1}")
    elif kind == "sort":
        graph.sort()
    elif kind == "remove" and late and not node.is_used:
        graph.remove(node)
    elif kind == "op" and late:
        node.op = ("Mul", "Sub", "AddV2")[one % 3]
    elif kind == "input" and early < late:
        node.set_input(one % 2, producer)
    elif kind == "wait" and early < late:
        node.add_control_input(producer)
    elif kind == "unwait" and node.control_inputs:
        node.remove_control_input(node.control_inputs[0])


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.lists(EDITS, max_size=4), max_size=10))
def test_all_that_is_remembered_agrees_with_the_edges(rounds):
    graph = load(op("n2", "Sub", "n1", "n0", "^n0"), op("n1", "Mul", "n0", "n0"), placeholder("n0")).graph
    for edits in rounds:
        for each in edits:
            edit(graph, *each)
        order = graph.topological_order()
        assert set(order) == set(graph) and all(order.index(a) < order.index(b) for a, b in graph.nx.edges())
        assert graph.with_ops({"Mul", "AddV2"}) == graph.find("Mul|AddV2")
        assert graph.by_op().keys() == {node.op for node in graph}
        for reader in graph:
            edges = [(key, producer) for producer, _, key in graph.nx.in_edges(reader, keys=True)]
            assert dict(enumerate(value.node for value in reader.inputs)) == {k: p for k, p in edges if k != "control"}
            assert set(reader.control_inputs) == {producer for key, producer in edges if key == "control"}
