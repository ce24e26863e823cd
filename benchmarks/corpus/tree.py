"""The check of the folder as a whole."""

import hashlib
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import graphxform as gx
from benchmarks.corpus.verdicts import Verdict, require


def same_bytes(folder: Path) -> Verdict:
    one, two = _digests(folder, 1), _digests(folder, 2)
    require(one, "nothing was converted")
    differing = sorted(name for name in one | two if one.get(name) != two.get(name))
    require(not differing, f"one worker and two disagree on {', '.join(differing[:3])}")
    return Verdict()


def _digests(folder: Path, workers: int) -> dict[str, bytes]:
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(workers, get_context("spawn")) as executor:
        gx.convert(folder, Path(scratch, "out"), "standard", executor=executor)
        files = filter(Path.is_file, Path(scratch).rglob("*"))
        return {str(path.relative_to(scratch)): hashlib.sha256(path.read_bytes()).digest() for path in files}
