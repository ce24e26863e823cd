"""The exceptions that graphxform raises, and the phrases that their messages share."""

import unicodedata
from collections.abc import Iterable, Sequence
from copy import copy
from typing import Self

OUT_OF_MEMORY = "out of memory; free some, or use a machine that has more"


class Error(Exception):
    """The base of every error that graphxform raises on purpose."""

    def reworded(self, message: str) -> Self:
        """An error of the same kind with another message, such as one that names a file."""
        error = copy(self)
        error.args = (message,)
        return error


class LoadError(Error):
    """A source cannot be read as a graph."""


class NotAGraphError(LoadError):
    """A source is some other kind of data, or is too damaged to tell."""


class OtherKindError(NotAGraphError):
    """A source is a sound file of a kind that is known not to be a model of ours, such as a label map.

    `kind` is `zip`, `tar`, `onnx` or `tflite` for the kinds that some commands can use all the same.
    """

    def __init__(self, message: str, kind: str | None = None) -> None:
        super().__init__(message)
        self.kind = kind


class SaveError(Error):
    """A module cannot be written."""


class EditError(Error, ValueError):
    """An edit was refused, and the graph is as it was."""


class NotFoundError(Error, KeyError):
    """There is no node, output, attribute or function of that name."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would print it in quotes


class ShapeError(Error):
    """The shapes of an op's inputs cannot go together."""


class TensorError(Error):
    """A tensor's elements cannot be decoded."""


class DamagedTensorError(TensorError):
    """A tensor's bytes do not fit its dtype and shape."""


class PipelineError(Error, ValueError):
    """A pipeline has a syntax error, an unknown pass or a wrong option."""


class PassError(Error):
    """A pass failed, or broke the graph."""


class RunError(Error):
    """A model cannot be run, or a conversion did not keep its results."""


class RefusedError(RunError):
    """The runtime in the engine refused a model, whose label is `model`, or failed on the inputs of a run."""

    def __init__(self, message: str, model: str = "", in_a_run: bool = False) -> None:
        super().__init__(message)
        self.model, self.in_a_run = model, in_a_run


class Declined(Exception):
    """Ends a rewrite that does not apply. It is no error. Its reason, if it has one, goes into the report."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt name: the nearest known one, or else those that contain it."""
    import difflib

    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    if nearest:
        return f"; did you mean {by_folded[nearest[0]]!r}?"
    around = [candidate for folded, candidate in by_folded.items() if name and name.casefold() in folded]
    return f"; did you mean {listing(around)}?" if around else ""


def listing(names: Sequence[str], limit: int = 3) -> str:
    """The first few names, quoted so that none can act on a terminal."""
    shown = ", ".join(map(repr, names[:limit]))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def as_argument(path: object) -> str:
    """A path for a command that is shown, spelt so that it is not taken for an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def counted(count: int, noun: str) -> str:
    """`1 node`, `1,200 nodes`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """`text` with its control characters written as escapes. Spaces of every width stay."""
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in text)
