"""The `graphxform` command. Each subcommand imports the library only once it runs."""

import gc
import io
import os
import signal
import sys
from typing import Any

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

_ENDING: list[int] = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Job(click.Group):
    """Runs a subcommand as one job of the output gate, from the parsing of its options on."""

    def invoke(self, ctx: click.Context) -> Any:
        from graphxform.gate.inputs import separate_job

        with separate_job():
            return super().invoke(ctx)


@click.group(
    cls=_Job,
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
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's idle threads would spin, and slow this one down
    for number in _ENDING:
        if signal.getsignal(number) != signal.SIG_IGN:  # as SIGHUP is under nohup
            signal.signal(number, _terminate)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr is, for a name that the terminal cannot spell
    if sys.stderr and sys.stderr.isatty():
        from graphxform import progress

        progress.show_on_stderr()
    try:
        main(prog_name="graphxform")
    finally:
        _ignore([*_ENDING, signal.SIGINT])  # all that is left is to remove temporary folders
        gc.freeze()


def _terminate(number: int, _frame: object) -> None:
    """Leave as an interrupt does, so that what is half written is undone."""
    _ignore(_ENDING)
    raise SystemExit(128 + number)


def _ignore(numbers: list[int]) -> None:
    for number in numbers:
        signal.signal(number, signal.SIG_IGN)
