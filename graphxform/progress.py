"""What the library is busy with, for a terminal to show."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from graphxform.errors import printable

_PATIENCE_SECONDS, _TICK_SECONDS = 2.0, 0.25
_WIDTH = 60  # a line that wraps could not be erased


class _Line:
    """One line of stderr that names the innermost step, and is erased before anything else can be printed."""

    def __init__(self) -> None:
        self._steps: list[str] = []
        self._start, self._shown, self._lock = time.monotonic(), 0, threading.Lock()
        threading.Thread(target=self._tick, daemon=True).start()

    def enter(self, name: str) -> None:
        with self._lock:
            self._steps.append(name)

    def leave(self) -> None:
        with self._lock:
            self._steps.pop()
            if self._shown and not self._steps:
                self._show(b"")

    def _tick(self) -> None:
        time.sleep(_PATIENCE_SECONDS)
        while True:
            with self._lock:
                if self._steps:
                    step = printable(self._steps[-1]).encode("ascii", "replace")  # one column for each character
                    self._show(b"%b (%d s)" % (step[:_WIDTH], time.monotonic() - self._start))
            time.sleep(_TICK_SECONDS)

    def _show(self, text: bytes) -> None:
        with suppress(OSError):  # a job may outlive its terminal
            os.write(sys.stderr.fileno(), b"\r%-*b\r" % (self._shown, text))
        self._shown = len(text)


_line: _Line | None = None


def show_on_stderr() -> None:
    """From now on, and once this process has been at work for a moment, say what it is doing."""
    global _line
    _line = _Line()


@contextmanager
def doing(name: str) -> Iterator[None]:
    """Name a step that may take long."""
    if (line := _line) is None:
        yield
        return
    line.enter(name)
    try:
        yield
    finally:
        line.leave()
