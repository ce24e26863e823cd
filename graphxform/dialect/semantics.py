"""The tables of shape rules and kernels, by op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any, TypeVar

from graphxform.dialect.plugins import claim, load_plugins

if TYPE_CHECKING:
    from graphxform.dialect.operation import Operation, RuleResult

ShapeRule = Callable[["Operation"], "RuleResult"]

# Takes the Operation and an array for each input. Gives an array, a list of arrays, or None to decline.
_Function = Callable[..., Any]

_Rule = TypeVar("_Rule", bound=ShapeRule)
_Kernel = TypeVar("_Kernel", bound=_Function)


@dataclass(frozen=True)
class Kernel:
    """Computes an op on numpy arrays. In the `partial` inputs it accepts integers that are only partly known."""

    function: _Function
    partial: slice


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
    _load_tables()
    load_plugins()
    return _rules.get(op) or _built_in_rules.get(op)


def find_kernel(op: str) -> Kernel | None:
    """The kernel of an op, if it has one."""
    _load_tables()
    load_plugins()
    return _kernels.get(op) or _built_in_kernels.get(op)


def _registrar(
    table: dict[str, Any], ops: Sequence[str], entry: Callable[[Any], Any], hook: str | None = None
) -> Callable[[Any], Any]:
    if not all(isinstance(op, str) for op in ops):
        raise TypeError("this decorator takes the names of ops")

    def register(function: Any) -> Any:
        table.update({op: entry(function) for op in ops if hook is None or claim(hook, op)})
        return function

    return register


@cache
def _load_tables() -> None:
    for package in map(import_module, (f"{__package__}.shapes", f"{__package__}.kernels")):
        for module in iter_modules(package.__path__):
            import_module(f"{package.__name__}.{module.name}")
