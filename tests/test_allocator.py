"""The memory of a process that brainpy owns. Settings of the heap cannot be undone, so they run in a subprocess."""

import platform
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from brainpy.runtime import waiting
from brainpy.runtime.allocator import keep_frames

SCRIPT = """
import ctypes, resource, sys
from brainpy.runtime import allocator

if sys.argv[1] == "limited":
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 28, 1 << 28))
allocator.keep_freed_memory()
blocks = [allocator._glibc.malloc(ctypes.c_size_t(20_000 + 16 * number)) for number in range(200)]
allocator._free(blocks[::2])
for _ in range(3):
    allocator.tidy_after_compiling("/jax/core/compile/backend_compile_duration", 5.0)
    print(len(allocator._fillers))
print(allocator._glibc.malloc(ctypes.c_size_t(21_000)) in blocks)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize("limited", [False, True])
def test_small_holes_are_filled_once_unless_addresses_are_limited(limited):
    command = [sys.executable, "-c", SCRIPT, "limited" if limited else "free"]
    *counts, reused = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert reused == str(limited)
    assert all(int(count) == 0 if limited else 100 <= int(count) < 2 * int(counts[0]) for count in counts)


HANDING_BACK = """
import ctypes, psutil
from brainpy.runtime import allocator

allocator.keep_freed_memory()
end, process, size = allocator._heap_end(), psutil.Process(), 50_000_000
for _ in range(3):
    blocks = [allocator._glibc.malloc(ctypes.c_size_t(size)) for _ in range(3)]
    for block in blocks:
        ctypes.memset(block, 1, size)
    allocator._free(blocks[::2])  # A hole, and the top of the heap.
    before = process.memory_info().rss
    allocator.hand_back_free_memory()
    print((before - process.memory_info().rss) / size, abs(allocator._heap_end() - end))
    allocator._free(blocks[1:2])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_free_memory_is_handed_back_and_the_heap_keeps_its_addresses():
    lines = subprocess.run([sys.executable, "-c", HANDING_BACK], capture_output=True, text=True, check=True).stdout
    blocks, moved = np.loadtxt(lines.splitlines(), unpack=True)
    assert (blocks > 1.8).all() and (moved < 1 << 20).all()


def test_memory_is_handed_back_where_full_calls_are_long(monkeypatch):
    times, handed, calls = SimpleNamespace(user=9.0), [], waiting.CpuCalls()
    monkeypatch.setattr(waiting, "os", SimpleNamespace(times=lambda: times))
    monkeypatch.setattr(waiting, "hand_back_free_memory", lambda: handed.append(times.user))
    for count, seconds in [(8, 1), (1, 0.125), (8, 0.125), (8, 0.125)]:
        calls.finish_last(None, count)
        times.user += seconds
    assert handed == [10, 10.125]


@pytest.mark.skipif(sys.platform != "linux", reason="counts a thread's page faults")
def test_deep_calls_reuse_the_pages_of_their_frames():
    import resource

    def descend(depth):
        return depth and descend(depth - 1)

    def faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(200):
            descend(600)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    assert keep_frames(faults) < 200
