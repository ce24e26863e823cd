"""Statements with branches and bodies: conditionals, loops, calls and arrays."""

from collections.abc import Callable, Sequence
from functools import wraps

import tensorflow as tf

from benchmarks.programs.arithmetic import elementwise
from benchmarks.programs.effects import after
from benchmarks.programs.scope import WIDTH, Scope, v1

DEEPEST = 3


def _block(statement: Callable[[Scope], tf.Tensor]) -> Callable[[Scope], tf.Tensor]:
    """Give a statement a style of control flow, and put a simple one in its place once the program is large enough."""

    @wraps(statement)
    def limited(scope: Scope) -> tf.Tensor:
        if scope.depth == DEEPEST or not scope.draft.blocks_left:
            return elementwise(scope)
        scope.draft.blocks_left -= 1
        with scope.style():
            return statement(scope)

    return limited


def _offered(scope: Scope, results: Sequence[tf.Tensor] | tf.Tensor) -> tf.Tensor:
    """Let later statements use any of the results. The value is one of them, or only waits for one."""
    results = tf.nest.flatten(results)
    scope.values.extend(results)
    chosen = scope.random.choice(results)
    if scope.chance(0.2):
        is_identity = chosen.op.type == "Identity" and chosen.op.inputs[0].op.type.endswith(("If", "Case", "While"))
        return after(scope, chosen.op.inputs[0].op if is_identity else chosen.op)
    return chosen


@_block
def conditional(scope: Scope) -> tf.Tensor:
    predicate, count = scope.predicate(), scope.random.randint(1, 2)

    def if_true() -> list[tf.Tensor]:
        inner = scope.inner()
        if scope.chance(0.15):  # fails if the branch runs when it should not
            inner.values.append(after(inner, tf.raw_ops.Assert(condition=predicate, data=["wrong branch"])))
        return inner.results(count)

    return _offered(scope, tf.cond(predicate, if_true, lambda: scope.inner().results(count)))


@_block
def case(scope: Scope) -> tf.Tensor:
    count = scope.random.randint(1, 2)

    def branch() -> list[tf.Tensor]:
        return scope.inner().results(count)

    if v1.control_flow_v2_enabled() or tf.inside_function():
        return _offered(scope, tf.switch_case(scope.integer(), [branch] * scope.random.randint(2, 3)))
    return _offered(scope, tf.case([(scope.predicate(), branch) for _ in range(2)], branch))


def _repeat(scope: Scope, trips: tf.Tensor, body: Callable, start: list, shapes: list | None = None) -> list:
    """The last values of a loop, whose `body` takes a scope, the index and the values."""
    parallel = scope.random.choice([1, 10])

    def step(index: tf.Tensor, *carried) -> list:
        return [index + 1, *body(scope.inner(overlaps=parallel > 1), index, *carried)]

    invariants = shapes and [tf.TensorShape([]), *shapes]
    return v1.while_loop(lambda index, *_: index < trips, step, [0, *start], invariants, parallel)[1:]


@_block
def loop(scope: Scope) -> tf.Tensor:
    def body(inner: Scope, index: tf.Tensor, *carried: tf.Tensor) -> list[tf.Tensor]:
        inner.values.extend(carried)
        if scope.chance(0.3):
            inner.values.append(inner.value() / tf.cast(index + 1, tf.float32))
        return inner.results(len(carried))

    start = [scope.value() for _ in range(scope.random.randint(1, 2))]
    return _offered(scope, _repeat(scope, scope.integer(), body, start, [tf.TensorShape(None)] * len(start)))


@_block
def growing_loop(scope: Scope) -> tf.Tensor:
    """A loop whose value has another shape in each iteration."""

    def body(inner: Scope, index: tf.Tensor, rows: tf.Tensor) -> list[tf.Tensor]:
        return [tf.concat([rows, inner.add_statement() / tf.cast(tf.shape(rows)[0], tf.float32)], 0)]

    [rows] = _repeat(scope, scope.integer(), body, [scope.constant([1, WIDTH])], [tf.TensorShape([None, None])])
    return scope.squash(scope.value() + tf.reduce_sum(rows, 0) / tf.cast(tf.shape(rows)[0], tf.float32))


@_block
def tensor_array(scope: Scope) -> tf.Tensor:
    """A TensorArray, which is a tensor list in the functional style, that a loop fills."""

    def body(inner: Scope, index: tf.Tensor, array: tf.TensorArray) -> list[tf.TensorArray]:
        return [array.write(index, inner.add_statement())]

    size, grows = scope.integer() + 1, scope.chance(0.3)
    [array] = _repeat(scope, size, body, [tf.TensorArray(tf.float32, 0 if grows else size, dynamic_size=grows)])
    return scope.one_of(lambda: tf.reduce_mean(array.stack(), 0), lambda: array.read(array.size() - 1))


def tensor_list(scope: Scope) -> tf.Tensor:
    ops, a, b = tf.raw_ops, scope.value(), scope.value()
    if scope.chance(0.5):
        rows = ops.TensorListFromTensor(tensor=a, element_shape=[WIDTH])
        rows = ops.TensorListSetItem(input_handle=rows, index=0, item=tf.reduce_mean(b, 0))
        return ops.TensorListStack(input_handle=rows, element_shape=[-1], element_dtype=tf.float32)
    stack = ops.EmptyTensorList(element_shape=[-1, WIDTH], max_num_elements=-1, element_dtype=tf.float32)
    for value in (a, b):
        stack = ops.TensorListPushBack(input_handle=stack, tensor=value)
    index = scope.integer() % ops.TensorListLength(input_handle=stack)
    return ops.TensorListGetItem(input_handle=stack, index=index, element_shape=-1, element_dtype=tf.float32)


@_block
def call(scope: Scope) -> tf.Tensor:
    """A `tf.function` runs all its effects, and a `wrap_function` only those that its results depend on."""
    count, is_called_twice = scope.random.randint(1, 3), scope.chance(0.25)
    shape = scope.random.choice([None, [None, WIDTH]])
    signature = [tf.TensorSpec(shape)] * scope.random.randint(1, 2)

    def body(*arguments: tf.Tensor) -> list[tf.Tensor]:
        arguments = [tf.reshape(argument, [-1, WIDTH]) if shape is None else argument for argument in arguments]
        return scope.inner(arguments, overlaps=is_called_twice).results(count)

    if scope.chance(0.5):
        function = tf.function(body, autograph=False).get_concrete_function(*signature)
    else:
        function = v1.wrap_function(body, signature)
    if is_called_twice:
        scope.values.extend(function(*(scope.value() for _ in signature)))
    return _offered(scope, function(*(scope.value() for _ in signature)))
