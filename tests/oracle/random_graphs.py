"""Random graphs of feeds, effects, control edges, conditionals and loops, built with TensorFlow."""

import tensorflow as tf
from hypothesis import strategies as st

from tests.oracle.support import building, placeholder, v1, variable

KINDS = "feed default add split write ref_write random queue array cond cond_write loop call".split()
PICK = st.integers(0, 30)
NODES = st.lists(st.tuples(st.sampled_from(KINDS), PICK, PICK, st.none() | PICK), min_size=3, max_size=12)


class RandomGraph:
    """Int32 scalars. Each write has a counter to itself, so that no result depends on a race."""

    def __init__(self, nodes):
        self.counters = []
        with building() as self.graph:
            self.values = [placeholder("x", tf.int32, [])]
            for kind, first, second, control in nodes:
                with tf.control_dependencies([] if control is None else [self.pick(control)]):
                    self.values += tf.nest.flatten(getattr(self, kind)(self.pick(first), self.pick(second)))
            self.reads = [tf.negative(counter).name for counter in self.counters]
            v1.variables_initializer(self.counters, name="init")

    def pick(self, index):
        return self.values[-1 - index % len(self.values)]

    def feed(self, a, b):
        with tf.control_dependencies(None):
            return placeholder("x", tf.int32, [])

    def default(self, a, b):
        return v1.placeholder_with_default(a, [])

    def add(self, a, b):
        return a * 3 + b

    def split(self, a, b):
        return tf.unstack(tf.stack([a, b]))

    def write(self, a, b, *, resource=True):
        with tf.init_scope():
            self.counters.append(variable("counter", 0, resource=resource))
        with tf.control_dependencies([self.counters[-1].assign_add(a + 1)]):
            return tf.identity(b)

    def ref_write(self, a, b):
        return self.write(a, b, resource=False)

    def random(self, a, b):
        return a + tf.random.uniform([], 0, 1000, tf.int32, seed=1)

    def queue(self, a, b):
        queue = tf.queue.FIFOQueue(1, [tf.int32], shapes=[[]])
        with tf.control_dependencies([queue.enqueue(a)]):
            return queue.dequeue()

    def array(self, a, b):
        array = tf.TensorArray(tf.int32, 2, clear_after_read=False).write(0, a)
        return array.read(0), tf.reduce_sum(array.write(1, b).stack())

    def cond(self, a, b):
        return tf.cond(a % 2 > 0, lambda: (a + 1, b * 2), lambda: (a - 1, tf.constant(7)))

    def cond_write(self, a, b):
        return tf.cond(a % 2 > 0, lambda: self.write(a, b), lambda: -b)

    def loop(self, a, b):
        return tf.while_loop(lambda i, _: i < 3, lambda i, total: (i + 1, total + i), (a % 3, b))

    def call(self, a, b):
        return tf.function(lambda a, b: (a + 1, a - b), autograph=False)(a, b)


def least_feeds(tensors, cuts):
    """Feeds for just the placeholders and the cuts that the tensors reach."""
    feeds, seen, pending = {}, set(), list(tensors)
    while pending:
        item = pending.pop()
        op = getattr(item, "op", item)
        if item.name in cuts or op.type == "Placeholder":
            name = item.name if item.name in cuts else op.outputs[0].name
            feeds[name] = sum(name.encode()) % 7
        elif op not in seen:
            seen.add(op)
            pending += [*op.inputs, *op.control_inputs]
    return feeds
