"""Where the command runs the models of a tree."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from graphxform.batch.task import Task


@contextmanager
def open_executor(jobs: int | None, scheduler: str | None) -> Iterator[Executor]:
    """Local worker processes, or a Dask cluster."""
    if scheduler is None:
        from graphxform.batch.pool import WorkerPool, core_count

        with WorkerPool(jobs or core_count(), _memory_for) as pool:
            yield pool
        return
    try:
        from graphxform.batch.cluster import Cluster
    except ImportError:
        raise click.UsageError("--scheduler needs Dask: install graphxform with its 'dask' extra") from None
    with Cluster(scheduler) as cluster:
        yield cluster


def _memory_for(task: Task) -> int:
    """A graph of small nodes takes about 30 times its file. A large file is mostly weights, which are not copied."""
    return min(30 * task.size, 2 * task.size + (2 << 30))
