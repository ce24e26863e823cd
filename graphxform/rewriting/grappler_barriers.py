"""Keeping Grappler, TensorFlow's graph optimizer, from the rewrites that it gets wrong.

Each of them joins a node with its reader. A pass that removes what lay between the two, or that gives a layer a
BiasAdd, can make a right model wrong under Grappler. So when a pipeline ends, each such pair that it has brought
together gets a barrier: an Identity that Grappler must keep. Most pairs that the model came with stay as they are.

Grappler also looks through an inner tensor that is fed, or turns a reader into a wait for it, which runs its producers.
So such a tensor gets a barrier if the pipeline has changed what lies downstream of it. And it drops a control edge
that another path implies, even one that a feed cuts. So an edge that leads from an effect around a feed gets one too.

A session runs a variable's update even if only the branch that is not taken needs it. Grappler drops it with the branch
if it can work out the predicate, which a pipeline makes easier. So such a predicate gets a barrier.

Grappler drops a cast to the same dtype with its control inputs. It drops a reshape to the same shape too, once it has
seen that the shape implies them. So those move to a barrier in front of it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphxform.analysis.analyses import Analyses
from graphxform.analysis.reach import direct_callee, downstream, upstream, with_callees
from graphxform.dialect.control_flow import (
    KEPT_BY_GRAPPLER,
    V1_CONTROL_FLOW,
)
from graphxform.dialect.dtypes import INDEX_DTYPES
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.ir.closure import closure
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Use, Value
from graphxform.pipeline.base import Pass
from graphxform.pipeline.context import Context
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.grappler_hazards import find_pairs, keys_of
from graphxform.rewriting.grappler_updates import Updates

_GUARDED = "a node that computes nothing was added, so that TensorFlow's optimizer does not change the result at"


class GrapplerBarriers(Pass):
    """The last step of every pipeline. Make it before the first, so that it knows the pairs that were there."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    if TYPE_CHECKING:  # or they would be options
        _known: dict[object, int]
        _after_feeds: set[Node]
        _around_feeds: set[Node]
        _state: object

    def __init__(self, context: Context) -> None:
        known: dict[object, int] = {}
        for pair in find_pairs(context.module, context.analyses):
            if not pair.hazard.even_if_old:
                known.update(dict.fromkeys(keys_of(pair), pair.obstacles))
        after = downstream(_inner_feeds(context))
        vars(self).update(_known=known, _after_feeds=after, _around_feeds=upstream(after), _state=context._state())

    def run(self, module: Module, context: Context) -> None:
        if context._state() == self._state:  # no pass has edited anything
            return
        exposed = dict.fromkeys(self._exposed_pairs(module, context.analyses))
        fed = _inner_feeds(context)
        for cut in dict.fromkeys([(), tuple(fed)]):
            exposed |= dict.fromkeys(Updates(module, context.analyses, cut).predicates())
        waiting = dict.fromkeys(_idle_casts_that_wait(module, context.analyses))
        waiting |= dict.fromkeys(_reshapes_that_wait_twice(module, context.analyses))
        exposed |= waiting
        if exposed and (unread := _run_only_for_loose_effects(module, context)):
            exposed = {use: None for use in exposed if use.node.graph not in unread}
        if not (exposed or fed):
            return
        editor = Editor(context)
        for use in exposed:
            barrier = _add_barrier(use.node, use.value, [use], editor)
            if use in waiting:
                editor.wait_for(barrier, awaited := use.node.control_inputs)
                editor.stop_waiting(use.node, awaited)
        after = downstream(fed)
        if upstream(after) != self._around_feeds:
            for node in fed:
                _keep_ways_around(node, editor)
        if after == self._after_feeds:
            return
        for value in (value for node in fed for value in node.outputs if value.dtype and not value.dtype.is_ref):
            if uses := [use for use in value.uses if KEPT_BY_GRAPPLER not in use.node.attrs]:
                _add_barrier(value.node, value, uses, editor)

    def _exposed_pairs(self, module: Module, analyses: Analyses) -> list[Use]:
        exposed = []
        for pair in find_pairs(module, analyses):
            if any(key in self._known and self._known[key] <= pair.obstacles for key in keys_of(pair)):
                continue
            producer, reader = pair.producer, pair.use.node
            if analyses.faulty.isdisjoint((producer, reader)) and pair.hazard.is_wrong(producer, reader, analyses):
                exposed.append(pair.use)
        return exposed


