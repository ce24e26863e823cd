"""Running the models of a batch on a Dask cluster."""

import logging
from collections.abc import Callable
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any

from distributed import Client

from graphxform.errors import Error, printable

_CONNECT_SECONDS = 10
_LOST = "the scheduler was lost; --resume converts what is missing"


class ClusterError(Exception):
    """The cluster did not run a call to its end."""


class Cluster(Executor):
    """An executor whose calls fail, one by one and without a traceback, once the scheduler is lost."""

    def __init__(self, address: str) -> None:
        for name in [name for name in logging.root.manager.loggerDict if name.partition(".")[0] == "distributed"]:
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)  # it logs a traceback for each attempt to reconnect
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise Error(f"cannot reach the scheduler {printable(address)}: {error}") from None
        self._executor = self._client.get_executor(pure=False)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        ours: Future[Any] = Future()
        try:
            if self._client.status != "running":
                raise ClusterError(_LOST)
            self._executor.submit(fn, *args, **kwargs).add_done_callback(partial(_pass_on, ours))
        except Exception as error:  # Dask has no class for a closed connection
            ours.set_exception(error if self._client.status == "running" else ClusterError(_LOST))
        return ours

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Disconnect, which cancels the calls that have not started."""
        with suppress(OSError):
            self._client.close()


def _pass_on(ours: Future[Any], theirs: Future[Any]) -> None:
    """Dask cancels every call when it loses the scheduler."""
    with suppress(InvalidStateError):  # the batch has cancelled it
        if theirs.cancelled():
            ours.set_exception(ClusterError(_LOST))
        elif error := theirs.exception():
            ours.set_exception(error)
        else:
            ours.set_result(theirs.result())
