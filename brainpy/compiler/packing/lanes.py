"""Laying sequences end to end in lanes, and choosing how many lanes to have."""

import heapq
import math

import numpy as np

from brainpy.compiler.targets import Target

MINIBATCHES_TRIED = 16
WIDTHS_TRIED = 16
"""Simulating 16 widths on 16 minibatches takes milliseconds, and more would rarely change the choice."""


def assign_lanes(lengths: np.ndarray, width: int) -> np.ndarray:
    """Return each sequence's lane and first step, `[2, sequences]`.

    The longest sequence goes first, each into the shortest lane. Lanes are numbered from the longest, so that those
    still in use at any step come first.
    """
    order = np.argsort(-lengths, kind="stable")
    places = np.zeros((2, len(lengths)), np.int64)
    places[0, order[:width]] = np.arange(min(width, len(order)))
    rest = order[width : np.count_nonzero(lengths)]
    if len(rest):
        ends = sorted(zip(lengths[order[:width]].tolist(), range(width)))
        taken = []
        for length in lengths[rest].tolist():
            end, lane = ends[0]
            taken.append((lane, end))
            heapq.heapreplace(ends, (end + length, lane))
        places[:, rest] = np.transpose(taken)
        by_length = [lane for _, lane in sorted(ends, key=lambda item: (-item[0], item[1]))]
        places[0] = np.argsort(by_length)[places[0]]
    return places


def best_width(lengths: np.ndarray, target: Target) -> int:
    """Choose the number of lanes that takes least time for lengths like these, `[minibatches, sequences]`."""
    tried = lengths[:MINIBATCHES_TRIED]
    most = int(np.count_nonzero(tried, axis=1).max())
    if most <= 1 or most > target.max_lanes:
        return math.ceil(most / math.ceil(most / target.max_lanes)) if most else 1

    def cost(width: int) -> int:
        return (width + target.step_cost) * sum((assign_lanes(one, width)[1] + one).max() for one in tried)

    # With fewer lanes than this, each is longer than the longest sequence, and there are needlessly many steps.
    fewest = max(1, int(np.median(tried.sum(axis=1) / tried.max(axis=1).clip(1))))
    return min(np.unique(np.geomspace(fewest, most, WIDTHS_TRIED).round().astype(int)).tolist(), key=cost)
