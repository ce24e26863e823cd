"""A program under construction, and the operands that its statements draw.

A statement is a function from a scope to a new value. Every value is a float32 tensor of `WIDTH` columns and as many
rows as the inputs, with elements between -1 and 1. So any two can be combined, and rounding errors stay small.
Predicates, indices and trip counts come from integers alone, so that rounding cannot flip them.

A new statement gets a weight in `STATEMENTS` in `generator.py`, which changes every seed's program. To raise no false
alarm, it must order each read of a variable against each write, and never compare, round or truncate a float near a
threshold, unless that float is computed exactly.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from random import Random

import numpy as np
import tensorflow as tf

from benchmarks.programs.detours import detour

v1 = tf.compat.v1
WIDTH = 4
LEVELS = range(18, 256)  # of the input `level`
TABLE_ROWS = 5  # which the input `ids` picks from


@dataclass
class Draft:
    """What all the scopes of a program share."""

    graph: tf.Graph
    random: Random
    statements: dict[Callable, int]  # with their weights
    inputs: dict[str, tf.Tensor]
    functional_share: float  # of the conditionals and loops outside functions
    resource_share: float  # of the variables outside functions
    is_extreme: bool  # whether constants may be so large or small that regrouping them changes results
    blocks_left: int
    initializers: list[tf.Operation] = field(default_factory=list)
    reads: list[tf.Tensor] = field(default_factory=list)
    detours: Random = field(init=False)  # a stream of their own, so that they leave the rest of a program as it is

    def __post_init__(self) -> None:
        self.detours = Random(str(self.random.getstate()))


@dataclass
class Scope:
    """The main graph, a branch, or the body of a loop or function."""

    draft: Draft
    values: list[tf.Tensor]
    depth: int = 0
    overlaps: bool = False  # whether it may run beside itself, as parallel iterations and two calls do

    @property
    def random(self) -> Random:
        return self.draft.random

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def one_of(self, *makers: Callable):
        """The result of one of the functions. The others are not called, and so add no nodes."""
        return self.random.choice(makers)()

    def inner(self, arguments: Sequence[tf.Tensor] = (), *, overlaps: bool = False) -> "Scope":
        values = [*self.values, *arguments]
        return replace(self, values=values, depth=self.depth + 1, overlaps=self.overlaps or overlaps)

    def add_statement(self) -> tf.Tensor:
        statements = self.draft.statements
        [statement] = self.random.choices(list(statements), list(statements.values()))
        value, detours = statement(self), self.draft.detours
        self.values.append(detour(value, detours) if detours.random() < 0.2 else value)
        return self.values[-1]

    def results(self, count: int) -> list[tf.Tensor]:
        """The results of a branch or body: mostly new values, and now and then one that is only passed on."""
        return [self.add_statement() if self.chance(0.75) else self.value() for _ in range(count)]

    def value(self) -> tf.Tensor:
        """Often the latest, so that little of a program is unused."""
        return self.values[-1] if self.chance(0.5) else self.random.choice(self.values)

    def local_value(self) -> tf.Tensor:
        """A value that a control edge can start from, which a function's capture is not."""
        value = self.value()
        return value if value.graph is v1.get_default_graph() else tf.identity(value)

    def array(self, shape: Sequence[int], low: float = -1, high: float = 1) -> np.ndarray:
        return np.random.default_rng(self.random.getrandbits(32)).uniform(low, high, shape).astype(np.float32)

    def constant(self, shape: Sequence[int], low: float = -1, high: float = 1, dtype=tf.float32) -> tf.Tensor:
        """A Const, or a little computation on some."""
        array = self.array(shape, low, high).astype(dtype.as_numpy_dtype)
        if self.chance(0.75):
            return tf.constant(array)
        return self.one_of(
            lambda: tf.identity(tf.constant(array)),
            lambda: tf.constant(array / 2) * 2,
            lambda: tf.reshape(array.ravel(), tf.constant(shape, tf.int32)),
            lambda: tf.fill(tf.constant(shape, tf.int32), array.flat[0]),
        )

    def integer(self) -> tf.Tensor:
        """A scalar from 0 to 3: constant, fed, or derived from a shape."""
        return self.one_of(
            lambda: tf.constant(self.random.randrange(4)),
            lambda: self.draft.inputs["count"],
            lambda: tf.shape(self.value())[0] % 4,
            lambda: tf.shape(self.value())[1] - self.random.randint(1, WIDTH),
            lambda: tf.minimum(tf.size(self.value()) // WIDTH, 3),
            lambda: tf.rank(self.value()),
        )

    def predicate(self) -> tf.Tensor:
        flags = self.draft.inputs
        return self.one_of(
            lambda: tf.constant(self.chance(0.5)),
            lambda: tf.constant(self.chance(0.5)),
            lambda: flags[self.random.choice(["p", "q", "training"])],
            lambda: flags[self.random.choice(["p", "q", "training"])],
            lambda: self.random.choice([tf.less, tf.equal, tf.greater])(self.integer(), self.random.randint(1, 2)),
            lambda: self.random.choice([tf.logical_and, tf.logical_or])(self.predicate(), self.predicate()),
            lambda: tf.logical_not(self.predicate()),
        )

    def squash(self, tensor: tf.Tensor) -> tf.Tensor:
        """Bring a tensor back between -1 and 1, by a function that magnifies no error."""
        return self.random.choice([tf.tanh, tf.sin, tf.nn.softsign])(tensor)

    @contextmanager
    def style(self) -> Iterator[None]:
        """Choose between the two styles of control flow and tensor arrays. Functions only have the functional one."""
        was_functional = v1.control_flow_v2_enabled()
        _use_functional_control_flow(self.chance(self.draft.functional_share))
        try:
            yield
        finally:
            _use_functional_control_flow(was_functional)


def _use_functional_control_flow(functional: bool) -> None:
    (v1.enable_control_flow_v2 if functional else v1.disable_control_flow_v2)()
