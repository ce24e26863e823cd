"""The rewrites that Grappler gets wrong, and that a pipeline must not lay bare."""

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from graphxform.rewriting.grappler_hazards import HAZARDS, find_pairs
from tests.oracle.support import (
    assert_equal,
    assert_same_behaviour,
    building,
    convert,
    graph_of,
    normal,
    placeholder,
    run,
    v1,
)

ONES = np.ones((1, 2), np.float32)
BIAS = np.float32([0.3, 0.4])


def hidden(x):
    """An op that `deploy` removes, and Grappler does not."""
    return tf.debugging.check_numerics(x, "")


def grouped(x):
    return tf.nn.conv2d(x, normal(1, 1, 2, 2), 1, "SAME")


def norm(x):
    return v1.nn.fused_batch_norm(x, BIAS, BIAS, BIAS, BIAS, is_training=False)[0]


def filled_like(x, value):
    """A tensor that Grappler folds, and that is no Const."""
    return tf.fill(tf.raw_ops.Shape(input=tf.ensure_shape(x, [1, 2])), value)


def varying_bias(x):
    return BIAS * tf.reduce_sum(x)


# A function of the op that keeps the pair apart, and its input.
CASES = {
    "groups and a bias": (lambda x, gap: tf.nn.bias_add(gap(grouped(x)), varying_bias(x)), normal(1, 1, 1, 4)),
    "groups and a norm": (lambda x, gap: tf.sqrt(tf.abs(norm(gap(grouped(x))))), normal(1, 1, 1, 4)),
    "groups in one dimension": (
        lambda x, gap: tf.nn.bias_add(gap(tf.squeeze(grouped(x), [1])), BIAS),
        normal(1, 1, 3, 4),
    ),
    "empty product": (lambda x, gap: tf.nn.bias_add(gap(tf.matmul(x, normal(0, 2))), BIAS), normal(3, 0)),
    "epsilon": (lambda x, gap: tf.math.log(gap(1 - x) + 1e-10), ONES),
    "epsilon after a difference": (lambda x, gap: 1e10 * (gap(x - tf.abs(x)) + 1e-10), ONES),
    "cancelling pair": (lambda x, gap: gap(x + 1e9) - 1e9, ONES),
    "step after a sum": (lambda x, gap: tf.floor(gap(x + 0.3) + 0.6), np.float32([[32.1, 33.1]])),
    "step after a product": (lambda x, gap: tf.floor(gap(x * 0.1) * 0.7), np.float32([[414.2857, 728.5714]])),
    "overflow": (lambda x, gap: gap(x * 1e25) * 1e25, 1e-30 * ONES),
    "overflow of halves": (
        lambda x, gap: tf.cast(gap(tf.cast(tf.ensure_shape(x, [1, 2]), "float16") * 2000) * 2000, "float32"),
        1e-3 * ONES,
    ),
    "cancelling pair with a fill": (
        lambda x, gap: gap(tf.maximum(x, 0) - 1e9) + filled_like(x, 1e9) + x,
        ONES,
    ),
    "large scale": (
        lambda x, gap: gap(tf.nn.conv2d(x, np.full((1, 1, 1, 1), 1e25, "f"), 1, "SAME")) * 1e25,
        np.full((1, 1, 1, 1), 1e-30, "f"),
    ),
}


def doubling_branch(add, port=1):
    with building() as graph:
        x = placeholder("x", shape=[None, 2])
        sides = tf.raw_ops.Switch(data=x, pred=tf.equal(tf.reduce_sum(x) > 0, bool(port)))
        total = add(hidden(sides[port]), sides[port])
        tf.identity(tf.raw_ops.Merge(inputs=[sides[1 - port], total])[0], "y")
    return graph


def scaled_before_a_loop():
    with building() as graph:
        x = placeholder("x", shape=[None, 2])
        with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_min(x) > 0, data=[x])]):
            factor = tf.constant(0.5)
        scaled = tf.raw_ops.Mul(x=x, y=factor) * tf.floor(1 + tf.random.uniform(tf.shape(x)))  # dropout that keeps all
        step = lambda i, total: (i + 1, total + tf.reduce_sum(dense_convolution(scaled)))  # noqa: E731
        tf.identity(tf.while_loop(lambda i, _: i < 2, step, [0, 0.0])[1], "y")
    return graph


