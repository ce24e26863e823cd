"""How much a model may hold, and how much a file may claim beyond its own size."""

from graphxform import wire
from graphxform.errors import LoadError

MAX_BYTES = wire.MAX_MESSAGE_BYTES
FREE_TENSORS = 1 << 14  # the inputs and outputs that a file may declare, besides one for each of its bytes
MAX_ARCHIVE_BYTES = 16 << 30  # once unpacked
MAX_ARCHIVE_ENTRIES = 100_000

TOO_LARGE = "it is larger than 2 GiB, which is protobuf's limit; keep the weights in variables, not in constants"
TOO_DEEP = "its messages are nested more than 100 deep, which is protobuf's limit"


class Allowance:
    """The inputs and outputs that a graph may still declare. Each takes memory, and a few bytes can claim millions."""

    def __init__(self, graph_bytes: int, file_bytes: int) -> None:
        # The graphs of a SavedModel share the free part, or many tiny ones would multiply it.
        self._total = self._left = graph_bytes + FREE_TENSORS * graph_bytes // max(file_bytes, 1)

    def spend(self, count: int, node_name: str) -> None:
        """Account for tensors before they are made."""
        self._left -= count
        if self._left < 0:
            raise LoadError(
                f"node {node_name[:200]!r} takes the graph beyond {self._total} inputs and outputs, "
                "which is the limit for a file of this size"
            )
