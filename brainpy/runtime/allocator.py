"""Keeping freed memory for reuse, on huge pages, in a process that brainpy owns."""

import ctypes
import mmap
import os
import platform
from collections.abc import Callable
from typing import Any

# Parameters of glibc's mallopt.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
MAX_KEPT_FREE_BYTES = 1 << 30
"""At the top of the heap: more than the workspace of any usual step."""
HUGE_PAGE_BYTES = MAX_KEPT_FREE_BYTES - (16 << 20)
"""Of the heap's addresses. With more, glibc could hand the unused ones back, and new ones get no huge pages."""
MIN_TIDIED_SECONDS = 0.3
"""A shorter compilation leaves few holes in the heap."""
LARGE_HOLES, SMALL_HOLES = ([1 << power for power in powers] for powers in (range(27, 19, -1), range(19, 9, -1)))
"""The sizes of blocks that fill holes: for a moment, and for good. glibc finds a hole under 1 KB without a search."""
FRAME_SLOTS = 1 << 16
"""CPython gives a frame of this size a block of twice the size, whose other half holds about two thousand calls."""

_glibc: Any = None
_fillers: list[int] = []
_huge_pages_end = 0


def keep_freed_memory() -> None:
    """Have glibc serve large blocks from one heap, and not hand them back at once. Call it before threads start.

    XLA allocates its workspace anew for every call. By default that is mapped and unmapped each time, and the page
    faults take a tenth or more of a large training step.
    """
    global _glibc, _huge_pages_end
    if platform.libc_ver()[0] == "glibc":
        _glibc = ctypes.CDLL(None)
        _glibc.malloc.restype = _glibc.sbrk.restype = ctypes.c_void_p
        for parameter, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, MAX_KEPT_FREE_BYTES)):
            _glibc.mallopt(parameter, value)
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow would keep a heap of its own.
        _huge_pages_end = _heap_end() + HUGE_PAGE_BYTES
        _ask_for_huge_pages()


def keep_frames(function: Callable[[], int]) -> int:
    """Call the function so that the frames of all calls below it lie in one block of memory.

    CPython maps a block of 16 KB for a call that does not fit in the last, and unmaps it on return. Tracing crosses
    those bounds so often that the page faults take up to a quarter of its time.
    """

    def call() -> int:
        return function()

    call.__code__ = call.__code__.replace(co_stacksize=FRAME_SLOTS)
    return call()


def _is_unlimited() -> bool:
    """Tell whether addresses that are never used cost nothing, as they do without a ulimit."""
    import resource  # Windows has none.

    kinds = resource.RLIMIT_AS, resource.RLIMIT_DATA
    return all(resource.getrlimit(kind)[0] == resource.RLIM_INFINITY for kind in kinds)


def _heap_end() -> int:
    return int(_glibc.sbrk(ctypes.c_ssize_t(0)))


def _ask_for_huge_pages() -> None:
    """Extend the heap by addresses that Linux may back with huge pages."""
    size = ctypes.c_size_t(max(_huge_pages_end - _heap_end(), 0))
    if hasattr(mmap, "MADV_HUGEPAGE") and _is_unlimited() and (start := _glibc.malloc(size)):
        _glibc.madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), size, mmap.MADV_HUGEPAGE)
        _glibc.free(ctypes.c_void_p(start))


def tidy_after_compiling(event: str, duration_secs: float, **_: Any) -> None:
    """Listen to JAX's events. Compiling or loading a program leaves thousands of small holes in the heap.

    No workspace fits them, and glibc would search them for each kernel's scratch memory, for a tenth of a step's time.
    So their pages are handed back, and blocks that are never written fill them.
    """
    if _glibc and event == "/jax/core/compile/backend_compile_duration" and duration_secs > MIN_TIDIED_SECONDS:
        _free(_fillers)
        _glibc.malloc_trim(ctypes.c_size_t(MAX_KEPT_FREE_BYTES))  # Memory is at its peak, and the search touches more.
        if _is_unlimited() and (top := _glibc.malloc(ctypes.c_size_t(2 * LARGE_HOLES[0]))):
            _free([top])
            large = _take_holes(LARGE_HOLES, top)
            _glibc.malloc_trim(ctypes.c_size_t(MAX_KEPT_FREE_BYTES))
            _fillers.extend(_take_holes(SMALL_HOLES, top))
            _free(large)
        _glibc.malloc_trim(ctypes.c_size_t(MAX_KEPT_FREE_BYTES))


def _take_holes(sizes: list[int], top: int) -> list[int]:
    """Allocate blocks of each size for as long as they lie below `top`."""
    blocks = []
    for size in sizes:
        while (block := _glibc.malloc(ctypes.c_size_t(size))) and block < top:
            blocks.append(block)
        _free([block])
    return blocks


def _free(blocks: list[int]) -> None:
    while blocks:
        _glibc.free(ctypes.c_void_p(blocks.pop()))


def hand_back_free_memory() -> None:
    """Call it just before a call with a large workspace, which then gets the same pages from Linux.

    glibc caches the few bytes that it cuts off an aligned block, so its place is then too small for another of the same
    size. Old workspaces would lie idle, and take up to as much memory again as those in use.
    """
    if _glibc:
        _glibc.malloc_trim(ctypes.c_size_t(0))
        _ask_for_huge_pages()
