"""Decide whether a mutant changes any result, by running it in TensorFlow on many inputs.

Nothing here comes from `graphxform.running`, and nothing looks at what the graph does with an input. The inputs are
drawn blindly from wide distributions, and those that the original refuses are thrown away.
"""

from contextlib import closing
from typing import Literal

import numpy as np
import tensorflow as tf

from benchmarks.corpus.oracle import CLOSE, attempt, difference, failed, imported, session

Rng = np.random.Generator
Effect = Literal["invalid", "equivalent", "changed"]

_ATTEMPTS = 20  # for each input that is wanted
_MILLISECONDS = 2000  # after which a loop is taken never to end
_MOST_ENDLESS = 5  # inputs on which the original does not end, after which the oracle makes do with what it has


class Oracle:
    """The original's results on `count` inputs, or on as many as could be found."""

    def __init__(self, graph_def, fetches: list[str], count: int, rng: Rng) -> None:
        graph, self._fetches = imported(graph_def), fetches
        inputs = [op for op in graph.get_operations() if op.type in ("Placeholder", "PlaceholderWithDefault")]
        self.cases: list[tuple[dict, dict]] = []
        endless = 0
        with closing(session(graph)) as running:
            for _ in range(count * _ATTEMPTS):
                feeds = _feeds(inputs, rng)
                if not failed(results := self._run(running, feeds)):
                    self.cases.append((feeds, results))
                endless += isinstance(results, tf.errors.DeadlineExceededError)
                if len(self.cases) == count or endless == _MOST_ENDLESS:
                    break

    def effect_of(self, mutant) -> Effect:
        """A mutant that does not load, or runs on no input, is `invalid`: any comparison would find it."""
        if failed(graph := attempt(imported, mutant)):
            return "invalid"
        has_run = has_changed = False
        with closing(session(graph)) as running:
            for feeds, wanted in self.cases:
                got = self._run(running, feeds)
                if isinstance(got, tf.errors.DeadlineExceededError):
                    return "invalid"
                has_run = has_run or not failed(got)
                has_changed = has_changed or bool(difference(got, wanted, CLOSE))
                if has_run and has_changed:
                    return "changed"
        return "equivalent" if has_run else "invalid"

    def _run(self, running, feeds: dict):
        options = tf.compat.v1.RunOptions(timeout_in_ms=_MILLISECONDS)
        return attempt(running.run, {name: name for name in self._fetches}, feeds, options)


def _feeds(inputs: list, rng: Rng) -> dict:
    sizes = [int(rng.integers(1, 9)), *map(int, rng.integers(1, 41, 7))]
    feeds = {}
    for op in inputs:
        if op.type == "Placeholder" or rng.random() < 0.5:
            tensor = op.outputs[0]
            dims = tensor.shape.as_list() if tensor.shape.rank is not None else []
            shape = [sizes[axis % len(sizes)] if dim is None else dim for axis, dim in enumerate(dims)]
            with np.errstate(all="ignore"):
                feeds[tensor.name] = np.asarray(_values(tensor.dtype, shape, rng)).astype(tensor.dtype.as_numpy_dtype)
    return feeds


def _values(dtype: tf.DType, shape: list[int], rng: Rng):
    if dtype.is_bool:
        return rng.random(shape) < rng.random()
    if dtype.is_floating:
        scale = 10 ** rng.uniform(-5, 4) if rng.random() < 0.6 else 10 ** rng.uniform(-0.5, 1.5)
        draws = [
            rng.normal(0, 1, shape),
            rng.uniform(0, 1, shape),
            -rng.exponential(1, shape),
            rng.laplace(0, 1, shape),
        ]
        values = scale * draws[rng.integers(len(draws))]
        if rng.random() < 0.3:
            grid = rng.choice([0.25, 0.5, 1, 10])
            values = np.round(values / grid) * grid
    else:
        high = int(2 * 10 ** rng.uniform(0, 3))
        values = rng.integers(rng.choice([0, 0, 0, -1, -high]), high, shape)
    if rng.random() < 0.3:  # zero some elements, rows or examples
        rank = rng.integers(len(shape) + 1)
        values = np.where(rng.random(shape[:rank] + [1] * (len(shape) - rank)) < 0.6, values, 0)
    return values
