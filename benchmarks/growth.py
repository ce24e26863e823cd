"""How each pass and each writer grows with the graph: `python -m benchmarks.growth [NAME...]`.

A measurement is the CPU time to load a graph, run one pass and save it, without start-up. The graph is loaded once,
and each pass runs in a forked copy of the process.
"""

import gc
import os
import sys
import tempfile
import time
from pathlib import Path

from google.protobuf import text_format

import graphxform as gx
from benchmarks import graphs
from graphxform.pipeline.registry import BUILT_IN

LIMIT = 12
ATTEMPTS = 3  # a ratio over the limit is measured again, and the fastest time of each size counts
SHAPES = {
    "a chain of 100,000 nodes": (graphs.chain, 100_000, "pb"),
    "a constant with 100,000 users": (graphs.shared_constant, 100_000, "pb"),
    "a node with 20,000 inputs": (graphs.wide_node, 20_000, "pb"),
    "10,000 functions": (graphs.many_functions, 10_000, "pb"),
    "conditionals nested 1,000 deep": (graphs.nested_conditionals, 1000, "pb"),
    "1,000 loops": (graphs.many_loops, 1000, "pb"),
    "a text graph of 20,000 nodes": (graphs.ladder, 20_000, "pbtxt"),
}
# Left out are the passes that need more than a graph: signatures, or a file of weights.
PASSES = [name for name in BUILT_IN if "signature" not in name and name != "replace-weights"]
WRITERS = ["onnx", "tflite"]  # each runs its whole default pipeline
REFUSING = {graphs.nested_conditionals: ["replace-subgraph", *WRITERS]}  # the outer ones are too deep to raise
OPTIONS = {
    "set-input-shape": '(name=x, shape="batch,16")',
    "set-batch-size": "(size=3)",
    "pin-input": '(name=x, value="[[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]]")',
    "legalize-ops": "(target=tflite)",
    "convert-precision": "(dtype=float16, compute=true, minimum_size=1)",
    "remove-attribute": "(attribute_name=_output_shapes)",
    "remove-nodes": "(op=Identity)",
    "rename-attribute": "(old_attribute_name=_output_shapes, new_attribute_name=_shapes)",
    "rename-node": "(old_node_name=x, new_node_name=input)",
    "rename-nodes": "(pattern=^, replacement=import/)",
    "replace-subgraph": "(scope=*, op=Custom)",
    "rename-op": "(old_op_name=Tanh, new_op_name=Sigmoid)",
    "set-device": "(device=/cpu:0)",
}
UNDOING = {"unwrap-islands": "wrap-islands", "untie-dynamic-shapes": "infer-shapes tie-dynamic-shapes"}
UNDOING |= dict.fromkeys(["lower-control-flow", "simplify-loops", "replace-subgraph"], "raise-control-flow")
UNDOING["unroll-loops"] = "raise-control-flow lower-tensor-arrays"


def pipeline_of(name: str) -> str:
    return f"{UNDOING.get(name, '')} {name}{OPTIONS.get(name, '')}"


def convert(module: gx.Module, name: str, beside: Path) -> None:
    if name in WRITERS:
        gx.save(module, beside.with_name(f"out.{name}"))
    else:
        gx.transform(module, pipeline_of(name))
        gx.save(module, beside.with_stem("out"))


def forked(work) -> float:
    """The CPU time of some work in a copy of this process."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            start = time.process_time()
            work()
            os.write(writing, str(time.process_time() - start).encode())
        except Exception as error:
            print(error, file=sys.stderr)
        os._exit(0)
    os.close(writing)
    with open(reading) as stream:
        seconds = stream.read()
    os.waitpid(child, 0)
    return float(seconds or sys.exit("a pass failed"))


def times(path: Path, names: list[str]) -> dict[str, float]:
    start = time.process_time()
    module = gx.load(path)
    loading = time.process_time() - start

    return {name: loading + forked(lambda name=name: convert(module, name, path)) for name in names}


def ratios(paths: list[Path], names: list[str]) -> dict[str, float]:
    best = [dict.fromkeys(names, float("inf")) for _ in paths]
    for _ in range(ATTEMPTS):
        for path, known in zip(paths, best, strict=True):
            known |= {name: min(known[name], seconds) for name, seconds in times(path, names).items()}
            gc.collect()
        found = {name: best[1][name] / small for name, small in best[0].items()}
        if not (names := [name for name, ratio in found.items() if ratio > LIMIT]):
            break
    return found


def main(names: list[str]) -> None:
    gc.disable()  # as in the command
    print(f"| Ten times the size, up to | Median time | Worst pass | Over {LIMIT} times |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:  # so that no import is timed
            convert(gx.load(graphs.many_functions(2)), name, Path(scratch, "first.pb"))
        for title, (build, size, suffix) in SHAPES.items():
            paths = [Path(scratch, f"{count}.{suffix}") for count in (size // 10, size)]
            for path in paths:
                message = build(int(path.stem))
                path.write_bytes(message.SerializeToString() if suffix == "pb" else text_format.MessageToBytes(message))
            if not (able := [name for name in names if name not in REFUSING.get(build, ())]):
                continue
            ranked = sorted((ratio, name) for name, ratio in ratios(paths, able).items())
            over = ", ".join(f"{name} {ratio:.1f}" for ratio, name in ranked if ratio > LIMIT) or "none"
            worst = f"{ranked[-1][0]:.1f} times ({ranked[-1][1]})"
            print(f"| {title} | {ranked[len(ranked) // 2][0]:.1f} times | {worst} | {over} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or [*PASSES, *WRITERS])
