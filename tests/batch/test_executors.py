import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest
from distributed import LocalCluster

import graphxform as gx
from graphxform.batch.pool import WorkerPool
from tests.batch.support import MODELS, STATE, KillWorker, contents, having, write
from tests.support import TESTDATA, invoke

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals, limits and terminals")

COMMAND = [sys.executable, "-m", "graphxform", "convert"]


@pytest.fixture
def expected(tree, tmp_path):
    gx.convert(tree, tmp_path / "expected")
    return contents(tmp_path / "expected")


run = partial(invoke, "convert")


@pytest.mark.parametrize(
    "make", [ThreadPoolExecutor, lambda n: ProcessPoolExecutor(n, multiprocessing.get_context("spawn"))], ids=range(2)
)
def test_any_executor_gives_the_same_bytes(tree, out, expected, make):
    seen = []
    with make(2) as executor:
        outcomes = gx.convert(tree, out, executor=executor, on_outcome=seen.append)
    assert (contents(out), len(seen)) == (expected, len(outcomes))


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_command_gives_the_same_bytes_and_a_report(tree, out, expected, jobs):
    result = run(tree, out, "--jobs", jobs, "--report", tree.parent / "report.jsonl")
    assert result.stdout.endswith("5 converted, 0 failed, 3 other files skipped\n")
    assert contents(out) == expected
    lines = [json.loads(line) for line in (tree.parent / "report.jsonl").read_text().splitlines()]
    assert sorted(line["status"] for line in lines) == ["converted"] * 5 + ["skipped"] * 3
    assert all("passes" in line or "reason" in line for line in lines)


def test_a_dask_cluster_gives_the_same_bytes(tree, out, expected, monkeypatch):
    options = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 1, "threads_per_worker": 1}
    with LocalCluster(**options) as cluster:
        monkeypatch.chdir(tree.parent)  # where the workers are not
        assert run("tree", "out", "--scheduler", cluster.scheduler_address).exit_code == 0
    assert contents(out) == expected


def test_a_killed_worker_costs_only_its_model(tree, out):
    with WorkerPool(2, cost=lambda task: 0) as pool:
        outcomes = gx.convert(tree, out, KillWorker(), executor=pool)
    assert having("converted", outcomes, tree) == MODELS[1:]
    assert "a.pb: WorkerDiedError: its worker died (status -9)" in str(outcomes[0].error)


def test_calls_that_do_not_fit_in_memory_together_take_turns(tmp_path):
    script = (
        f"import os, time; os.mkdir({str(tmp_path / 'busy')!r}); time.sleep(0.2); os.rmdir({str(tmp_path / 'busy')!r})"
    )
    with WorkerPool(3, cost=lambda *_: 1 << 60) as pool:
        assert [call.exception() for call in [pool.submit(exec, script) for _ in range(3)]] == [None] * 3


def test_after_a_kill_each_output_is_whole_and_resume_finishes_the_rest(tree, out, tmp_path):
    for index in range(60):
        write(tree / f"many/{index}.pb", (TESTDATA / "functional.pb").read_bytes())
    gx.convert(tree, tmp_path / "expected")
    expected, inputs = contents(tmp_path / "expected"), contents(tree)
    with subprocess.Popen([*COMMAND, tree, out], stdout=subprocess.PIPE) as process:
        while process.poll() is None and len(list(out.glob("many/*.pb"))) < 3:
            time.sleep(0.005)
        process.kill()
        process.stdout.read()  # the workers hold this pipe, so it ends only when they have gone too
    left = {name: data for name, data in contents(out).items() if ".graphxform-" not in name}
    assert left.items() <= expected.items()
    assert having("up-to-date", gx.convert(tree, out, resume=True), tree)
    assert (contents(out), contents(tree)) == (expected, inputs)


def test_a_full_disk_leaves_each_output_whole_or_absent(tree, out, expected):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))"
    limited = f"{limit}; import runpy; runpy.run_module('graphxform')"
    result = subprocess.run([sys.executable, "-Bc", limited, "convert", tree, out], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("cannot write: File too large")) == (1, 3)
    left = contents(out)
    del left[STATE]
    assert left.items() <= expected.items()
    assert sorted(left) == ["a.pb", "run/model.data-00000-of-00001", "run/model.index", "run/model.meta"]


def test_a_terminal_gets_a_progress_bar(tree, out):
    screen, terminal = os.openpty()
    subprocess.run([*COMMAND, tree, out, "-j1"], stdout=subprocess.PIPE, stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as stream:
        while chunk := stream.read(4096):
            shown += chunk
    assert b"8/8" in shown


CLUSTER = """
import time
from distributed import LocalCluster
options = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 1, "threads_per_worker": 1}
cluster = LocalCluster(processes=False, protocol="tcp", **options)
print(cluster.scheduler_address, flush=True)
time.sleep(120)
"""
END_THE_CLUSTER = """
import os
import graphxform as gx

class EndTheCluster(gx.Pass):
    def run(self, module, context):
        os._exit(1)
"""


def test_losing_the_scheduler_gives_a_summary_and_no_traceback(tree, out, tmp_path):
    (plugin := tmp_path / "plugin.py").write_text(END_THE_CLUSTER)
    with subprocess.Popen([sys.executable, "-c", CLUSTER], stdout=subprocess.PIPE, text=True) as cluster:
        try:
            flags = ["--scheduler", cluster.stdout.readline().strip(), "--plugin", plugin, "-p", "end-the-cluster"]
            command = [sys.executable, "-m", "graphxform", "convert", tree, out, *flags]
            result = subprocess.run(command, capture_output=True, text=True, timeout=100)
        finally:
            cluster.kill()
    assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
    assert f"0 converted, {len(MODELS)} failed" in result.stdout
    assert "the scheduler was lost" in result.stderr
