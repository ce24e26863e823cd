"""The ops of tensor arrays and tensor lists, and what each does with its container."""

from typing import NamedTuple

ARRAY = "TensorArrayV3"
OLDER_ARRAYS = frozenset({"TensorArray", "TensorArrayV2"})
ARRAY_CLOSE = "TensorArrayCloseV3"
# Each of these takes the handle first and the flow last. A write gives the next flow.
ARRAY_WRITES = frozenset({"TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySplitV3"})
ARRAY_READS = frozenset({"TensorArrayReadV3", "TensorArrayGatherV3", "TensorArrayConcatV3", "TensorArraySizeV3"})
ARRAY_ACCESSES = ARRAY_WRITES | ARRAY_READS | {ARRAY_CLOSE}

EMPTY_LISTS = frozenset({"EmptyTensorList", "TensorListReserve"})
LIST_CONCATS = frozenset({"TensorListConcat", "TensorListConcatV2"})


class ListOperands(NamedTuple):
    """Where a list op takes an element shape, an element, or a tensor of them, and where it gives elements."""

    stated: int | None = None  # the slot of the element shape
    item: int | None = None  # the slot of one element
    rows: int | None = None  # the slot of a tensor whose rows are elements
    gives: int | None = None  # a port
    stacks: bool = False  # whether that port has a row for each element


LIST_OPS = {
    **dict.fromkeys(EMPTY_LISTS, ListOperands(stated=0)),
    "TensorListFromTensor": ListOperands(stated=1, rows=0),
    "TensorListScatter": ListOperands(stated=2, rows=0),
    "TensorListScatterV2": ListOperands(stated=2, rows=0),
    "TensorListScatterIntoExistingList": ListOperands(rows=1),
    "TensorListSetItem": ListOperands(item=2),
    "TensorListPushBack": ListOperands(item=1),
    "TensorListResize": ListOperands(),
    "TensorListLength": ListOperands(),
    "TensorListGetItem": ListOperands(stated=2, gives=0),
    "TensorListPopBack": ListOperands(stated=1, gives=1),
    "TensorListStack": ListOperands(stated=1, gives=0, stacks=True),
    "TensorListGather": ListOperands(stated=2, gives=0, stacks=True),
}
