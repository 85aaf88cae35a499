"""Preparing the next items in a thread while the device works on the current one."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def prefetch(items: Iterable[Item], depth: int = 2) -> Generator[Item, None, None]:
    """The same items, made up to `depth` ahead. An error is raised in its turn; closing this stops the thread."""
    source = ((item,) for item in items)
    pool = ThreadPoolExecutor(1, "brainpy-prefetch")
    try:
        pending = deque(pool.submit(next, source, None) for _ in range(max(1, depth)))
        while (made := pending.popleft().result()) is not None:
            pending.append(pool.submit(next, source, None))
            yield made[0]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
