"""Help in which a command's options are grouped under headings."""

from collections.abc import Mapping
from typing import Any

import click


class SectionedCommand(click.Command):
    """A command with grouped help. `sections` maps each heading to its flags, separated by spaces.

    Options that it does not list go under the last heading.
    """

    def __init__(self, *arguments: Any, sections: Mapping[str, str], **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self._sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [parameter for parameter in self.get_params(ctx) if isinstance(parameter, click.Option)]
        by_flag = {max(option.opts, key=len): option for option in options}
        listed = {heading: [by_flag.pop(flag) for flag in flags.split()] for heading, flags in self._sections.items()}
        listed[next(reversed(listed))] += by_flag.values()
        for heading, members in listed.items():
            with formatter.section(heading):
                formatter.write_dl([record for option in members if (record := option.get_help_record(ctx))])
