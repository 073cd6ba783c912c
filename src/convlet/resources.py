"""How many cores and how much memory this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

from convlet.errors import EngineError

_SURELY_THERE = 2**28  # bytes; asking the system would slow small calls
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def usable_cores() -> int:
    """The cores that affinity and a container's CPU quota leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2 and v1
        with suppress(OSError, ValueError):
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files)
            quota, period = map(int, text.split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def usable_memory() -> int | None:
    """The least of the machine's, container's and process's limits, in bytes. None where unknown."""
    limits = []
    with suppress(ImportError):  # not on Windows
        import resource

        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min((limit for limit in limits if limit > 0), default=None)


def require_memory(size: int, purpose: str, advice: str) -> None:
    if size > _SURELY_THERE and size > (usable := usable_memory() or size):
        raise EngineError(
            f"{purpose} needs {size / 1e9:,.1f} GB of memory, and there is {usable / 1e9:,.1f}. {advice}"
        )
