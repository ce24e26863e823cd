"""The options of the writers."""

from dataclasses import dataclass

OPSETS = range(17, 22)  # of ONNX


@dataclass(frozen=True)
class ExportSettings:
    """What the user has said about a file of another runtime."""

    opset: int | None = None
    allow_unsupported: bool = False  # whether a node without a translation is written as a custom op
