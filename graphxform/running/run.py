"""Running one model once."""

from typing import Any

from graphxform import api
from graphxform.dialect.operation import Array
from graphxform.running.compare import Tags, open_side
from graphxform.running.judging import plan_all
from graphxform.running.process import running_engine
from graphxform.running.session import loaded
from graphxform.running.settings import Settings
from graphxform.running.trials import run_trials


def run(
    model: Any, *, tags: Tags, checkpoint: api.StrPath | None, **options: Any
) -> tuple[dict[str, Array], list[str]]:
    """The outputs by label, and the inputs that were drawn. The options are those of `Settings.of`."""
    settings = Settings.of(**options)
    with running_engine(settings.python, settings.timeout) as engine:
        [(_, plan)] = plan_all([open_side(model, "MODEL", tags, checkpoint, engine, settings)], settings)
        with loaded(engine, plan.programs[0]) as session:
            _, [results] = run_trials(plan, session, 1)
        return dict(results), plan.samples.drawn
