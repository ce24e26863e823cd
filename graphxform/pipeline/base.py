"""What a pass is: a frozen dataclass whose fields are its options and whose docstring is its manual."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar, cast, dataclass_transform, get_type_hints

from graphxform.pipeline.options import REQUIRED, Option

if TYPE_CHECKING:
    from graphxform.ir.module import Module
    from graphxform.pipeline.context import Context

_Value = TypeVar("_Value")


def option(*, default: _Value = REQUIRED, help: str = "") -> _Value:
    """Declare an option of a pass, with a line of help. Without a default, it is required."""
    return dataclasses.field(default=default, metadata={"help": help})


class PassInfo(NamedTuple):
    """What a pass's class declares. The parser, `graphxform passes` and the manual all read this."""

    name: str
    lossy: bool
    manual: str
    options: dict[str, Option]
    only_loses_precision: bool = False
    reshapes_inputs: bool = False
    changes_batch_size: bool = False
    edits_signatures: bool = False
    keeps_arithmetic: bool = False
    removes_signatures: bool = False
    pins_input: bool = False
    names_input: bool = False

    @property
    def summary(self) -> str:
        """The first line of the manual."""
        return self.manual.partition("\n")[0]


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(option,))
class Pass:
    """The base class of passes. Declare options as typed fields, and define `run`.

    A pass is named after its class, in lower case with hyphens. The class statement may give
    another `name`, and says `lossy=True` if the pass can change results. These further keywords tell
    `--verify` what to expect:

    - `only_loses_precision`: the pass is lossy, but its results should stay close to the original's.
    - `reshapes_inputs`: it may give an input a shape that the original does not take.
    - `changes_batch_size`: it makes the model give, for each example of a new batch, what the original gives.
    - `edits_signatures`: it removes or renames signatures or their keys, and renames no tensor.

    And these tell a conversion how to schedule it:

    - `keeps_arithmetic`: each float op still reads what it did, so the pass needs no Grappler barriers.
    - `removes_signatures`: it runs before a SavedModel is frozen, so that what only those signatures write is frozen.
    - `pins_input`: its options `name` and `value` give an input a value. At the start, it runs as a part of freezing.
    - `names_input`: its option `name` is an input, which freezing may rename.
    """

    info: ClassVar[PassInfo]

    def __init_subclass__(cls, *, name: str = "", lossy: bool = False, **traits: bool) -> None:
        manual = inspect.cleandoc(cls.__doc__ or "")
        fields = dataclasses.fields(cast(Any, dataclasses.dataclass(frozen=True, kw_only=True)(cls)))
        hints = get_type_hints(cls)
        options = {f.name: Option(f.name, hints[f.name], f.default, f.metadata.get("help", "")) for f in fields}
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "-", cls.__name__)
        cls.info = PassInfo((name or words.lower()).replace("_", "-"), lossy, manual, options, **traits)

    def __post_init__(self) -> None:
        for declared in self.info.options.values():
            object.__setattr__(self, declared.name, declared.check(getattr(self, declared.name)))

    def run(self, module: Module, context: Context) -> None:
        """Edit the module in place, and tell the context what was changed or skipped."""
        raise NotImplementedError(f"{type(self).__name__} does not define run()")

    def _parts(self) -> list[Pass]:
        """The passes that this one runs, if it only wraps them, or else itself."""
        return [self]

    def _map_parts(self, change: Callable[[Pass], Pass]) -> Pass:
        """This pass with each of its parts changed."""
        return change(self)


def declares(step: Pass, test: Callable[[PassInfo], bool]) -> bool:
    """Whether a pass, or one that it wraps, has a property."""
    return any(test(part.info) for part in step._parts())


def option_of(step: Pass, name: str) -> Any:
    """The value of one of a pass's options."""
    return getattr(step, step.info.options[name].name)


def named_inputs(step: Pass) -> list[str]:
    """The inputs that the options of a pass name."""
    return [option_of(part, "name") for part in step._parts() if part.info.names_input]


def with_renamed_inputs(step: Pass, names: Mapping[str, str]) -> Pass:
    """A pass whose options name inputs by their new names."""

    def renamed(part: Pass) -> Pass:
        if not part.info.names_input or option_of(part, "name") not in names:
            return part
        return cast(Pass, dataclasses.replace(cast(Any, part), name=names[option_of(part, "name")]))

    return step._map_parts(renamed)