def dense_convolution(x):
    return tf.nn.conv2d(tf.reshape(x, [1, -1, 1, 2]), normal(1, 1, 2, 2), 1, "SAME")


def watched_variable():
    """The handle of a variable, of which the node `is_set` tells whether it has a value."""
    handle = tf.raw_ops.VarHandleOp(dtype="float32", shape=[], shared_name="v")
    tf.raw_ops.VarIsInitializedOp(resource=handle, name="is_set")
    return handle


def after_setting(handle, value=1.0):
    """A scope whose ops wait for a variable to be set."""
    return tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=handle, value=value)])


def runs_the_update(graph, feeds=()):
    """Whether fetching `y` under Grappler sets the watched variable."""
    return run(graph, [("y:0", {"x:0": ONES, **dict(feeds)}), ("is_set:0", {})], grappler=True)[1]


def update_behind_a_dead_branch(functional, around=lambda body: body()):
    """`y` is `x`. Only the branch that is not taken waits for the variable to be set."""
    with building(functional=functional) as graph:
        x = placeholder("x", shape=[None, 2])
        with after_setting(watched_variable(), tf.reduce_sum(x)):
            later = tf.tanh(x)
        flag = v1.placeholder_with_default(True, [])

        def choose():
            always = tf.logical_or(flag, hidden(tf.constant(1.0)) > 0)
            return tf.cond(always, lambda: x * 1, lambda: tf.sin(later))

        tf.identity(around(choose), "y")
    return graph


def update_before(ops):
    """`y` is `x` after `ops`, which change nothing. An Identity in front of them waits for the variable to be set."""
    with building() as graph:
        x = placeholder("x", shape=[None, 2])
        with after_setting(watched_variable()):
            later = hidden(x)
        tf.raw_ops.DeepCopy(x=ops(later), name="y")
    return graph


def negated_twice():
    return graph_of(lambda x: tf.negative(tf.transpose(hidden(-x), [1, 0]), "fetched"), [1, 2])


def transposed_twice(x):
    return tf.transpose(tf.transpose(x, [1, 0]), [1, 0])


def barriers(graph_def):
    return sum("_grappler_do_not_remove" in node.attrs for node in gx.load(graph_def).nodes())


def without_barriers(graph_def):
    module = gx.load(graph_def)
    for node in [node for node in module.nodes() if "_grappler_do_not_remove" in node.attrs]:
        node.outputs[0].replace_uses(node.inputs[0])
        node.graph.remove(node)
    return gx.to_graph_def(module)


def is_right_under_grappler(graph, x, wanted):
    try:
        return np.allclose(run(graph, [("y:0", {"x:0": x})], grappler=True)[0], wanted, rtol=1e-5, atol=0)
    except tf.errors.OpError:
        return False


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("pipeline", ["deploy", "remove-identities", "deploy wrap-islands"])
def test_a_pair_that_a_pipeline_brings_together_gets_a_barrier(name, pipeline):
    formula, x = CASES[name]
    graph = graph_of(lambda x: tf.raw_ops.DeepCopy(x=formula(x, hidden)), [None, *x.shape[1:]])
    [wanted] = run(graph, [("y:0", {"x:0": x})])
    after = convert(graph, pipeline, outputs="y")
    assert barriers(after) == 1
    assert is_right_under_grappler(after, x, wanted)
    assert not is_right_under_grappler(without_barriers(after), x, wanted)
    assert barriers(convert(after, pipeline, outputs="y")) == 1


def test_every_hazard_has_a_case():
    graphs = [graph_of(lambda x, formula=formula: formula(x, hidden), x.shape) for formula, x in CASES.values()]
    graphs += [doubling_branch(tf.add), update_before(transposed_twice), negated_twice()]
    converted = [convert(graph, "remove-identities", outputs="y") for graph in graphs]
    found = set()
    for after in (*converted, convert(scaled_before_a_loop(), "deploy", outputs="y")):
        analyses = gx.Context(module := gx.load(without_barriers(after))).analyses
        pairs = find_pairs(module, analyses)
        found |= {pair.hazard for pair in pairs if pair.hazard.is_wrong(pair.producer, pair.use.node, analyses)}
    assert found == set(HAZARDS)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("pipeline", ["standard", "prune", "obfuscate-names", "remove-identities"])
