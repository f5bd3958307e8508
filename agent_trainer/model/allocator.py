"""Tunes glibc's heap. Keeping freed memory saves about a sixth of an update's time on the CPU."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
MMAP_THRESHOLD_BYTES = 2**25  # The most that glibc accepts.
TRIM_THRESHOLD_BYTES = 2**30


def reuse_freed_memory() -> None:
    """Makes the heap keep freed memory for reuse.

    By default a large tensor goes back to the kernel, and the next one is paged in anew.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        mallopt(_M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)


def release_freed_memory() -> None:
    """Returns the heap's free memory to the kernel.

    Call it before making buffers that are too large for the heap, and would come on top of it.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
