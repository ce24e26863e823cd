import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto import types_pb2

from graphxform import DType, EditError, TensorType

F32 = DType.float32


def resource(*subtypes):
    return TensorType("resource", (), subtypes)


def test_every_dtype_of_the_protos_has_a_name_that_leads_back_to_it():
    for number in types_pb2.DataType.values():
        assert not str(DType(number)).startswith("dtype")
        assert DType.of(str(DType(number))) == number


def test_a_dtype_from_the_future_keeps_its_number():
    assert DType(77) == 77
    assert str(DType(177)) == "dtype77_ref"


@pytest.mark.parametrize("spelling", ["float32", "float", 1, np.float32, np.dtype("f4")])
def test_dtypes_have_many_spellings(spelling):
    assert DType.of(spelling) is F32


def test_a_misspelt_dtype_suggests_the_nearest():
    with pytest.raises(EditError, match="did you mean 'float32'"):
        DType.of("flaot32")


@pytest.mark.parametrize(
    ("type", "text"),
    [
        (TensorType(F32, ()), "tensor<f32>"),
        (TensorType(F32, (None, 2)), "tensor<?x2xf32>"),
        (TensorType("uint8"), "tensor<*xui8>"),
        (TensorType("bool", [0]), "tensor<0xi1>"),
        (TensorType("float8_e4m3fn", ()), "tensor<f8E4M3FN>"),
        (TensorType("qint8", ()), "tensor<!tf_type.qint8>"),
        (TensorType("float16_ref", ()), "tensor<!tf_type.halfref>"),
        (resource(TensorType(F32, (None, 2))), "tensor<!tf_type.resource<tensor<?x2xf32>>>"),
    ],
)
def test_types_print_as_in_mlir(type, text):
    assert str(type) == text


@pytest.mark.parametrize(
    ("a", "b", "merged"),
    [
        (TensorType(F32), TensorType(F32, (2,)), TensorType(F32, (2,))),
        (TensorType(F32, (None, 3)), TensorType(F32, (2, None)), TensorType(F32, (2, 3))),
        (TensorType(F32, (2,)), TensorType(F32, (3,)), None),
        (TensorType(F32, (2,)), TensorType(F32, (2, 1)), None),
        (TensorType(F32), TensorType("int32"), None),
        (TensorType(F32.ref), TensorType(F32), None),
        (resource(), resource(TensorType(F32)), resource(TensorType(F32))),
        (resource(TensorType(F32)), resource(TensorType(F32, (2,))), resource(TensorType(F32, (2,)))),
        (resource(TensorType(F32)), resource(TensorType("int32")), None),
        (resource(TensorType(F32)), resource(TensorType(F32), TensorType(F32)), None),
    ],
)
def test_merge(a, b, merged):
    assert a.merge(b) == merged
    assert b.merge(a) == merged


def test_only_the_first_type_may_lose_its_ref():
    assert TensorType(F32.ref).merge(TensorType(F32, (2,)), ignore_ref=True) == TensorType(F32, (2,))
    assert TensorType(F32).merge(TensorType(F32.ref), ignore_ref=True) is None


def test_variants_always_match_and_keep_the_first_subtypes():
    plain, floats = TensorType("variant"), TensorType("variant", (), [TensorType(F32)])
    assert plain.merge(floats) == TensorType("variant", ())
    assert floats.merge(TensorType("variant", None, [TensorType("int32")])) == floats


types = st.builds(TensorType, st.just(F32), st.none() | st.lists(st.sampled_from([None, 1, 2]), max_size=2))


@given(types, types, types)
def test_merging_is_associative_and_absorbs_its_parts(a, b, c):
    ab, bc = a.merge(b), b.merge(c)
    assert (ab and ab.merge(c)) == (bc and a.merge(bc))
    assert ab is None or ab.merge(a) == ab.merge(b) == ab
