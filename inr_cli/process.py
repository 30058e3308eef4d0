"""What concerns the whole process."""

import atexit
import ctypes
import gc
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def tune() -> None:
    """The command does this. As a library, inrfit leaves its caller's process alone."""
    # Importing torch makes a million objects, and Python would search them for cycles many times.
    gc.set_threshold(100_000, 20, 100)
    atexit.register(gc.freeze)  # nor need it do so on the way out
    # Idle OpenMP threads would otherwise spin for milliseconds, on cores that our workers need.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # glibc hands each freed chunk-sized tensor back to the system, and the next one then faults in
    # page by page, which can cost as much as the arithmetic. Raise its two thresholds.
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        trim_threshold, mmap_threshold = -1, -3
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 128 << 20)


def available_cores() -> int:
    """The cores that this process may use, which a scheduler may have limited."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def memory_limit() -> float:
    """The bytes that this process may use, which a container or a scheduler may have limited."""
    if sys.platform == "win32":
        return math.inf  # it pages instead
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in (*limits, *_cgroup_limits()) if limit > 0)


def _cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """Of this process's control groups and those above them, in Linux's versions 2 and 1."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):  # no such file, or "max"
                    yield int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())
