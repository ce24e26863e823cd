import pytest

from tests.batch.support import make_tree


@pytest.fixture
def tree(tmp_path):
    return make_tree(tmp_path / "tree")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
