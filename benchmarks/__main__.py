"""Time graphxform beside its peers, and print the tables of docs/performance.md."""

import argparse
import compileall
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import GRAPHXFORM, measure, median_ratio, median_seconds, side_by_side

WORKLOADS = ("mobilenet_v2", "densenet201", "vgg16", "ladder_200k")


def generate(folder: Path, *names: str) -> None:
    measure([sys.executable, "-m", "benchmarks.workloads", folder, *names])


def peers(options: argparse.Namespace) -> None:
    generate(options.folder, *options.workloads)
    print("| Workload | `standard` | TensorFlow | Ratio | `deploy` | The tool | Ratio | The floor | Peak memory |")
    print("|---" * 9 + "|")
    for name in options.workloads:
        files = [options.folder / name, options.folder / "out.pb"]
        ours = [*GRAPHXFORM, "convert", *files]
        commands = {"standard": ours, "deploy": [*ours, "-p", "deploy", "--inputs", "x", "--outputs", "Identity"]}
        commands |= {p: [sys.executable, "-m", "benchmarks.peers", p, *files] for p in ("tensorflow", "tool", "floor")}
        order = ("standard", "tensorflow", "deploy", "tool", "floor")
        runs = side_by_side({key: commands[key] for key in order}, options.rounds, files[1])
        seconds = {key: f"{median_seconds(value):.2f} s" for key, value in runs.items()}
        peak = {key: f"{max(run.megabytes for run in value):,.0f}" for key, value in runs.items()}
        cells = [f"{name} ({files[0].stat().st_size / 1e6:.0f} MB)"]
        for us, them in (order[:2], order[2:4]):
            cells += [seconds[us], seconds[them], f"**{median_ratio(runs[them], runs[us]):.1f}**"]
        print("|", " | ".join([*cells, seconds["floor"], " / ".join(peak.values()) + " MB"]), "|", flush=True)


def startup(options: argparse.Namespace) -> None:
    commands = {"help": [*GRAPHXFORM, "--help"], "click": [sys.executable, "-c", "import click"]}
    runs = side_by_side(commands, 5 * options.rounds)
    ratio = median_ratio(runs["help"], runs["click"])
    print(f"`--help` takes {median_seconds(runs['help']) * 1000:.0f} ms, {ratio:.1f} times as long as `import click`.")


def batch(options: argparse.Namespace) -> None:
    """Start-up is what a tree of two models takes with as many workers."""
    if options.tree is None:
        generate(options.folder, "batch")
    trees = {"whole": options.tree or options.folder / "batch", "least": options.folder / "pair"}
    trees["least"].mkdir(exist_ok=True)
    for path in sorted(trees["whole"].rglob("*.pb"), key=lambda path: path.stat().st_size)[:2]:
        shutil.copy(path, trees["least"])

    def seconds(tree: str, jobs: int) -> float:
        shutil.rmtree(options.folder / "out", ignore_errors=True)
        return measure([*GRAPHXFORM, "convert", trees[tree], options.folder / "out", f"--jobs={jobs}"]).seconds

    rounds = [[seconds("whole", jobs) - seconds("least", jobs) for jobs in (1, 2)] for _ in range(options.rounds)]
    one, two = sorted(rounds, key=lambda pair: pair[0] / pair[1])[len(rounds) // 2]
    print(f"A batch takes {one:.2f} s with one worker and {two:.2f} s with two, start-up aside: {one / two:.2f} times.")


def growth(_options: argparse.Namespace) -> None:
    subprocess.run([sys.executable, "-m", "benchmarks.growth"], check=True)


def main() -> None:
    parts = {part.__name__: part for part in (peers, startup, batch, growth)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, help="keep the workloads here, and use them again")
    parser.add_argument("--tree", type=Path, help="the models for the batch, instead of generated ones")
    options = parser.parse_args()
    # An installed package has its bytecode, which a checkout may lack.
    compileall.compile_dir(Path(importlib.util.find_spec("graphxform").origin).parent, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        options.folder = options.folder or Path(scratch)
        options.folder.mkdir(parents=True, exist_ok=True)
        for name in options.only:
            parts[name](options)
            print(flush=True)


main()
