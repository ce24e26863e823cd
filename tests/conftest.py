import shutil

import pytest
from hypothesis import settings

from graphxform.dialect import registry as ops
from graphxform.dialect import semantics, tensors
from graphxform.export.registry import ONNX
from graphxform.pipeline import registry as passes
from graphxform.targets import registry as targets
from tests.support import ROOT, TESTDATA

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def scratch_registries(monkeypatch):
    """Whatever a test registers is gone after it."""
    for name in passes.BUILT_IN:
        passes.find_pass(name)
    tables = [(passes, "_registered"), (ops, "_added"), (semantics, "_rules"), (semantics, "_kernels")]
    for module, table in [*tables, (tensors, "_decoders"), (targets, "_registered"), (ONNX, "added")]:
        monkeypatch.setattr(module, table, getattr(module, table).copy())
    yield
    ops.find_op.cache_clear()


@pytest.fixture
def scratch_folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def scratch_checkout(scratch_folder, scratch_registries):
    """A working folder with a copy of `testdata`, and of the manual's plugin."""
    shutil.copytree(TESTDATA, scratch_folder / "testdata")
    shutil.copytree(ROOT / "docs", scratch_folder / "docs", ignore=shutil.ignore_patterns("*.md", "images"))
