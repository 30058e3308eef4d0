"""What concerns the whole process."""

import atexit
import ctypes
import gc
import os
import sys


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
