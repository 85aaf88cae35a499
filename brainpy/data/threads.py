"""Threads for work that releases the interpreter lock, as NumPy, Arrow, Pillow and the device do."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice

from brainpy.resources import available_cores

MAX_THREADS = 8
"""Beyond this the interpreter lock, held between library calls, is the limit."""


def thread_count() -> int:
    return min(available_cores(), MAX_THREADS)


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map over all cores, in order. It takes only a few items ahead of its results."""
    threads = thread_count()
    items = iter(items)
    opening = list(islice(items, 2))
    if threads == 1 or len(opening) < 2:
        yield from map(function, chain(opening, items))
        return
    with ThreadPoolExecutor(threads, "brainpy-reader") as pool:
        yield from pool.map(function, chain(opening, items), buffersize=2 * threads)


def prefetch[Item](items: Iterable[Item], depth: int = 2) -> Generator[Item]:
    """Make the items in a thread, up to `depth` ahead. An error is raised in its turn; closing stops the thread."""
    source = ((item,) for item in items)
    pool = ThreadPoolExecutor(1, "brainpy-prefetch")
    try:
        pending = deque(pool.submit(next, source, None) for _ in range(max(1, depth)))
        while (made := pending.popleft().result()) is not None:
            pending.append(pool.submit(next, source, None))
            yield made[0]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
