"""Keeping freed memory for reuse, on huge pages, in a process that brainpy owns."""

import ctypes
import mmap
import platform
from typing import Any

# Parameters of glibc's mallopt.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
MAX_KEPT_FREE_BYTES = 1 << 30
"""At the top of the heap: more than the workspace of any usual step."""
MAX_UNTRIMMED_GROWTH = 16 << 20
"""Less growth than this is not worth the page faults that follow a trim."""

_glibc: Any = None
_trimmed_at = 0


def keep_freed_memory() -> None:
    """Have glibc serve large blocks from one heap, and not hand them back at once. Call it before threads start.

    XLA allocates its workspace anew for every call. By default that is mapped and unmapped each time, and the page
    faults take a tenth or more of a large training step.
    """
    global _glibc
    if platform.libc_ver()[0] == "glibc":
        _glibc = ctypes.CDLL(None)
        _glibc.malloc.restype = ctypes.c_void_p
        for parameter, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, MAX_KEPT_FREE_BYTES)):
            _glibc.mallopt(parameter, value)
        _ask_for_huge_pages(MAX_KEPT_FREE_BYTES - MAX_UNTRIMMED_GROWTH)


def _ask_for_huge_pages(size: int) -> None:
    """Extend the heap by addresses that Linux may back with huge pages. Unused, they count only against a ulimit."""
    import resource  # Windows has none.

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    may_ask = hasattr(mmap, "MADV_HUGEPAGE") and all(limit == resource.RLIM_INFINITY for limit in limits)
    if may_ask and (start := _glibc.malloc(ctypes.c_size_t(size))):
        _glibc.madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
        _glibc.free(ctypes.c_void_p(start))


def trim_after_compiling(event: str, duration_secs: float, **_: Any) -> None:
    """Listen to JAX's events. Compiling or loading a program leaves many small holes, which no workspace fits."""
    if event == "/jax/core/compile/backend_compile_duration":
        trim_if_grown()


def trim_if_grown() -> None:
    """Hand the heap's holes back if the peak has grown. Call it while a call holds its workspace, so that this stays.

    glibc often cannot reuse an aligned block for another of the same size, and then the old workspace lies idle.
    """
    global _trimmed_at
    if _glibc:
        import resource  # Windows has none.

        if (peak := 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss) > _trimmed_at + MAX_UNTRIMMED_GROWTH:
            _glibc.malloc_trim(ctypes.c_size_t(MAX_KEPT_FREE_BYTES))
            _trimmed_at = peak
