"""From a seed to a program and its feeds."""

import re
from dataclasses import dataclass
from random import Random

import numpy as np
import tensorflow as tf

from benchmarks.corpus.structure import all_nodes
from benchmarks.programs import arithmetic, control, edges, effects
from benchmarks.programs.scope import LEVELS, TABLE_ROWS, WIDTH, Draft, Scope, v1
from graphxform.running.values import Style, draw

STATEMENTS = {
    arithmetic.elementwise: 2,
    arithmetic.forwarded: 2,
    arithmetic.duplicated: 1,
    arithmetic.reshaped: 3,
    arithmetic.chain: 2,
    arithmetic.layer: 2,
    arithmetic.accumulated: 1,
    edges.looked_up: 1,
    edges.large: 1,
    effects.waiting: 2,
    effects.counted: 4,
    effects.stateful: 2,
    effects.asserted: 1,
    control.conditional: 6,
    control.case: 2,
    control.loop: 3,
    control.growing_loop: 1,
    control.tensor_array: 1,
    control.tensor_list: 1,
    control.call: 5,
}
EXTREME_STATEMENTS = {arithmetic.extreme: 6, edges.rescaled: 4, edges.decided: 2, edges.guarded: 2, edges.kept_apart: 3}
# For each set of feeds, the rows of the inputs and the style of their elements.
FEED_SETS = (
    (1, Style.SIGNED),
    (2, Style.SIGNED),
    (5, Style.THRESHOLDS),
    (3, Style.PADDED),
    (1, Style.ZEROS),
    (7, Style.TIES),
)
INIT = "init"


@dataclass(frozen=True)
class Program:
    graph_def: v1.GraphDef
    fetches: list[str]  # each is run on its own
    state: list[str]  # the values of the variables, which the node `INIT` resets
    feeds: list[dict[str, np.ndarray]]
    inputs: list[str]  # as passes are told them
    outputs: list[str] | None
    cut: str | None  # an inner tensor among the inputs


def generate(seed: int) -> Program:
    random = Random(f"program {seed}")
    rows = random.choice([None, None, 3])
    with tf.Graph().as_default() as graph:
        scope = _main_scope(graph, random, rows)
        draft, placeholders = scope.draft, list(scope.values)
        for _ in range(random.randint(3, 6)):
            scope.add_statement()
        computed = list({value.name: value for value in scope.values[len(placeholders) :]}.values())
        names_outputs = scope.chance(0.85)
        fetches = _fetches(scope, computed, names_outputs)
        tf.group(draft.initializers, name=INIT)
    fed = {x.name: x for x in [*placeholders, *draft.inputs.values()]}
    inputs = [name for name in fed if name != "training:0"] if scope.chance(0.5) else []
    if scope.chance(0.3):
        del fed["training:0"]
    inner = [x for x in computed if x.name not in fetches and x.name not in fed]
    cut = random.choice(inner).name if inner and scope.chance(0.3) else None
    if cut:
        fed[cut] = graph.get_tensor_by_name(cut)
        inputs.append(cut)
    feeds = [{name: _feed(scope, x, rows or size, style) for name, x in fed.items()} for size, style in FEED_SETS]
    state = [read.name for read in draft.reads]
    outputs = [*fetches, *state, INIT] if names_outputs else None
    graph_def = _canonical(graph.as_graph_def())
    if draft.is_extreme:
        _keep_grappler_out_of_calls(graph_def)
    return Program(graph_def, fetches, state, feeds, inputs, outputs, cut)


def _main_scope(graph: tf.Graph, random: Random, rows: int | None) -> Scope:
    is_extreme = random.random() < 0.25
    inputs = {
        "p": v1.placeholder(tf.bool, [], "p"),
        "q": v1.placeholder(tf.bool, [], "q"),
        "training": v1.placeholder_with_default(random.random() < 0.5, [], "training"),
        "count": v1.placeholder(tf.int32, [], "count"),
        "ids": v1.placeholder(tf.int32, [rows], "ids"),
        **{name: v1.placeholder(tf.float32, [rows, WIDTH], name) for name in ("mask", "level", "large")},
    }
    draft = Draft(
        graph,
        random,
        STATEMENTS | EXTREME_STATEMENTS if is_extreme else STATEMENTS,
        inputs,
        functional_share=random.choice([0, 0, 0.5, 1, 1]),
        resource_share=random.choice([0, 0.5, 1]),
        is_extreme=is_extreme,
        blocks_left=random.randint(1, 4),
    )
    return Scope(draft, [v1.placeholder(tf.float32, [rows, WIDTH], name) for name in "xyz"])


def _fetches(scope: Scope, computed: list[tf.Tensor], names_outputs: bool) -> list[str]:
    """The last value and one or two more tensors. If passes are not told of them, they have to be unconsumed."""
    tensors = [scope.values[-1], scope.random.choice(computed)]
    if scope.chance(0.4):
        tensors.append(scope.one_of(*[lambda: arithmetic.in_half_precision(scope)] * 2, scope.integer))
    names = []
    for index, tensor in enumerate(tensors):
        is_bare = names_outputs and tensor.op.type != "Placeholder" and scope.chance(0.5)
        names.append(tensor.name if is_bare else tf.identity(tensor, name=f"output{index}").name)
    return list(dict.fromkeys(names))


def _feed(scope: Scope, tensor: tf.Tensor, rows: int, style: Style) -> np.ndarray:
    name, dtype = tensor.op.name, np.dtype(tensor.dtype.as_numpy_dtype)
    generator = np.random.default_rng(scope.random.getrandbits(32))
    if tensor.dtype == tf.bool:
        return np.array(scope.chance(0.5))
    if name == "count":
        return np.array(scope.random.randrange(4), np.int32)
    if name == "ids":
        return draw(dtype, (rows,), style, generator, within=range(TABLE_ROWS))
    if name == "level":
        return np.maximum(draw(dtype, (rows, WIDTH), style, generator, within=LEVELS), LEVELS[0])
    if name == "large":
        return draw(dtype, (rows, WIDTH), Style.LARGE, generator)
    values = np.clip(draw(dtype, (rows, WIDTH), style, generator, thresholds=(-1, 1)), -1, 1)
    return (values > 0).astype(np.float32) if name == "mask" else values


def _keep_grappler_out_of_calls(graph_def: v1.GraphDef) -> None:
    """A call has options of its own, by which Grappler regroups its constants even if the session's turn it off."""
    config = v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    for node in all_nodes(graph_def):
        if node.op.endswith("PartitionedCall"):
            node.attr["config_proto"].s = config.SerializeToString()


def _canonical(graph_def: v1.GraphDef) -> v1.GraphDef:
    """Remove what depends on the process: the serial numbers that end function names, and the order of sets."""
    library = graph_def.library.function
    library.sort(key=lambda function: int(function.signature.name.rpartition("_")[2]))
    names = {f.signature.name: f"{f.signature.name.rpartition('_')[0]}_{i}" for i, f in enumerate(library)}
    for function in library:
        function.signature.name = names[function.signature.name]
        function.signature.control_output.sort()
        for argument in function.signature.input_arg:  # those that a loop's condition ignores are named after it
            argument.name = re.sub(r"_\d+(?=___redundant)", "", argument.name)
    for node in all_nodes(graph_def):
        node.input.sort(key=lambda name: name if name.startswith("^") else "")
        for attr in node.attr.values():
            for reference in [attr.func] if attr.HasField("func") else attr.list.func:
                reference.name = names[reference.name]
    return graph_def
