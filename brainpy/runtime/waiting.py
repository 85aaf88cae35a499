"""Waiting for the results of a call."""

import os
import time
from typing import Any

import jax

from brainpy.runtime.allocator import hand_back_free_memory

LONG_CALL_SECONDS, RELEASE_SECONDS = 0.1, 0.001
"""A call that computes so long may have a large workspace, and XLA's threads free that within the shorter time."""
MIN_HANDED_BACK_SECONDS = 0.4
"""Calls that compute less would spend over 3% of their time on page faults. Their workspaces are small, too."""
MAX_POLLED_SECONDS = 0.0005
"""Beside a longer wait, waking up costs little."""


class CpuCalls:
    """Keeps a program's calls apart, so that only one workspace takes memory at a time.

    Their seconds are those of all cores in user mode, which page faults do not lengthen.
    """

    def __init__(self) -> None:
        self._started, self._last_count, self._most = 0.0, 0, 0

    def finish_last(self, results: Any, next_count: int) -> None:
        """Wait until the call that gives these has freed its workspace. The next has so many minibatches."""
        jax.block_until_ready(results)
        # An epoch's last call may be short, but has the workspace of a full one.
        seconds = (os.times().user - self._started) * self._most / max(self._last_count, 1)
        if seconds > LONG_CALL_SECONDS:
            time.sleep(RELEASE_SECONDS)  # The results are announced first, and JAX has no event for the rest.
        if seconds > MIN_HANDED_BACK_SECONDS:
            hand_back_free_memory()
        self._started, self._last_count, self._most = os.times().user, next_count, max(self._most, next_count)


def poll_briefly(result: Any) -> None:
    """Poll for a result that may come soon, letting other threads run. Waking from a wait takes tens of µs."""
    end = time.perf_counter() + MAX_POLLED_SECONDS
    while hasattr(os, "sched_yield") and not result.is_ready() and time.perf_counter() < end:
        os.sched_yield()
