"""`graphxform passes`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from graphxform.cli.options import extension_options

if TYPE_CHECKING:
    from graphxform.pipeline.base import PassInfo


@click.command()
@click.argument("name", required=False)
@extension_options
def passes(name: str | None) -> None:
    """List the passes and presets, or show the manual of one.

    \b
    Examples:
      graphxform passes
      graphxform passes legalize-types
    """
    from graphxform.pipeline.old_names import current_name
    from graphxform.pipeline.registry import PRESETS, canonical_name, find_pass, pass_names

    if name is None:
        for info in (find_pass(known).info for known in pass_names()):
            click.echo("\n".join([_heading(info), f"    {info.summary}", *_options(info, "    "), ""]))
        click.echo("\n".join(_preset(*preset) for preset in PRESETS.items()))
    elif canonical_name(name) in PRESETS:
        click.echo(_preset(name, PRESETS[canonical_name(name)]))
    else:
        info = find_pass(current_name(name)).info
        options = ["", "Options:", *_options(info, "  ")] if info.options else []
        click.echo("\n".join([_heading(info), "", info.manual, *options]))


def _heading(info: PassInfo) -> str:
    return f"{info.name} ({'lossy' if info.lossy else 'exact'})"


def _options(info: PassInfo, indent: str) -> list[str]:
    return [f"{indent}{o.name}={o.shown_default} ({o.accepts}): {o.help}" for o in info.options.values()]


def _preset(name: str, pipeline: str) -> str:
    return f"{name} (preset): {pipeline or 'only reads and writes'}"
