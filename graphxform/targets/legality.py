"""Checking the nodes of a module against a target."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from graphxform.analysis.analyses import Analyses
from graphxform.analysis.reach import direct_callee, with_callees
from graphxform.dialect.control_flow import V1_CONTROL_FLOW
from graphxform.dialect.dtypes import DType
from graphxform.dialect.sources import PLACEHOLDERS, VARIABLES
from graphxform.dialect.traits import SHAPE_QUERIES
from graphxform.dialect.types import Shape, element_count
from graphxform.ir.boundary import Argument, Boundary
from graphxform.ir.closure import closure
from graphxform.ir.node import Node
from graphxform.ir.order import in_order
from graphxform.ir.value import Value
from graphxform.pipeline.context import Context
from graphxform.pipeline.report import Note, NoteKind
from graphxform.targets.target import EVERY_OP, Condition, Target, Violation

FAULTY = Violation("TensorFlow itself refuses it", "`graphxform check` says why")
_NO_STATE = "freeze it with its checkpoint, or if it changes, add -p 'expose-state deploy'"
_STABLE_HLO = "which holds StableHLO that graphxform does not read"
_WITHOUT_STABLE_HLO = (
    "export the model again with jax2tf.convert(f, native_serialization=False), as JAX 0.4 can, or from Keras with "
    "KERAS_BACKEND=tensorflow; or give the SavedModel to TensorFlow's own tf.lite.TFLiteConverter"
)
_FREEZE = "that is for the objects of the SavedModel; a destination that ends in .pb gets one signature, frozen"


class Legality:
    """A target's verdict on each node, also on those that the rewriter adds. Conditions ask it for facts."""

    # For conditions to give. Once nothing more can be rewritten, `shape_advice.py` finds the inputs that it is about.
    shape_advice = Note.of(NoteKind.NEEDS_SHAPE, "fix the shapes of the inputs with --input-shape")

    def __init__(self, target: Target, context: Context, analyses: Analyses | None = None) -> None:
        self.target, self.context, self.analyses = target, context, analyses or context.analyses
        self._conditions: dict[str, list[Condition]] = {}
        for ops, condition in target.conditions:
            for op in ops:
                self._conditions.setdefault(op, []).append(condition)
        self._folded: dict[Node, bool] = {}

    def survey(self) -> dict[Node, Violation]:
        """Every node that the runtime would see and refuse."""
        return {node: violation for node in self.seen() if (violation := self.why_illegal(node))}

    def why_illegal(self, node: Node) -> Violation | None:
        """Why the runtime would refuse a node, if so."""
        if node in self.analyses.faulty:
            return FAULTY
        violation = next(filter(None, self._objections(node)), None)
        if violation and node.graph.function and node.graph.function.name in self._only_for_objects:
            return violation._replace(advice=_FREEZE)
        return violation

    def seen(self) -> list[Node]:
        """The nodes that matter: all of the main graph, or for a converter what the outputs need; and their callees."""
        if self.target.needed_nodes:
            return self.target.needed_nodes(self)
        context, module = self.context, self.context.module
        nodes = list(module.graph)
        if self.target.is_converter:
            outputs = filter(context.is_output, context.required_in(module.graph))
            needed = closure(outputs, lambda node: () if context.is_input(node) else node.producers)
            nodes = [
                node for node in nodes if node in needed and (node.op in PLACEHOLDERS or not context.is_input(node))
            ]
        roots = [name for node in nodes for name in node.callees]
        if self.target.loads_saved_models:  # `tf.saved_model.load` imports the functions of all objects
            roots += module.exports.functions
        called = with_callees(module, roots)
        return nodes + [node for name, f in module.functions.items() if name in called for node in f.graph]

    # Facts for conditions

    def shape(self, value: Value) -> Shape | None:
        """The shape that is proved for a value."""
        return self.analyses.fact(value).type.shape

    def is_known_ahead(self, value: Value) -> bool:
        """Whether a converter may get to see a value as a constant. It inlines calls, so their arguments may be."""
        if self._is_folded(value.node) or self.analyses.fact(value).is_constant:
            return True
        function = value.node.graph.function
        is_inlined = function and all(map(direct_callee, self.analyses.calls.sites(function.name)))
        return bool(is_inlined and isinstance(value.node, Argument))

    @cached_property
    def _only_for_objects(self) -> set[str]:
        """The functions that a SavedModel holds for Python's loader, such as those that train, or may not edit."""
        module = self.context.module
        if not (self.target.loads_saved_models and module.exports.functions):
            return set()
        called = with_callees(module, (name for node in module.graph for name in node.callees))
        return (module.functions.keys() - called) | set(module.exports.open_functions)

    def _objections(self, node: Node) -> Iterator[Violation | None]:
        target, op = self.target, node.op
        if op not in self.context.module.functions:
            if op == "XlaCallModule" and op not in target.ops:
                yield Violation(f"{target.name} has no {op}, {_STABLE_HLO}", _WITHOUT_STABLE_HLO)
                return
            if op not in target.ops:
                is_state = op in VARIABLES or op.endswith("VariableOp")
                yield Violation(f"{target.name} has no {op}", _NO_STATE if is_state else target.default_advice)
                return
            for name, allowed in target.ops[op].items():
                for value in _values(node.attrs.get(name)):
                    if value not in allowed:
                        yield Violation(f"{target.name} has no {op} with {name}={value}", target.default_advice, name)
            for name in target.unknown_attrs.get(op, ()):
                if name in node.attrs:
                    yield Violation(f"{target.name} does not know the attribute {name} of {op}", "", name)
        for key in (op, EVERY_OP):
            yield from (condition(node, self) for condition in self._conditions.get(key, ()))

    def _is_folded(self, node: Node) -> bool:
        """Whether a node follows from constants and proved shapes alone."""
        folded = self._folded
        if node not in folded:
            unknown = closure([node], lambda new: [v.node for v in self._operands(new) if v.node not in folded])
            for new in in_order(unknown):
                is_pure = self._is_pure(new)
                folded[new] = is_pure and all(folded.get(value.node) for value in self._operands(new))
        return folded[node]

    def _is_pure(self, node: Node) -> bool:
        if isinstance(node, Boundary) or node.signature is None or node.signature.is_stateful or node.callees:
            return False
        return not (node.op in V1_CONTROL_FLOW or self.analyses.is_opaque(node) or any(map(_is_exotic, node.outputs)))

    def _operands(self, node: Node) -> Iterable[Value]:
        """The inputs whose elements a node needs, if it can be computed ahead at all."""
        if not self._is_pure(node):
            return ()
        if node.op == "Rank" and self.shape(node.inputs[0]) is not None:
            return ()
        is_query = node.op in SHAPE_QUERIES
        return [value for value in node.inputs if not (is_query and element_count(self.shape(value)) is not None)]


def _values(setting: object) -> list[object]:
    """An attribute's value, or each of its items, as a table spells it."""
    items = setting if isinstance(setting, list | tuple) else [] if setting is None else [setting]
    return [str(item.base) if isinstance(item, DType) else item for item in items]


def _is_exotic(value: Value) -> bool:
    """Whether a converter has no constants of a value's type."""
    return value.dtype.is_handle or value.dtype.is_quantized
