"""What the peers share: the job, CNTK's rule for cutting minibatches, and the lines that the harness times."""

import json
import os
import sys
from types import SimpleNamespace
from typing import Callable, Iterator, List, Tuple

import numpy as np

Cut = Tuple[int, int, int]  # first sequence, one past the last, samples


def read_job() -> SimpleNamespace:
    """The workload's sizes and paths, under the names that its config uses."""
    return SimpleNamespace(**json.loads(sys.argv[1]))


def load_split(job: SimpleNamespace, split: str = "train") -> "np.lib.npyio.NpzFile":
    return np.load(os.path.join(job.dataDir, split + ".npz"))


def epochs(lengths: np.ndarray, size: int, epoch_size: int, count: int) -> Iterator[List[Cut]]:
    """Each epoch's minibatches: whole sequences up to `size` samples, closed at the end of an epoch or a sweep."""
    starts = np.concatenate([[0], np.cumsum(lengths)])
    first = position = 0
    for epoch in range(count):
        cuts = []
        end = (epoch + 1) * epoch_size
        while position < end:
            fitting = starts.searchsorted(starts[first] + size, "right") - 1
            in_epoch = starts.searchsorted(starts[first] + end - position)
            last = int(max(first + 1, min(fitting, in_epoch)))
            cuts.append((first, last, int(starts[last] - starts[first])))
            position += cuts[-1][2]
            first = last % len(lengths)
        yield cuts


def mark(loss: float = 0.0, errors: float = 0.0, count: int = 0) -> None:
    """End a stretch of work."""
    totals = f": ce = {loss / count:.6f} * {count}; errs = {errors / count:.3%}" if count else ""
    print("Finished stretch" + totals, flush=True)


def mark_first_minibatch() -> None:
    print("Minibatch[1]", flush=True)


def write_scores(job: SimpleNamespace, batches: Iterator[np.ndarray]) -> None:
    """Write rows as `write` does. One formatting call a batch is about twice as fast as np.savetxt."""
    with open(os.path.join(job.outputDir, "scores.z"), "w") as file:
        for scores in batches:
            row = " ".join(["%f"] * scores.shape[1]) + "\n"
            file.write(row * len(scores) % tuple(scores.ravel().tolist()))
    mark()


def time_sentences(job: SimpleNamespace, evaluate: Callable) -> None:
    """Time `evaluate`, which takes a list of word indices and gives their scores as a NumPy array."""
    sentences = np.random.RandomState(0).randint(job.inputDim, size=(job.calls, job.length)).tolist()
    for stretch in (sentences[:50], sentences):
        for words in stretch:
            scores = evaluate(words)
        assert scores.shape == (job.length, job.labelDim)
        mark()


def time_generation(job: SimpleNamespace, sample: Callable) -> None:
    """Time `sample`, which takes a number of sequences and gives their words [sequences, length] and losses."""
    with open(os.path.join(job.dataDir, "words.txt")) as file:
        vocabulary = file.read().split()
    for count in (job.minibatchSize, job.sequences):
        with open(os.path.join(job.outputDir, "sentences.txt"), "w") as file:
            for done in range(0, count, job.minibatchSize):
                for words, loss in zip(*sample(min(job.minibatchSize, count - done))):
                    print(loss, " ".join(vocabulary[word] for word in words.tolist()), sep="\t", file=file)
        mark()
