"""The types of the arguments and options that name files, and `-` for the standard streams."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from os.path import expanduser, lexists
from pathlib import Path
from typing import Any

import click

STANDARD_STREAM = "-"
STANDARD_INPUT = "/dev/stdin"


class _TypedPath(click.ParamType):  # type: ignore[type-arg,unused-ignore]  # generic only in newer versions
    """A path, which may start with a `~` that the shell has not expanded."""

    name = "path"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return str(expanduser(value) if value and not lexists(value) else value)


class InputPath(_TypedPath):
    """A path that the command reads. No output may replace it, even if the command never gets to read it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        from graphxform.gate.inputs import Role, note

        path = super().convert(value, param, ctx)
        note(Path(path), Role.NAMED)
        return path


class ModelPath(InputPath):
    """A model that the command reads, or `-` for standard input."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return super().convert(STANDARD_INPUT if value == STANDARD_STREAM else value, param, ctx)


class OutputPath(_TypedPath):
    """A path that the command writes, or `-` for standard output."""


@contextmanager
def one_file(path: str, suffix: str) -> Iterator[Path]:
    """Where to write a command's one file. If that goes to standard output, all that is printed goes to stderr.

    For `-` it is a temporary file with the suffix, so that nothing reaches standard output unless all does.
    """
    from graphxform.errors import Error
    from graphxform.gate.files import Scratch, copy_to_stdout

    if path != STANDARD_STREAM:
        with printing_aside(path):
            yield Path(path)
        return
    scratch = Scratch()
    file = scratch.folder / f"stdout{suffix}"
    try:
        with printing_aside(path):
            yield file
        if len(list(scratch.folder.iterdir())) > 1:
            raise Error("the model takes several files, and so cannot go to standard output")
        if file.exists():  # which it does not after a dry run
            copy_to_stdout(file)
    except Error as error:
        raise error.reworded(str(error).replace(str(file), STANDARD_STREAM)) from None
    finally:
        scratch.remove()


@contextmanager
def printing_aside(path: str) -> Iterator[None]:
    """Print to stderr if an output is standard output, or a stream that may be."""
    from graphxform.gate.paths import is_stream

    is_shared = path == STANDARD_STREAM or is_stream(Path(path))
    with redirect_stdout(sys.stderr if is_shared else sys.stdout):
        yield
