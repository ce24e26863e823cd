"""The client of the engine's process: starting it, sending requests, and reporting a crash or a timeout."""

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from graphxform import progress
from graphxform.errors import RefusedError, RunError, printable
from graphxform.running import engine

PYTHON_VARIABLE = "GRAPHXFORM_PYTHON"
TIMEOUT = 120.0

_IDLE_SECONDS = 5  # importing TensorFlow takes longer than most comparisons, so an idle engine is kept for reuse
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "2", "NVIDIA_TF32_OVERRIDE": "0"}  # TF32 would round a GPU's products to 10 bits
_PACKAGES = {
    "tensorflow": ("TensorFlow", "pip install '.[engine]' in graphxform's folder, or pip install tensorflow"),
    "onnx": ("onnxruntime", "pip install onnxruntime"),
    "tflite": ("TensorFlow Lite interpreter", "pip install ai-edge-litert"),
    "openvino": ("OpenVINO", "pip install --no-deps openvino"),
}
_NODE = re.compile(r"\{\{(?:function_)?node ([^}]*)\}\}")

_idle: dict[tuple[int, str], "Engine"] = {}


class Engine:
    """A running engine. A request fails after `timeout` seconds."""

    def __init__(self, python: str) -> None:
        self.python, self.timeout = python, TIMEOUT
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._requests: SimpleQueue[Any] = SimpleQueue()
        self._answers: SimpleQueue[Any] = SimpleQueue()
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        try:
            self._process = subprocess.Popen([python, engine.__file__], env=_QUIET | dict(os.environ), **pipes)
        except OSError as error:
            self._log.close()
            raise RunError(f"cannot start the engine's Python, {printable(python)}: {error.strerror}") from None
        threading.Thread(target=self._exchange, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        """Whether the process is running and accepts requests."""
        return not self._log.closed and self._process.poll() is None

    def require(self, kind: str) -> None:
        """Raise unless it has the runtime for a kind of model."""
        if not self.ask("starting", "can_run", kind):
            what, how = _PACKAGES[kind]
            advice = f"run {how}, or name a Python that has it with --python or {PYTHON_VARIABLE}"
            raise RunError(f"running a model needs an engine, and {printable(self.python)} has no {what}; {advice}")

    def ask(self, doing: str, *request: Any) -> Any:
        """The answer to a request. `doing` is for messages, as in "running a.pb"."""
        self._requests.put(request)
        try:
            with progress.doing(doing):
                answer = self._answers.get(timeout=self.timeout)
        except BaseException as error:
            self.close()
            if isinstance(error, Empty):
                late = f"gave no answer in {self.timeout:g} s of {doing}"
                raise RunError(f"the engine {late}, and was stopped; if it needs longer, give --timeout") from None
            raise
        if answer is None:
            raise RunError(f"the engine, {printable(self.python)}, {self._exit_message(doing)}")
        failure, result = answer
        if failure:
            raise RefusedError(_one_line_error(*failure))
        return result

    def close(self) -> None:
        """End the process."""
        self._requests.put(None)
        self._process.kill()
        self._process.wait()
        self._log.close()

    def _exchange(self) -> None:
        """Relay requests and answers. This runs in a thread, since not every platform has timeouts on pipes."""
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        with suppress(OSError, EOFError, pickle.UnpicklingError), answers, requests:
            if engine.GREETING in answers:  # consumes lines up to the greeting, skipping a wrapper's output
                for request in iter(self._requests.get, None):
                    pickle.dump(request, requests, engine.PROTOCOL)
                    requests.flush()
                    self._answers.put(pickle.load(answers))
        self._answers.put(None)

    def _exit_message(self, doing: str) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        self.close()
        status = self._process.returncode
        how = f"was ended by a signal ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
        # Prefer the first FATAL log line. Otherwise quote the last line, unless a signal ended the process.
        fatal = [line.partition("] ")[2] for line in lines if re.match(r"F\d{4} |\S+ \S+ F ", line)]
        said = fatal[:1] or (lines[-1:] if status >= 0 else [])
        return printable(": ".join([f"{how} while {doing}", *(line[:300] for line in said)]))


@contextmanager
def running_engine(python: str | None, timeout: float) -> Iterator[Engine]:
    """An engine that has TensorFlow. It stays for a few seconds afterwards, in case it is wanted again."""
    key = os.getpid(), _interpreter(python)
    found = _idle.pop(key, None)
    current = found if found and found.is_alive else Engine(key[1])
    current.timeout = timeout
    try:
        yield current
    finally:
        # Keep this engine for reuse, unless another is already idle under the same key.
        if current.is_alive and _idle.setdefault(key, current) is current:
            timer = threading.Timer(_IDLE_SECONDS, _close_idle, [key])
            timer.daemon = True
            timer.start()
        else:
            current.close()


def _close_idle(key: tuple[int, str]) -> None:
    if unused := _idle.pop(key, None):
        unused.close()


def _interpreter(python: str | None) -> str:
    """The Python executable to start. Given an environment's folder, return the Python inside it."""
    named = os.path.expanduser(python or os.environ.get(PYTHON_VARIABLE) or sys.executable)
    inside = (Path(named, name) for name in ("bin/python", "Scripts/python.exe", "python.exe"))
    return str(next(filter(Path.is_file, inside), named))


def _one_line_error(node: str, message: str) -> str:
    """A runtime's complaint as one line, without its stack traces."""
    node = [node, *_NODE.findall(message)][-1]
    text = " ".join(re.split(r"\[\[|Registered(?: devices)?:|; Op<|\n\n", message.strip())[0].split())
    text = _NODE.sub("", text).strip()[:400]
    return printable(f"{node!r}: {text}" if node else text)
