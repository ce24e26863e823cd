"""The families of control-flow ops: TensorFlow 1's dataflow primitives, and the ops that call functions."""

from collections.abc import Container
from typing import NamedTuple

SWITCH = frozenset({"Switch", "RefSwitch"})
MERGE = frozenset({"Merge", "RefMerge", "_XlaMerge"})
ENTER = frozenset({"Enter", "RefEnter"})
EXIT = frozenset({"Exit", "RefExit"})
NEXT_ITERATION = frozenset({"NextIteration", "RefNextIteration"})
BRANCHING = SWITCH | {"_SwitchN"}
V1_CONTROL_FLOW = BRANCHING | MERGE | ENTER | EXIT | NEXT_ITERATION | {"LoopCond", "ControlTrigger"}


class CallForm(NamedTuple):
    """How an op hands its inputs to functions, and which attributes merely repeat its types."""

    bodies: tuple[str, ...]  # the attributes naming the functions whose results become its outputs
    own_inputs: int  # leading inputs that the op reads itself: a condition, an index or a range
    implied: tuple[str, ...] = ()  # what consolidation drops
    has_output_shapes: bool = False


PARTITIONED_CALL = CallForm(("f",), 0)
IF = CallForm(("then_branch", "else_branch"), 1, ("Tcond", "Tin", "Tout"), has_output_shapes=True)
CASE = CallForm(("branches",), 1, ("Tin", "Tout"), has_output_shapes=True)
WHILE = CallForm(("body",), 0, ("T",), has_output_shapes=True)
FOR = CallForm(("body",), 3, ("T",))

# With this attribute a session turns an If, Case or While into Switch and Merge, and then prunes it output by output.
LOWERED = "_lower_using_switch_merge"
KEPT_BY_GRAPPLER = "_grappler_do_not_remove"  # on a node, usually an Identity, that Grappler must leave in place
MUST_COMPILE = "_XlaMustCompile"  # on a call or a function, which XLA then runs in place of TensorFlow's kernels

CALL_FORMS = {
    "PartitionedCall": PARTITIONED_CALL,
    "StatefulPartitionedCall": PARTITIONED_CALL,
    "If": IF,
    "StatelessIf": IF,
    "Case": CASE,
    "StatelessCase": CASE,
    "While": WHILE,
    "StatelessWhile": WHILE,
    "For": FOR,
}
WHILES = frozenset(op for op, form in CALL_FORMS.items() if form is WHILE)
FUNCTIONAL = frozenset(op for op, form in CALL_FORMS.items() if form in (IF, CASE, WHILE))


def mlir_op(op: str, functions: Container[str]) -> str:
    """An op's name in MLIR's `tf` dialect, which has one op for all calls by name, and none for the stateless forms."""
    if op in functions:
        return "LegacyCall"
    return op.removeprefix("Stateless") if op in FUNCTIONAL else op
