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

PEER = [sys.executable, "-m", "benchmarks.peers"]
DEPLOY = ["-p", "deploy", "--inputs", "x", "--outputs", "Identity"]
# By name: our options, and the peer with its own.
JOBS = {
    "standard": ([], ["tensorflow"]),
    "deploy": (DEPLOY, ["tool"]),
    "freeze and deploy": (["-p", "deploy"], ["freeze"]),
    "onnx": (["--to", "onnx", *DEPLOY[2:]], ["tf2onnx"]),
    "tflite": (["--to", "tflite", *DEPLOY[2:]], ["tflite"]),
    "remove-device": (["-p", "remove-device"], ["tool", "remove_device"]),
}
WORKLOADS = dict.fromkeys(["mobilenet_v2", "densenet201", "vgg16", "ladder_200k"], ("standard", "deploy"))
WORKLOADS |= {name: [*WORKLOADS[name], "onnx", "tflite"] for name in ("mobilenet_v2", "densenet201")}
WORKLOADS |= {"resnet152": ["onnx", "tflite"]}  # on vgg16, tf2onnx needs more than 24 GB of memory
WORKLOADS |= {"detector": ["deploy"], "efficientnet": ["freeze and deploy"], "ladder_20k.pbtxt": ["remove-device"]}


def generate(folder: Path, *names: str) -> None:
    measure([sys.executable, "-m", "benchmarks.workloads", folder, *names])


def peers(options: argparse.Namespace) -> None:
    generate(options.folder, *options.workloads)
    print("| Workload | Job | graphxform | The peer | Ratio | Peak memory of each |\n" + "|---" * 6 + "|")
    for name, job in [(each, job) for each in options.workloads for job in WORKLOADS[each]]:
        source, target, (ours, (peer, *theirs)) = options.folder / name, options.folder / "out.pb", JOBS[job]
        commands = {
            "ours": [*GRAPHXFORM, "convert", source, target, *ours],
            peer: [*PEER, peer, source, target, *theirs],
        }
        runs = side_by_side(commands, options.rounds, target)
        size = sum(path.stat().st_size for path in (source, *source.rglob("*")) if path.is_file())
        seconds = [f"{median_seconds(each):.2f} s" for each in runs.values()]
        peaks = " / ".join(f"{max(run.megabytes for run in each):,.0f}" for each in runs.values())
        ratio = f"**{median_ratio(runs[peer], runs['ours']):.1f}**"
        print("|", " | ".join([f"{name} ({size / 1e6:.0f} MB)", job, *seconds, ratio, f"{peaks} MB"]), "|", flush=True)


def memory(options: argparse.Namespace) -> None:
    generate(options.folder, "vgg16")
    source, target = options.folder / "vgg16", options.folder / "out.pb"
    for job, arguments in (("standard", ["convert", source, target]), ("inspect", ["inspect", source])):
        share = measure([*GRAPHXFORM, *arguments]).megabytes * 1e6 / source.stat().st_size
        print(f"The peak memory of `{job}` on vgg16 is {share:.2f} times the file's size.")
    target.unlink()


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
    parts = {part.__name__: part for part in (peers, memory, startup, batch, growth)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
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
