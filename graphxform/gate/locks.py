"""Making sure that one run at a time uses a stage, the hidden folder in which a transaction is prepared."""

import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphxform.errors import SaveError, printable
from graphxform.gate.files import insist

_BUSY = "another run is writing it"
_POLL_SECONDS = 0.02


@contextmanager
def locked(stage: Path, seconds: float) -> Iterator[None]:
    """Hold the lock of a stage, after waiting for it for some seconds at most."""
    import portalocker  # which takes as long to import as a small graph takes to convert

    file = stage.with_suffix(".lock")
    lock = portalocker.TemporaryFileLock(file, seconds, _POLL_SECONDS, fail_when_locked=False)
    try:
        lock.acquire()
    except portalocker.AlreadyLocked:
        raise SaveError(_BUSY) from None
    except portalocker.LockException:  # the file system has no locks, as on some NFS mounts
        file.unlink(missing_ok=True)
    else:
        try:
            yield
        finally:
            insist(lock.release)
        return
    with _claimed(stage.with_suffix(".claim"), seconds):
        yield


@contextmanager
def _claimed(claim: Path, seconds: float) -> Iterator[None]:
    """A lock that is a symbolic link, which appears at once with the host and the process that it names."""
    deadline, host = time.monotonic() + seconds, platform.node()
    while True:
        with suppress(FileExistsError):
            claim.symlink_to(f"{os.getpid()}@{host}")
            break
        with suppress(FileNotFoundError):
            process, _, their_host = os.readlink(claim).partition("@")
            if their_host != host:
                advice = f"if that has ended, remove {printable(str(claim))}"
                raise SaveError(f"a run on {their_host!r} is writing it, and this file system has no locks; {advice}")
            if not _is_running(process):
                claim.unlink()
                continue
        if time.monotonic() >= deadline:
            raise SaveError(_BUSY)
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        insist(lambda: claim.unlink(missing_ok=True))


def _is_running(process: str) -> bool:
    if os.name != "posix":  # where signal 0 would end it
        return True
    try:
        os.kill(int(process), 0)
    except (ProcessLookupError, ValueError, OverflowError):
        return False
    except PermissionError:
        pass
    return True
