"""The memory of a process that brainpy owns. Settings of the heap cannot be undone, so they run in a subprocess."""

import platform
import subprocess
import sys
from collections import deque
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


@pytest.mark.parametrize(
    ("seconds", "handed_back"),
    [
        ([5, 0.1, 0.1, 0.9, 0.1], [True, True, False, True, True]),
        ([5, 0.1, 1, 0.1], [True] * 4),
        ([0.1] * 3, [False] * 3),
    ],
    ids=["short calls", "short last calls", "nothing to compile"],
)
def test_memory_is_handed_back_after_long_calls(monkeypatch, seconds, handed_back):
    clock, handed = iter(np.cumsum([0, *seconds])), []
    monkeypatch.setattr(waiting, "time", SimpleNamespace(perf_counter=lambda: next(clock), sleep=lambda _: None))
    monkeypatch.setattr(waiting, "_finished_at", deque(maxlen=waiting._finished_at.maxlen))
    monkeypatch.setattr(waiting, "hand_back_free_memory", lambda: handed.__setitem__(-1, True))
    for _ in range(len(seconds) + 1):
        handed.append(False)
        waiting.finish_call(None)
    assert handed == [False, *handed_back]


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
