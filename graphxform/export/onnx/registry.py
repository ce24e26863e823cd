"""The translations of TensorFlow's ops. An op is legal for ONNX if, and only if, its translation goes through."""

from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, NamedTuple, TypeVar

from graphxform.dialect.plugins import load_plugins
from graphxform.export.onnx import ops

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Translation(NamedTuple):
    """A function of a node, the builder and the node's inputs, which returns its output or a list of them."""

    function: Callable[..., Any]
    takes_halves: bool  # otherwise float16 and bfloat16 are computed in float32, and rounded after each op


_built_in: dict[str, Translation] = {}
_added: dict[str, Translation] = {}


def translates(*groups: str | Iterable[str], takes_halves: bool = False) -> Callable[[_Function], _Function]:
    """Register a built-in translation for some ops."""

    def register(function: _Function) -> _Function:
        for group in groups:
            names = group.split() if isinstance(group, str) else group
            _built_in.update(dict.fromkeys(names, Translation(function, takes_halves)))
        return function

    return register


def register_onnx_translation(*names: str) -> Callable[[_Function], _Function]:
    """Decorate a function that writes some ops in ONNX. It replaces a built-in translation.

    It takes the node, a builder and a tensor for each input, and returns the output or a list of them.
    """

    def register(function: _Function) -> _Function:
        _added.update(dict.fromkeys(names, Translation(function, takes_halves=False)))
        return function

    return register


def translations() -> dict[str, Translation]:
    """The translation of each op that has one."""
    _import_built_in()
    load_plugins()
    return _built_in | _added if _added else _built_in


@cache
def _import_built_in() -> None:
    for module in iter_modules(ops.__path__):
        import_module(f"{ops.__name__}.{module.name}")
