"""Refusing to run ops that use files, Python or the network."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from graphxform.analysis.reach import CallGraph
from graphxform.analysis.resources import state_of
from graphxform.analysis.value_flow import forwarded_from, passed_as
from graphxform.dialect.control_flow import WHILES
from graphxform.dialect.dtypes import DType
from graphxform.dialect.registry import op_names
from graphxform.dialect.state import FILE_TABLE_FILLERS, IN_PLACE, RESTORES, VARIABLE_HINTS
from graphxform.errors import RunError
from graphxform.ir.boundary import Argument
from graphxform.ir.closure import closure
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.pipeline.context import label

_READS = "reads files that are not the model's own"
_DANGERS = {
    "calls Python": r".*PyFunc.*",
    "writes files": r"""WriteFile | Save\w* | MergeV2Checkpoints | \w*SummaryWriter | CreateSummary\w+ | Write\w*Summary
        | ImportEvent | \w*DatasetToTFRecord | CacheDataset\w* | \w*SnapshotDataset\w* | DistributedSave | DumpTensor
        | \w*Saver | StoreMinibatchStatisticsInFdo | FileSystemSetConfiguration""",
    _READS: r"""ReadFile | \w*Restore(V2|Slice)? | InitializeTableFromTextFile\w* | \w*MatchingFiles\w* | ImmutableConst
        | \w+Reader(V2)? | ReaderRead\w* | \w*(CSV|FixedLengthRecord|LMDB|Sql|TFRecord|TextLine|Load)Dataset\w*
        | \w*Snapshot\w+Dataset | RecordInput | Skipgram | LoadAndRemapMatrix | GenerateVocabRemapping
        | FixedUnigramCandidateSampler""",
    "uses the network": r"""\w*Rpc\w* | RemoteCall | DataServiceDataset\w* | RegisterDataset\w* | _?(Host)?(Send|Recv)
        | Collective\w+ | _?Nccl\w+ | WorkerHeartbeat | Debug(Identity(V\d)?|NanCount|NumericSummary)""",
    "runs code that cannot be inspected": r"""XlaCallModule | XlaCustomCall\w* | MlirPassthroughOp | DatasetFromGraph
        | DeserializeIterator | RemoteFusedGraphExecute | _?TPU(Compile|Execute)\w*""",
}
_PATTERNS = {danger: re.compile(ops, re.VERBOSE) for danger, ops in _DANGERS.items()}
_PATH_SLOTS = dict.fromkeys(RESTORES | {"ReadFile"}, 0) | dict.fromkeys(FILE_TABLE_FILLERS, 1)
_HARMLESS_TO_A_VARIABLE = VARIABLE_HINTS | {"ReadVariableOp", "VarIsInitializedOp"}
_FORGING = frozenset({"Const", "ParseTensor", "_VarHandlesOp", "GetSessionTensor"})
_ADVICE = "if you trust the model, give --trust"


def refuse_dangers(module: Module, own_files: Collection[Value], given: Collection[Value]) -> None:
    """Raise for the first node of a module that does more than compute.

    `own_files` are fed the paths of the model's checkpoint and assets. A table may also be filled from a path that the
    user has `given`, since that is how a frozen graph gets its assets.
    """
    paths = _Paths(module)
    for graph in module.graphs():
        suspects = {op for op, node in graph.by_op().items() if _danger_of(op) or _is_unknown(node) or op == "PrintV2"}
        for node in (node for node in graph if node.op in suspects):
            allowed = set(own_files)
            if node.op in FILE_TABLE_FILLERS:
                allowed.update(given)
            slot = _PATH_SLOTS.get(node.op, len(node.inputs))
            if not paths.come_from(node.inputs[slot : slot + 1], allowed) and (danger := _danger(node)):
                raise RunError(f"not run, since {label(node)!r} ({node.op}) {danger}; {_ADVICE}")


def refuse_flex_ops(model: bytes) -> None:
    """Raise if a TensorFlow Lite model borrows a dangerous op from TensorFlow."""
    for op in (name.decode() for name in re.findall(rb"Flex([A-Z]\w+)\0", model)):
        if danger := "may write files" if op == "PrintV2" else _danger_of(op):
            raise RunError(f"not run, since its op Flex{op} {danger}; {_ADVICE}")


def _danger_of(op: str) -> str | None:
    return next((danger for danger, pattern in _PATTERNS.items() if pattern.fullmatch(op)), None)


def _is_unknown(node: Node) -> bool:
    return node.op not in op_names() and node.op not in node.graph.module.functions


def _danger(node: Node) -> str | None:
    if node.op == "PrintV2":
        is_plain = re.fullmatch(r"std(out|err)|log\(\w+\)", str(node.attrs.get("output_stream", "stderr")))
        return None if is_plain else "writes files"
    if node.op == "FixedUnigramCandidateSampler" and not node.attrs.get("vocab_file"):
        return None
    if node.op not in op_names() and not _is_unknown(node):
        return None  # a function, whose own nodes are judged
    return _danger_of(node.op) or "is not one of TensorFlow's own ops, and may do anything"


class _Paths:
    """Follows a tensor back to where it was made: through identities, calls and variables."""

    def __init__(self, module: Module) -> None:
        self._module = module

    def come_from(self, values: Collection[Value], allowed: Collection[Value]) -> bool:
        """Whether there are values, and each can only be one of the allowed ones."""
        if not values or self._can_be_forged:
            return False
        sources = closure(values, lambda value: () if value in allowed else self._sources(value) or ())
        return all(value in allowed or self._sources(value) for value in sources)

    @cached_property
    def _calls(self) -> CallGraph:
        return CallGraph(self._module)

    @cached_property
    def _can_be_forged(self) -> bool:
        """Whether a string may be overwritten in place, or a variable reached without its handle op."""
        made = ((node.op, value.dtype) for node in self._module.nodes() for value in node.outputs)
        return any(
            (op in IN_PLACE and dtype == DType.string) or (op in _FORGING and dtype == DType.resource)
            for op, dtype in made
        )

    def _sources(self, value: Value) -> list[Value] | None:
        """All that a value may be a copy of, or None if it may be anything."""
        node = value.node
        if isinstance(node, Argument) and (function := node.graph.function):
            sites = self._calls.sites(function.name)
            by_site = [[v for slot, v in enumerate(site.inputs) if value in passed_as(site, slot)] for site in sites]
            is_carried = any(site.op in WHILES or site.op == "For" for site in sites)
            return [source for passed in by_site for source in passed] if all(by_site) and not is_carried else None
        if node.op == "VarHandleOp":
            return self._assigned(node)
        if node.op in ("ReadVariableOp", "ShardedFilespec"):
            return list(node.inputs[:1])
        return forwarded_from(value) or None

    def _assigned(self, variable: Node) -> list[Value] | None:
        """The values that a variable is given, or None if anything else may change it."""
        name = variable.attrs.get("shared_name")  # in a session, those without one share their state too
        aliases = [n for n in self._module.nodes() if state_of(n) and n.attrs.get("shared_name") == name]
        values: list[Value] = []
        for node, slot in _final_uses(value for alias in aliases for value in alias.outputs):
            if node.op == "AssignVariableOp" and slot == 0:
                values += node.inputs[1:]
            elif node.op not in _HARMLESS_TO_A_VARIABLE:
                return None
        return values


def _final_uses(values: Iterable[Value]) -> Iterator[tuple[Node, int]]:
    """The uses of some values, also within the functions that they are passed to, but for the passing itself."""

    def inner(value: Value) -> list[Value]:
        return [argument for use in value.uses for argument in passed_as(*use)]

    return (use for value in closure(values, inner) for use in value.uses if not passed_as(*use))
