"""Running one model of a plan on the feeds that both sides share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.operation import Array
from graphxform.errors import RefusedError
from graphxform.running.planning import Plan
from graphxform.running.session import Session, Values

Outcome = Values | RefusedError


class Runner:
    """Runs the side of a plan that has some index.

    If the first side has another batch size than the second, it is run on one part of the batch at a time. It then
    needs the `other` side's runner, whose results show the axis along which each output holds the examples.
    """

    def __init__(self, plan: Plan, index: int, session: Session, other: Runner | None = None) -> None:
        self.plan, self.session, self._other = plan, session, other
        side = plan.pairing.sides[index]
        taken = (item for item in plan.pairing.inputs if side in item.tensors)
        self._dtypes = {item.label: side.type_of(item.tensors[side]).dtype for item in taken}

    def own_feeds(self, feeds: Values) -> dict[str, Array]:
        """Return the feeds that this side takes, in its dtypes, which a converter may have changed."""
        dtypes = {label: dtype for label, dtype in self._dtypes.items() if label in feeds}
        return {
            name: feeds[name].astype(numpy_dtype(dtype)) if dtype else feeds[name] for name, dtype in dtypes.items()
        }

    def run(self, feeds: Values) -> Outcome:
        """Return the outputs by label, or the error with which the runtime refused the feeds."""
        try:
            if self._other and (size := self.plan.pairing.old_batch_size):
                return self._run_in_parts(self.own_feeds(feeds), size, partial(self._other.run, feeds))
            return self.session.run(self.own_feeds(feeds))
        except RefusedError as error:
            return error

    def replay(self, trials: Iterable[Values]) -> list[Outcome]:
        """Run some feeds in turn, from the state in which the model is loaded."""
        self.session.reset()
        return [self.run(feeds) for feeds in trials]

    def _run_in_parts(self, feeds: Values, size: int, run_other: Callable[[], Outcome]) -> Values:
        fed = (item for item in self.plan.pairing.inputs if item.label in feeds)
        axes = {item.label: item.batch_axis for item in fed if item.batch_axis is not None}
        count = next((feeds[label].shape[axis] for label, axis in axes.items()), size)
        axes = {label: axis for label, axis in axes.items() if feeds[label].shape[axis] == count}
        parts = []
        for start in range(0, count, size):
            rows = np.arange(start, start + size) % count  # the last part is filled up with the first examples
            parts.append(
                self.session.run({**feeds, **{label: feeds[label].take(rows, axis) for label, axis in axes.items()}})
            )
        share = count / (len(parts) * size)
        if isinstance(whole := run_other(), RefusedError):
            return parts[0]
        return {name: _joined([part[name] for part in parts], share, whole[name]) for name in whole}


def _joined(parts: Sequence[Array], share: float, whole: Array) -> Array:
    """Join the results for the parts of a batch into the shape of `whole`. A `share` of them is for real examples."""
    if all(part.shape == whole.shape and np.array_equal(part, parts[0]) for part in parts):
        return parts[0]  # it holds no examples
    for axis in range(parts[0].ndim):
        with suppress(ValueError):  # if the parts differ along another axis
            joined = np.concatenate(parts, axis)
            joined = joined.take(np.arange(round(joined.shape[axis] * share)), axis)
            if joined.shape == whole.shape:
                return joined
    return parts[0]
