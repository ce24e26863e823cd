"""The terms on which an output is put in place, and the checks that every output passes."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os.path import isfile, realpath
from pathlib import Path

from graphxform.errors import SaveError, printable
from graphxform.gate.inputs import Input, Role, current_job, readers_of
from graphxform.gate.paths import Files
from graphxform.gate.permissions import Readers

Staged = Mapping[Path, Path | None]  # for each file that is about to change, its new content, or None if it goes


@dataclass(frozen=True)
class Delivery:
    """How an output is put in place. The inputs of the running job count without being listed here."""

    earlier_inputs: Collection[Input] = ()  # what it was made from before this job, as a module that was loaded is
    roles: Collection[Role] = (Role.CONTENT,)  # of the inputs that it is made from
    replaces_source: bool = False  # whether the user asks for a model to be written onto itself
    source: Path | None = None  # if so: the one file, or the folder of the files, that it may replace
    companions: Sequence[Path] = ()  # files that are copied to lie beside it, in the same transaction
    replace_link: bool = False  # if the destination is a link to a file, replace the link and not the file
    before_commit: Callable[[Staged], object] = lambda _: None  # an error here leaves the destination as it was

    @cached_property
    def inputs(self) -> list[Input]:
        """All that was read for the output."""
        return [*self.earlier_inputs, *current_job().inputs]

    @cached_property
    def readers(self) -> Readers:
        """Those who may read the output."""
        return readers_of(self.inputs, self.roles)

    def readers_of_copy(self, original: Path) -> Readers:
        """Those who may read a copy of a file or a folder that goes with the output."""
        archives = [item for item in self.inputs if item.unpacked_in] if self._has_archives else []
        own = readers_of([Input(original, Role.CONTENT, Readers.of(original)), *archives])
        return Readers.common([self.readers, own])

    def refuse_inputs(
        self, replaced: Iterable[Path], *, copied: Iterable[Path] = (), by_any_name: bool = False
    ) -> None:
        """Raise if renaming onto some paths would lose an input, or a file that is `copied`.

        With `by_any_name`, also if one is only a link to an input.
        """
        replaced = [path for path in replaced if isfile(path)]
        if not replaced:
            return
        inputs = [*(item.path for item in self.inputs), *copied]
        if self.source:
            own, folder = Files([self.source]), realpath(self.source)
            inputs = [path for path in inputs if not (path in own or Path(realpath(path)).is_relative_to(folder))]
        files = Files(inputs)
        for path in replaced:
            if path in files if by_any_name else files.loses_to_rename(path):
                what = "this" if len(replaced) == 1 and not copied else printable(str(path))
                raise SaveError(f"{what} is an input, so the output needs another name")

    def refuse_taking_away(self, path: Path) -> None:
        """Raise if a model that is converted in place could not stay with its owner, who may not read another input."""
        if self.source and isfile(path) and hasattr(os, "geteuid"):
            owner = path.stat().st_uid
            if owner != os.geteuid() and any(each.owner != owner for each in self.readers.at(path).restrictions):
                raise SaveError("its owner may not read all that the result is made from, and would lose the model")

    def commit(self, staged: Staged) -> None:
        """Make the last checks, once the output is whole and before it is in place."""
        current_job().verify()
        self.before_commit(staged)

    @cached_property
    def _has_archives(self) -> bool:
        return any(item.unpacked_in for item in self.inputs)
