"""Waiting for the results of a call."""

import os
import time
from collections import deque
from itertools import pairwise
from typing import Any

import jax

from brainpy.runtime.allocator import hand_back_free_memory

LONG_CALL_SECONDS, RELEASE_SECONDS = 0.05, 0.001
"""A call that takes so long may have a large workspace, and XLA's threads free that within the shorter time."""
MIN_HANDED_BACK_SECONDS = 0.2
"""Shorter calls would spend over 2% of their time on page faults. Their workspaces are small, too."""
MAX_POLLED_SECONDS = 0.0005
"""Beside a longer wait, waking up costs little."""

_finished_at: deque[float] = deque(maxlen=6)


def finish_call(results: Any) -> None:
    """Wait until the CPU's call that gives these has freed its workspace, so that the next call can reuse that."""
    jax.block_until_ready(results)
    _finished_at.append(time.perf_counter())
    if not (seconds := [end - start for start, end in pairwise(_finished_at)]):
        return
    if seconds[-1] > LONG_CALL_SECONDS:
        time.sleep(RELEASE_SECONDS)  # The results are announced first, and JAX has no event for the rest.
    # The longest may have compiled, and an epoch's last call may be short.
    if sorted(seconds)[-2 if len(seconds) > 2 else -1] > MIN_HANDED_BACK_SECONDS:
        hand_back_free_memory()


def poll_briefly(result: Any) -> None:
    """Poll for a result that may come soon, letting other threads run. Waking from a wait takes tens of µs."""
    end = time.perf_counter() + MAX_POLLED_SECONDS
    while hasattr(os, "sched_yield") and not result.is_ready() and time.perf_counter() < end:
        os.sched_yield()
