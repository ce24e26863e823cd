"""Worker processes that fail one at a time, and that together stay within a budget of memory."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from graphxform.batch.memory import available_memory


class WorkerDiedError(Exception):
    """A worker was killed, or crashed, in the middle of a call."""


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class WorkerPool(Executor):
    """An executor in which a dead worker fails only its own call. In a ProcessPoolExecutor it fails them all.

    Each of `workers` threads drives one process, and starts another if it dies. `cost` estimates a call's memory
    from its arguments. A call waits while it would take the running ones past half of what is available.
    """

    def __init__(self, workers: int, cost: Callable[..., int]) -> None:
        self._threads = ThreadPoolExecutor(workers)
        self._local = threading.local()
        self._processes: list[BaseProcess] = []
        self._closed = False
        self._cost, self._budget, self._in_use = cost, available_memory() // 2, 0
        self._changed = threading.Condition()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._threads.submit(self._call, fn, args, kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """With `cancel_futures`, also stop the calls that are running."""
        self._threads.shutdown(wait=wait and not cancel_futures, cancel_futures=cancel_futures)
        with self._changed:
            self._closed = True
            for process in self._processes:
                process.kill()
        self._threads.shutdown()
        for process in self._processes:
            process.join()

    def __exit__(self, kind: object, *_: object) -> None:
        self.shutdown(cancel_futures=kind is not None)

    def _call(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self._reserving(self._cost(*args, **kwargs)):
            process, connection = self._worker()
            try:
                connection.send((fn, args, kwargs))
                result, error = connection.recv()
            except (EOFError, OSError):
                process.join()
                raise WorkerDiedError(f"its worker died (status {process.exitcode}), perhaps out of memory") from None
        if error:
            raise error
        return result

    def _worker(self) -> tuple[BaseProcess, Connection]:
        worker: tuple[BaseProcess, Connection] | None = getattr(self._local, "worker", None)
        with self._changed:
            if self._closed:
                raise WorkerDiedError("the pool is shut down")
            if worker is None or not worker[0].is_alive():
                context = multiprocessing.get_context("spawn")  # a fork would copy the other threads' locks
                ours, theirs = context.Pipe()
                worker = self._local.worker = context.Process(target=_serve, args=[theirs], daemon=True), ours
                worker[0].start()
                theirs.close()
                self._processes.append(worker[0])
        return worker

    @contextmanager
    def _reserving(self, cost: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._in_use or self._in_use + cost <= self._budget)
            self._in_use += cost
        try:
            yield
        finally:
            with self._changed:
                self._in_use -= cost
                self._changed.notify_all()


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt means
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with suppress(EOFError, BrokenPipeError):
        while True:
            fn, args, kwargs = connection.recv()
            try:
                connection.send((fn(*args, **kwargs), None))
            except Exception as error:
                connection.send((None, error))


def _die_with_parent() -> None:
    """An orphan must not go on writing while the batch is resumed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
