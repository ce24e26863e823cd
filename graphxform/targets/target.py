"""A target: the ops that a runtime takes, the conditions on them, and how a graph is handed to it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from graphxform.ir.module import Module
    from graphxform.ir.node import Node
    from graphxform.pipeline.base import Pass
    from graphxform.targets.commands import ConverterArgs
    from graphxform.targets.legality import Legality

EVERY_OP = "*"


class Violation(NamedTuple):
    """Why a runtime does not take a node, and what would help. Nodes with equal ones are reported together."""

    reason: str
    advice: str = ""
    attr: str = ""  # the attribute whose value is refused, if that is the reason

    def __str__(self) -> str:
        return f"{self.reason}; {self.advice}" if self.advice else self.reason


Condition = Callable[["Node", "Legality"], Violation | None]
# For each op that is accepted, the values that some of its attributes must have. Dtypes are given by name.
OpTable = Mapping[str, Mapping[str, Collection[object]]]


@dataclass(frozen=True, kw_only=True)
class Target:
    """What one runtime accepts."""

    name: str
    aliases: Collection[str] = ()
    runtime: str = ""  # the programs and versions that the table describes
    ops: OpTable = field(default_factory=dict)
    list_ops: Callable[[], OpTable] | None = None  # for a built-in target that has no generated table
    unknown_attrs: Mapping[str, Collection[str]] = field(default_factory=dict)  # by op: those too new for it
    inexact_ops: Collection[str] = ()  # those that compute integers in float32
    conditions: Sequence[tuple[Collection[str], Condition]] = ()  # (ops, check) pairs for what `ops` cannot express
    is_converter: bool = False  # a converter drops the nodes that the outputs do not need
    loads_saved_models: bool = False  # then a SavedModel need not be frozen for it
    remark: Callable[[Module], str | None] | None = None  # what else its users should know of a model
    needed_nodes: Callable[[Legality], list[Node]] | None = None  # if it needs fewer nodes still: those
    needs_ranks: bool = False  # whether inputs that state no rank should get one
    defaults: str = ""  # what becomes of an input's default, unless it stays one
    default_advice: str = ""  # the default advice for an unsupported op
    command: Callable[[ConverterArgs], list[str]] | None = None
    rules: Sequence[Pass] = ()  # a user's legalization patterns, which are tried before the built-in ones
