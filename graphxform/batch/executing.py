"""Running the tasks of a batch, in this process or on an executor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from queue import SimpleQueue
from typing import TYPE_CHECKING

from graphxform.batch.state import Record
from graphxform.batch.task import Task, run_task
from graphxform.conversion.outcome import Outcome
from graphxform.errors import Error, printable

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

_IN_FLIGHT = 256  # tasks handed to an executor at a time
_Result = tuple[Outcome, Record | None]


def execute(tasks: Iterable[Task], executor: Executor | None) -> Iterator[_Result]:
    """The result of each task, as it comes."""
    return _submitted(tasks, executor) if executor else map(run_task, tasks)


def _submitted(tasks: Iterable[Task], executor: Executor) -> Iterator[_Result]:
    running: dict[Future[_Result], Task] = {}
    done: SimpleQueue[Future[_Result]] = SimpleQueue()  # `wait` would lock every running future for each result

    def next_result() -> _Result:
        task = running.pop(future := done.get())
        error = Error(f"{printable(str(task.source))}: cancelled") if future.cancelled() else future.exception()
        return (task.failure(error), None) if error else future.result()

    try:
        for task in tasks:
            try:
                future = executor.submit(run_task, task)
            except RuntimeError as error:  # a broken executor
                yield task.failure(error), None
                continue
            running[future] = task
            future.add_done_callback(done.put)
            while len(running) >= _IN_FLIGHT or not done.empty():
                yield next_result()
        while running:
            yield next_result()
    finally:
        for future in running:
            future.cancel()
