"""From nested bodies to TensorFlow Lite's subgraphs, which see nothing around them, and so are passed all they read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from graphxform.dialect.dtypes import DType
from graphxform.export import moves
from graphxform.export.expressions import Body, Expr, Operation
from graphxform.export.tflite.weights import stored


@dataclass(eq=False)
class Subgraph:
    """Operations in their order. A tensor may be in several subgraphs, and is then another in each."""

    name: str
    inputs: Sequence[Expr]
    operations: list[Operation]
    outputs: Sequence[Expr]
    names: Mapping[Expr, str] = field(default_factory=dict)  # of the inputs and outputs

    @cached_property
    def tensors(self) -> dict[Expr, int]:
        """Each tensor, with its index."""
        inner = (each for operation in self.operations for each in (*operation.inputs, *operation.outputs) if each)
        return {each: index for index, each in enumerate(dict.fromkeys([*self.inputs, *inner, *self.outputs]))}


def bodies_in(body: Body) -> Iterator[Body]:
    """A body and all that are nested in it."""
    yield body
    for operation in body.operations:
        for inner in operation.bodies:
            yield from bodies_in(inner)


def prune(main: Body) -> Counter[Expr]:
    """Bypass copies, and remove what no output and no effect needs. Return how often each tensor is read."""
    bodies = list(bodies_in(main))
    for body in bodies:
        for operation in body.operations:
            operation.inputs = [each and _source(each) for each in operation.inputs]
    live, running = _Liveness(main).find()
    for body in bodies:
        body.operations[:] = [_narrowed(each, live) for each in body.operations if each in running]
    return Counter(each for body in bodies_in(main) for op in body.operations for each in op.inputs if each)


def _source(x: Expr) -> Expr:
    """A tensor before its copies, which were made to say more of its shape."""
    while source := x.before("Identity"):
        x = source.shaped(x.shape) if source.home is x.home and source.producer else source
    return x


class _Liveness:
    """A loop keeps only the variables that are read, and a branch only such outputs."""

    def __init__(self, main: Body) -> None:
        self._pending, self._running = list(main.outputs), set[Operation]()
        self._variables: dict[Expr, Expr] = {}  # for each input of a loop's body, the loop's output
        self._keep_effects(main)

    def find(self) -> tuple[set[Expr], set[Operation]]:
        live = set[Expr]()
        while self._pending:
            if (x := self._pending.pop()) in live:
                continue
            live.add(x)
            if x in self._variables:
                self._pending.append(self._variables[x])
            if operation := x.producer:
                self._run(operation)
                if bodies := operation.bodies:
                    slot = operation.outputs.index(x)
                    self._pending += [body.outputs[slot] for body in bodies]
                    if operation.op == "WHILE":
                        self._pending += filter(None, operation.inputs[slot : slot + 1])
        return live, self._running

    def _run(self, operation: Operation) -> None:
        if operation in self._running:
            return
        self._running.add(operation)
        if operation.op == "WHILE":  # whose first variable is its condition
            self._variables.update(zip(operation.attrs["body"].inputs, operation.outputs, strict=True))
            self._pending.append(operation.outputs[0])
        else:
            self._pending += filter(None, operation.inputs)

    def _keep_effects(self, body: Body) -> bool:
        effects = [each for each in body.operations if sum(map(self._keep_effects, each.bodies)) or each.has_effect]
        for operation in effects:
            self._run(operation)
        return bool(effects)


def _narrowed(operation: Operation, live: set[Expr]) -> Operation:
    """A loop or a branch without the outputs that are not live."""
    if operation.bodies:
        slots = [slot for slot, each in enumerate(operation.outputs) if each in live]
        operation.outputs = [operation.outputs[slot] for slot in slots]
        operation.attrs = {
            name: Body(
                [body.inputs[slot] for slot in slots if body.inputs],
                body.operations,
                [body.outputs[slot] for slot in slots],
            )
            for name, body in operation.attrs.items()
        }
        if operation.op == "WHILE":
            operation.inputs = [operation.inputs[slot] for slot in slots]
    return operation


def flattened(name: str, body: Body) -> Subgraph:
    """The subgraph for a pruned body. After its own inputs come the tensors that it reads from around it."""
    operations, made = list[Operation](), set(body.inputs)
    outputs, captured = _own_outputs(body), dict[Expr, None]()
    for operation in map(_flat_operation, body.operations):
        for each in (each for each in operation.inputs if each and each not in made and not each.load):
            made.add(each)
            if each.producer and stored(each):  # so that the runtime sees that they are constant
                operations.append(each.producer)
            else:
                captured[each] = None
        operations.append(operation)
        made.update(operation.outputs)
        if operation.op == "CAST" and (source := operation.inputs[0]) and source.producer:
            source.shaped(operation.outputs[0].shape)
    return Subgraph(name, [*body.inputs, *captured], operations, outputs)


def _own_outputs(body: Body) -> list[Expr]:
    """Each output is a copy. Take its source instead, if that is made here and is no output yet; or else copy it."""
    outputs, copies = list[Expr](), {each.producer for each in body.outputs}
    body.operations[:] = [each for each in body.operations if each not in copies]
    for output in body.outputs:
        source = _source(output)
        if source.home is not body.operations or source.producer is None or source in outputs:
            with source.builder.inside(body.operations):
                source = copied(source)
        outputs.append(source.shaped(output.shape))
    return outputs


def copied(x: Expr) -> Expr:
    """A tensor in memory of its own. Except for strings, a RESHAPE may share its input's, and so would not do."""
    if x.dtype == DType.string:
        return x.builder.emit("RESHAPE", [x, moves.shape_of(x)], [x.dtype], {})[0].shaped(x.shape)
    return x.builder.emit("CAST", [x], [x.dtype], {})[0].shaped(x.shape)


def _flat_operation(operation: Operation) -> Operation:
    if operation.op == "WHILE":
        return _flat_loop(operation)
    if operation.op != "If":
        return operation
    then, otherwise = (flattened(f"{operation.scope}/{name}", body) for name, body in operation.attrs.items())
    then.inputs = otherwise.inputs = list(dict.fromkeys([*then.inputs, *otherwise.inputs]))
    attrs = {"then_subgraph_index": then, "else_subgraph_index": otherwise}
    return replace(operation, op="IF", inputs=[*operation.inputs, *then.inputs], attrs=attrs)


def _flat_loop(loop: Operation) -> Operation:
    """What the body reads from around it becomes variables that it passes on."""
    body = flattened(f"{loop.scope}/body", loop.attrs["body"])
    captured, b = body.inputs[len(loop.inputs) :], body.inputs[0].builder
    body.outputs = [*body.outputs, *captured]
    with b.inside([]):
        test = Subgraph(f"{loop.scope}/cond", body.inputs, b.operations, [copied(body.inputs[0])])
    outputs = [*loop.outputs, *(b.input(each.dtype, each.shape) for each in captured)]
    attrs = {"cond_subgraph_index": test, "body_subgraph_index": body}
    return replace(loop, inputs=[*loop.inputs, *captured], outputs=outputs, attrs=attrs)
