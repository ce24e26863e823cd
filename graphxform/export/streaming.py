"""What a writer gives: files whose bytes are made only as they are written."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dtypes import DType
from graphxform.export.expressions import Expr
from graphxform.mapping import release_pages
from graphxform.wire import Buffer

SMALL_BYTES = 1024  # equal constants up to this size are stored once, and never apart from the graph
_PIECE_BYTES = 8 << 20


class Files(NamedTuple):
    """The bytes of a model's file, and of those that lie beside it, by name."""

    main: Iterable[Buffer]
    beside: Mapping[str, Iterable[Buffer]]
    loss: str = ""  # why the results may differ by more than the rounding of floats


def elements(array: Any) -> Iterator[Buffer]:
    """The bytes of an array in row-major order. A large one that is transposed or repeated is copied piece by piece."""
    rows = np.atleast_1d(array)
    step = max(1, _PIECE_BYTES * len(rows) // max(rows.nbytes, 1))
    for start in range(0, len(rows) if rows.size else 0, step):
        yield np.ascontiguousarray(rows[start : start + step]).reshape(-1).view(np.uint8).data
        if rows.nbytes > _PIECE_BYTES // 8 and (rows.flags.c_contiguous or start + step >= len(rows)):
            release_pages()


def byte_count(constant: Expr) -> int:
    """The size of a constant's elements, or 0 for strings."""
    count = constant.element_count or 0
    if constant.dtype == DType.int4:  # which is loaded two to a byte
        return (count + 1) // 2
    return 0 if constant.dtype == DType.string else count * numpy_dtype(constant.dtype).itemsize


def aligned(offset: int, alignment: int) -> int:
    """The first multiple of an alignment from an offset on."""
    return offset + -offset % alignment
