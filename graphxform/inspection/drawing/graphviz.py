"""Writing a picture to a file, through Graphviz if it is an image."""

import shutil
import subprocess
from pathlib import Path

from graphxform.errors import SaveError, printable
from graphxform.gate.delivery import Delivery
from graphxform.gate.files import naming, write_file

_TEXT, _IMAGES = (".dot", ".gv"), (".svg", ".png")


def check_target(path: Path) -> None:
    """Refuse a target that cannot be written."""
    suffix = path.suffix.lower()
    if suffix not in _TEXT + _IMAGES:
        raise _failure(path, "the name of a picture must end in .svg, .png, .dot or .gv")
    if suffix in _IMAGES and shutil.which("dot") is None:
        raise _failure(
            path, "it takes Graphviz's `dot`, which is not on the PATH; install Graphviz, or write a .dot file"
        )


def write_picture(dot: str, path: Path, delivery: Delivery) -> None:
    """Write what the path's suffix asks for, whole or not at all."""
    suffix = path.suffix.lower()
    content = _render(dot, path) if suffix in _IMAGES else dot.encode()
    with naming(path):
        write_file(path, [content], delivery)


def _render(dot: str, path: Path) -> bytes:
    command = [shutil.which("dot") or "dot", f"-T{path.suffix.lower()[1:]}"]
    try:
        done = subprocess.run(command, input=dot.encode(), capture_output=True, check=False)
    except OSError as error:
        raise _failure(path, f"cannot run Graphviz's `dot`: {error.strerror or error}") from None
    if done.returncode or not done.stdout:
        complaint = " ".join(done.stderr.decode(errors="replace").split())[:200] or f"exit status {done.returncode}"
        raise _failure(path, f"Graphviz's `dot` failed: {printable(complaint)}")
    return done.stdout


def _failure(path: Path, reason: str) -> SaveError:
    return SaveError(f"{printable(str(path))}: not written: {reason}")
