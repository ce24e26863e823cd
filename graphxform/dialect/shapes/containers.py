"""Shape rules for lookup tables, queues, stacks, readers and datasets. `notation.py` explains the strings."""

import re

from graphxform.dialect.dtypes import DType
from graphxform.dialect.operation import Operation, RuleResult
from graphxform.dialect.registry import op_names
from graphxform.dialect.semantics import rule
from graphxform.dialect.shapes.notation import declare, joined
from graphxform.dialect.shapes.variables import contents, sizes_only
from graphxform.dialect.types import TensorType

_DATASETS = [name for name in op_names() if re.search(r"Dataset(V\d)?$", name) and name != "ReduceDataset"]

declare(
    {
        " ".join(_DATASETS): "-> .",
        """AnonymousIterator AnonymousIteratorV2 AnonymousIteratorV3 AnonymousMemoryCache AnonymousMultiDeviceIterator
        AnonymousMultiDeviceIteratorV3 AnonymousRandomSeedGenerator AnonymousSeedGenerator DatasetCardinality
        DatasetFromGraph DatasetToGraph DatasetToGraphV2 DummyIterationCounter DummyMemoryCache DummySeedGenerator
        Iterator IteratorV2 IteratorFromStringHandle IteratorFromStringHandleV2 IteratorGetDevice
        IteratorGetNextAsOptional IteratorToStringHandle MultiDeviceIterator MultiDeviceIteratorInit OneShotIterator
        OptionalFromValue OptionalHasValue OptionalNone""": "-> .",
        """LookupTableSize LookupTableSizeV2 PriorityQueueV2 QueueIsClosed QueueIsClosedV2 QueueSize QueueSizeV2
        EmptyTensorMap TensorMapErase TensorMapHasKey TensorMapInsert TensorMapSize StageSize MapSize
        MapIncompleteSize OrderedMapSize OrderedMapIncompleteSize BarrierIncompleteSize BarrierReadySize
        GetSessionHandle GetSessionHandleV2""": "-> .",
        """FixedLengthRecordReaderV2 IdentityReaderV2 TextLineReaderV2 TFRecordReaderV2 WholeFileReaderV2 ReaderRead
        ReaderReadV2 ReaderNumRecordsProduced ReaderNumRecordsProducedV2 ReaderNumWorkUnitsCompleted
        ReaderNumWorkUnitsCompletedV2 ReaderSerializeState ReaderSerializeStateV2""": "-> .",
        "ReaderReadUpTo ReaderReadUpToV2 SerializeIterator": "-> ?",
        # These ops predate resource handles. Their handle is two strings: a resource container and a name in it.
        """Barrier ConditionalAccumulator FIFOQueue FixedLengthRecordReader HashTable IdentityReader
        MutableDenseHashTable MutableHashTable MutableHashTableOfTensors PaddingFIFOQueue PriorityQueue
        RandomShuffleQueue SparseConditionalAccumulator Stack TextLineReader TFRecordReader WholeFileReader""": "-> 2",
        "StackPush StackPushV2": "_, * -> *",
    }
)


@rule(
    """DatasetToSingleElement IteratorGetNext IteratorGetNextSync MultiDeviceIteratorGetNextFromShard OptionalGetValue
    ReduceDataset"""
)
def _components(op: Operation) -> RuleResult:
    return [sizes_only(shape) for shape in op.attr("output_shapes")]


@rule("InfeedDequeueTuple OutfeedDequeueTuple OutfeedDequeueTupleV2")
def _transferred(op: Operation) -> RuleResult:
    return [sizes_only(shape) for shape in op.attr("shapes")]


@rule(
    """HashTableV2 MutableHashTableV2 MutableHashTableOfTensorsV2 MutableDenseHashTableV2 AnonymousHashTable
    AnonymousMutableHashTable AnonymousMutableHashTableOfTensors AnonymousMutableDenseHashTable"""
)
def _table(op: Operation) -> RuleResult:
    key = TensorType(op.attr("key_dtype"), op.shape(0) if op.facts else ())
    value = TensorType(op.attr("value_dtype"), op.attr("value_shape", ()))
    return TensorType(DType.resource, (), [key, value]).anonymous()


@rule("LookupTableFindV2")
def _found(op: Operation) -> RuleResult:
    keys, key = op.shape(1), contents(op, op.inputs[1].dtype.base)
    if keys is None or key is None or len(keys) < len(key):
        return None
    return joined(keys[: len(keys) - len(key)], contents(op, op.output_dtypes[0], 1))


@rule("FIFOQueueV2 PaddingFIFOQueueV2 RandomShuffleQueueV2")
def _queue(op: Operation) -> RuleResult:
    return TensorType(DType.resource, (), map(TensorType, op.attr("component_types"), op.attr("shapes"))).anonymous()


@rule("QueueDequeueV2 QueueDequeueManyV2 QueueDequeueUpToV2")
def _dequeued(op: Operation) -> RuleResult:
    batch = [] if op.name == "QueueDequeueV2" else [op.integer(1) if op.name == "QueueDequeueManyV2" else None]
    return [joined(batch, contents(op, dtype, index)) for index, dtype in enumerate(op.output_dtypes)]
