"""The shape rules of variables, lists, arrays, tables, queues and datasets, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from tests.oracle.shape_support import check_shapes
from tests.oracle.support import v1

ops, F32 = tf.raw_ops, tf.float32
ROWS, INDICES = np.ones((4, 2, 3), np.float32), np.array([1, 0, 2], np.int32)


def unique_name():
    return v1.get_default_graph().unique_name("state")


def ref_variable(x):
    ref = ops.Assign(ref=ops.VariableV2(shape=ROWS.shape, dtype=F32), value=x)
    return [
        ref,
        ops.AssignAdd(ref=ref, value=x),
        ops.ScatterUpdate(ref=ref, indices=[0, 1, 2, 3], updates=x),
        ops.ApplyGradientDescent(var=ref, alpha=0.1, delta=x),
        ops.SparseApplyMomentum(var=ref, accum=ref, lr=0.1, grad=x[:2], indices=[0, 1], momentum=0.9),
        ops.IsVariableInitialized(ref=ref),
        ops.Assign(ref=ops.VariableV2(shape=tf.TensorShape(None), dtype=F32), value=x, validate_shape=False),
    ]


def resource_variable(x, indices):
    handle = ops.VarHandleOp(dtype=F32, shape=[None, 2, 3], shared_name=unique_name())
    with tf.control_dependencies([ops.AssignVariableOp(resource=handle, value=x)]):
        return [
            ops.ReadVariableOp(resource=handle, dtype=F32),
            ops.VariableShape(input=handle),
            ops.VarIsInitializedOp(resource=handle),
            ops.ResourceGather(resource=handle, indices=indices, dtype=F32),
            ops.ResourceGather(resource=handle, indices=tf.zeros([4, 5], tf.int32), dtype=F32, batch_dims=1),
            ops.ResourceGatherNd(resource=handle, indices=[[0, 1]], dtype=F32),
        ]


def readings(handle, indices, element_shape=-1):
    given = {"input_handle": handle, "element_shape": element_shape, "element_dtype": F32}
    return [
        handle,
        ops.TensorListGetItem(index=0, **given),
        ops.TensorListStack(**given),
        ops.TensorListGather(indices=indices, **given),
        ops.TensorListPopBack(**given),
        ops.TensorListConcatV2(leading_dims=tf.zeros([0], tf.int64), **given),
        ops.TensorListLength(input_handle=handle),
    ]


def unstacked_list(x, indices):
    return readings(ops.TensorListFromTensor(tensor=x, element_shape=[-1, 3]), indices, [-1, 3])


def reserved_list(x, indices):
    handle = ops.TensorListReserve(element_shape=[2, 3], num_elements=3, element_dtype=F32)
    return readings(ops.TensorListSetItem(input_handle=handle, index=0, item=x[0]), indices)


def scattered_list(x, indices):
    handle = ops.TensorListScatterV2(tensor=x, indices=[0, 1, 2, 3], element_shape=[-1, 3], num_elements=-1)
    return readings(handle, indices)


def tensor_array(x, indices):
    handle, flow = ops.TensorArrayV3(size=4, dtype=F32, element_shape=[2, 3], clear_after_read=False)
    flow = ops.TensorArrayScatterV3(handle=handle, indices=[0, 1, 2, 3], value=x, flow_in=flow)
    return [
        flow,
        ops.TensorArrayReadV3(handle=handle, index=0, flow_in=flow, dtype=F32),
        ops.TensorArrayGatherV3(handle=handle, indices=indices, flow_in=flow, dtype=F32),
        ops.TensorArrayConcatV3(handle=handle, flow_in=flow, dtype=F32),
        ops.TensorArraySizeV3(handle=handle, flow_in=flow),
    ]


def tables(keys):
    given = {"key_dtype": tf.int64, "value_dtype": F32}
    scalars, vectors = ops.MutableHashTableV2(**given), ops.MutableHashTableOfTensorsV2(value_shape=[2], **given)
    return [
        scalars,
        ops.LookupTableFindV2(table_handle=scalars, keys=keys, default_value=0.0),
        ops.LookupTableFindV2(table_handle=vectors, keys=keys, default_value=[0.0, 0.0]),
        ops.LookupTableSizeV2(table_handle=vectors),
    ]


def queue(x):
    handle = ops.FIFOQueueV2(component_types=[F32], shapes=[[2, 3]])
    with tf.control_dependencies([ops.QueueEnqueueManyV2(handle=handle, components=[x])]):
        return [
            handle,
            ops.QueueDequeueV2(handle=handle, component_types=[F32]),
            ops.QueueDequeueManyV2(handle=handle, n=2, component_types=[F32]),
            ops.QueueSizeV2(handle=handle),
        ]


def iterator(x):
    structure = {"output_types": [F32], "output_shapes": [[None, 3]]}
    dataset = ops.TensorSliceDataset(components=[x], output_shapes=[[None, 3]])
    handle = ops.AnonymousIteratorV3(**structure)
    with tf.control_dependencies([ops.MakeIterator(dataset=dataset, iterator=handle)]):
        return [dataset, handle, ops.IteratorGetNext(iterator=handle, **structure)]


def summaries(x):
    return [ops.HistogramSummary(tag="x", values=x), ops.ShardedFilename(basename="x", shard=0, num_shards=1)]


@pytest.mark.parametrize("build", [ref_variable, queue, iterator, summaries])
def test_state_that_takes_a_tensor(build):
    check_shapes(build, ROWS)


@pytest.mark.parametrize("build", [resource_variable, unstacked_list, reserved_list, scattered_list, tensor_array])
def test_state_that_is_indexed(build):
    # TensorFlow believes the declared shapes of these two, although no kernel checks them.
    check_shapes(build, ROWS, INDICES, at_least=build not in (resource_variable, scattered_list))


def test_lookups():
    check_shapes(tables, np.ones((4, 5), np.int64))


@pytest.mark.parametrize("declared", [-1, [-1, 3]])
def test_an_element_may_differ_from_those_before_it(declared):
    def build(x, item):
        handle = ops.TensorListFromTensor(tensor=x, element_shape=declared)
        handle = ops.TensorListSetItem(input_handle=handle, index=0, item=item)
        return [
            ops.TensorListGetItem(input_handle=handle, index=index, element_shape=[2, 3], element_dtype=F32)
            for index in (0, 1)
        ]

    # TensorFlow believes the element_shape of a read, which is false of the first element here.
    check_shapes(build, ROWS, np.ones((5, 3), np.float32), at_least=False)


def test_an_empty_list_stacks_to_the_shape_that_is_asked_for():
    def build(x, asked):
        handle = ops.TensorListFromTensor(tensor=x, element_shape=[-1])
        return ops.TensorListStack(input_handle=handle, element_shape=asked, element_dtype=F32)

    check_shapes(build, np.ones((0, 3), np.float32), np.array([5], np.int32))


def test_restored_slices(tmp_path):
    names = {"prefix": str(tmp_path / "saved"), "tensor_names": ["x"]}
    ops.SaveV2(shape_and_slices=[""], tensors=[ROWS], **names)
    check_shapes(lambda: ops.RestoreV2(shape_and_slices=["4 2 3 1,2:-:0,1"], dtypes=[F32], **names))
