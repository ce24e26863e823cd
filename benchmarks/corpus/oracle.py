"""Running graphs in TensorFlow, with Grappler off unless it is asked for, and comparing what they give."""

import zlib
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from benchmarks.corpus.structure import Index, node_of
from benchmarks.corpus.verdicts import Failure, brief, require

v1 = tf.compat.v1
CLOSE = 1e-4
ROUNDING = 1e-6
RUN_TIMEOUT_MS = 20_000


def attempt(function: Callable, *arguments):
    """The function's result, or the error that it raised: TensorFlow refuses things with errors of every class."""
    try:
        return function(*arguments)
    except Exception as error:
        return error


def failed(result: object) -> bool:
    return isinstance(result, Exception)


def imported(graph_def) -> tf.Graph:
    copy = v1.GraphDef.FromString(graph_def.SerializeToString())  # it may be tensorboard's, and the importer edits it
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(copy, name="")
    return graph


def session(graph: tf.Graph, *, grappler: bool = False):
    config = v1.ConfigProto(allow_soft_placement=True, operation_timeout_in_ms=RUN_TIMEOUT_MS)
    config.intra_op_parallelism_threads = 1  # so that sums are taken in one order
    config.graph_options.rewrite_options.disable_meta_optimizer = not grappler
    return v1.Session(graph=graph, config=config)


def run(graph_def, feeds: dict, fetches: list[str]) -> dict:
    """Each fetch's value or error, from one fresh session. A fetch is given only the feeds that it depends on."""
    index, results = Index(graph_def, feeds), {}
    with session(imported(graph_def)) as running:
        for fetch in fetches:
            needed = index.feeds(fetch)
            results[fetch] = attempt(running.run, fetch, {k: v for k, v in feeds.items() if node_of(k) in needed})
    return results


def repeatable(compute: Callable[[list], dict], keys: list, tolerance: float = 0) -> dict:
    """The results for those keys that give the same twice. The rest are left out of both runs, with their effects."""
    while keys:
        first = compute(keys)
        kept = [key for key in keys if not failed(first[key])]
        if kept == keys:
            second = compute(keys)
            kept = [key for key in keys if not difference(second[key], first[key], tolerance)]
        if kept == keys:
            return first
        keys = kept
    return {}


def difference(got, wanted, tolerance: float) -> str:
    """How a tensor, or a dict of them, differs from what is wanted; empty if it does not."""
    if failed(got):
        return f"no longer runs: {brief(got)}"
    if isinstance(wanted, dict):
        if got.keys() != wanted.keys():
            return f"has the outputs {sorted(got)}, not {sorted(wanted)}"
        return next((f"{key} {text}" for key in wanted if (text := difference(got[key], wanted[key], tolerance))), "")
    got, wanted = _plain(got), _plain(wanted)
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
    if "float" not in wanted.dtype.name and wanted.dtype.kind != "c":
        return "" if np.array_equal(got, wanted) else "has wrong values"
    got, wanted = got.astype(np.complex128), wanted.astype(np.complex128)
    wrong = ~np.isclose(got, wanted, rtol=tolerance, atol=tolerance, equal_nan=True)
    return f"has wrong values, off by up to {np.abs(got[wrong] - wanted[wrong]).max():.3g}" if wrong.any() else ""


def _plain(value) -> np.ndarray:
    """An array in which quantized elements are integers, as legalize-types makes them."""
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    return array[array.dtype.names[0]] if array.dtype.names else array


def require_same_results(got: dict, wanted: dict, tolerance: float) -> None:
    for key in wanted:
        text = difference(got[key], wanted[key], tolerance)
        require(not text, f"{key} {text}")


def given_feeds(case: dict | None) -> dict:
    try:
        feeds = (case or {}).get("feeds", {}).items()
        return {k: np.array(v["values"], _numpy_type(tf.as_dtype(v["dtype"]))).reshape(v["shape"]) for k, v in feeds}
    except (KeyError, TypeError, ValueError) as error:
        raise Failure(f"its case has a malformed feed: {brief(error)}") from error


def seeded_feed(name: str, dtype: tf.DType, shape: tf.TensorShape) -> np.ndarray | None:
    """Values that most ops accept: positive floats, and integers that can be indices. None for a handle."""
    if dtype in (tf.resource, tf.variant):
        return None
    dims = [2] if shape.rank is None else [2 if dim is None else dim for dim in shape.as_list()]
    if dtype == tf.string:
        return np.full(dims, b"", object)
    random = np.random.default_rng(zlib.crc32(name.encode()))
    values = random.uniform(0.1, 2, dims) if dtype.is_floating or dtype.is_complex else random.integers(0, 2, dims)
    return np.asarray(values).astype(_numpy_type(dtype))


def _numpy_type(dtype: tf.DType):
    numpy_type = np.dtype(dtype.as_numpy_dtype)
    return numpy_type[0] if numpy_type.names else numpy_type
