"""The options of every command that runs a pipeline."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from graphxform.cli.failures import exit_on_error
from graphxform.cli.paths import (
    InputPath,
    ModelPath,
)

if TYPE_CHECKING:
    from graphxform.conversion.plugins import Plugin
    from graphxform.ir.module import Module

_Command = Callable[..., None]


def split_at_commas(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    """The callback of an option that takes names, in one list or in several."""
    if not all(names.strip(", ") for names in given):
        raise click.BadParameter("it names nothing")
    return [name.strip() for names in given for name in names.split(",") if name.strip()]


def model_argument(name: str) -> Callable[[_Command], _Command]:
    """An argument that names a model to read, or standard input as `-`."""
    return click.argument(name, type=ModelPath())


def names_option(flag: str, metavar: str, help: str) -> Callable[[_Command], _Command]:
    """An option that takes names."""
    return click.option(flag, metavar=metavar, multiple=True, callback=split_at_commas, help=help)


json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
target_option = click.option(
    "--target", metavar="RUNTIME", help="onnx, tflite, openvino, tensorflow-cpu, tensorflow-1.15, or one of a plugin."
)
_tags_option = names_option("--tags", "A,B", "In a SavedModel, take only the MetaGraph with these tags.")
_op_defs_option = click.option(
    "--op-defs", multiple=True, metavar="FILE", type=InputPath(), help="An OpList of custom ops. May be repeated."
)
_plugin_option = click.option(
    "--plugin", multiple=True, metavar="FILE.py", type=InputPath(), help="Load your own passes. May be repeated."
)


def _loaded(paths: tuple[str, ...]) -> tuple["Plugin", ...]:
    if not paths:
        return ()
    from graphxform.conversion.plugins import Plugin

    plugins = tuple(map(Plugin.read, paths))
    for plugin in plugins:
        plugin.load()
    return plugins


def extension_options(command: _Command) -> _Command:
    """Give a command --op-defs and --plugin, which take effect before it runs, inside `exit_on_error`."""

    @_op_defs_option
    @_plugin_option
    @functools.wraps(command)
    def extended(op_defs: tuple[str, ...], plugin: tuple[str, ...], **others: Any) -> None:
        from graphxform import register_op_list

        with exit_on_error():
            _loaded(plugin)
            for path in op_defs:
                register_op_list(path)
            command(**others)

    return extended


def reading_options(command: _Command) -> _Command:
    """Give a command that only reads models --tags, as a list or None, and the `extension_options`."""

    @_tags_option
    @extension_options
    @functools.wraps(command)
    def with_tags(tags: list[str], **others: Any) -> None:
        command(tags=tags or None, **others)

    return with_tags


def pipeline_options(default: str) -> Callable[[_Command], _Command]:
    """Give a command -p and the options that go with it, gathered in `settings`, for `ConvertOptions.of`.

    `default` is only for the help. The command runs inside `exit_on_error`.
    """
    passes_help = f"Passes and presets, separated by spaces. The default is '{default}'."

    def decorate(command: _Command) -> _Command:
        @click.option("-p", "--pipeline", multiple=True, metavar="PIPELINE", help=passes_help)
        @names_option("--inputs", "A,B", "Tensors that you feed, besides placeholders. KEY=TENSOR names one.")
        @names_option("--outputs", "C,D", "Tensors that you fetch. The default is every unconsumed node.")
        @names_option("--keep", "GLOB", "Further nodes that must stay fetchable. May be repeated.")
        @_tags_option
        @_op_defs_option
        @_plugin_option
        @click.option("--allow-invalid", is_flag=True, help="Go on even if a pass has made the graph invalid.")
        @functools.wraps(command)
        def with_settings(pipeline: tuple[str, ...], plugin: tuple[str, ...], **others: Any) -> None:
            if not all(map(str.strip, pipeline)):
                raise click.UsageError("the pipeline is empty; to run no passes, use -p none")
            names = ("inputs", "outputs", "keep", "tags", "op_defs", "allow_invalid")
            settings = {name: others.pop(name) for name in names}
            with exit_on_error():
                command(settings={**settings, "pipeline": pipeline or None, "plugins": _loaded(plugin)}, **others)

        return with_settings

    return decorate


def load_transformed(model: str, settings: dict[str, Any]) -> "Module":
    """A model after the passes that `pipeline_options` gathered, by default none, with its inputs and outputs."""
    from graphxform.conversion.options import ConvertOptions
    from graphxform.conversion.steps import load_and_apply

    options = ConvertOptions.of(**{**settings, "pipeline": settings["pipeline"] or "none"})
    module = load_and_apply(options, Path(model)).module
    module.inputs, module.outputs = list(options.inputs), list(options.outputs)
    return module