def test_a_pair_that_the_model_came_with_stays_unless_a_constant_is_extreme(name, pipeline):
    formula, x = CASES[name]
    after = convert(graph_of(lambda x: formula(x, tf.identity), x.shape), pipeline, outputs="y")
    assert barriers(after) == (pipeline == "remove-identities" and not name.startswith(("groups", "empty", "step")))


def test_a_factor_stays_out_of_the_weights_in_a_loop():
    graph = scaled_before_a_loop()
    [wanted] = run(graph, [("y:0", {"x:0": ONES})])
    after = convert(graph, "deploy", outputs="y")
    assert is_right_under_grappler(after, ONES, wanted)
    assert not is_right_under_grappler(without_barriers(after), ONES, wanted)


@pytest.mark.parametrize("functional", [False, True])
def test_an_update_behind_a_dead_branch_still_runs(functional):
    graph = update_behind_a_dead_branch(functional)
    after = convert(graph, "deploy", outputs="y,is_set")
    assert runs_the_update(graph) and runs_the_update(after)
    assert not runs_the_update(without_barriers(after))


def test_folding_keeps_a_dead_branch_if_only_a_lowered_conditional_also_reads_the_update():
    with building(functional=True) as graph:
        x = placeholder("x", shape=[None, 2])
        with after_setting(watched_variable()):
            later = tf.tanh(x)
        live = tf.cond(tf.reduce_sum(x) > 0, lambda: (x * 2, later * 2), lambda: (-x, -later))[0]
        always = tf.constant(True)
        branches = [tf.raw_ops.Switch(data=data, pred=always)[port] for port, data in enumerate([later, live])]
        tf.identity(tf.raw_ops.Merge(inputs=branches)[0] * (tf.constant(1.0) + 1), "y")
    steps = [("y:0", {"x:0": ONES}), ("is_set:0", {})]
    assert assert_same_behaviour(graph, convert(graph, "fold-constants", outputs="y,is_set"), steps)[1]


@pytest.mark.parametrize("pipeline", ["deploy", "remove-identities raise-control-flow"])
def test_so_does_an_update_in_a_branch_of_an_earlier_conditional(pipeline):
    with building() as graph:
        x, handle = placeholder("x", shape=[None, 2]), watched_variable()

        def update():
            with after_setting(handle):
                return tf.tanh(x)

        later = tf.cond(tf.reduce_sum(x) > 0, update, lambda: -x)
        always = tf.logical_or(v1.placeholder_with_default(True, []), hidden(tf.constant(1.0)) > 0)
        tf.identity(tf.cond(always, lambda: x * 1, lambda: tf.sin(later)), "y")
    after = convert(graph, pipeline, outputs="y,is_set")
    assert runs_the_update(graph) and runs_the_update(after)
    assert not runs_the_update(without_barriers(after))


@pytest.mark.parametrize(
    "ops",
    [
        transposed_twice,
        lambda x: tf.raw_ops.Cast(x=x, DstT="float32"),
        lambda x: tf.bitcast(x, "float32"),
        lambda x: tf.broadcast_to(x, tf.shape(x)),
        lambda x: tf.reshape(x, tf.shape(x)),
    ],
    ids=["Transpose", "Cast", "Bitcast", "BroadcastTo", "Reshape"],
)
def test_an_update_before_ops_that_grappler_drops_still_runs(ops):
    graph = update_before(ops)
    after = convert(graph, "remove-identities", outputs="y,is_set")
    assert runs_the_update(graph) and runs_the_update(after)
    assert barriers(after) == barriers(convert(after, "remove-identities", outputs="y,is_set")) == 1


def test_a_fetched_negation_keeps_the_one_before_it():
    after, steps = convert(negated_twice(), "remove-identities", outputs="fetched"), [("fetched:0", {"x:0": ONES})]
    assert_equal(run(after, steps, grappler=True), [ONES.T])
    assert_equal(run(without_barriers(after), steps, grappler=True), [-ONES.T])


