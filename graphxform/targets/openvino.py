"""The target `openvino`: what OpenVINO requires beyond its table of ops, and the ovc command."""

from collections.abc import Sequence

from graphxform.analysis.analyses import Analyses
from graphxform.analysis.convolutions import group_count
from graphxform.analysis.reach import bodies_of, function_in, upstream
from graphxform.analysis.value_flow import behind, forwarded_from
from graphxform.dialect import traits
from graphxform.dialect.axis_attrs import channel_axis
from graphxform.dialect.control_flow import WHILES
from graphxform.dialect.dtypes import COMPLEX, DType
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.dialect.types import Shape, element_count
from graphxform.ir.boundary import Argument
from graphxform.ir.closure import closure
from graphxform.ir.node import Node
from graphxform.ir.value import Use, Value
from graphxform.targets.commands import ConverterArgs, final_reader
from graphxform.targets.conditions import constant, refuse, static
from graphxform.targets.legality import Legality
from graphxform.targets.openvino_numbers import loses_digits
from graphxform.targets.target import EVERY_OP, Condition, Target, Violation

ADAPTED = "_graphxform_for_openvino"  # marks a node whose fault in OpenVINO the nodes around it make up for
_SUPPRESSIONS = ("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in range(2, 6)))
WINDOWS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D")

# Steps of `legalize-ops` mend these.
LOST_OUTPUT = Violation("openvino drops an output that is read, constant, an input or a later port")
NAME_CLASH = Violation("openvino takes a node for the result of its function that has the same name")
SHARED_BUFFER = Violation("openvino overwrites a loop's variable that is handed to another")
SHORT_LIST = Violation("openvino drops the items of a list that a loop has not written")

_GROWING_LIST = Violation("openvino cannot make a list longer here", "give the TensorArray its full size")

MENDED_LAST = (LOST_OUTPUT, NAME_CLASH)

_NAMELESS = ("Const", "TensorListStack", "TensorListGetItem")  # OpenVINO replaces these, and drops their names
_MAY_ALIAS = traits.MOVES_DATA | traits.RETURNS_INPUT | {"Cast"}


def _ovc(args: ConverterArgs) -> list[str]:
    """To OpenVINO's own format, without its default of rounding the weights."""
    inputs = ["--input", ",".join(_with_shape(*pair) for pair in args.inputs.items())] if args.inputs else []
    names = [*inputs, "--output", ",".join(args.final_outputs)]
    return ["ovc", args.file(), "--output_model", args.file(".xml"), *names, "--compress_to_fp16", "False"]


def _with_shape(name: str, shape: Shape | None) -> str:
    """An input as ovc takes it: `x[1,?]`, or only its name."""
    if not shape:
        return name
    sizes = ",".join(str(size) if isinstance(size, int) else "?" for size in shape)
    return f"{name}[{sizes}]"


# Outputs


def unread_ports(node: Node) -> list[Value]:
    """The outputs of a fetched node that need a final Identity: OpenVINO gives only the first port of a final node."""
    wanted = node.outputs[: 1 if node.op in traits.WITH_SIDE_OUTPUTS else None]
    return [value for value in wanted if not value.dtype.is_handle and final_reader(value) is None]


def bare_sources(node: Node, analyses: Analyses) -> list[Value]:
    """The inputs, constants and reads of lists that a fetched node merely passes on. Its name would be lost."""

    def passed(value: Value) -> Sequence[Value]:
        source = value.node
        if source.op in traits.REDUCTIONS:
            return source.inputs[:1] if analyses.fact(source.inputs[1]).size == 0 else ()
        if source.op in ("Cast", "AddN", "ConcatV2"):
            is_idle = source.inputs[0].dtype == value.dtype and source.attrs.get("N", 1) == 1
            return source.inputs[:1] if is_idle else ()
        if source.op in traits.RETURNS_INPUT - {"IdentityN"} or source.op == "PlaceholderWithDefault":
            return () if analyses.is_opaque(source) and source.op in traits.RETURNS_INPUT else source.inputs[:1]
        return analyses.value_flow.predecessors(value)

    ends = closure(node.outputs, passed)
    return [end for end in ends if end.node.op in _NAMELESS or (end.node.op == "Placeholder" and end.node is not node)]


def _loses_output(node: Node, legality: Legality) -> Violation | None:
    is_lost = legality.context.is_output(node) and (unread_ports(node) or bare_sources(node, legality.analyses))
    return LOST_OUTPUT if is_lost else None


def has_name_of_result(node: Node) -> bool:
    """Whether a node is named as one of its function's results is."""
    function = node.graph.function
    return function is not None and any(result.name == node.name for result in function.results)


def _has_foreign_dtype(node: Node, legality: Legality) -> Violation | None:
    """Strings need an extension, and complex numbers exist only between ops."""
    is_end = node.op in PLACEHOLDERS or node.op == "Const" or legality.context.is_output(node)
    for value in node.outputs:
        is_message = all(user.op in ("Assert", "PrintV2") for user, _ in value.uses) and value.is_used
        if (value.dtype == DType.string and not is_message) or (is_end and value.dtype in COMPLEX):
            return Violation(f"{legality.target.name} has no {node.op} that gives {value.dtype}")
    return None


def _ends_refused_arithmetic(node: Node, legality: Legality) -> bool:
    """Complex arithmetic is made real from its end. Cast and Exp have patterns that keep it complex."""
    steps = closure([node], lambda each: [value.node for value in each.inputs if value.dtype in COMPLEX]) - {node}
    return any(each.op not in ("Cast", "Exp") and legality.why_illegal(each) for each in steps)


# Loops


def handed_on(loop: Node) -> list[Use]:
    """Where a loop's body returns the buffer of one variable as another."""

    def aliased(value: Value) -> Sequence[Value]:
        node = value.node
        if node.op not in _MAY_ALIAS or node.op == "IdentityN":
            return forwarded_from(value)
        return node.inputs[traits.MOVED_INPUTS.get(node.op, slice(1))]

    [body] = bodies_of(loop)
    arguments = {argument.value for argument in body.arguments}
    pairs = zip(body.arguments, body.results, strict=True)
    kept = {own.value for own, result in pairs if own.value in closure(result.inputs, forwarded_from)}
    pairs = zip(body.arguments, body.results, strict=True)
    return [Use(end, 0) for own, end in pairs if closure(end.inputs, aliased) & (arguments - kept - {own.value})]


def reserved_length(stack: Node) -> Value | None:
    """The length that was reserved for a list that a loop fills and this node stacks."""
    loop = behind(stack.inputs[0])
    start = behind(loop.node.inputs[loop.port]).node if loop.node.op in WHILES else None
    return start.inputs[1] if start and start.op == "TensorListReserve" else None


def _is_short(stack: Node, legality: Legality) -> Violation | None:
    length = None if ADAPTED in stack.attrs else reserved_length(stack)
    return SHORT_LIST if length else None


def _has_fixed_condition(loop: Node, legality: Legality) -> bool:
    """Also one that fails at the start."""
    fact, test = legality.analyses.fact, function_in(loop, "cond")
    given = dict(zip((argument.value for argument in test.arguments), loop.inputs, strict=True))
    for less in test.graph.with_ops({"Less"}):
        start, limit = (fact(given.get(behind(value), value)).scalar() for value in less.inputs)
        if start is not None and limit is not None and start >= limit and not test.graph.with_ops({"LogicalOr"}):
            return True
    return fact(test.results[0].inputs[0]).is_constant


# Single ops


def _lacks_indices(unique: Node, legality: Legality) -> bool:
    """OpenVINO computes the other outputs from them."""
    is_read = any(node.op not in traits.READS_ONLY_SHAPE for node, _ in unique.outputs[1].uses)
    return not (is_read or legality.context.is_output(unique))


def _shrinks_at_run_time(node: Node, legality: Legality) -> bool:
    return bool(node.attrs["shrink_axis_mask"]) and _has_open_bounds(node, legality)


def _adds_axes_at_run_time(node: Node, legality: Legality) -> bool:
    return bool(node.attrs["new_axis_mask"]) and _has_open_bounds(node, legality)


def _has_open_bounds(node: Node, legality: Legality) -> bool:
    return not all(legality.analyses.fact(value).is_constant for value in node.inputs[1:])


def _may_start_before_first(node: Node, legality: Legality) -> bool:
    """OpenVINO then takes the first element, where the slice is empty."""
    starts, steps = (legality.analyses.fact(value).constant() for value in node.inputs[1::2])
    if steps is None:
        return True
    places = (place for place, step in enumerate(steps) if step < 0 and not node.attrs["begin_mask"] >> place & 1)
    is_open = not element_count(legality.shape(node.outputs[0]))
    return any(starts is None or (starts[place] < -1 and is_open) for place in places)


def _shares_square_weights(node: Node, legality: Legality) -> bool:
    """OpenVINO caches packed weights by their shape and address, whether or not they are transposed."""
    weights, shape = behind(node.inputs[1]), legality.shape(node.inputs[1])
    if not (_transposes_weights(node) and weights.node.op == "Const" and shape and len(set(shape[-2:])) == 1):
        return False
    readers = closure([weights.node], lambda each: each.consumers if each.op in ("Const", "Identity") else ())
    return any(reader.op in traits.MATMULS and not _transposes_weights(reader) for reader in readers)


def _transposes_weights(product: Node) -> bool:
    return bool(product.attrs["transpose_b" if product.op == "MatMul" else "adj_y"])


def _follows_a_pad(node: Node, legality: Legality) -> bool:
    """OpenVINO moves the Pad into the op, and then pads only once."""
    is_open = element_count(legality.shape(node.inputs[0])) is None
    return node.attrs["padding"] == "SAME" and behind(node.inputs[0]).node.op in ("Pad", "PadV2") and is_open


def _spreads_to_open_size(node: Node, legality: Legality) -> bool:
    """Several sizes of result go with one of the input, and OpenVINO keeps the padding of an earlier run."""
    sizes = list(legality.shape(node.outputs[0]) or [None] * len(node.attrs["strides"]))
    return any(step > 1 and not isinstance(size, int) for step, size in zip(node.attrs["strides"], sizes, strict=True))


def _has_open_parts(node: Node, legality: Legality) -> bool:
    return not all(element_count(legality.shape(value)) for value in node.inputs)


def _has_open_groups(node: Node, legality: Legality) -> bool:
    """OpenVINO counts the groups from the channels, of which it loses track at a Slice."""
    if group_count(node, legality.shape) <= 1:
        return False
    return element_count(legality.shape(node.inputs[0])) is None or any(n.op == "Slice" for n in upstream([node]))


def _has_open_channels(node: Node, legality: Legality) -> bool:
    """OpenVINO then takes it for granted that there is one group."""
    shape = legality.shape(node.inputs[0])
    return bool(shape and not isinstance(shape[channel_axis(node.attrs["data_format"])], int))


def _grows_list(write: Node, legality: Legality) -> bool:
    """OpenVINO makes a list longer only where it takes the writes for the outputs of a loop. It drops any others."""
    if not write.attrs["resize_if_index_out_of_bounds"]:
        return False
    function = write.graph.function
    loops = legality.analyses.calls.sites(function.name) if function else ()
    return not (loops and all(loop.op in WHILES and _is_scan(write, loop, legality) for loop in loops))


def _is_scan(write: Node, loop: Node, legality: Legality) -> bool:
    """Whether a loop writes item `i` in iteration `i`, and only asks if `i` is below another of its variables."""
    from graphxform.export.facts import Facts  # which needs numpy
    from graphxform.export.loops import LoopForm

    form = LoopForm(Facts(legality.context, legality.analyses), loop)
    test, limits = behind(form.test.results[0].inputs[0]).node, form.limits()
    if not (test.op == "Less" and limits and isinstance(behind(limits[0]).node, Argument)):
        return False
    return any(form.results[slot].node is write and _is_only_stacked(loop, slot) for slot in form.scans())


def _is_only_stacked(loop: Node, slot: int) -> bool:
    """Whether a list is blank ahead of a loop, and nothing but stacked after it."""
    is_stacked = all(node.op == "TensorListStack" for node, _ in _readers(loop.outputs[slot]))
    return is_stacked and behind(loop.inputs[slot]).node.op == "TensorListReserve"


def _readers(value: Value) -> list[Use]:
    from graphxform.export.loops import readers_of  # which needs numpy

    return readers_of(value)


def _is_written_after_loop(blank: Node, _: Legality) -> bool:
    """OpenVINO gives a blank list its shape at the first write, which a loop that does not run leaves out."""
    filled = (loop.outputs[slot] for loop, slot in _readers(blank.outputs[0]) if loop.op in WHILES)
    return any(node.op in (*WHILES, "TensorListSetItem") for value in filled for node, _ in _readers(value))


def _loses_other_items(write: Node, legality: Legality) -> bool:
    """OpenVINO replaces a list by just the items that a loop writes at its counter."""
    items, position = (behind(value).node for value in write.inputs[:2])
    if not (isinstance(items, Argument) and isinstance(position, Argument) and (function := write.graph.function)):
        return False
    loops = (site for site in legality.analyses.calls.sites(function.name) if site.op in WHILES)
    return not all(_is_only_stacked(loop, function.arguments.index(items)) for loop in loops)


def _is_decided(branch: Node, legality: Legality) -> bool:
    return legality.analyses.fact(branch.inputs[0]).is_constant


def _pools_channels(pool: Node, _: Legality) -> bool:
    return bool(pool.attrs["ksize"][channel_axis(pool.attrs["data_format"])] != 1)


def _is_empty(node: Node, legality: Legality) -> bool:
    return 0 in (legality.shape(node.inputs[0]) or ())


def _ranks(ranks: dict[int, int]) -> Condition:
    """The rank that some inputs must have, by their slot."""

    def differs(node: Node, legality: Legality) -> bool:
        return any(legality.analyses.fact(node.inputs[slot]).type.rank != rank for slot, rank in ranks.items())

    wanted = " and ".join(f"input {slot} of rank {rank}" for slot, rank in ranks.items())
    return refuse(f"{{target}} has {{op}} only with {wanted}", differs)


def _may_not_fit(node: Node, legality: Legality) -> bool:
    """Whether a comparison may give a scalar because its operands do not broadcast."""
    if node.attrs["incompatible_shape_error"]:
        return False
    result = legality.shape(node.outputs[0])
    return result is None or (result == () and any(map(legality.shape, node.inputs)))


def _gives(port: int) -> Condition:
    def is_needed(node: Node, legality: Legality) -> bool:
        return bool(node.outputs[port].uses) or legality.context.is_output(node)

    return refuse(f"{{target}} gets output {port} of {{op}} wrong", is_needed)


OPENVINO = Target(
    name="openvino",
    is_converter=True,
    command=_ovc,
    defaults="the converter takes the default for a constant; --pin gives another value",
    conditions=[
        (["Concat"], constant(0)),
        (["ConcatV2"], constant(-1)),
        ("All Any ArgMax ArgMin ExpandDims IRFFT ReverseV2 RFFT".split(), constant(1)),
        (["GatherV2", "PadV2"], constant(2)),
        (["MaxPoolV2", "SpaceToBatchND"], constant(1)),
        (["MaxPoolV2"], constant(2)),
        (traits.MATMULS, refuse("{target} confuses square weights with their transpose", _shares_square_weights)),
        (["CropAndResize"], constant(3)),
        (["CropAndResize"], refuse("{target} extrapolates only with 0", lambda n, _: n.attrs["extrapolation_value"])),
        (["MaxPool"], refuse("{target} has no {op} across channels", _pools_channels)),
        (WINDOWS, refuse("{target} has no {op} of an empty tensor", _is_empty)),
        (WINDOWS, refuse("{target} loses a Pad ahead of {op}", _follows_a_pad)),
        (["Conv2DBackpropInput", "Conv3DBackpropInputV2"], static("the size of its result", _spreads_to_open_size)),
        (["StridedSlice"], refuse("{target} cannot take one item at an index that varies", _shrinks_at_run_time)),
        (["StridedSlice"], refuse("{target} cannot add an axis to a slice that varies", _adds_axes_at_run_time)),
        (["StridedSlice"], static("that a backward slice is not empty", _may_start_before_first)),
        (
            ["ReverseV2"],
            refuse("{target} reverses only one axis", lambda node, facts: facts.shape(node.inputs[1]) != (1,)),
        ),
        (
            ["GatherNd"],
            refuse("{target} has no {op} without indices", lambda n, facts: 0 in (facts.shape(n.inputs[1]) or ())[-1:]),
        ),
        (
            ["GatherNd", "TensorScatterAdd", "TensorScatterUpdate"],
            refuse("{target} cannot ignore bad indices", lambda n, _: n.attrs.get("bad_indices_policy") == "IGNORE"),
        ),
        (
            ["Unique", "UniqueWithCounts"],
            refuse("{target} gets {op} wrong unless its indices are read", _lacks_indices),
        ),
        (
            _SUPPRESSIONS,
            refuse("{target} has {op} drop a box that just meets the threshold", lambda n, _: ADAPTED not in n.attrs),
        ),
        (
            "Real Imag Angle ComplexAbs IRFFT IRFFT2D IRFFT3D Shape Size".split(),
            refuse("{target} cannot compute the complex operand of {op}", _ends_refused_arithmetic),
        ),
        (["Equal", "NotEqual"], refuse("{target} cannot compare shapes that may not fit each other", _may_not_fit)),
        (["SparseToDense"], _ranks({0: 2, 2: 1})),
        (["DynamicPartition"], _ranks({1: 1})),
        (["DynamicStitch", "ParallelDynamicStitch"], static("the sizes of its parts", _has_open_parts)),
        (["CTCGreedyDecoder"], _gives(3)),
        (WHILES, refuse("{target} has no loop that never starts or never ends", _has_fixed_condition)),
        (WHILES, lambda loop, _: SHARED_BUFFER if handed_on(loop) else None),
        (["If", "StatelessIf"], refuse("{target} loses the names of an {op} with a constant condition", _is_decided)),
        (["Conv2D"], refuse("{target} has {op} in groups only for sizes that it knows", _has_open_groups)),
        (["Conv2D"], static("the number of channels", _has_open_channels)),
        (["TensorListSetItem"], lambda write, legality: _GROWING_LIST if _grows_list(write, legality) else None),
        (["TensorListSetItem"], refuse("{target} keeps only the items that a loop writes", _loses_other_items)),
        (["TensorListReserve"], static("the shape of its items", _is_written_after_loop)),
        (["TensorListStack"], _is_short),
        ([EVERY_OP], _has_foreign_dtype),
        ([EVERY_OP], loses_digits),
        ([EVERY_OP], _loses_output),
        ([EVERY_OP], lambda node, _: NAME_CLASH if has_name_of_result(node) else None),
    ],
)
