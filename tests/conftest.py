import shutil

import pytest
from hypothesis import settings

from graphxform.dialect import registry as ops
from graphxform.dialect import semantics, tensors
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
    for module, table in [*tables, (tensors, "_decoders"), (targets, "_registered")]:
        monkeypatch.setattr(module, table, getattr(module, table).copy())
    yield
    ops.find_op.cache_clear()


@pytest.fixture
def scratch_checkout(tmp_path, monkeypatch, scratch_registries):
    """A working folder with a copy of `testdata`, and of the manual's plugin."""
    shutil.copytree(TESTDATA, tmp_path / "testdata")
    shutil.copytree(ROOT / "docs", tmp_path / "docs", ignore=shutil.ignore_patterns("*.md", "images"))
    monkeypatch.chdir(tmp_path)
