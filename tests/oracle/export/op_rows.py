"""The table of ops that a writer has to get right."""

import math
from importlib import import_module
from pathlib import Path

from tests.oracle.export.rows import F16, F32, F64, I32, I64, In, Row, apply, fed

_FAMILIES = sorted(path.stem for path in Path(__file__).parent.glob("*_rows.py") if path.stem != "op_rows")
ROWS = [row for family in _FAMILIES for row in import_module(f"tests.oracle.export.{family}").ROWS]
REFUSED = [
    Row("MatrixDiagPartV3", "acd", [-1, 1], 0, refused=(F32,)),
    Row("GatherNd", "cd", In("a2", I32), bad_indices_policy="IGNORE", refused=(F32,)),
    Row("Einsum", "c", build=lambda x: apply("Einsum", [x], equation="i->ii"), refused=(F32,)),
    Row("Cast", "n", DstT=F16, Truncate=True, refused=(F32,)),
]
WITHOUT_KERNEL = ["PlaceholderV2", "TopK"]  # that a graph of today could run

_SHAPE, _FLOATS = fed([200, 200], [0, 3]), [{"dtype": dtype} for dtype in (F32, F64, F16)]
_ONCE = {"dtypes": [F32], "seed": 1}
# With the least value and the limit of each.
RANDOM = {
    Row("RandomUniform", _SHAPE, each=_FLOATS, dtypes=[I32], seed=1): (0, 1),
    Row("RandomStandardNormal", _SHAPE, each=_FLOATS, dtypes=[I32], seed=1): (-8, 8),
    Row("TruncatedNormal", _SHAPE, each=_FLOATS, dtypes=[I32], seed=1): (-2, math.nextafter(2, 3)),
    Row("RandomUniformInt", _SHAPE, fed(-3, dtype=I64), fed(4, dtype=I64), dtypes=[I32], seed=1): (-3, 4),
    Row("RandomShuffle", In("n", None, choices=(range(40_000), [])), **_ONCE): (0, 40_000),
    Row("Multinomial", fed([[0, 2, 1, -math.inf]], dtype=F32), 40_000, **_ONCE): (0, 3),
}
