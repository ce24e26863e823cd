"""Checking models in other processes, so that a crash or a hang costs one check of one model."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context
from queue import SimpleQueue
from typing import Any

from benchmarks.corpus.guard import Guard
from benchmarks.corpus.verdicts import Verdict

Checker = Callable[[Any, list[str], Guard], Iterator[Verdict | None]]  # gives a model's verdict for each name
Task = tuple[Any, list[str]]  # a model, and the names of its checks
MOST_TASKS = 100  # for one process, since TensorFlow does not give back all the memory of a graph


def _serve(checker: Checker, pipe) -> None:
    """Answer each request with its verdicts, and between them, as text, the guarded step that is under way."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # TensorFlow logs every error that it also raises
    pipe.send("ready")
    while True:
        entry, names, crashed = pipe.recv()
        for verdict in checker(entry, names, Guard(crashed, pipe.send)):
            pipe.send(verdict)


class Worker:
    """A process that is started when needed, and again after it has died or done its share."""

    def __init__(self, checker: Checker, timeout: float) -> None:
        self._checker, self._timeout = checker, timeout
        self._process, self._closed, self._tasks = None, False, 0

    def check(self, entry: Any, names: list[str]) -> list[Verdict | None]:
        verdicts, crashed = [], set()
        while len(verdicts) < len(names) and not self._closed:
            self._start()
            step = ""
            try:
                self._pipe.send((entry, names[len(verdicts) :], crashed))
                while len(verdicts) < len(names):
                    if not self._pipe.poll(self._timeout):
                        raise TimeoutError
                    if isinstance(answer := self._pipe.recv(), str):
                        step = answer
                    else:
                        verdicts.append(answer)
            except (EOFError, OSError) as error:
                self._stop()
                if step:
                    crashed.add(step)
                else:
                    verdicts.append(Verdict(failure="hung" if isinstance(error, TimeoutError) else "crashed"))
        self._tasks += 1
        if self._tasks % MOST_TASKS == 0:
            self._stop()
        return verdicts

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _start(self) -> None:
        if self._process is None:
            context = get_context("forkserver")  # TensorFlow survives a fork only before it has run anything
            context.set_forkserver_preload([__name__, self._checker.__module__])
            self._pipe, far_end = context.Pipe()
            self._process = context.Process(target=_serve, args=(self._checker, far_end), daemon=True)
            self._process.start()
            far_end.close()
            self._pipe.recv()

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.join()


def check_all(checker: Checker, tasks: list[Task], jobs: int, timeout: float) -> Iterator[list[Verdict | None]]:
    """Each model's verdicts, in order. With no jobs, they are reached in this process, unprotected."""
    if not jobs:
        yield from (list(checker(*task, Guard())) for task in tasks)
        return
    workers, idle = [Worker(checker, timeout) for _ in range(jobs)], SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def check(task: Task) -> list[Verdict | None]:
        worker = idle.get()
        try:
            return worker.check(*task)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(jobs) as threads:
        try:
            yield from threads.map(check, tasks)
        finally:
            for worker in workers:
                worker.close()
