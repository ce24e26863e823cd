"""The options of every command that runs a model."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from graphxform.cli.failures import exit_on_error
from graphxform.cli.options import names_option
from graphxform.cli.paths import (
    InputPath,
)
from graphxform.errors import RunError, printable

_Command = Callable[..., None]


def pairs_option(flag: str, metavar: str, help: str) -> Callable[[_Command], _Command]:
    """An option that gives something to a name, and may be repeated. Its value is a dict."""

    def split(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
        return _as_dict([split_pair(text, metavar) for text in given])

    return click.option(flag, metavar=metavar, multiple=True, callback=split, help=f"{help} May be repeated.")


def input_options(command: _Command) -> _Command:
    """Give a command --input-shape and --pin, which change a model's inputs."""
    pin = pairs_option("--pin", "NAME=VALUE", "First make an input a constant.")
    return pairs_option("--input-shape", "NAME=DIMS", "First fix the shape of an input.")(pin(command))


def engine_options(command: _Command) -> _Command:
    """Give a command --feed, --python, --trust and --timeout, gathered in one argument: `engine`, a dict."""

    @click.option(
        "--feed",
        multiple=True,
        metavar="FILE.npz|NAME=VALUE",
        help="Values of inputs, instead of drawn ones. NAME=@FILE takes an .npy file, or any file's bytes.",
    )
    @click.option(
        "--python",
        metavar="PATH",
        type=InputPath(),
        help="The Python that has TensorFlow: $GRAPHXFORM_PYTHON, or this one.",
    )
    @click.option("--trust", is_flag=True, help="Run ops that use files, Python or the network.")
    @click.option("--timeout", type=float, metavar="SECONDS", help="How long loading or one run may take: 120.")
    @functools.wraps(command)
    def with_engine(feed: tuple[str, ...], **others: Any) -> None:
        engine = {name: others.pop(name) for name in ("python", "trust", "timeout")}
        with exit_on_error():
            feeds = _as_dict([pair for text in feed for pair in _feeds(text)])
        command(engine={**engine, "feeds": feeds}, **others)

    return with_engine


def call_options(command: _Command) -> _Command:
    """Give a command the options that say how a model is called."""
    options = [
        names_option("--outputs", "C,D", "The tensors to fetch. The default is the signature's, or the last ones."),
        names_option("--inputs", "A,B", "Tensors to feed, besides placeholders."),
        pairs_option("--input-shape", "NAME=DIMS", "The shape in which to draw an input."),
        click.option("--signature", metavar="NAME", help="The signature to run."),
        click.option("--checkpoint", metavar="PREFIX", type=InputPath(), help="Take the variables from here."),
    ]
    return functools.reduce(lambda decorated, option: option(decorated), reversed(options), engine_options(command))


tolerance_option = click.option(
    "--tolerance", type=float, metavar="T", help="The largest relative error that counts as the same: 0.0001."
)


def split_pair(text: str, form: str) -> tuple[str, str]:
    """The two sides of `NAME=VALUE`."""
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise click.BadParameter(f"{text!r} is not of the form {form}")
    return name.strip(), value


def _as_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name.removesuffix(":0") for name, _ in pairs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise click.BadParameter(f"{repeated[0]!r} is given more than once")
    return dict(pairs)


def _feeds(text: str) -> list[tuple[str, Any]]:
    from graphxform.dialect.npz import read_arrays  # which needs numpy
    from graphxform.gate.inputs import Role, read_input

    if "=" not in text or os.path.isfile(text):
        return list(read_arrays(Path(text).expanduser(), Role.FEED).items())
    name, value = split_pair(text, "NAME=VALUE")
    if not value.startswith("@") or value.startswith("@@"):
        return [(name, value.removeprefix("@"))]
    path = Path(value[1:]).expanduser()
    if path.suffix == ".npy":
        return [(name, array) for array in read_arrays(path, Role.FEED).values()]
    try:
        return [(name, read_input(path, Role.FEED))]
    except OSError as error:
        raise RunError(
            f"{printable(str(path))}: cannot read: {error.strerror}; for a text that starts with @, type @@"
        ) from None
