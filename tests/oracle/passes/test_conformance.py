"""Every pass changes its examples in every setting, and keeps their results, effects, needed feeds and devices.

A pass joins in `tests/examples/`. For one that is not built in, call `check` with a `PassExample` of it.
"""

import re
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from graphxform.ir.names import is_legal_name
from graphxform.pipeline import registry
from tests.oracle.settings import SETTINGS
from tests.oracle.support import assert_equal, session, v1
from tests.pass_examples import PASS_EXAMPLES
from tests.pass_examples.parts import PLAIN, Instead, PassExample, without
from tests.support import const, op

in_every_setting = pytest.mark.parametrize("setting", SETTINGS)


class Outcome(NamedTuple):
    results: list
    effects: np.ndarray  # for each step, how often each effect happened
    devices: list  # those that computed `out`


def observe(graph, scene, *, grappler):
    results, effects, metadata = [], [], v1.RunMetadata()
    options = v1.RunOptions(output_partition_graphs=bool(scene.device))
    with session(graph, grappler=grappler) as running:
        for fetches, feeds in scene.steps:
            running.run("reset")
            results.append(running.run(fetches, feeds, options, metadata))
            effects.append([int(digit, 16) for digit in reversed(f"{running.run('total:0'):015x}")])
    placed = [n.device for part in metadata.partition_graphs for n in part.node if n.name == "out"]
    return Outcome(results, np.array(effects), [device[device.index("/device:") :] for device in placed])


def reference(example):
    """The example as TensorFlow can run it."""
    stand_ins = {n.name: n for n in example.means}
    parts = example.nodes, example.outer
    nodes, outer = ([stand_ins.get(n.name, n) for n in part if is_legal_name(n.name)] for part in parts)
    return replace(example, nodes=nodes, outer=outer)


def assert_conforms(actual, expected, *, example, instead, device):
    if instead is Instead.LOSES_EFFECTS:
        assert (actual.effects <= expected.effects).all(), "an effect was gained"
    else:
        assert actual.effects.tolist() == expected.effects.tolist(), "the effects differ"
    assert_equal(actual.results, expected.results, exact=False, tolerance=example.tolerance)
    if device:
        assert actual.devices == ["/device:CPU:0" if instead is Instead.MOVES else device], "`out` moved"


def check(example, setting):
    scene = SETTINGS[setting](example)
    instead, _ = example.exceptions.get(setting) or example.exceptions.get("*") or (None, "")
    if instead is Instead.REFUSES:
        with pytest.raises(gx.Error):
            example.apply(scene.graph, **scene.names)
        return
    module, report = example.apply(scene.graph, **scene.names)
    before, after = SETTINGS[setting](reference(example)).graph, gx.to_graph_def(module)
    if instead is Instead.REPORTS:
        assert after == scene.graph
        assert re.search(r"'y[@']", str(report))
    elif instead is Instead.STAYS:
        assert not example.done(module)
    elif not scene.may_decline:
        assert report.changed and example.done(module), f"the example was not changed:\n{report}"

    if instead is Instead.NEEDS_THE_FEED:
        with pytest.raises((tf.errors.InvalidArgumentError, TypeError), match="feed"):
            observe(after, scene, grappler=False)
        scene = replace(scene, steps=[step for step in scene.steps if "x:0" in step[1]])

    compare = partial(assert_conforms, example=example, instead=instead, device=scene.device)
    meant = observe(before, scene, grappler=False)
    compare(observe(after, scene, grappler=False), meant)
    # Grappler has faults of its own, which a pass need not cure: it drops the control inputs of a batch norm, and
    # runs the producers of a fed node whose shape it folds. So the graph may also do just what the original does.
    try:
        optimized = observe(after, scene, grappler=True)
    except tf.errors.InvalidArgumentError as error:
        if not ("must feed" in error.message and needs_more_under_grappler(before, scene)):
            raise
        return
    try:
        compare(optimized, meant)
    except AssertionError:
        compare(optimized, observe(before, scene, grappler=True))


def needs_more_under_grappler(graph, scene):
    try:
        observe(graph, scene, grappler=True)
    except tf.errors.InvalidArgumentError as error:
        return "must feed" in error.message
    return False


@in_every_setting
@pytest.mark.parametrize("example", PASS_EXAMPLES, ids=str)
def test_a_pass_changes_its_example_and_keeps_its_behaviour(example, setting):
    check(example, setting)


def test_every_built_in_pass_has_an_example():
    of_signatures = {"remove-signatures", "rename-signature"}  # an example is a bare graph, which has none
    assert set(registry.BUILT_IN) - {example.name for example in PASS_EXAMPLES} <= of_signatures


def test_only_lossy_passes_have_a_tolerance_or_lose_effects():
    for example in PASS_EXAMPLES:
        if example.tolerance or any(kind is Instead.LOSES_EFFECTS for kind, _ in example.exceptions.values()):
            step = registry.find_pass(example.name) if isinstance(example.step, str) else example.step
            assert step.info.lossy, example.name


class SineToCosine(gx.Pass):
    """Stands for a user's pass. It is wrong, unless the example means a cosine."""

    def run(self, module, context):
        for sine in [n for n in module.nodes() if n.op == "Sin"]:
            sine.op = "Cos"
            context.changed("ops replaced")


@in_every_setting
def test_a_users_pass_joins_as_an_instance(setting):
    check(PassExample(SineToCosine(), PLAIN, without("Sin"), means=[op("y", "Cos", "h")]), setting)


@in_every_setting
def test_every_setting_shows_a_wrong_result(setting):
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(PassExample(SineToCosine(), PLAIN, without("Sin")), setting)


class Careless(gx.Pass):
    """Makes the Snapshot of a constant an Identity, and one mistake."""

    fault: str

    def run(self, module, context):
        y = next(n for n in module.nodes() if n.op == "Snapshot")
        y.op, constant = "Identity", y.inputs[0].node
        context.changed("ops replaced")
        if self.fault == "waits for x":
            constant.add_control_input(y.graph["x"])
        elif self.fault == "waits for nothing":
            for control in constant.control_inputs:
                constant.remove_control_input(control)
        else:
            y.device = ""
            y.attrs.pop("_class", None)
            y.graph["out"].attrs["_class"] = ["loc:@y"]


@pytest.mark.parametrize(
    ("setting", "fault", "symptom"),
    [
        ("fed", "waits for x", "the effects differ|must feed"),
        ("loop", "waits for nothing", "frame"),
        ("branch", "waits for nothing", "the effects differ"),
        ("control", "waits for nothing", "the effects differ"),
        ("awaited", "waits for nothing", "the effects differ"),
        ("device", "is not placed", "`out` moved"),
        ("colocation", "is not placed", "`out` moved"),
    ],
)
def test_a_setting_shows_the_fault_that_it_is_there_for(setting, fault, symptom):
    example = PassExample(Careless(fault=fault), [const("k", 0.5), op("y", "Snapshot", "k")], without("Snapshot"))
    with pytest.raises((AssertionError, tf.errors.OpError, gx.PassError), match=symptom):
        check(example, setting)
