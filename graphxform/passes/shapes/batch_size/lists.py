"""How the batch passes through tensor lists and tensor arrays. Their batch info is that of their elements."""

from collections.abc import Sequence

from graphxform.dialect.containers import EMPTY_LISTS
from graphxform.passes.shapes.batch_size.batch_info import Batched, BatchInfo, Grow
from graphxform.passes.shapes.batch_size.rule_context import RuleContext, transfer


def _unstacked(site: RuleContext, slot: int) -> Batched:
    info = site.batched(slot)
    return info.at(info.axis - 1) if info.axis else site.give_up("it takes the batch apart, to loop over the examples")


def _with_element_shape(site: RuleContext, slot: int, info: Batched) -> Batched:
    if site.op.shape(slot) != ():  # which stands for any shape
        site.resize(slot, info.axis, takes_any=True)
    return info


@transfer(EMPTY_LISTS)
def _empty(site: RuleContext) -> Sequence[BatchInfo]:
    axis, sizes = site.marked(0), site.op.integers(0)
    if axis is None or sizes is None:
        site.give_up("its length depends on the batch")
    return [Batched(axis, 1, size // site.old if isinstance(size := sizes[axis], int) else None)]


@transfer("TensorListFromTensor")
def _from_tensor(site: RuleContext) -> Sequence[BatchInfo]:
    return [_with_element_shape(site, 1, _unstacked(site, 0))]


@transfer("TensorListGetItem")
def _get_item(site: RuleContext) -> Sequence[BatchInfo]:
    return [_with_element_shape(site, 2, site.batched(0))]


@transfer("TensorListPopBack")
def _pop(site: RuleContext) -> Sequence[BatchInfo]:
    return [_with_element_shape(site, 1, site.batched(0))] * 2


@transfer("TensorListStack TensorListGather")
def _stack(site: RuleContext) -> Sequence[BatchInfo]:
    info = _with_element_shape(site, len(site.infos) - 1, site.batched(0))
    return [info.at(info.axis + 1)]


@transfer("TensorListSetItem TensorListPushBack")
def _put(site: RuleContext) -> Sequence[BatchInfo]:
    slots = (0, len(site.infos) - 1)
    infos = [site.batched(slot) for slot in slots if site.infos[slot]]
    if not infos or infos[0].axis != infos[-1].axis or not infos[0].is_ordered_as(infos[-1]):
        site.give_up("the elements of its list hold the examples in different ways")
    site.edits += [Grow(slot, infos[0]) for slot in slots if not site.infos[slot]]
    return infos[:1]


# The trace gives these the batch info of the array's elements in place of its handle. A write returns it.


@transfer("TensorArrayReadV3 TensorArrayGatherV3")
def _read(site: RuleContext) -> Sequence[BatchInfo]:
    info = site.batched(0)
    return [info.at(info.axis + (site.node.op == "TensorArrayGatherV3"))]


@transfer("TensorArraySizeV3 TensorArrayCloseV3")
def _no_elements(site: RuleContext) -> Sequence[BatchInfo]:
    site.unread.discard(0)
    return []


@transfer("TensorArrayWriteV3 TensorArrayScatterV3")
def _write(site: RuleContext) -> Sequence[BatchInfo]:
    is_stacked = site.node.op == "TensorArrayScatterV3"
    if site.infos[2]:
        site.unread.discard(0)
        return [_unstacked(site, 2) if is_stacked else site.batched(2)]
    info = site.batched(0)
    site.edits.append(Grow(2, info.at(info.axis + is_stacked)))
    return [info]
