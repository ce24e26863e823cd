"""Small graphs for ops that mean nothing alone: control flow, calls, lists, tables, variables and input."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

import numpy as np
import tensorflow.compat.v1 as tf

from .cases import Case

raw = tf.raw_ops
Build = Callable[[tf.Tensor, tf.Tensor], Any]


@dataclass(frozen=True)
class Program:
    """A function of a 3 by 4 matrix and the number 2. The ops in `ops` are accepted if it runs."""

    ops: list[str]
    build: Build
    functional: bool

    def add_to(self, case: Case) -> None:
        (tf.enable_control_flow_v2 if self.functional else tf.disable_control_flow_v2)()
        matrix = case.feed(np.linspace(-1, 2, 12, dtype="float32").reshape(3, 4))
        case.fetch(self.build(matrix, case.feed(np.int32(2))))
        for node in case.graph.get_operations():
            if "_lower_using_switch_merge" in node.node_def.attr:
                node._clear_attr("_lower_using_switch_merge")  # or a converter might never see the functional op


PROGRAMS: dict[str, Program] = {}


def program(ops: str, build: Build, functional: bool = True) -> None:
    PROGRAMS[ops] = Program(ops.split(), build, functional)


def after(node: Any, build: Callable[[], Any]) -> Any:
    with tf.control_dependencies([node]):
        return build()


def branch(x, n):
    return tf.cond(n > 1, lambda: tf.tanh(x), lambda: x * 2)


def loop(x, n):
    return tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, tf.tanh(y) + x), [0, x])[1]


def switch_case(x, n):
    return tf.switch_case(n, [lambda: x * 2, lambda: x + 1, lambda: tf.tanh(x)])


def call(x, n):
    return tf.function(lambda y: tf.tanh(y), autograph=False)(x)


def as_op(op: str, build: Build) -> Build:
    """The same program with its last stateless call, branch or loop turned into the stateful op."""

    def stateful(x, n):
        result = build(x, n)
        node = [node for node in x.graph.get_operations() if node.type in (f"Stateless{op}", "PartitionedCall")][-1]
        attrs = dict(node.node_def.attr)
        twin = x.graph.create_op(op, list(node.inputs), [output.dtype for output in node.outputs], attrs=attrs)
        while result.op is not node:
            result = result.op.inputs[0]
        return twin.outputs[result.value_index]

    return stateful


def array(size, element_shape):
    return tf.TensorArray(tf.float32, size, element_shape=element_shape)


def recurrence(x, n):
    """A loop that reads one array and writes another, as a recurrent layer does."""
    inputs = array(3, [4]).unstack(x)

    def step(i, state, results):
        state = tf.tanh(state + inputs.read(i))
        return i + 1, state, results.write(i, state)

    start = [0, tf.zeros([4]), array(3, [4])]
    return tf.while_loop(lambda i, *_: i < 3, step, start)[2].stack()


program("Const Placeholder NoOp", lambda x, n: after(after(x, tf.no_op), lambda: x + 1))
program("PlaceholderWithDefault", lambda x, n: x * tf.placeholder_with_default(2.0, []))
program("Assert", lambda x, n: after(raw.Assert(condition=n > 0, data=[n]), lambda: x + 1))
program("PrintV2", lambda x, n: after(raw.PrintV2(input="probe"), lambda: x + 1))
program("PartitionedCall", call)
program("StatefulPartitionedCall", as_op("StatefulPartitionedCall", call))
for name, build in (("If", branch), ("While", loop), ("Case", switch_case)):
    program(f"Stateless{name}", build)
    program(name, as_op(name, build))
program("Switch Merge", branch, functional=False)
program("Enter Exit LoopCond NextIteration", loop, functional=False)
program(
    "TensorArrayV3 TensorArrayScatterV3 TensorArrayReadV3 TensorArrayWriteV3 TensorArraySizeV3 TensorArrayGatherV3",
    recurrence,
    functional=False,
)
program("TensorArrayConcatV3", lambda x, n: array(1, [3, 4]).write(0, x).concat(), functional=False)
program("TensorArraySplitV3", lambda x, n: array(3, [1, 4]).split(x, [1] * 3).read(n), functional=False)

FLOAT = {"element_dtype": tf.float32}
ROW = {"element_shape": [4], **FLOAT}


def rows(x):
    return raw.TensorListFromTensor(tensor=x, element_shape=[4])


def stack(handle):
    return raw.TensorListStack(input_handle=handle, **ROW)


def pushed(handle, x):
    return stack(raw.TensorListPushBack(input_handle=handle, tensor=x[0]))


program("TensorListFromTensor TensorListReserve TensorListGetItem TensorListSetItem TensorListStack", recurrence)
program("TensorListLength", lambda x, n: raw.TensorListLength(input_handle=rows(x)) + n)
program("TensorListResize", lambda x, n: stack(raw.TensorListResize(input_handle=rows(x), size=2)))
program("TensorListGather", lambda x, n: raw.TensorListGather(input_handle=rows(x), indices=[2, 0], **ROW))
program("TensorListPushBack", lambda x, n: pushed(rows(x), x))
program("EmptyTensorList", lambda x, n: pushed(raw.EmptyTensorList(max_num_elements=-1, **ROW), x))
program("TensorListPopBack", lambda x, n: raw.TensorListPopBack(input_handle=rows(x), **ROW)[1])
program("TensorListElementShape", lambda x, n: raw.TensorListElementShape(input_handle=rows(x), shape_type="int32") + n)
program(
    "TensorListConcatV2",
    lambda x, n: raw.TensorListConcatV2(input_handle=rows(x), leading_dims=np.zeros(0, "int64"), **ROW)[0],
)
program(
    "TensorListScatterV2",
    lambda x, n: stack(raw.TensorListScatterV2(tensor=x, indices=[2, 0, 1], element_shape=[4], num_elements=3)),
)
program(
    "TensorListScatterIntoExistingList",
    lambda x, n: stack(raw.TensorListScatterIntoExistingList(input_handle=rows(x), tensor=x, indices=[2, 0, 1])),
)


def in_table(fill, use):
    def build(x, n):
        table = raw.HashTableV2(key_dtype=tf.int64, value_dtype=tf.string, shared_name="table")
        filled = fill(table_handle=table, keys=np.int64([1, 2]), values=["one", "two"])
        return after(filled, lambda: use(table, tf.cast(tf.stack([n, n + 1]), tf.int64)))

    return build


def find(table, keys):
    return raw.LookupTableFindV2(table_handle=table, keys=keys, default_value="none")


program("HashTableV2 LookupTableImportV2 LookupTableFindV2", in_table(raw.LookupTableImportV2, find))
program("InitializeTableV2", in_table(raw.InitializeTableV2, find))
program(
    "LookupTableSizeV2",
    in_table(raw.LookupTableImportV2, lambda table, keys: raw.LookupTableSizeV2(table_handle=table) + keys),
)


def in_variable(use):
    def build(x, n):
        handle = raw.VarHandleOp(dtype=tf.float32, shape=[3, 4], shared_name="variable")
        return after(raw.AssignVariableOp(resource=handle, value=x), lambda: use(handle, x, n))

    return build


def read(handle, *_):
    return raw.ReadVariableOp(resource=handle, dtype=tf.float32)


program("VarHandleOp AssignVariableOp ReadVariableOp", in_variable(read))
program("ResourceGather", in_variable(lambda v, x, n: raw.ResourceGather(resource=v, indices=n, dtype=tf.float32)))
program(
    "AssignAddVariableOp",
    in_variable(lambda v, x, n: after(raw.AssignAddVariableOp(resource=v, value=x), lambda: read(v))),
)
program("VariableV2 Assign", lambda x, n: raw.Assign(ref=raw.VariableV2(shape=[3, 4], dtype=tf.float32), value=x) + 1)


def from_dataset(x, n):
    files = tf.data.TFRecordDataset(tf.constant([], tf.string)).map(lambda record: tf.zeros([4]))
    records = tf.data.Dataset.from_tensor_slices(x).concatenate(files)
    iterator = tf.data.make_initializable_iterator(records.shuffle(1).repeat().batch(3).prefetch(1))
    return after(iterator.initializer, iterator.get_next)


def from_record(x, n):
    record = tf.train.Example()
    record.features.feature["x"].float_list.value.append(1)
    text = tf.gather([record.SerializeToString()] * 3, n)
    dense = {"dense_keys": ["x"], "dense_defaults": [[0.0]], "dense_shapes": [[1]]}
    return raw.ParseSingleExample(serialized=text, num_sparse=0, sparse_keys=[], sparse_types=[], **dense)[3][0]


def from_picture(encode, decode):
    def build(x, n):
        with tf.Session(graph=tf.Graph()) as session:
            picture = session.run(encode(image=np.ones((2, 2, 3), "uint8")))
        return decode(contents=tf.gather([picture] * 3, n))

    return build


program(
    "TensorSliceDataset TFRecordDataset FlatMapDataset MapDataset ConcatenateDataset ShuffleDataset RepeatDataset "
    "BatchDataset PrefetchDataset IteratorV2 MakeIterator IteratorGetNext",
    from_dataset,
)
program("ParseSingleExample", from_record)
program("ComplexAbs", lambda x, n: tf.abs(tf.signal.rfft(x)))
program("DecodeJpeg", from_picture(raw.EncodeJpeg, raw.DecodeJpeg))
program("DecodePng", from_picture(raw.EncodePng, raw.DecodePng))
