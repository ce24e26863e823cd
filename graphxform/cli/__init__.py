"""The `graphxform` command. Each subcommand imports the library only once it runs."""

import gc
import io
import signal
import sys

import click

from graphxform import __version__
from graphxform.cli.check import check
from graphxform.cli.compare import compare
from graphxform.cli.compose import compose
from graphxform.cli.convert import convert
from graphxform.cli.diff import diff
from graphxform.cli.draw import draw
from graphxform.cli.inspect import inspect
from graphxform.cli.mlir import mlir
from graphxform.cli.passes import passes
from graphxform.cli.run_model import run_model
from graphxform.cli.transform_graph import transform_graph
from graphxform.cli.weights import weights


@click.group(
    commands=[check, compare, compose, convert, diff, draw, inspect, mlir, passes, run_model, transform_graph, weights],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="graphxform")
def main() -> None:
    """Rewrite TensorFlow graphs without TensorFlow.

    \b
    Examples:
      graphxform inspect frozen.pb
      graphxform check frozen.pb
      graphxform convert frozen.pb out.pb
      graphxform convert models/ converted/ -p legalize-types
      graphxform compare frozen.pb out.pb
      graphxform mlir frozen.pb --elide
      graphxform passes wrap-islands
    """


def run() -> None:
    """Run the command as a process of its own.

    One model lives until the process ends, so the cyclic collector could only waste time on it, even at exit.
    """
    gc.disable()
    signal.signal(signal.SIGTERM, _terminate)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr is, for a name that the terminal cannot spell
    if sys.stderr and sys.stderr.isatty():
        from graphxform import progress

        progress.show_on_stderr()
    try:
        main(prog_name="graphxform")
    finally:
        gc.freeze()


def _terminate(number: int, _frame: object) -> None:
    """Leave as an interrupt does, so that what is half written is undone."""
    raise SystemExit(128 + number)
