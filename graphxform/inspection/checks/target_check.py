"""check --target: what a target refuses in a model now, and what it would refuse after a conversion."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphxform.conversion.options import ConvertOptions, spell_dims
from graphxform.conversion.steps import apply_options, legalization
from graphxform.conversion.writers import WRITERS
from graphxform.errors import Error, NotFoundError, PipelineError, as_argument
from graphxform.formats.source import source_of
from graphxform.inspection.checks.report import Problem, TargetForecast, Verdict
from graphxform.ir.module import Module
from graphxform.pipeline.context import Context, label
from graphxform.pipeline.preserved_names import resolve_interface
from graphxform.pipeline.report import NoteKind
from graphxform.targets.commands import next_command
from graphxform.targets.legality import FAULTY, Legality
from graphxform.targets.registry import find_target
from graphxform.targets.target import Target


@dataclass(frozen=True)
class TargetCheck:
    """A target, and how it is given a model: as a conversion to a GraphDef, and as that one's flags."""

    target: Target
    preparation: ConvertOptions
    options: tuple[str, ...]
    is_one_of_many: bool = False  # then a name that a model lacks is its problem, and not a mistake of the caller

    @classmethod
    def of(
        cls,
        target: str | None,
        signature: str | None,
        inputs: Sequence[str],
        outputs: Sequence[str],
        shapes: Mapping[str, Any],
        pins: Mapping[str, object],
    ) -> TargetCheck:
        """The check that `check`'s arguments ask for. Without a target, they are a mistake."""
        spelt = {name: spell_dims(dims) for name, dims in shapes.items()}
        options = [(flag, ",".join(names)) for flag, names in (("--inputs", inputs), ("--outputs", outputs)) if names]
        options += [("--input-shape", f"{name}={dims}") for name, dims in spelt.items()]
        options += [("--pin", f"{name}={value}") for name, value in pins.items()]
        if signature:
            options.append(("--signature", signature))
        if target is None:
            raise PipelineError(f"{options[0][0]} says how a runtime is given the model; name one with --target")
        preparation = ConvertOptions.of(
            "none", inputs=inputs, outputs=outputs, to="graphdef", signature=signature, input_shapes=shapes, pin=pins
        )
        return cls(find_target(target), preparation, tuple(word for pair in options for word in pair))

    def added_to(self, verdict: Verdict, module: Module, copy: Callable[[], Module], path: Path | None) -> Verdict:
        """TensorFlow's verdict on a module together with the target's. `copy` makes copies that may be changed."""
        forecast = TargetForecast(self.target.name, self.target.runtime)
        is_frozen_first = self.preparation.freezes(source_of(module).form.container)
        try:
            prepared = apply_options(self.preparation, module if is_frozen_first else copy())
        except Error as error:
            if isinstance(error, NotFoundError) and not self.is_one_of_many:
                raise
            problems = [Problem("unsupported", f"it cannot be made a graph to hand over: {error}", "target")]
        else:
            problems = self._refusals(graph := prepared.module)
            if problems or not verdict.ok or is_frozen_first or prepared.report.passes or path is None:
                forecast = self._after_converting(forecast, graph, path, module.tags)
            else:
                forecast = replace(forecast, command=next_command(self.target, graph, path))
        everything = sorted([*verdict.problems, *problems], key=lambda problem: problem.fails is None)
        return replace(verdict, problems=everything, target=forecast)

    def _refusals(self, graph: Module) -> list[Problem]:
        context = Context(graph, resolve_interface(graph, None, None, None))
        refused = Legality(self.target, context).survey().items()
        return [Problem("unsupported", why.reason, "target", label(n), n.op) for n, why in refused if why is not FAULTY]

    def _after_converting(
        self, forecast: TargetForecast, graph: Module, path: Path | None, tags: Sequence[str]
    ) -> TargetForecast:
        name = self.target.name
        converting = ConvertOptions.of(inputs=graph.inputs, outputs=graph.outputs, runtime=name)
        try:
            report = apply_options(converting, graph).report
        except Error as error:
            return replace(forecast, advice=[f"it cannot be converted: {error}"])
        if (legalized := legalization(converting, report)).skipped:
            return replace(forecast, left=legalized.skipped, advice=legalized._notes_of(NoteKind.CUT))
        if path is None:
            return replace(forecast, command=f"gx.transform(module, 'deploy legalize-ops(target={name})')")
        suffix = next((writer.suffix for writer in WRITERS if writer.target == name), None)
        files = as_argument(path), as_argument(path.resolve().with_suffix(suffix or f".{name}.pb").name)
        options = list(self.options)
        if not suffix:
            options = ["--target", name, *options]
        if tags:
            options += ["--tags", ",".join(tags)]
        return replace(forecast, command=shlex.join(["graphxform", "convert", *files, *options]))
