import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import TESTDATA

collect_ignore_glob = [] if os.name == "posix" else ["*"]  # these need links, permissions and signals


@pytest.fixture
def files(scratch_folder, scratch_registries):
    """A working folder that all may enter, with a graph, a SavedModel that has an asset, and a file for each option."""
    mask = os.umask(0o022)
    scratch_folder.chmod(0o755)
    shutil.copyfile(TESTDATA / "classifier.pb", "m.pb")
    shutil.copytree(TESTDATA / "saved_model", "sm", copy_function=shutil.copyfile)
    Path("sm/assets").mkdir(exist_ok=True)
    Path("sm/assets/words.txt").write_text("cat\n")
    for folder in ("sm", "sm/variables", "sm/assets"):
        Path(folder).chmod(0o755)
    shutil.copytree("sm/variables", "saved")
    np.savez("new.npz", **{"conv1/bias": np.ones(4, "f"), "weights": np.ones((2, 2), "f")})
    np.savez("feed.npz", x=np.ones((1, 2), "f"))
    Path("plugin.py").write_text("# nothing\n")
    Path("ops.pbtxt").write_text('op { name: "NeverUsed" }')
    yield scratch_folder
    os.umask(mask)
