"""The class-based softmax in tiles, against NumPy a row at a time."""

import jax
import numpy as np
import pytest

from brainpy.ops.word_classes import TILE_WORDS, _in_tiles, _Words


@pytest.mark.parametrize("rows", [3, 70, 200])
def test_tiles_give_the_losses_and_gradients_of_each_row(rows):
    rng = np.random.default_rng(rows)
    bounds = np.array([0, 1, 2, 9, TILE_WORDS, TILE_WORDS + 5, 3 * TILE_WORDS + 1, 3 * TILE_WORDS + 7])
    classes = np.append(rng.integers(len(bounds) - 1, size=rows - 1), len(bounds) - 2)
    begins, ends = bounds[classes], bounds[classes + 1]
    words, weights = rng.integers(begins, ends), rng.normal(size=rows).astype("f4")
    hidden, matrix = rng.normal(size=(rows, 4)).astype("f4"), rng.normal(size=(bounds[-1], 4)).astype("f4")
    expected = [np.zeros(rows), np.zeros(hidden.shape), np.zeros(matrix.shape)]
    for row, (word, begin, end) in enumerate(zip(words, begins, ends)):
        chances = np.exp(matrix[begin:end].astype(float) @ hidden[row])
        chances /= chances.sum()
        slopes = weights[row] * (chances - (np.arange(begin, end) == word))
        expected[0][row], expected[1][row] = -np.log(chances[word - begin]), slopes @ matrix[begin:end]
        expected[2][begin:end] += np.outer(slopes, hidden[row])

    @jax.jit
    def run(labelled, hidden, matrix, weights):
        losses, back = jax.vjp(lambda *arrays: _in_tiles(labelled, *arrays), hidden, matrix)
        return losses, *back(weights)

    for found, wanted in zip(run(_Words(words, begins, ends), hidden, matrix, weights), expected):
        np.testing.assert_allclose(found, wanted, atol=2e-5)
