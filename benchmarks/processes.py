"""Timing whole processes. This process must stay small: a child's peak memory starts from its parent's."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

GRAPHXFORM = [sys.executable, "-m", "graphxform"]
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Run(NamedTuple):
    seconds: float
    megabytes: float


def measure(command: list[str | Path]) -> Run:
    """The wall time and peak memory of a command, which must succeed."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read()[-2000:]}")
    return Run(seconds, usage.ru_maxrss * _RSS_UNIT / 1e6)


def side_by_side(
    commands: dict[str, list[str | Path]], rounds: int, output: Path | None = None
) -> dict[str, list[Run]]:
    """Run the commands in turn, round after round, so that a slow spell of the machine falls on all alike."""
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            runs[name].append(measure(command))
            if output:
                output.unlink()  # or the next command would pay for replacing it
    return runs


def median_seconds(runs: list[Run]) -> float:
    return statistics.median(run.seconds for run in runs)


def median_ratio(first: list[Run], second: list[Run]) -> float:
    """How many times as long the first takes, as the median over the rounds."""
    return statistics.median(a.seconds / b.seconds for a, b in zip(first, second, strict=True))
