"""The CTF format and CNTK's ordering rules, one value and one draw at a time, to hold the fast code against."""

import math
import re
from collections import deque
from itertools import accumulate

from brainpy.mersenne import Mersenne64


class Refused(Exception):
    pass


def sample(text, dim, sparse):
    """A field's values as a dense list, or None if they are malformed."""
    number = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
    tokens = text.split()
    if not all(re.fullmatch(rf"\d+:{number}" if sparse else number, token) for token in tokens):
        return None
    pairs = [token.split(":") for token in tokens] if sparse else list(enumerate(tokens))
    values = {int(index): float(value) for index, value in pairs}
    if len(values) != (len(tokens) if sparse else dim) or any(i >= dim or math.isinf(v) for i, v in values.items()):
        return None
    return [values.get(index, 0.0) for index in range(dim)]


def parse(text, streams, max_errors=0):
    """`(id, length, {name: samples})` for each sequence. `streams` has `(dim, sparse)` by name."""
    sequences, errors, has_ids = [], 0, None
    for line in text.removeprefix("\ufeff").split("\n"):
        head, *fields = line.split("|")
        fields = [field for field in fields if not field.startswith("#")]
        if not fields and not head.strip():
            continue
        has_ids = bool(head.strip()) if has_ids is None else has_ids
        if not has_ids:
            sequences.append([len(sequences), 0, {name: [] for name in streams}])
        elif head.strip() and (not sequences or sequences[-1][0] != int(head)):
            sequences.append([int(head), 0, {name: [] for name in streams}])
        sequences[-1][1] += 1
        usable = 0
        for name, values in (re.match(r"(\S*)(.*)", field).groups() for field in fields):
            if name in streams and (parsed := sample(values, *streams[name])):
                sequences[-1][2][name].append(parsed)
                usable += 1
            elif name in streams:
                errors += 1
        errors += not usable
    errors += sum(max(map(len, samples.values())) != length for _, length, samples in sequences)
    if errors > max_errors or not sequences or not all(all(samples.values()) for _, _, samples in sequences):
        raise Refused
    return sequences


def draws(seed):
    generator = Mersenne64(seed)
    while True:
        yield from generator.words(500).tolist()


def swapped(count, seed):
    items, random = list(range(count)), draws(seed)
    for t in range(count):
        j = next(random) % count
        items[t], items[j] = items[j], items[t]
    return items


def chunks_of(sizes, chunk_size):
    chunks, used = [], 0
    for sequence, size in enumerate(sizes):
        if not chunks or used + size > chunk_size:
            chunks.append([])
            used = 0
        chunks[-1].append(sequence)
        used += size
    return chunks


def shuffled(chunks, lengths, seed, window, in_samples):
    chunks = [chunks[number] for number in swapped(len(chunks), seed)]
    count = len(chunks)
    start = [0, *accumulate(sum(lengths[sequence] for sequence in chunk) for chunk in chunks)]
    windows = []
    for c in range(count):
        if in_samples:
            begin, end = next(b for b in range(count) if start[c] - start[b] <= window // 2), c + 1
            while end < count and start[end + 1] - start[c] < window // 2:
                end += 1
        else:
            begin = max(0, min(c - window // 2, count - window))
            end = min(count, begin + window)
        windows.append(range(begin, end))
    laid_out = [(sequence, c) for c, chunk in enumerate(chunks) for sequence in chunk]
    chunk_at = [c for _, c in laid_out]
    first = [0, *accumulate(map(len, chunks))]
    random = draws(seed)
    for t, c in enumerate(chunk_at):
        p, q = first[windows[c].start], first[windows[c].stop]
        while True:
            j = p + next(random) % (q - p)
            if laid_out[j][1] in windows[c] and laid_out[t][1] in windows[chunk_at[j]]:
                break
        laid_out[t], laid_out[j] = laid_out[j], laid_out[t]
    return [sequence for sequence, _ in laid_out]


def epoch(order_of_sweep, lengths, number, size):
    """`(sweep, sequence)` for each sequence that starts within the epoch."""
    size, position, sweep, chosen = size or sum(lengths), 0, 0, []
    while position < (number + 1) * size:
        for sequence in order_of_sweep(sweep):
            if number * size <= position < (number + 1) * size:
                chosen.append((sweep, sequence))
            position += lengths[sequence]
        sweep += 1
    return chosen


def minibatches(chosen, lengths, size):
    result, open_sweep = [], None
    for sweep, sequence in chosen:
        if sweep != open_sweep or sum(lengths[each] for each in result[-1]) + lengths[sequence] > size:
            result.append([])
        result[-1].append(sequence)
        open_sweep = sweep
    return result


def truncated(chosen, lengths, size, width):
    """For each minibatch and row, the `(sequence, step)` of each sample."""
    supply, result = deque(sequence for _, sequence in chosen), []
    queues = [[] for _ in range(max(1, size // width))]
    while True:
        for queue in queues:
            while supply and len(queue) <= width:
                sequence = supply.popleft()
                queue += [(sequence, step) for step in range(lengths[sequence])]
        if not any(queues):
            return result
        result.append([queue[:width] for queue in queues])
        queues = [queue[width:] for queue in queues]


def packed_size(lengths):
    rows = []
    for length in lengths:
        row = next((row for row in rows if sum(row) + length <= max(lengths)), None)
        row.append(length) if row else rows.append([length])
    return len(rows) * max(lengths, default=0)
