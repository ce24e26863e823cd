"""Where the command runs the models of a tree."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from graphxform.errors import Error, printable

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from graphxform.batch.task import Task

_CONNECT_SECONDS = 10


@contextmanager
def open_executor(jobs: int | None, scheduler: str | None) -> Iterator[Executor]:
    """Local worker processes, or a Dask cluster."""
    if scheduler is None:
        from graphxform.batch.pool import WorkerPool, core_count

        with WorkerPool(jobs or core_count(), _memory_for) as pool:
            yield pool
        return
    try:
        from distributed import Client
    except ImportError:
        raise click.UsageError("--scheduler needs Dask: install graphxform with its 'dask' extra") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise Error(f"cannot reach the scheduler {printable(scheduler)}: {error}") from None
    with client, client.get_executor(pure=False) as executor:
        yield executor


def _memory_for(task: Task) -> int:
    """A graph of small nodes takes about 30 times its file. A large file is mostly weights, which are not copied."""
    return min(30 * task.size, 2 * task.size + (2 << 30))
