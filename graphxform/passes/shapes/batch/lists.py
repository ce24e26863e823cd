"""How the batch passes through tensor lists and tensor arrays. Their role is that of their elements."""

from collections.abc import Sequence

from graphxform.dialect.containers import EMPTY_LISTS
from graphxform.passes.shapes.batch.roles import Batched, Grow, Role
from graphxform.passes.shapes.batch.step import Step, follows


def _unstacked(step: Step, slot: int) -> Batched:
    role = step.batched(slot)
    return role.at(role.axis - 1) if role.axis else step.lose("it takes the batch apart, to loop over the examples")


def _with_element_shape(step: Step, slot: int, role: Batched) -> Batched:
    if step.op.shape(slot) != ():  # which stands for any shape
        step.resize(slot, role.axis, takes_any=True)
    return role


@follows(EMPTY_LISTS)
def _empty(step: Step) -> Sequence[Role]:
    axis, sizes = step.marked(0), step.op.integers(0)
    if axis is None or sizes is None:
        step.lose("its length depends on the batch")
    return [Batched(axis, 1, size // step.old if isinstance(size := sizes[axis], int) else None)]


@follows("TensorListFromTensor")
def _from_tensor(step: Step) -> Sequence[Role]:
    return [_with_element_shape(step, 1, _unstacked(step, 0))]


@follows("TensorListGetItem")
def _get_item(step: Step) -> Sequence[Role]:
    return [_with_element_shape(step, 2, step.batched(0))]


@follows("TensorListPopBack")
def _pop(step: Step) -> Sequence[Role]:
    return [_with_element_shape(step, 1, step.batched(0))] * 2


@follows("TensorListStack TensorListGather")
def _stack(step: Step) -> Sequence[Role]:
    role = _with_element_shape(step, len(step.roles) - 1, step.batched(0))
    return [role.at(role.axis + 1)]


@follows("TensorListSetItem TensorListPushBack")
def _put(step: Step) -> Sequence[Role]:
    slots = (0, len(step.roles) - 1)
    roles = [step.batched(slot) for slot in slots if step.roles[slot]]
    if not roles or roles[0].axis != roles[-1].axis or not roles[0].is_ordered_as(roles[-1]):
        step.lose("the elements of its list hold the examples in different ways")
    step.edits += [Grow(slot, roles[0]) for slot in slots if not step.roles[slot]]
    return roles[:1]


# The trace gives these the role of the array's elements in place of its handle. A write gives that role back.


@follows("TensorArrayReadV3 TensorArrayGatherV3")
def _read(step: Step) -> Sequence[Role]:
    role = step.batched(0)
    return [role.at(role.axis + (step.node.op == "TensorArrayGatherV3"))]


@follows("TensorArraySizeV3 TensorArrayCloseV3")
def _no_elements(step: Step) -> Sequence[Role]:
    step.unread.discard(0)
    return []


@follows("TensorArrayWriteV3 TensorArrayScatterV3")
def _write(step: Step) -> Sequence[Role]:
    is_stacked = step.node.op == "TensorArrayScatterV3"
    if step.roles[2]:
        step.unread.discard(0)
        return [_unstacked(step, 2) if is_stacked else step.batched(2)]
    role = step.batched(0)
    step.edits.append(Grow(2, role.at(role.axis + is_stacked)))
    return [role]
