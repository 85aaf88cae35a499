"""Taking sequences from a stream."""

import numpy as np

from brainpy.data import Stream


def test_any_choice_of_sequences_has_their_samples_and_lengths_that_cannot_overflow():
    rng = np.random.default_rng(0)
    for _ in range(200):
        lengths = rng.integers(*[(1, 2), (0, 4), (200, 256)][rng.integers(3)], size=6).astype(np.uint8)
        samples = np.arange(lengths.sum())[:, None]
        run = np.arange(*np.sort(rng.integers(7, size=2)))
        chosen = [run, rng.permutation(run), rng.integers(6, size=3)][rng.integers(3)]
        taken, sequences = Stream(lengths, samples).select(chosen), np.split(samples, np.cumsum(lengths)[:-1])
        assert (-taken.lengths).tolist() == [-len(sequences[at]) for at in chosen]
        assert taken.samples.tolist() == [sample for at in chosen for sample in sequences[at].tolist()]
