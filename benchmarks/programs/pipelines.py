"""The pipelines that a seed's program goes through."""

from random import Random

import graphxform as gx
from benchmarks.programs import exported
from benchmarks.programs.generator import Program
from graphxform.pipeline.parser import resolve_pipeline
from graphxform.pipeline.registry import BUILT_IN, find_pass

PRESETS = ("standard", "standard", "deploy", "deploy", "deploy", "repair deploy", "deploy standard", "standard deploy")


def exact_passes() -> list[str]:
    """The built-in passes that are exact and need no options, but for the one that would print every tensor."""
    infos = [find_pass(name).info for name in sorted(BUILT_IN)]
    needy = {info.name for info in infos for option in info.options.values() if option.shown_default == "required"}
    return [info.name for info in infos if not info.lossy and info.name not in needy | {"insert-logging"}]


def pipelines_of(seed: int) -> list[str]:
    """Presets, and a random sequence of exact passes."""
    random = Random(f"pipelines {seed}")
    return [random.choice(PRESETS), " ".join(random.choices(exact_passes(), k=random.randint(4, 10)))]


def prefixes(pipeline: str) -> list[str]:
    """The first pass, the first two, and so on, with presets spelt out."""
    if pipeline in exported.FORMATS:
        return [pipeline]
    names = [_spelt(step) for step in resolve_pipeline(pipeline)]
    return [" ".join(names[: index + 1]) for index in range(len(names))]


def _spelt(step: gx.Pass) -> str:
    given = {name: getattr(step, name) for name, o in step.info.options.items() if getattr(step, name) != o.default}
    return step.info.name + (f"({', '.join(f'{name}={value}' for name, value in given.items())})" if given else "")


def converted(program: Program, pipeline: str):
    module = gx.load(program.graph_def)
    gx.transform(module, pipeline, inputs=program.inputs or None, outputs=program.outputs)
    return gx.to_graph_def(module)
