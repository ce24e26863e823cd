"""How much memory this process may use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_DEFAULT_BYTES = 8 << 30


def available_memory(root: Path = Path("/")) -> int:
    """The machine's memory, or the lowest limit of the control groups around this process, as a container has."""
    try:
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        physical = _DEFAULT_BYTES
    limits = [physical]
    with suppress(OSError, ValueError):
        for file in _limit_files(root):
            with suppress(OSError, ValueError):  # it is missing, or says "max"
                limits.append(int(file.read_text()))
    return min(limits)


def _limit_files(root: Path) -> Iterator[Path]:
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        for each in (own, *own.parents):
            if not controllers:  # version 2
                yield root / "sys/fs/cgroup" / each / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / each / "memory.limit_in_bytes"
