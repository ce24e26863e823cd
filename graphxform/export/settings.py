"""The options of the writers."""

from typing import NamedTuple

OPSETS = range(17, 22)  # of ONNX


class ExportSettings(NamedTuple):
    """What the user has said about a file of another runtime."""

    opset: int | None = None
    allow_unsupported: bool = False  # whether a node without a translation is written as a custom op
