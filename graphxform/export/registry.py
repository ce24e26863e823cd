"""The translations of TensorFlow's ops. An op is legal for a format if, and only if, its translation goes through."""

from collections.abc import Callable, Iterable
from functools import cached_property
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, NamedTuple, TypeVar

from graphxform.dialect.plugins import load_plugins

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Translation(NamedTuple):
    """A function of a node, the builder and the node's inputs, which returns its output or a list of them."""

    function: Callable[..., Any]
    takes_halves: bool  # otherwise float16 and bfloat16 are computed in float32, and rounded after each op


class Translations:
    """Those that the modules of one package register, on top of those of another."""

    def __init__(self, package: str, base: "Translations | None" = None) -> None:
        self._package, self._base = package, base
        self._own: dict[str, Translation] = {}
        self.added: dict[str, Translation] = {}  # by users

    def translates(self, *groups: str | Iterable[str], takes_halves: bool = False) -> Callable[[_Function], _Function]:
        """Register a built-in translation for some ops."""

        def register(function: _Function) -> _Function:
            for group in groups:
                names = group.split() if isinstance(group, str) else group
                self._own.update(dict.fromkeys(names, Translation(function, takes_halves)))
            return function

        return register

    def find(self, op: str) -> Translation | None:
        """The translation of an op, if it has one."""
        load_plugins()
        return self.added.get(op) or self._built_in.get(op)

    def ops(self) -> set[str]:
        """The ops that have a translation."""
        load_plugins()
        return {*self._built_in, *self.added}

    @cached_property
    def _built_in(self) -> dict[str, Translation]:
        for module in iter_modules(import_module(self._package).__path__):
            import_module(f"{self._package}.{module.name}")
        return self._base._built_in | self._own if self._base else self._own


SHARED = Translations("graphxform.export.ops")
ONNX = Translations("graphxform.export.onnx.ops", SHARED)
TFLITE = Translations("graphxform.export.tflite.ops", SHARED)
FORMATS = {"onnx": ONNX, "tflite": TFLITE}
translates = SHARED.translates


def register_onnx_translation(*names: str) -> Callable[[_Function], _Function]:
    """Decorate a function that writes some ops in ONNX. It replaces a built-in translation.

    It takes the node, a builder and a tensor for each input, and returns the output or a list of them.
    """

    def register(function: _Function) -> _Function:
        ONNX.added.update(dict.fromkeys(names, Translation(function, takes_halves=False)))
        return function

    return register
