from functools import partial

import pytest

import graphxform as gx
from tests.support import TESTDATA, invoke

CLASSIFIER = str(TESTDATA / "classifier.pb")


mlir = partial(invoke, "mlir")


def test_no_passes_run_by_default():
    result = mlir(CLASSIFIER)
    assert (result.exit_code, result.stdout) == (0, gx.to_mlir(gx.load(CLASSIFIER)))
    assert "tf_executor" not in result.stdout


def test_a_pipeline_runs_first_and_only_mlir_is_printed():
    text = mlir(CLASSIFIER, "-p", "standard").stdout
    assert text.startswith("module ") and text.endswith("\n}\n")
    assert "tf_executor.yield" in text and "PartitionedCall" not in text


@pytest.mark.parametrize("pipeline", ["none", "standard"])
def test_names_become_the_signature(pipeline):
    text = mlir(CLASSIFIER, "-p", pipeline, "--inputs", "conv1/Relu", "--outputs", "logits,pool:0").stdout
    assert 'inputs = "conv1/Relu,' in text and 'outputs = "logits,pool"' in text


def test_elide():
    assert ["__elided__" in mlir(CLASSIFIER, *flags).stdout for flags in ([], ["--elide"])] == [False, True]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["absent.pb"], 1, "cannot read"),
        ([""], 2, "must not be empty"),
        ([CLASSIFIER, "-p", "wrap-island"], 2, "did you mean"),
        ([CLASSIFIER, "--outputs", "logit"], 2, "did you mean 'logits'"),
    ],
)
def test_failures_print_no_module(arguments, status, message):
    result = mlir(*arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
