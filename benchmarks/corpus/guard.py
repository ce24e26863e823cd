"""Telling a crash that is TensorFlow's own from one that graphxform caused."""

from collections.abc import Callable, Collection


class Crashed(Exception):
    """This step crashed or hung an earlier worker."""


class Guard:
    """Runs the steps in which a crash is not graphxform's fault, and says when each begins and ends."""

    def __init__(self, crashed: Collection[str] = (), announce: Callable[[str], None] = lambda step: None) -> None:
        self._crashed, self._announce = crashed, announce

    def __call__(self, step: str, function: Callable, *arguments):
        if step in self._crashed:
            raise Crashed(f"TensorFlow crashes or hangs in {step}")
        self._announce(step)
        try:
            return function(*arguments)
        finally:
            self._announce("")
