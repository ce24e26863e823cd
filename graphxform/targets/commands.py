"""The arguments of the shell command that takes a converted graph into its runtime."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from graphxform.analysis.reach import upstream_to
from graphxform.dialect.sources import REQUIRED_FEEDS
from graphxform.dialect.types import Shape
from graphxform.errors import as_argument, printable
from graphxform.export.ends import outputs_of
from graphxform.ir.closure import closure
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.targets.target import Target


@dataclass(frozen=True)
class ConverterArgs:
    """A graph's file, the tensors to feed with their shapes, and those to fetch."""

    path: Path
    inputs: dict[str, Shape | None]
    outputs: list[str]
    final_outputs: list[str]  # for each of those, the name of its `final_reader` if it has one
    is_legal: bool = True  # whether the runtime's own ops are enough

    def file(self, suffix: str | None = None) -> str:
        """The file, or its twin in another format."""
        if suffix is None:
            return as_argument(self.path)
        return as_argument(self.path.with_suffix(f".converted{suffix}" if suffix == self.path.suffix else suffix))


def next_command(target: Target, module: Module, path: Path, *, is_legal: bool = True) -> str | None:
    """What to paste into a shell once the module is saved under `path`."""
    outputs = outputs_of(module, module.outputs)
    if target.command is None or not outputs:
        return None
    shapes = {value.name: value.shape for value in _feeds(module, outputs)}
    names, finals = [value.name for value in outputs], [(final_reader(value) or value).name for value in outputs]
    return " ".join(map(quoted, target.command(ConverterArgs(path, shapes, names, finals, is_legal))))


def final_reader(value: Value) -> Value | None:
    """The value, or an Identity of it, that is the first output of a node which nothing reads."""
    copies = (node.outputs[0] for node, _ in value.uses if node.op == "Identity")
    return next((each for each in (value, *copies) if not each.port and not each.node.is_used), None)


def quoted(word: str, *, for_windows: bool = os.name == "nt") -> str:
    """One word of a command. Double quotes serve wherever they can, since both cmd.exe and POSIX shells read them."""
    if shlex.quote(word) == word and "%" not in word:
        return word
    if for_windows:  # cmd.exe expands %NAME% even in quotes, and a backslash before a quote escapes it
        return '"' + re.sub(r'(\\*)(["%]|$)', _escape_for_windows, word) + '"'
    if printable(word) != word:
        return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
    return shlex.quote(word) if re.search(r'["$`!\\]', word) else f'"{word}"'


def _escape_for_windows(match: re.Match[str]) -> str:
    return match[1] * 2 + {'"': '""', "%": '"^%"', "": ""}[match[2]]


def has_input_pipeline(node: Node) -> bool:
    """Whether a node is an input whose default comes from a dataset or a queue, which no converter takes along."""
    if node.op != "PlaceholderWithDefault":
        return False
    sources = closure(node.producers, lambda source: () if source.op == node.op else source.producers)
    return any(source.op.startswith(("IteratorGetNext", "QueueDequeue")) for source in sources)


def _feeds(module: Module, outputs: list[Value]) -> list[Value]:
    """The tensors that the outputs need to be fed."""
    graph = module.graph
    fed = {value for value in map(graph.value, module.inputs) if not _gathers_placeholders(value.node)}
    fed |= {node.outputs[0] for node in graph if node.op in REQUIRED_FEEDS or has_input_pipeline(node)}
    needed = upstream_to(outputs, fed)
    read = fed.intersection([*outputs, *(value for node in needed for value in node.inputs)])
    return [v for node in graph for v in node.outputs if v in read or (node in needed and node.op in REQUIRED_FEEDS)]


def _gathers_placeholders(node: Node) -> bool:
    """Whether a node is what a cut leaves of one with several outputs."""
    return node.op == "IdentityN" and all(source.op in REQUIRED_FEEDS for source in node.producers)
