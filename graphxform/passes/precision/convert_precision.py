"""convert-precision: between float32 and the two kinds of half precision."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Literal

from graphxform import Context, DType, Module, Node, Pass, PipelineError, Rewriter, Value, option, register_pass, rule
from graphxform.dialect.dtypes import HALVES
from graphxform.dialect.sources import VARIABLES
from graphxform.errors import NotFoundError, suggestion
from graphxform.passes.precision import to_float32, to_half
from graphxform.rewriting.rules import IRREPLACEABLE, Rule, apply_rules

_Conversion = Callable[..., Value | tuple[Node, list[Value]] | None]


@register_pass
class ConvertPrecision(Pass, lossy=True, only_loses_precision=True):
    """Store weights in float16 or bfloat16, which halves them, and compute so if asked; or go back to float32.

        before   w = Const(float32)          after   w_float16 = Const(float16)
                 y = MatMul(x, w)                    w = Cast(w_float16)
                                                     y = MatMul(x, w)

    Preserved names keep their dtypes. A constant stays, and is reported, if a value would overflow or is not finite,
    or if all would underflow. Freeze variables and run `deploy` first: a batch norm cannot be folded into halved
    weights.

    With `compute=true`, convolutions and matrix products run in the dtype, as do the activations, additions,
    multiplications, batch norms and moves after them. All else stays in float32, such as softmax, sums, divisions,
    what a loop or a call is passed, and ops without a CPU kernel for the dtype. Activations can still overflow in
    float16, so check the result with `compare`.

    With `dtype=float32`, constants and ops in half precision become float32, which restores no lost digits.
    Variables, lists, random ops and what a loop, a branch or a call is passed keep their dtypes, and are reported.
    """

    dtype: Literal["float16", "bfloat16", "float32"] = option(help="The dtype to convert to.")
    compute: bool = option(default=False, help="Also compute in half precision, rather than only store weights so.")
    minimum_size: int = option(default=128, help="Constants with fewer elements are not worth a Cast.")
    exclude_op: tuple[str, ...] = option(default=(), help="Ops that are to keep their dtypes.")
    exclude_node: tuple[str, ...] = option(default=(), help="Nodes that are to keep theirs, by name or by glob.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.minimum_size < 0:
            raise PipelineError("option 'minimum_size' cannot be negative")

    def run(self, module: Module, context: Context) -> None:
        dtype, converter = DType.of(self.dtype), _Converter(self._excluded(module))
        if dtype == DType.float32:
            ops = {node.op for node in module.nodes() if _touches_halves(node)}
            rules = [
                converter.rule({"Const"}, "constants converted", to_float32.widen_constant),
                converter.rule({"Cast"}, "casts changed", to_float32.widen_cast),
                converter.rule(ops - IRREPLACEABLE | {"Identity"}, "ops converted", to_float32.widen_op),
            ]
        else:
            store = partial(to_half.store, dtype=dtype, minimum_size=self.minimum_size)
            rules = [converter.rule({"Const"}, "constants converted", store)]
            if self.compute:
                compute = partial(to_half.compute, dtype=dtype)
                rules.append(converter.rule(to_half.WORTH_CASTS | to_half.PRECISION_NEUTRAL, "ops converted", compute))
        apply_rules(context, rules)
        converter.restore_names()
        _report_the_rest(module, context, dtype)

    def _excluded(self, module: Module) -> set[Node]:
        excluded = {node for graph in module.graphs() for node in graph.with_ops(self.exclude_op)}
        for op in self.exclude_op:
            if module.find_signature(op) is None and all(node.op != op for node in excluded):
                raise PipelineError(f"there is no op {op!r}{suggestion(op, {node.op for node in module.nodes()})}")
        for glob in (name.removesuffix(":0") for name in self.exclude_node):
            if not (found := [node for graph in module.graphs() for node in graph.find(name=glob)]):
                raise NotFoundError(f"there is no node {glob!r}{suggestion(glob, [n.name for n in module.nodes()])}")
            excluded.update(found)
        return excluded


class _Converter:
    """Makes rules that spare some nodes, and remembers the name that each converted op had."""

    def __init__(self, excluded: Collection[Node]) -> None:
        self._excluded = excluded
        self._names: dict[Node, str] = {}

    def rule(self, ops: Collection[str], counts: str, conversion: _Conversion) -> Rule:
        @rule(*ops, counts=counts)
        def convert(node: Node, rw: Rewriter) -> Value | list[Value] | None:
            result = None if node in self._excluded else conversion(node, rw=rw)
            if not isinstance(result, tuple):
                return result
            self._names[result[0]] = node.name
            return result[1]

        return convert

    def restore_names(self) -> None:
        """An op's name goes to the Cast of its result. Take it back where no reader has needed that Cast."""
        for node, name in self._names.items():
            if not node.is_removed and name not in node.graph:
                node.name = name


def _touches_halves(node: Node) -> bool:
    return any(value.dtype in HALVES for value in (*node.inputs, *node.outputs))


def _report_the_rest(module: Module, context: Context, dtype: DType) -> None:
    if dtype in HALVES:
        variables = (node for graph in module.graphs() for node in graph.with_ops(VARIABLES, in_order=True))
        if wide := [node for node in variables if node.attrs.get("dtype") == DType.float32]:
            context.note("variables stay in float32 unless they are frozen first", *wide)
        return
    halves = (node for node in module.nodes() if any(value.dtype.base in HALVES for value in node.outputs))
    if left := [node for node in halves if node.op != "Cast" and not context.is_preserved(node)]:
        context.note("still in half precision", *left)
