"""The families of stateful ops: variables, tables, queues, checkpoints and optimizers."""

import re

from graphxform.dialect.signatures import Signature

RANDOM = frozenset(
    """Multinomial ParameterizedTruncatedNormal RandomCrop RandomGamma RandomPoisson RandomPoissonV2
    RandomShuffle RandomStandardNormal RandomUniform RandomUniformInt TruncatedNormal SampleDistortedBoundingBox
    SampleDistortedBoundingBoxV2 AllCandidateSampler FixedUnigramCandidateSampler LogUniformCandidateSampler
    UniformCandidateSampler""".split()
)
RESTORES = frozenset({"Restore", "RestoreSlice", "RestoreV2"})
CHECKPOINT = RESTORES | {"Save", "SaveSlices", "SaveV2", "MergeV2Checkpoints"}
OPTIMIZER = re.compile(r"(Resource)?(Sparse)?Apply[A-Z]")
INPUT_PIPELINE = re.compile(r"IteratorGetNext|MultiDeviceIteratorGetNext|QueueDequeue|ReaderRead|Unstage")
ASSIGNMENTS = frozenset({"Assign", "AssignVariableOp"})

# These ask only whether a variable has a value.
VARIABLE_QUERIES = frozenset({"VarIsInitializedOp", "IsVariableInitialized"})
# This tells the runtime how to hold a variable, and neither reads nor changes its value.
VARIABLE_HINTS = frozenset({"DisableCopyOnRead"})
VARIABLE_LABEL = "debug_name"  # an attribute of VarHandleOp that only messages show

STATIC_TABLES = frozenset({"HashTable", "HashTableV2"})
MUTABLE_TABLES = frozenset(
    f"Mutable{kind}{end}" for kind in ("HashTable", "HashTableOfTensors", "DenseHashTable") for end in ("", "V2")
)
TABLES = STATIC_TABLES | MUTABLE_TABLES
TABLE_UPDATES = frozenset({"LookupTableInsert", "LookupTableInsertV2", "LookupTableRemoveV2"})
FILE_TABLE_FILLERS = frozenset({"InitializeTableFromTextFile", "InitializeTableFromTextFileV2"})
TABLE_FILLERS = FILE_TABLE_FILLERS | frozenset(
    "InitializeTable InitializeTableV2 InitializeTableFromDataset LookupTableImport LookupTableImportV2".split()
)
# For each op that restores a table, the one that saves it.
TABLE_EXPORTS = {"LookupTableImport": "LookupTableExport", "LookupTableImportV2": "LookupTableExportV2"}

# These overwrite their first input, although their signatures show nothing of it.
IN_PLACE = frozenset({"InplaceUpdate", "InplaceAdd", "InplaceSub", "_ParallelConcatUpdate"})

# These have no kernel: TensorFlow expands them, with a temporary variable, before it inlines or lowers anything.
EXPANDED_EARLY = frozenset({"AccumulateNV2", "ParallelConcat"})

# These only name a resource, so it makes no difference when they run.
HANDLES = frozenset({"VarHandleOp", "HashTableV2"})

# The `shared_name` of a handle that stands for a new resource each time that it runs.
ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"

INITIALIZER = "initialize_state"  # the node that sets up the state of a frozen graph

# For each op whose state goes by the name of its node, the attribute that gives it a name of its own.
NAMED_BY_NODE = {
    "TemporaryVariable": "var_name",
    **dict.fromkeys(("Variable", "VariableV2", "Stage", "MapStage", "OrderedMapStage"), "shared_name"),
}

# The attributes by which TensorFlow finds the nodes of a TPU computation.
TPU_ATTRS = frozenset({"_tpu_replicate", "_replication_info", "_xla_outside_compilation"})

# Stateful, yet nothing can tell whether one ran if its outputs go unused.
READ_ONLY = (RANDOM | HANDLES) | frozenset(
    """ReadVariableOp ResourceGather ResourceGatherNd VariableShape VarIsInitializedOp
    LookupTableFindV2 LookupTableSizeV2 LookupTableExportV2 Timestamp Empty DeepCopy GuaranteeConst""".split()
)

_REF_WRITER = re.compile(r"(Sparse)?Apply[A-Z]|Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)$|StridedSliceAssign")
_FILE_READERS = frozenset({"ReadFile", "MatchingFiles", "ImmutableConst"})
_ONLY_ORDERING = frozenset({"NoOp", "ControlTrigger"})


def is_step_local(op: str) -> bool:
    """Whether an op works on a tensor array or a stack.

    These belong to one step, and each partitioned call is a step of its own: their handles are
    worthless on the other side of one.
    """
    return op.startswith(("TensorArray", "Stack"))


def has_effects(signature: Signature) -> bool:
    """Whether running an op can matter beyond its outputs. `is_stateful` alone misses Assign and its kin."""
    if signature.has_side_effects is not None:
        return signature.has_side_effects
    if signature.is_stateful or signature.takes_refs or signature.name in _FILE_READERS:
        return True
    return not signature.outputs and signature.name not in _ONLY_ORDERING


def writes_variable(op: str) -> bool:
    """Whether an op changes a variable."""
    return (op.startswith(("Assign", "Resource")) and op not in READ_ONLY) or bool(_REF_WRITER.match(op))
