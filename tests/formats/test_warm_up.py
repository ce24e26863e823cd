"""Serving's warm-up requests stay only with signatures that still take them."""

import shutil

import pytest

import graphxform as gx
from graphxform.formats.messages import message_class
from graphxform.formats.warm_up import SET_ASIDE, WARM_UP
from tests.batch.support import write
from tests.support import F32, graph_def, invoke, op, placeholder, shape


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    meta = message_class("MetaGraphDef")(meta_info_def={"tags": ["serve"]})
    nodes = [placeholder(name, sizes=[None, 2]) for name in "ab"]
    meta.graph_def.MergeFromString(
        graph_def(*nodes, op("y", "Sub", "a", "b"), op("z", "Tanh", "a")).SerializeToString()
    )
    for name, inputs, output in (("serving_default", "ab", "y"), ("other", "a", "z")):
        signature = meta.signature_def[name]
        for infos, key in (*((signature.inputs, key) for key in inputs), (signature.outputs, output)):
            infos[key].name, infos[key].dtype = f"{key}:0", int(F32)
            infos[key].tensor_shape.MergeFromString(shape([None, 2]).shape.SerializeToString())
    write(tmp_path / "model/saved_model.pb", message_class("SavedModel")(meta_graphs=[meta]).SerializeToString())
    write(tmp_path / "model" / WARM_UP, b"requests")
    write(tmp_path / "model/assets.extra/notes", b"notes")
    return tmp_path / "model"


@pytest.mark.parametrize(
    "options",
    [["-p", "none"], [], ["--freeze", "-p", "deploy"], ["--input-shape", "a=?,?"], ["--input-shape", "a=n,2"]],
)
def test_they_stay_while_every_request_is_still_valid(tmp_path, options):
    assert "warm-up" not in invoke("convert", "model", "out", *options).output
    assert (tmp_path / "out" / WARM_UP).read_bytes() == b"requests"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["-p", "remove-signatures(name=other)"], "the signature 'other' is gone"),
        (["-p", "remove-signatures(name=other)", "--freeze"], "the signature 'other' is gone"),
        (["--freeze", "--signature", "other"], "the signature 'serving_default' is gone"),
        (["-p", "rename-signature(name=other, to=new)"], "the signature 'other' is gone"),
        (["-p", 'rename-signature(name=other, inputs="a=c")'], "'other' has other inputs"),
        (["-p", 'rename-signature(name=other, outputs="z=c")'], "'other' has other outputs"),
        (["-p", 'rename-signature(name=serving_default, inputs="a=b, b=a")'], "the input 'a' of the signature"),
        (["--freeze", "--pin", "b=[[1,2]]"], "'serving_default' has other inputs"),
        (["--input-shape", "b=1,2"], "the input 'b' of the signature 'serving_default' has changed"),
        (["-p", "set-batch-size(size=4)"], "the input 'a' of the signature 'other' has changed"),
    ],
)
def test_they_are_left_out_and_the_report_says_why(model, tmp_path, options, reason):
    shutil.copytree(model, "out")  # as an earlier conversion left it
    assert reason in invoke("convert", "model", "out", *options).output
    assert [file.name for file in (tmp_path / "out/assets.extra").iterdir()] == ["notes"]
    assert (model / WARM_UP).exists()


def test_in_place_they_are_set_aside(model):
    assert SET_ASIDE.name in invoke("convert", "model", "--in-place", "-p", "remove-signatures(name=other)").output
    assert (model / SET_ASIDE).read_bytes() == b"requests"
    assert not (model / WARM_UP).exists()


def test_saving_warns_of_an_input_with_another_dtype(tmp_path):
    module = gx.load("model")
    module.graph["b"].attrs["dtype"] = gx.DType.float64
    with pytest.warns(UserWarning, match="the input 'b'"):
        gx.save(module, "out", allow_invalid=True)
    assert not (tmp_path / "out" / WARM_UP).exists()


def test_a_change_that_is_undone_is_none(tmp_path):
    invoke("convert", "model", "out", "-p", "rename-signature(name=other, to=x) rename-signature(name=x, to=other)")
    assert (tmp_path / "out" / WARM_UP).exists()
