"""A program that is loaded in the engine."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from graphxform import api
from graphxform.dialect.operation import Array
from graphxform.errors import Error, RefusedError
from graphxform.formats.form import Container
from graphxform.formats.output import serialize
from graphxform.ir.module import Module
from graphxform.running.engine import decode, encode
from graphxform.running.process import Engine
from graphxform.running.program import Program

Values = Mapping[str, Array]

_RUNNING = "running"


class Session:
    """Runs one program. What the runtime refuses is raised as a `RefusedError` that names the model."""

    def __init__(self, engine: Engine, program: Program) -> None:
        self._engine, self.program, self._is_ready = engine, program, False
        engine.require(program.kind)
        try:
            self._index, self.runtime, self.ends, self.signatures = self._open()
        except RefusedError:
            # An older TensorFlow refuses the attributes that later ones added, even where they change nothing.
            if isinstance(program.content, Path) or not self._strip_defaults(program.content):
                raise
            self._index, self.runtime, self.ends, self.signatures = self._open()
            program.notes.append(f"{self.runtime} loads {program.label} only after -p strip-default-attrs")

    def reset(self) -> None:
        """Have the next run start from the state in which the model is loaded."""
        self._is_ready = False

    def limit(self, seconds: float) -> None:
        """Have TensorFlow refuse a run that takes longer than this. Unlike a timeout, that leaves the engine alive."""
        self._ask("setting up", "limit", self._index, seconds)

    def run(self, feeds: Values) -> dict[str, Array]:
        """The outputs by label."""
        outputs = self.program.outputs
        return dict(zip(outputs, self.fetch(list(outputs.values()), feeds), strict=True))

    def fetch(self, names: Sequence[str], feeds: Values) -> list[Array]:
        """Any tensors of the graph."""
        program = self.program
        fed = {tensor: encode(os.fsencode(path)) for tensor, path in program.files.items()}
        fed |= {tensor: encode(feeds[label]) for label, tensor in program.inputs.items() if label in feeds}
        if not self._is_ready:
            self._ask("setting up", "reset", self._index)
            for nodes in program.setup:
                self._ask("setting up", "run", self._index, fed, nodes)
            self._is_ready = True
        return [decode(*value) for value in self._ask(_RUNNING, "run", self._index, fed, list(names))]

    def close(self) -> None:
        """Free the engine's memory."""
        if self._engine.is_alive:
            self._ask("closing", "close", self._index)

    def _open(self) -> Any:
        content = self.program.content
        model = str(content.absolute()) if isinstance(content, Path) else b"".join(serialize(content, Container.GRAPH))
        return self._ask("loading", "open", self.program.kind, model, self.program.signature)

    def _ask(self, doing: str, *request: Any) -> Any:
        try:
            return self._engine.ask(f"{doing} {self.program.label}", *request)
        except RefusedError as error:
            label = self.program.label
            raise RefusedError(f"{doing} {label} failed: {error}", label, doing == _RUNNING) from None

    @staticmethod
    def _strip_defaults(module: Module) -> bool:
        try:
            return api.transform(module, "strip-default-attrs", allow_invalid=True).changed
        except Error:
            return False


@contextmanager
def loaded(engine: Engine, program: Program) -> Iterator[Session]:
    """A session that is closed afterwards."""
    session = Session(engine, program)
    try:
        yield session
    finally:
        session.close()
