import pytest

from graphxform import DType, EditError
from graphxform.dialect.attributes import Attr
from graphxform.dialect.registry import find_op, op_names


def test_the_table_covers_tensorflow_and_every_entry_decodes():
    assert len(op_names()) > 1800
    assert all(find_op(name).name == name for name in op_names())
    assert find_op("NoSuchOp") is None


def test_binding_expands_lists_and_fills_defaults():
    binding = find_op("ShapeN").bind({"N": Attr.of(2), "T": Attr.of(DType.float16)})
    assert binding.inputs == (DType.float16,) * 2
    assert [type.dtype for type in binding.outputs] == [DType.int32] * 2
    assert binding.labels == ("output:0", "output:1")


def test_a_missing_type_is_opaque_and_a_missing_length_is_unknown():
    assert find_op("Relu").bind({}).outputs[0].dtype == DType.opaque
    assert find_op("Unpack").bind({}).outputs is None
    assert find_op("Unpack").bind({"num": Attr.of(2**40)}).outputs is None


def test_inference_shares_the_inputs_among_lists_of_one_length():
    inferred = find_op("DynamicStitch").infer([DType.int32] * 2 + [DType.float32] * 2, {})
    assert {name: attr.value for name, attr in inferred.items()} == {"N": 2, "T": DType.float32}


def test_inference_refuses_the_wrong_number_of_inputs():
    with pytest.raises(EditError, match=r"takes the inputs \(x, y\), but got 1"):
        find_op("Mul").infer([DType.float32], {})
