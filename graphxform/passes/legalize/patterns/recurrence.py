"""The step and the loop that the patterns for recurrent ops share.

The loop has the form that `export/recurrent.py` proves, so that ONNX gets its own LSTM or GRU.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphxform import DType
from graphxform.dialect.attributes import FuncRef
from graphxform.dialect.types import TensorType
from graphxform.rewriting import tensors
from graphxform.rewriting.terms import Builder, Term

# From an item of the sequence, the states and the weights to the new states and what is recorded.
Step = Callable[[Term, Sequence[Term], Sequence[Term]], tuple[Sequence[Term], Sequence[Term]]]


class LstmStep(NamedTuple):
    """What an LSTM computes, in the order of LSTMBlockCell's outputs."""

    entry: Term
    cell: Term
    forget: Term
    out: Term
    candidate: Term
    shown: Term
    hidden: Term


def lstm_step(gates: Sequence[Term], cell: Term, peepholes: Sequence[Term] = (), bound: float = 0) -> LstmStep:
    """One step, from the arguments of the gates input, forget, candidate and output."""
    entry, forget, candidate, out = gates
    if peepholes:
        entry, forget = entry + cell * peepholes[0], forget + cell * peepholes[1]
    entry, forget, candidate = entry.apply("Sigmoid"), forget.apply("Sigmoid"), candidate.apply("Tanh")
    cell = entry * candidate + forget * cell
    if bound > 0:
        cell = cell.at_most(bound).at_least(-bound)
    if peepholes:
        out = out + cell * peepholes[2]
    out, shown = out.apply("Sigmoid"), cell.apply("Tanh")
    return LstmStep(entry, cell, forget, out, candidate, shown, out * shown)


def scan(
    step: Step,
    x: Term,
    states: Sequence[Term],
    weights: Sequence[Term],
    *,
    records: int = 1,
    limit: Term | None = None,
    lengths: Term | None = None,
) -> tuple[list[Term], list[Term]]:
    """Run a step over the first axis of a tensor of rank 3. Give the last states, and the records of all steps.

    Each record is like the first state. It is zeros from step `limit` on, and from an example's length on, where
    that example also keeps its states.
    """
    b, [steps, *_] = x.builder, tensors.dims(x)
    record_shape = tensors.vector(b, tensors.dims(states[0]))
    item_shape = [-1 if size is None else size for size in tensors.sizes_of(x)[1:]]
    blanks = [b.add("TensorListReserve", [record_shape, steps], element_dtype=x.dtype) for _ in range(records)]
    groups = [
        [b.integers(0), limit or steps, x.apply("TensorListFromTensor", b.integers(item_shape))],
        states,
        blanks,
        weights,
        [lengths, states[0].apply("ZerosLike")] if lengths else [],
    ]

    def body(variables: Sequence[Term]) -> list[Term]:
        (time, end, items), old, lists, own_weights, masking = _grouped(variables, groups)
        item = items.apply("TensorListGetItem", time, time.builder.integers(item_shape), element_dtype=x.dtype)
        new, recorded = step(item, old, own_weights)
        if masking:
            has_ended = time.apply("GreaterEqual", masking[0])
            new = [has_ended.apply("Select", *pair) for pair in zip(old, new, strict=True)]
            recorded = [has_ended.apply("Select", masking[1], each) for each in recorded]
        lists = [each.apply("TensorListSetItem", time, record) for each, record in zip(lists, recorded, strict=True)]
        return [time + 1, end, items, *new, *lists, *own_weights, *masking]

    _, last, lists, *_ = _grouped(_counted_loop([term for group in groups for term in group], body), groups)
    count = -1 if steps.known is None else int(steps.known)
    return last, [
        each.apply("TensorListStack", record_shape, element_dtype=x.dtype, num_elements=count) for each in lists
    ]


def _grouped(terms: Sequence[Term], like: Sequence[Sequence[Term]]) -> list[list[Term]]:
    rest = iter(terms)
    return [[next(rest) for _ in group] for group in like]


def _counted_loop(variables: Sequence[Term], body: Callable[[Sequence[Term]], Sequence[Term]]) -> list[Term]:
    """A While that runs as long as its first variable is below its second. No variable changes its shape."""
    b = variables[0].builder
    inputs = list(map(b.value_of, variables))
    proved = [() if value.dtype == DType.variant else b.rw.shape(value) for value in inputs]
    shapes = [shape and tuple(size if isinstance(size, int) else None for size in shape) for shape in proved]
    types = [TensorType(value.dtype, shape) for value, shape in zip(inputs, shapes, strict=True)]

    def function(stem: str, build: Callable[[Sequence[Term]], Sequence[Term]]) -> FuncRef:
        made, rw = b.rw.add_function(stem, types)
        inner = Builder(rw)
        for port, result in enumerate(build([inner.term(argument.value) for argument in made.arguments])):
            made.add_result(f"result{port}", inner.value_of(result.apply("Identity")))
        return FuncRef(made.name)

    test = function("recurrent_test", lambda given: [given[0] < given[1]])
    loop = b.rw.add("StatelessWhile", inputs, cond=test, body=function("recurrent_step", body), output_shapes=shapes)
    return list(map(b.term, loop.outputs))
