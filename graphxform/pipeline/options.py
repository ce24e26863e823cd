"""The typed options of passes, and how their values are read from text."""

import dataclasses
from collections.abc import Sequence
from types import NoneType, UnionType
from typing import Any, Literal, NewType, Union, get_args, get_origin

from graphxform.errors import PipelineError, suggestion

REQUIRED: Any = dataclasses.MISSING

# Text that may hold commas, such as a shape. A list of these is given by repeating the key.
Phrase = NewType("Phrase", str)

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number", str: "text", Phrase: "text"}


@dataclasses.dataclass(frozen=True)
class Option:
    """One option: a bool, int, float, str or Literal of strings, or a tuple of one of these. It may allow None."""

    name: str
    annotation: Any
    default: Any
    help: str

    def __post_init__(self) -> None:
        if self._item_type not in _DESCRIPTIONS and not self._choices:
            raise TypeError(f"option {self.name!r} must be a bool, int, float, str or Literal, or a tuple of one")

    @property
    def _item_type(self) -> Any:
        annotation = self.annotation
        if get_origin(annotation) in (Union, UnionType):
            annotation = next(member for member in get_args(annotation) if member is not NoneType)
        return get_args(annotation)[0] if get_origin(annotation) is tuple else annotation

    @property
    def _is_list(self) -> bool:
        return any(get_origin(part) is tuple for part in (self.annotation, *get_args(self.annotation)))

    @property
    def _choices(self) -> tuple[str, ...]:
        return get_args(self._item_type) if get_origin(self._item_type) is Literal else ()

    @property
    def accepts(self) -> str:
        """What may be given, in words."""
        one = " or ".join(self._choices) or _DESCRIPTIONS.get(self._item_type, "text")
        return f"a list of {one.removeprefix('an ').removeprefix('a ')} values" if self._is_list else one

    @property
    def shown_default(self) -> str:
        """The default as a pipeline would spell it."""
        if self.default is REQUIRED:
            return "required"
        if isinstance(self.default, tuple):
            return ",".join(map(str, self.default)) or "none"
        return (
            str(self.default).lower() if self.default is None or isinstance(self.default, bool) else str(self.default)
        )

    def parse(self, texts: Sequence[str]) -> Any:
        """The value that one or more `key=text` pairs give. A list may also be written with commas."""
        if self._is_list and self._item_type is Phrase:
            return tuple(texts)
        if self._is_list:
            return tuple(self._parse_item(item.strip()) for text in texts for item in text.split(",") if item.strip())
        if len(texts) > 1:
            raise PipelineError(f"option {self.name!r} is given more than once")
        return self._parse_item(texts[0])

    def _parse_item(self, text: str) -> Any:
        try:
            if self._item_type is bool:
                return _BOOLEANS[text.lower()]
            return self._item_type(text) if self._item_type in (int, float) else text
        except (KeyError, ValueError):
            raise self._refusal(text) from None

    def check(self, value: Any) -> Any:
        """Validate a value given from Python and return it, with a list converted to a tuple."""
        if value is None and NoneType in get_args(self.annotation):
            return None
        if self._is_list and isinstance(value, str):
            value = self.parse([value])
        wanted = {float: (int, float), int: int, bool: bool, str: str, Phrase: str}.get(self._item_type, object)
        for item in value if self._is_list else [value]:
            if not isinstance(item, wanted) or (self._choices and item not in self._choices):  # type: ignore[arg-type]
                raise self._refusal(item)
        return tuple(value) if self._is_list else value

    def _refusal(self, given: object) -> PipelineError:
        hint = suggestion(str(given), self._choices)
        return PipelineError(f"option {self.name!r} takes {self.accepts}, not {given!r}{hint}")
