"""Targets by name. A built-in one's table is read when it is first asked for."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache
from importlib.resources import files

from graphxform.dialect.dtypes import DType
from graphxform.dialect.plugins import load_plugins
from graphxform.errors import PipelineError, listing, suggestion
from graphxform.ir.node import Node
from graphxform.pipeline.base import Pass
from graphxform.targets import openvino, tensorflow, writers
from graphxform.targets.target import EVERY_OP, OpTable, Target, Violation

BUILT_IN = {
    target.name: target
    for target in (writers.ONNX, writers.TFLITE, openvino.OPENVINO, tensorflow.CPU, tensorflow.VERSION_1_15)
}
_ALIASES = {alias: target.name for target in BUILT_IN.values() for alias in target.aliases}

_registered: dict[str, Target] = {}


def register_target(
    name: str,
    ops: Iterable[str] | Mapping[str, Mapping[str, Collection[object]]] = (),
    *,
    like: str | None = None,
    without: Iterable[str] = (),
    check: Callable[[Node], str | None] | None = None,
    rules: Iterable[Pass] = (),
) -> None:
    """Make a runtime available to `--target` and `legalize-ops`.

    It takes `ops`, which may map each op to the values that some of its attributes must have; and those of the
    target that it is `like`, `without` some. `check` returns why it refuses a node all the same, or None.
    `rules` are tried before the built-in legalization patterns. A rule sees only refused nodes; a pass runs whole.
    """
    if (key := _canonical(name)) in BUILT_IN:
        raise PipelineError(f"the name {name!r} is taken by a built-in target")
    if isinstance(ops, str) or isinstance(without, str):
        raise TypeError("`ops` and `without` are collections of op names, not one string")
    base = find_target(like) if like else Target(name=key, runtime=name, ops={"Const": {}, "Placeholder": {}})
    given = ops if isinstance(ops, Mapping) else {op: {} for op in ops}
    own: OpTable = {op: {attr: _spelt(values) for attr, values in attrs.items()} for op, attrs in given.items()}
    dropped = set(without)
    table = {op: attrs for op, attrs in {**base.ops, **own}.items() if op not in dropped}
    conditions = list(base.conditions)
    if base.list_ops:  # a writer's conditions are its translations, which the added ops lack
        conditions = [(table.keys() - own.keys(), condition) for _, condition in conditions]
    if check:
        conditions.append(([EVERY_OP], lambda node, _: Violation(why) if (why := check(node)) else None))
    _registered[key] = replace(base, name=key, ops=table, conditions=conditions, rules=(*rules, *base.rules))


def find_target(name: str) -> Target:
    """The target with this name, in which case and the difference between `-` and `_` do not count."""
    if (key := _canonical(name)) in BUILT_IN:
        list_ops = BUILT_IN[key].list_ops
        return replace(BUILT_IN[key], ops=list_ops()) if list_ops else _with_table(key)
    if key not in _registered:
        load_plugins()
    if key not in _registered:
        known = [*BUILT_IN, *_registered]
        hint = "; OpenCV reads ONNX files, so use 'onnx'" if key == "opencv" else suggestion(key, known).rstrip("?")
        raise PipelineError(f"there is no target {name!r}{hint}; the targets are {listing(known, len(known))}")
    return _registered[key]


def _canonical(name: str) -> str:
    key = name.strip().lower().replace("_", "-").replace(" ", "-")
    return _ALIASES.get(key, key)


def _spelt(values: Collection[object]) -> list[object]:
    return [
        str(value) if isinstance(value, DType) else value for value in ([values] if isinstance(values, str) else values)
    ]


@cache
def _with_table(name: str) -> Target:
    table = json.loads(files(__package__).joinpath("tables", f"{name}.json").read_bytes())
    return replace(BUILT_IN[name], **table)
