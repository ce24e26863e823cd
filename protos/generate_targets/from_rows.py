"""OpenVINO's table, from the rows that test the writers. Unlike the rest, this needs the Python of graphxform.

Each row is legalized for a target that has every op, and so under the conditions of `graphxform/targets/openvino.py`
alone. An op is in the table if it took part in a right result, with the dtypes for which its own rows are right.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

import openvino
import tensorflow as tf

from graphxform.targets import registry
from tests.oracle.export.rows import F16, F32, I32, In, Row
from tests.oracle.targets.openvino_limits import ROWS
from tests.oracle.targets.openvino_trials import NoTranslator, Verdict, verdicts

from .isolation import Crash, Isolated
from .signatures import TODAY, allowed, is_type
from .table import Entry, Table

_DTYPES = (F32, I32, F16, tf.bool, tf.uint8)
# OpenVINO's CPU narrows the first to the second, and the target's conditions say when that is right.
_NARROWED = {"int64": "int32", "float64": "float32"}
Attrs = dict[str, Any]


def openvino_table() -> Table:
    right, wrong, inexact = defaultdict[str, list[Attrs]](list), defaultdict[str, list[Attrs]](list), set[str]()
    lacking: set[str] = set()
    with Isolated(_tried) as trial:
        for index, row in enumerate(ROWS):
            for dtype in _dtypes(row):
                found = [] if row.name in lacking else _verdicts(trial, index, dtype, lacking)
                for fault in [each.fault for each in found if each.fault][:1]:
                    print(f"{row.name} of {dtype.name}: {fault}"[:240], flush=True)
                for nodes, fault, needs_huge in found:
                    is_rounded = fault and needs_huge and dtype == I32
                    for op, attrs in nodes:
                        attrs = {name: _NARROWED.get(value, value) for name, value in attrs.items()}
                        if not fault or is_rounded:
                            right[op].append(attrs)
                        elif op == row.name:
                            wrong[op].append(attrs)
                        if is_rounded and op == row.name != "Cast":  # which only shows that float64 is narrowed
                            inexact.add(op)
    named = {row.name for row in ROWS}
    entries = {op: _entry(op, right[op], wrong[op]) if op in named else {} for op in right if op in TODAY}
    ops = {op: entry for op, entry in entries.items() if entry is not None}
    name = f"OpenVINO {openvino.__version__.split('-')[0]} on a CPU"
    return Table(name, ops, inexact_ops=sorted(inexact & set(ops)))


def _dtypes(row: Row) -> list[tf.DType]:
    """An op's row is tried in more dtypes than the writers need."""
    is_typed = any(isinstance(each, In) and each.dtype is None for each in row.inputs)
    if is_typed and row.name in TODAY:
        has_floats = any(dtype.is_floating for dtype in row.dtypes)  # or its values may be undefined for them
        return (
            Row(row.name, dtypes=[each for each in _DTYPES if has_floats or not each.is_floating]).dtypes
            or row.dtypes[:1]
        )
    return [dtype for dtype in row.dtypes if dtype in _DTYPES[:2]] or row.dtypes[:1]


def _verdicts(trial: Isolated, index: int, dtype: tf.DType, lacking: set[str], numbers: Any = None) -> list[Verdict]:
    """If a graph fails as a whole, its parts are tried, or it is tried again without the ops that OpenVINO lacks."""
    row = ROWS[index]
    try:
        found = trial(index, dtype.name, lacking, numbers)
    except Crash as crash:
        found = crash
    if isinstance(found, NoTranslator) and not lacking.issuperset(found.args):
        lacking.update(found.args)
        return [] if row.name in lacking else _verdicts(trial, index, dtype, lacking, numbers)
    if not isinstance(found, Exception):
        return found
    if numbers is None and row.each[1:]:
        return [each for number in range(len(row.each)) for each in _verdicts(trial, index, dtype, lacking, [number])]
    settings = {**row.attrs, **row.each[numbers[0] if numbers else 0]}
    attrs = {name: value for name, value in settings.items() if isinstance(value, (bool, str))}
    main = _main_type(row.name)
    if main:
        attrs[main] = dtype.name
    return [Verdict([(row.name, attrs)], str(found))]


def _tried(index: int, dtype: str, lacking: set[str], numbers: Any) -> list[Verdict] | Exception:
    ops: Any = {op: {} for op in TODAY if op not in lacking}
    registry._registered["trial"] = replace(registry.BUILT_IN["openvino"], name="trial", ops=ops)
    try:
        return verdicts(ROWS[index], tf.as_dtype(dtype), "prune legalize-ops(target=trial)", numbers)
    except NoTranslator as error:
        return error
    except (TypeError, ValueError, tf.errors.OpError) as error:  # the row cannot be built in this dtype
        return [] if dtype not in ROWS[index].dtypes else RuntimeError(repr(error))
    except Exception as error:
        return RuntimeError(" ".join(str(error).split())[-200:] or repr(error))


def _main_type(op: str) -> str:
    names = [attr.name for attr in TODAY[op].attr if is_type(attr)] if op in TODAY else []
    return next((name for name in ("T", "Tparams", "SrcT", "dtype", *names) if name in names), "")


def _entry(op: str, right: list[Attrs], wrong: list[Attrs]) -> Entry | None:
    """A fault is put down to a flag or a choice that was never right, or else to the dtype."""
    main, flags = _main_type(op), set()
    choices = {attr.name for attr in TODAY[op].attr if attr.type == "type" or (attr.type == "string" and allowed(attr))}
    struck = set()
    for attrs in wrong:
        peers = [each for each in right if each.get(main) == attrs.get(main)]
        settings = (name for name in attrs if name in choices or isinstance(attrs[name], bool))
        causes = {name for name in settings if all(each[name] != attrs[name] for each in peers)}
        flags |= causes if peers else set()
        if not (peers and causes):
            struck.add(attrs.get(main))
    right = [each for each in right if each.get(main) not in struck and not _is_among(each, wrong)]
    if not right:
        return None
    entry = {name: {each[name] for each in right} for name in choices | flags}
    for values in entry.values():
        values.update(wide for wide, narrow in _NARROWED.items() if narrow in values)
    return {name: list(values) for name, values in entry.items()}


def _is_among(attrs: Attrs, others: list[Attrs]) -> bool:
    return any(attrs.items() >= other.items() for other in others)
