"""The options of `convert` that a remedy needs for this very model, so that it works as it is printed."""

import shlex
from collections.abc import Iterable
from functools import cached_property

from graphxform import api
from graphxform.analysis.reach import upstream
from graphxform.dialect.state import INITIALIZER, INPUT_PIPELINE
from graphxform.errors import Error
from graphxform.formats import serving
from graphxform.formats.source import source_of
from graphxform.inspection.summary import container
from graphxform.inspection.summary.model_io import End
from graphxform.inspection.summary.output_ranking import LOSS_OR_METRIC
from graphxform.inspection.summary.values import value_name
from graphxform.ir.islands import island_of
from graphxform.ir.module import Module
from graphxform.ir.names import is_legal_name
from graphxform.ir.node import Node

_MAX_NAMES = 8


class Remedies:
    """What can be done to one model. `is_training` says that the first of its likely outputs is a guess."""

    def __init__(self, module: Module, outputs: list[End], *, is_training: bool) -> None:
        self._module, graph = module, module.graph
        self._signatures = serving.signatures(module)
        results = [end for end in outputs if end.reason != LOSS_OR_METRIC] or outputs
        if "/" not in "".join(end.name for end in results[:1]):  # named by the author, unlike what lies about in scopes
            results = [
                end for end in results if "/" not in end.name or end.op == "Identity" or end.reason == "declared"
            ]
        self.is_guess = is_training and not any(end.reason == "declared" for end in outputs)
        if self.is_guess:
            results = results[:1]
        self._names = [end.name for end in results]
        self.ends = [node for name in self._names if (node := graph.get(name))]
        self.initializer = graph.get(INITIALIZER)

    @cached_property
    def outputs(self) -> str:
        """`--outputs` with the likely ones, and `--inputs` with what they take from a queue or a dataset."""
        graph, needed = self._module.graph, upstream(self.ends)
        queues = [node for node in graph if node in needed and INPUT_PIPELINE.match(node.op)]
        fed = [value_name(v) for node in queues for v in node.outputs if any(use.node in needed for use in v.uses)]
        names = [] if any(map(island_of, self.ends)) else self._names  # an island hides which of its results is which
        return f"--outputs {_listed(names)}" + (f" --inputs {_listed(fed)}" if fed else "")

    @cached_property
    def freezing(self) -> str:
        """The options that freeze the model. `PREFIX` stands for a checkpoint that is not beside it."""
        module, words = self._module, ["--to graphdef"]
        if len(container.tag_sets(module)) > 1:
            words.append(f"--tags {shlex.quote(','.join(module.tags))}")
        prefix = serving.default_checkpoint(module)
        has_own = prefix is not None and prefix.with_name(f"{prefix.name}.index").is_file()
        if not (has_own or (source_of(module).saved_model and not module.exports.has_checkpoint)):
            words.append("--checkpoint PREFIX")
        if not self._signatures:
            words.append(self.outputs)
        elif self._signature != serving.DEFAULT_SIGNATURE and len(self._signatures) > 1:
            words.append(f"--signature {shlex.quote(self._signature)}")
        return " ".join(words)

    @cached_property
    def for_inference(self) -> str:
        """The options that leave only what inference needs, with a space after them if there are any."""
        if self._module.exports.is_meta_graph:  # whose signatures, saver and collections would keep the rest
            return f"{self.freezing} "
        return f"{self.outputs} " if self.is_guess else ""

    def updated_variables(self) -> list[str]:
        """The variables that a call of the model changes."""
        from graphxform.passes.variables.survey import Survey

        survey = Survey(self._module, [self._module.graph[name] for name in self._fetched])
        return [variable.name for variable in survey.found if survey.is_updated(variable)]

    def can_expose_state(self) -> bool:
        """Whether `expose-state` works, which only a trial on a copy can tell."""
        try:
            return api.transform(serving.bare_copy(self._module), "expose-state", outputs=self._fetched).changed
        except Error:
            return False

    @property
    def _signature(self) -> str:
        return serving.DEFAULT_SIGNATURE if serving.DEFAULT_SIGNATURE in self._signatures else min(self._signatures)

    @property
    def _fetched(self) -> list[str]:
        """What the remedies keep: one signature, or the likely outputs."""
        if not self._signatures:
            return [node.name for node in self.ends]
        nodes = (self._module.graph.get(name) for name, _ in self._signatures[self._signature][1].values())
        return [node.name for node in nodes if node]


def spelt(node: Node) -> str:
    """A node's name as it can stand in a pipeline within a shell's quotes."""
    return node.name if _is_plain(node.name) else "NAME"


def _listed(names: Iterable[str]) -> str:
    plain = list(names)
    return ",".join(plain) if 0 < len(plain) <= _MAX_NAMES and all(map(_is_plain, plain)) else "NAME"


def _is_plain(name: str) -> bool:
    return is_legal_name(name.replace(":", "_")) and ">" not in name
