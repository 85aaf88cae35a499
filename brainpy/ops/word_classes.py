"""The class-based softmax, which scores a word only against the others of its class."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from brainpy.errors import BrainpyError
from brainpy.graph.node import Dependence, Node, Op, Shape, is_known, show_shape
from brainpy.graph.values import LoweringContext, NodeValue
from brainpy.ops.registry import op
from brainpy.ops.shape_rules import complete

TILE_ROWS, TILE_WORDS = 8, 64
"""On a CPU, scores are computed in tiles of about this size: a product of smaller ones runs far below the peak."""
TILES_AT_ONCE = 32
"""Their weights are copied together, which reads memory faster than a product would, and then stay in the cache."""


@op("ClassBasedCrossEntropyWithSoftmax")
class ClassBasedCrossEntropyWithSoftmax(Op):
    """The cross-entropy of a word's class, plus that of the word among the words of its class.

    The inputs are labels (word, class, the class's first word, one past its last), a hidden vector, a
    [hidden x words] matrix, and the classes' scores.
    """

    arity = (4, 4)
    reads = Dependence.SAMPLE
    sums_minibatch = True
    has_perplexity = True
    nan_cause = "a label names a word or class that the network lacks; compare its sizes with the reader's wordclass"

    def may_overflow(self, node: Node) -> bool:
        return True  # labels that name no word or no class give NaN

    def word_classes(self, node: Node) -> tuple[int, int]:
        _, hidden, matrix, scores = node.inputs
        return matrix.size // hidden.size, scores.size

    def multiplications(self, node: Node) -> int:
        """A sample meets the words of an average class, and on a CPU about a tile more."""
        words, classes = self.word_classes(node)
        return node.inputs[1].size * (words // classes + TILE_WORDS)

    def supply_sizes(self, *inputs: Node) -> None:
        _, hidden, matrix, _ = inputs
        if is_known(hidden.shape) and matrix.shape and is_known(matrix.shape[1:] or None):
            complete(matrix, (math.prod(hidden.shape), *matrix.shape[1:]))

    def output_shape(self, *shapes: Shape) -> Shape:
        labels, hidden, matrix, _ = shapes
        if math.prod(labels) != 4:
            raise BrainpyError(
                f"the labels are {show_shape(labels)}, not [4]",
                hint="each is the word, its class, the class's first word, and one past its last",
            )
        if matrix[:1] != (math.prod(hidden),):
            raise BrainpyError(f"the matrix must be [{math.prod(hidden)} x words], not {show_shape(matrix)}")
        return (1,)

    def lower_minibatch(self, node: Node, scope: LoweringContext, *inputs: NodeValue) -> Any:
        layout = next((value.layout for value in inputs if value.layout), None)
        count = len(layout.mask) if layout else 1
        labels, hidden, scores = (
            value.array.reshape(count, -1) if value.layout else jnp.tile(value.array.reshape(1, -1), (count, 1))
            for value in (inputs[0], inputs[1], inputs[3])
        )
        word, word_class, begin, end = labels.astype(jnp.int32).T
        labelled = _Words(word, begin, end)
        if inputs[2].layout:
            matrices = inputs[2].array.reshape(count, -1, hidden.shape[1])
            within = labelled.losses(jnp.einsum("rh,rwh->rw", hidden, matrices))
        else:
            matrix = jnp.reshape(inputs[2].array, (-1, hidden.shape[1]))
            # On an accelerator, one product with all words is quicker than many small ones.
            tiled = scope.platform == "cpu" and len(matrix) > TILE_WORDS
            within = _in_tiles(labelled, hidden, matrix) if tiled else labelled.losses(hidden @ matrix.T)
        chosen = jnp.take_along_axis(jax.nn.log_softmax(scores), word_class[:, None], axis=1, mode="fill")[:, 0]
        exists = (word >= 0) & (jnp.maximum(word + 1, end) <= math.prod(node.inputs[2].dims[1:]))
        total = NodeValue(jnp.where(exists, within - chosen, jnp.nan), layout).total()
        return (scope.over_workers(total) if layout else total).reshape(1)


class _Words(NamedTuple):
    """`[rows]` each: the labelled word, the first word of its class, and one past its last."""

    word: jax.Array
    begin: jax.Array
    end: jax.Array

    def among(self, words: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Tell for `[..., 1]` rows and their words whether each is the row's word, and whether it is of its class."""
        is_word = words == self.word
        return is_word, is_word | ((self.begin <= words) & (words < self.end))

    def losses(self, scores: jax.Array) -> jax.Array:
        """Return `[rows]` from the scores of all words, `[rows, words]`."""
        is_word, in_class = _Words(*(each[:, None] for each in self)).among(jnp.arange(scores.shape[1]))
        return jax.nn.logsumexp(scores, axis=1, where=in_class) - scores.sum(axis=1, where=is_word)


def _in_tiles(labelled: _Words, hidden: jax.Array, matrix: jax.Array) -> jax.Array:
    """Cut the words into blocks, and score each block for only the rows whose class reaches into it."""
    sizes = sorted(range(2 * TILE_WORDS // 3, 3 * TILE_WORDS // 2), key=lambda size: abs(size - TILE_WORDS))
    size = next((size for size in sizes if size and len(matrix) % size == 0), TILE_WORDS)  # Padding takes a copy.
    blocks = jnp.pad(matrix, ((0, -len(matrix) % size), (0, 0))).reshape(-1, size, matrix.shape[1])
    return _tiled_losses(labelled, hidden, blocks)


class _Tiles(NamedTuple):
    """Some blocks of words, each with some rows."""

    block: jax.Array
    """`[tiles]`: their numbers."""
    rows: jax.Array
    """`[tiles, rows]`: their numbers."""
    hidden: jax.Array
    """`[tiles, rows, hidden]`"""
    weights: jax.Array
    """`[tiles, words, hidden]`"""
    scores: jax.Array
    """`[tiles, words, rows]`, as are the two masks, which leave out the rows that only fill a tile up."""
    is_word: jax.Array
    in_class: jax.Array


def _fold_tiles(labelled: _Words, hidden: jax.Array, blocks: jax.Array, visit: Callable, state: Any) -> Any:
    """Pass `state` through `visit(state, tiles)` for all the tiles that the rows need, a few at a time.

    Sorted by class, the rows that need a block are a run, and only the few blocks of frequent words have a long one.
    """
    order = jnp.argsort(labelled.begin)
    starts, place = jnp.arange(len(blocks)) * blocks.shape[1], jnp.arange(len(hidden))
    low, high = jnp.minimum(labelled.begin, labelled.word)[order], jnp.maximum(labelled.end, labelled.word + 1)[order]
    # A class of one word has no loss.
    needed = (low < starts[:, None] + blocks.shape[1]) & (starts[:, None] < high) & (high - low > 1)
    firsts, ends = jnp.where(needed, place, len(place)).min(axis=1), jnp.where(needed, place + 1, 0).max(axis=1)
    counts = -(-jnp.maximum(ends - firsts, 0) // TILE_ROWS)
    counted = jnp.cumsum(counts)

    def step(index: jax.Array, state: Any) -> Any:
        """Numbers past the last tile's fall to the last block, and past its last row."""
        number = index * TILES_AT_ONCE + jnp.arange(TILES_AT_ONCE)
        block = jnp.searchsorted(counted[:-1], number, "right", method="compare_all")
        places = (firsts[block] + TILE_ROWS * (number - (counted - counts)[block]))[:, None] + jnp.arange(TILE_ROWS)
        rows, is_real = order.at[places].get(mode="clip"), (places < ends[block, None])[:, None]
        words = starts[block, None, None] + jnp.arange(blocks.shape[1])[:, None]
        is_word, in_class = _Words(*(each[rows][:, None] for each in labelled)).among(words)
        part, weights = hidden[rows], blocks[block]
        tiles = _Tiles(block, rows, part, weights, weights @ part.mT, is_word & is_real, in_class & is_real)
        return visit(state, tiles)

    return jax.lax.fori_loop(0, -(-counted[-1] // TILES_AT_ONCE), step, state)


@jax.custom_vjp
def _tiled_losses(labelled: _Words, hidden: jax.Array, blocks: jax.Array) -> jax.Array:
    return _tiled_forward(labelled, hidden, blocks)[0]


def _tiled_forward(labelled: _Words, hidden: jax.Array, blocks: jax.Array) -> tuple[jax.Array, tuple[Any, ...]]:
    def visit(state: tuple[jax.Array, ...], tiles: _Tiles) -> tuple[jax.Array, ...]:
        """Update each row's highest score, its sum of exponentials relative to that, and its word's score."""
        old_top, total, score = state
        scores, rows = jnp.where(tiles.in_class, tiles.scores, -jnp.inf), tiles.rows
        top = old_top.at[rows].max(scores.max(axis=1))
        total = (total * jnp.exp(old_top - top)).at[rows].add(jnp.exp(scores - top[rows][:, None]).sum(axis=1))
        return top, total, score.at[rows].add(tiles.scores.sum(axis=1, where=tiles.is_word))

    zeros = jnp.zeros(len(hidden), hidden.dtype)
    lowest = zeros + jnp.finfo(zeros.dtype).min
    top, total, score = _fold_tiles(labelled, hidden, blocks, visit, (lowest, zeros, zeros))
    log_totals = top + jnp.log(total)
    return jnp.where(total == 0, 0, log_totals - score), (labelled, hidden, blocks, log_totals)


def _tiled_backward(saved: tuple[Any, ...], gradient: jax.Array) -> tuple[jax.Array | None, ...]:
    labelled, hidden, blocks, log_totals = saved

    def visit(state: tuple[jax.Array, Any], tiles: _Tiles) -> tuple[jax.Array, jax.Array]:
        chances = jnp.where(tiles.in_class, jnp.exp(tiles.scores - log_totals[tiles.rows][:, None]), 0)
        slopes = (chances - tiles.is_word) * gradient[tiles.rows][:, None]
        d_hidden = state[0].at[tiles.rows].add(jax.lax.optimization_barrier(slopes.mT) @ tiles.weights)
        return d_hidden, state[1].at[tiles.block].add(slopes @ tiles.hidden)

    return None, *_fold_tiles(labelled, hidden, blocks, visit, (jnp.zeros_like(hidden), jnp.zeros_like(blocks)))


_tiled_losses.defvjp(_tiled_forward, _tiled_backward)