def test_an_update_before_a_loop_without_iterations_still_runs():
    with building() as graph:
        x = placeholder("x", shape=[1, 2])
        with after_setting(watched_variable()):
            later = tf.tanh(x)
        trips = tf.cast(hidden(tf.constant(0.0)), "int32")
        tf.identity(tf.while_loop(lambda i, _: i < trips, lambda i, a: (i + 1, a + later), (0, x))[1], "y")
    after = convert(graph, "remove-identities fold-constants", outputs="y,is_set")
    assert runs_the_update(graph) and runs_the_update(after)
    assert not runs_the_update(without_barriers(after))


def test_a_predicate_in_a_loop_that_an_update_leads_to_gets_a_barrier():
    def in_loop(body):
        trips = placeholder("n", tf.int32, [])
        start = (0, v1.get_default_graph().get_tensor_by_name("x:0"))
        return tf.while_loop(lambda i, _: i < trips, lambda i, _: (i + 1, body()), start)[1]

    graph = update_behind_a_dead_branch(True, in_loop)
    after = convert(graph, "remove-identities", outputs="y,is_set")
    assert barriers(after) == 1
    assert runs_the_update(after, {"n:0": 2})


def test_a_call_that_runs_only_for_a_loose_effect_gets_no_barrier():
    with building(functional=True) as graph:
        x = placeholder("x", shape=[1, 2])
        handle = watched_variable()

        def assign(a):
            with after_setting(handle):
                return a + hidden(a)

        body = v1.wrap_function(
            lambda a: tf.cond(tf.reduce_sum(a) > 0, lambda: assign(a), lambda: a), [tf.TensorSpec([1, 2])]
        )
        with tf.control_dependencies([body(x).op]):
            tf.tanh(x, name="y")
    after = convert(graph, "remove-identities", outputs="y,is_set")
    assert not barriers(after)
    assert runs_the_update(graph) and runs_the_update(after)


def test_a_pair_is_found_across_a_tie():
    formula, x = next(case for name, case in CASES.items() if name.startswith("empty"))
    graph = graph_of(lambda x: tf.raw_ops.DeepCopy(x=formula(x, hidden)), [None, *x.shape[1:]])
    after = convert(graph, "remove-identities infer-shapes tie-dynamic-shapes", outputs="y")
    assert barriers(after) == 1
    assert is_right_under_grappler(after, x, run(graph, [("y:0", {"x:0": x})])[0])


def test_an_epsilon_that_a_twin_shielded():
    with building() as graph:
        x = placeholder("x", shape=[1, 2])
        tf.add(tf.math.log((1 - x) + 1e-10), tf.tanh(1 - x, "fed"), "y")
    after = convert(graph, "prune", inputs="fed", outputs="y")
    [result] = assert_same_behaviour(graph, after, [("y:0", {"x:0": ONES, "fed:0": ONES})], grappler=True)
    assert np.isfinite(result).all()


def test_a_pair_is_found_across_a_call():
    graph = graph_of(lambda x: tf.math.log(hidden(tf.function(lambda x: 1 - x)(x)) + 1e-10), [1, 2], functional=True)
    after = convert(graph, "remove-identities", outputs="y")
    assert after.library.function and barriers(after) == 1
    assert is_right_under_grappler(after, ONES, np.log(1e-10))


@pytest.mark.parametrize(("channels", "count"), [(2, 0), (4, 1), (None, 1)])
def test_a_folded_convolution_gets_a_barrier_only_if_it_may_have_groups(channels, count):
    graph = graph_of(lambda x: tf.tanh(grouped(x) * BIAS + BIAS), [1, 1, 1, channels])
    after, steps = convert(graph, "fold-batch-norms"), [("y:0", {"x:0": normal(1, 1, 1, channels or 4)})]
    assert barriers(after) == count and "Mul" not in {node.op for node in after.node}
    assert_equal(run(after, steps, grappler=True), run(graph, steps), exact=False)


def test_ordinary_arithmetic_gets_no_barrier():
    assert not barriers(convert(graph_of(lambda x: hidden(hidden(x + 0.5) - 3) * 2, [2]), "deploy"))