def _idle_casts_that_wait(module: Module, analyses: Analyses) -> list[Use]:
    """The operands of the casts that change nothing, and have control inputs."""
    casts = (node for graph in module.graphs() for node in graph.with_ops({"Cast", "Bitcast"}) if node.control_inputs)
    return [Use(n, 0) for n in casts if n not in analyses.faulty and n.inputs[0].dtype == n.outputs[0].dtype]


def _reshapes_that_wait_twice(module: Module, analyses: Analyses) -> list[Use]:
    """The operands of the reshapes and broadcasts that wait for an effect, which their shape waits for too."""

    def sources(node: Node) -> list[Node]:
        return [value.node for value in node.inputs if value.dtype in INDEX_DTYPES]

    uses = []
    for node in (node for graph in module.graphs() for node in graph.with_ops({"Reshape", "BroadcastTo"})):
        if node.control_inputs and node not in analyses.faulty:
            parts = [part for part in closure([node.inputs[1].node], sources) if part.op != "Const"]
            shared = {control for part in parts for control in part.control_inputs}.intersection(node.control_inputs)
            if any(map(analyses.follows_effects, shared)):
                uses.append(Use(node, 0))
    return uses


def _run_only_for_loose_effects(module: Module, context: Context) -> set[Graph]:
    """The bodies behind calls whose results nothing reads, and that have no control results.

    Grappler leaves such a function whole, since it has nothing to keep. Given a barrier, it would drop the effects.
    """

    def is_unread(site: Node) -> bool:
        return bool(direct_callee(site)) and not (context.is_preserved(site) or any(v.uses for v in site.outputs))

    sites, functions = context.analyses.calls.sites, module.functions
    unread = (name for name in functions if not functions[name].control_results and any(map(is_unread, sites(name))))
    return {functions[name].graph for name in with_callees(module, unread) if name in functions}


def _inner_feeds(context: Context) -> list[Node]:
    """The inputs that are computed if they are not fed."""
    named = context.required_in(context.module.graph)
    return [node for node in named if context.is_input(node) and node.op not in PLACEHOLDERS and node.producers]


def _keep_ways_around(fed: Node, editor: Editor) -> None:
    """Guard each edge by which a node downstream of a feed also reaches an effect behind that feed.

    Data edges count, since Grappler may turn them into control edges. Each edge gets a barrier of its own, which no
    other path can imply.
    """
    analyses = editor.analyses
    after = downstream([fed])
    around = downstream(filter(analyses.effects.is_observable, upstream([fed]) - after)) - after

    def is_exposed(node: Node) -> bool:
        is_barrier = KEPT_BY_GRAPPLER in node.attrs and len({*node.consumers, *node.control_users}) == 1
        return node in around and not is_barrier

    for reader in [node for node in fed.graph if node in after and node is not fed and node not in analyses.faulty]:
        inputs = () if reader.op in V1_CONTROL_FLOW else reader.inputs  # a loop has to keep its form
        for slot, value in enumerate(inputs):
            if is_exposed(value.node) and value.dtype and not value.dtype.is_ref:
                _add_barrier(value.node, value, [Use(reader, slot)], editor)
        if awaited := [node for node in reader.control_inputs if is_exposed(node)]:
            # Grappler bypasses a NoOp, even one that it must keep.
            barrier = editor.constant(reader, False, name="barrier", after=awaited).node
            barrier.attrs[KEPT_BY_GRAPPLER] = True
            editor.stop_waiting(reader, awaited)
            editor.wait_for(reader, [barrier])
            editor.context.changed("barriers added")
            editor.context.note(_GUARDED, reader)


def _add_barrier(beside: Node, value: Value, uses: list[Use], editor: Editor) -> Node:
    context = editor.context
    barrier = editor.add(beside, "Identity", [value], name="barrier", attrs={KEPT_BY_GRAPPLER: True})
    editor.reroute(uses, barrier.outputs[0])
    context.changed("barriers added")
    context.note(_GUARDED, beside)
    return barrier
