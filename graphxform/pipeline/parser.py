"""The pipeline grammar: `name name(key=value, key="a, b")`."""

import re
from collections.abc import Iterable, Iterator

from graphxform.errors import PipelineError, listing, suggestion
from graphxform.pipeline.base import Pass
from graphxform.pipeline.old_names import Options, current_name, take_flag, translate
from graphxform.pipeline.options import REQUIRED, Option
from graphxform.pipeline.registry import PRESETS, canonical_name, find_pass

Pipeline = str | Pass | Iterable[str | Pass]

_NAME = re.compile(r"\s*([\w-]+)")
_OPEN = re.compile(r"\s*\(")
_CLOSE = re.compile(r"\s*\)")
_BRACKETED = r"\([\w\s,?-]*\)|\[[\w\s,?-]*\](?=[\s,)])"  # a shape, which needs no quotes
_OPTION = re.compile(rf"""\s*([\w-]+)\s*=\s*(?:"([^"]*)"|({_BRACKETED}|[^\s,()"'=]+(?:=[^\s,()"'=]+)?))(?:\s*,)?""")


def resolve_pipeline(pipeline: Pipeline, *, old_defaults: bool = False) -> list[Pass]:
    """The passes to run, with presets expanded and options checked. `old_defaults` are the Graph Transform Tool's."""
    passes: list[Pass] = []
    for step in pipeline if isinstance(pipeline, Iterable) and not isinstance(pipeline, str) else [pipeline]:
        if isinstance(step, Pass):
            passes.append(step)
        elif isinstance(step, str):
            for name, options in _parse(step):
                passes += _resolve_step(name, options, old_defaults)
        else:
            raise PipelineError(f"a pipeline holds text and instances of Pass, not {step!r}")
    return passes


def _parse(text: str) -> Iterator[tuple[str, dict[str, list[str]]]]:
    position, end = 0, len(text.rstrip())
    while position < end:
        if not (name := _NAME.match(text, position)):
            raise _syntax_error(text, position, "the name of a pass (spaces separate passes)")
        position = name.end()
        options: dict[str, list[str]] = {}
        if opening := _OPEN.match(text, position):
            position = opening.end()
            while option := _OPTION.match(text, position):
                options.setdefault(option[1].replace("-", "_"), []).append(option[3] or option[2])
                position = option.end()
            if not (closing := _CLOSE.match(text, position)):
                raise _syntax_error(text, position, 'key=value, key="a value, with commas" or ")"')
            position = closing.end()
        yield name[1], options


def _syntax_error(text: str, position: int, wanted: str) -> PipelineError:
    rest = text[position:].lstrip()
    found = repr(rest[:30]) if rest else "its end"
    return PipelineError(f"expected {wanted} at column {len(text) - len(rest) + 1} of the pipeline, found {found}")


def _resolve_step(name: str, given: Options, old_defaults: bool) -> list[Pass]:
    ignores_errors = take_flag(given, "ignore_errors", default=False)
    passes = [made for step in translate(name, given, old_defaults=old_defaults) for made in _instantiate(*step)]
    if not ignores_errors:
        return passes
    from graphxform.pipeline.ignore_errors import IgnoreErrors

    return [IgnoreErrors(canonical_name(name), passes)]


def _instantiate(name: str, given: dict[str, list[str]]) -> list[Pass]:
    if (preset := PRESETS.get(canonical_name(name))) is not None:
        return _without(name, resolve_pipeline(preset), given)
    cls = find_pass(name)
    options = cls.info.options
    try:
        for key in given:
            if key not in options:
                known = f"; it has {listing(list(options), limit=10)}" if options else "; it has none"
                raise PipelineError(f"there is no option {key!r}{suggestion(key, options) or known}")
        if missing := [key for key, option in options.items() if option.default is REQUIRED and key not in given]:
            raise PipelineError(f"option {missing[0]!r} is required")
        return [cls(**{key: options[key].parse(texts) for key, texts in given.items()})]
    except PipelineError as error:
        raise PipelineError(f"{cls.info.name}: {error}") from None


def _without(preset: str, passes: list[Pass], given: Options) -> list[Pass]:
    """The passes of a preset, less those that its one option names."""
    if given.keys() - {"without"}:
        raise PipelineError(f"{preset!r} is a preset, whose only option is `without`, as in {preset}(without=PASS)")
    names = Option("without", tuple[str, ...], (), "").parse(given.get("without", ()))
    unwanted, known = {canonical_name(current_name(name)) for name in names}, [step.info.name for step in passes]
    if absent := sorted(unwanted.difference(known)):
        raise PipelineError(f"{preset!r} has no pass {absent[0]!r}; it has {listing([*dict.fromkeys(known)], 20)}")
    return [step for step in passes if step.info.name not in unwanted]