def test_a_fed_tensor_whose_reader_becomes_a_wait():
    with building(functional=True) as graph:
        fed, x = tf.sin(placeholder("z", shape=[2]), "fed"), placeholder("x", shape=[2])
        counted = tf.raw_ops.AssignVariableOp(resource=tf.raw_ops.VarHandleOp(dtype="float32", shape=[2]), value=x)
        with tf.control_dependencies([counted]):
            late = tf.identity(x)
        first = tf.function(lambda a, b: tf.tanh(a) + b)(fed, late)
        tf.identity(tf.function(lambda _, b: tf.tanh(b))(first, x), "y")
    after = convert(graph, "inline-calls", inputs="fed", outputs="y")
    steps = [("y:0", {"x:0": BIAS, "fed:0": BIAS})]
    assert_equal(run(after, steps, grappler=True), run(graph, steps))
    with pytest.raises(tf.errors.InvalidArgumentError, match="must feed"):
        run(without_barriers(after), steps, grappler=True)


@pytest.mark.parametrize(
    ("add", "factor"),
    [(tf.add, 2), (lambda a, b: tf.raw_ops.Add(x=a, y=b), 2), (lambda a, b: tf.add_n([b, a, b]), 3)],
)
@pytest.mark.parametrize("pipeline", ["deploy", "remove-identities"])
def test_a_sum_of_one_output_of_a_switch(add, factor, pipeline):
    graph = doubling_branch(add)
    assert is_right_under_grappler(graph, ONES, factor)
    after = convert(graph, pipeline, outputs="y")
    assert is_right_under_grappler(after, ONES, factor)
    assert not is_right_under_grappler(without_barriers(after), ONES, factor)
    assert barriers(convert(after, pipeline, outputs="y")) == 1


def test_a_sum_that_grappler_gets_right_in_a_branch_gets_no_barrier():
    assert not barriers(convert(doubling_branch(tf.add, port=0), "deploy", outputs="y"))
    assert not barriers(convert(doubling_branch(lambda a, b: a + tf.tanh(b)), "deploy", outputs="y"))


def test_a_sum_of_arguments_that_only_a_call_kept_apart():
    @tf.function
    def doubled(a, b):
        return tf.cond(tf.reduce_sum(a) < 0, lambda: -a, lambda: tf.tanh(a + b))

    with building(functional=True) as graph:
        x = placeholder("x", shape=[None, 2])
        tf.identity(doubled(x, tf.identity(x)), "y")
    after = convert(graph, "deploy", outputs="y")
    assert barriers(after) == 1
    assert is_right_under_grappler(after, ONES, np.tanh(2))


def test_a_sum_of_arguments_that_become_one_tensor():
    with building(functional=True) as graph:
        x = placeholder("x", shape=[None, 2])
        same = hidden(x)
        tf.identity(tf.cond(tf.reduce_sum(x) > 0, lambda: tf.add_n([x, same, x]), lambda: x), "y")
    after = convert(graph, "remove-identities", outputs="y")
    assert barriers(after) == 1
    assert is_right_under_grappler(after, ONES, 3)


@pytest.mark.parametrize("pipeline", ["inline-calls", "deploy"])
def test_an_effect_that_is_awaited_both_through_a_feed_and_around_it(pipeline):
    with building(functional=True) as graph:
        x = placeholder("x", shape=[2])
        handle = tf.raw_ops.VarHandleOp(dtype="float32", shape=[2], shared_name="v")
        tf.raw_ops.AssignVariableOp(resource=handle, value=tf.zeros([2]), name="init")
        tf.raw_ops.ReadVariableOp(resource=handle, dtype="float32", name="state")

        @tf.function
        def counted(x):
            tf.raw_ops.AssignAddVariableOp(resource=handle, value=tf.ones([2]))
            return x

        first = counted(x)
        tf.multiply(tf.sin(first, "fed"), first, "y")
    after = convert(graph, pipeline, inputs="x,fed", outputs="y,init,state")
    for graph_def in (graph, after, convert(after, pipeline, inputs="x,fed", outputs="y,init,state")):
        steps = [("init", {}), ("y:0", {"x:0": BIAS, "fed:0": BIAS}), ("state:0", {})]
        assert run(graph_def, steps, grappler=True)[-1].tolist() == [1, 1]
