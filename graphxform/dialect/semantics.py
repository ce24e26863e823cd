"""The tables of shape rules and kernels, by op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from graphxform.dialect.plugins import claim, load_plugins

if TYPE_CHECKING:
    from graphxform.dialect.operation import Operation, RuleResult

ShapeRule = Callable[["Operation"], "RuleResult"]

# Takes the Operation and an array for each input. Gives an array, a list of arrays, or None to decline.
_Function = Callable[..., Any]

_Rule = TypeVar("_Rule", bound=ShapeRule)
_Entry = TypeVar("_Entry")
_Kernel = TypeVar("_Kernel", bound=_Function)


class Kernel(NamedTuple):
    """Computes an op on numpy arrays. In the `partial` inputs it accepts integers that are only partly known."""

    function: _Function
    partial: slice


_COMMON = ("binary", "unary", "elementwise", "layout", "convolution", "networks", "reductions", "linalg")

_rules: dict[str, ShapeRule] = {}
_kernels: dict[str, Kernel] = {}
_built_in_rules: dict[str, ShapeRule] = {}
_built_in_kernels: dict[str, Kernel] = {}


def register_shape_rule(*ops: str) -> Callable[[_Rule], _Rule]:
    """Decorate a function that gives the output shapes of these ops. It replaces any built-in rule."""
    return _registrar(_rules, ops, lambda rule: rule, "shape rule")


def register_folder(*ops: str) -> Callable[[_Kernel], _Kernel]:
    """Decorate a function that computes these ops on numpy arrays. It replaces any built-in kernel."""
    return _registrar(_kernels, ops, lambda function: Kernel(function, slice(0)), "kernel")


def rule(ops: str) -> Callable[[_Rule], _Rule]:
    """Decorate the built-in shape rule of some ops, separated by spaces."""
    return _registrar(_built_in_rules, ops.split(), lambda rule: rule)


def kernel(ops: str, partial: slice = slice(0)) -> Callable[[_Kernel], _Kernel]:
    """Decorate the built-in kernel of some ops, separated by spaces."""
    return _registrar(_built_in_kernels, ops.split(), lambda function: Kernel(function, partial))


def find_shape_rule(op: str) -> ShapeRule | None:
    """The shape rule of an op, if it has one."""
    load_plugins()
    return _rules.get(op) or _built_in_rule(op)


def find_kernel(op: str) -> Kernel | None:
    """The kernel of an op, if it has one."""
    load_plugins()
    return _kernels.get(op) or _built_in_kernel(op)


def _registrar(
    table: dict[str, Any], ops: Sequence[str], entry: Callable[[Any], Any], hook: str | None = None
) -> Callable[[Any], Any]:
    if not all(isinstance(op, str) for op in ops):
        raise TypeError("this decorator takes the names of ops")

    def register(function: Any) -> Any:
        table.update({op: entry(function) for op in ops if hook is None or claim(hook, op)})
        return function

    return register


@lru_cache(maxsize=4096)
def _built_in_rule(op: str) -> ShapeRule | None:
    return _load_until(op, _built_in_rules, f"{__package__}.shapes")


@lru_cache(maxsize=4096)
def _built_in_kernel(op: str) -> Kernel | None:
    return _load_until(op, _built_in_kernels, f"{__package__}.kernels")


def _load_until(op: str, table: dict[str, _Entry], package: str) -> _Entry | None:
    """Import the modules of a package until the table has an op. Most graphs need only the common ones."""
    for name in _modules(package):
        if op in table:
            break
        import_module(f"{package}.{name}")
    return table.get(op)


@cache
def _modules(package: str) -> list[str]:
    names = [module.name for module in iter_modules(import_module(package).__path__)]
    return sorted(names, key=lambda name: name not in _COMMON)
