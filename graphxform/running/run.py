"""Running one model once."""

from pathlib import Path
from typing import Any

from graphxform import api
from graphxform.dialect.operation import Array
from graphxform.formats.folders import checkpoint_files
from graphxform.gate.inputs import note
from graphxform.running.compare import Tags, open_side
from graphxform.running.planning import plan_all
from graphxform.running.process import running_engine
from graphxform.running.runner import Runner
from graphxform.running.session import loaded
from graphxform.running.settings import Settings
from graphxform.running.trials import run_typical


def run(
    model: Any, *, tags: Tags, checkpoint: api.StrPath | None, **options: Any
) -> tuple[dict[str, Array], list[str]]:
    """The outputs by label, and the inputs that were drawn. The options are those of `Settings.of`."""
    settings = Settings.of(**options)
    with running_engine(settings.python, settings.timeout) as engine:
        [(_, plan)] = plan_all([open_side(model, "MODEL", tags, checkpoint, engine, settings)], settings)
        for path in plan.programs[0].files.values():  # which the engine reads
            for file in checkpoint_files(Path(path)) or [Path(path)]:
                note(file)
        with loaded(engine, plan.programs[0]) as session:
            [first] = run_typical(Runner(plan, 0, session), 1)
        return dict(first.results), plan.samples.drawn
