"""Statements with state and control edges. Each has a variable of its own, so it only has to order its own accesses."""

import numpy as np
import tensorflow as tf

from benchmarks.programs.scope import WIDTH, Scope, v1


class Variable:
    """A ref or resource variable of the main graph, which the program's `init` sets and its state includes."""

    def __init__(self, scope: Scope, initial: np.ndarray) -> None:
        draft = scope.draft
        self._dtype = tf.as_dtype(initial.dtype)
        self._is_resource = tf.inside_function() or scope.chance(draft.resource_share)
        name = f"variable{len(draft.reads)}"
        with draft.graph.as_default(), tf.control_dependencies(None), v1.name_scope(None):
            create = tf.raw_ops.VarHandleOp if self._is_resource else tf.raw_ops.VariableV2
            shared_name = name if self._is_resource else ""
            self._handle = create(dtype=self._dtype, shape=initial.shape, shared_name=shared_name, name=name)
            draft.initializers.append(self.assign(tf.constant(initial)))
            draft.reads.append(tf.identity(self.read(), name=f"{name}_state"))

    def read(self) -> tf.Tensor:
        if self._is_resource:
            return tf.raw_ops.ReadVariableOp(resource=self._handle, dtype=self._dtype)
        return tf.identity(self._handle)

    def assign(self, value: tf.Tensor) -> tf.Operation:
        if self._is_resource:
            return tf.raw_ops.AssignVariableOp(resource=self._handle, value=value)
        return v1.assign(self._handle, value).op

    def add(self, value: tf.Tensor) -> tf.Operation:
        if self._is_resource:
            return tf.raw_ops.AssignAddVariableOp(resource=self._handle, value=value)
        return v1.assign_add(self._handle, value, use_locking=True).op


def after(scope: Scope, *operations) -> tf.Tensor:
    """A value that waits for the operations, directly or through a NoOp or a constant."""
    value = scope.value()
    waits = [tf.group(*operations)] if scope.chance(0.25) else operations
    if scope.chance(0.25):
        with tf.control_dependencies(waits):
            factor = scope.constant([])
        return value * factor
    with tf.control_dependencies(waits):
        return scope.random.choice([tf.identity, tf.tanh])(value)


def waiting(scope: Scope) -> tf.Tensor:
    return after(scope, *(scope.local_value() for _ in range(scope.random.randint(1, 2))))


def counted(scope: Scope) -> tf.Tensor:
    """Count how often this runs. Nothing reads the counter meanwhile, and additions commute, so there is no race."""
    counter = Variable(scope, np.int32(0))
    update = counter.add(tf.constant(1) if scope.chance(0.7) else scope.integer() + 1)
    return after(scope, update) if scope.chance(0.8) else scope.value()


def stateful(scope: Scope) -> tf.Tensor:
    """Read a variable, perhaps before or after a write."""
    variable = Variable(scope, scope.array([WIDTH]))
    if scope.overlaps or scope.chance(0.2):
        return scope.value() * variable.read()
    write = scope.random.choice([variable.assign, variable.add])
    change = tf.reduce_mean(scope.value(), 0) if scope.chance(0.5) else scope.constant([WIDTH])
    if scope.chance(0.5):
        value = scope.value()
        with tf.control_dependencies([write(change)]):
            return scope.squash(value + variable.read())
    old = scope.squash(scope.value() + variable.read())  # the write waits for the sum, since a ref's read is no copy
    scope.values.append(old)
    with tf.control_dependencies([old]):
        update = write(change)
    return after(scope, update)


def asserted(scope: Scope) -> tf.Tensor:
    """An assertion that holds: outputs that share an island may share its errors."""
    holds = scope.one_of(lambda: scope.integer() >= 0, lambda: tf.reduce_max(scope.value()) < 100)
    with scope.style():
        return after(scope, tf.Assert(holds, [scope.value() if scope.chance(0.3) else "impossible"]))
