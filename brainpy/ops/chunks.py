"""Precision, recall and F1 of the chunks that tags mark in sequences, counted as CoNLL's `conlleval` does."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from brainpy.errors import BrainpyError
from brainpy.graph.node import Dependence, Node
from brainpy.graph.values import NodeValue
from brainpy.ops.classification import NAMES_HINT, ClassMetric, f_score, label_classes
from brainpy.ops.metrics import quotient
from brainpy.ops.registry import op

TAG = re.compile(r"([BIESLUM])(?:[-_](.+))?|O", re.IGNORECASE)
PREFIX_SYNONYMS = {"L": "E", "U": "S", "M": "I"}
"""BILOU and BMES are IOBES in other letters."""
PLACEHOLDER = re.compile(r"<.*>|\[.*\]")
"""Such as `<unk>`: it stands for the tags that training did not see."""
OUTSIDE, UNSEEN = -1, -2


class TagScheme(NamedTuple):
    """What each tag means. One more comes last, for labels of no class."""

    types: np.ndarray
    """`[tags]`: the number of its chunk's type, or `OUTSIDE` or `UNSEEN`."""
    joins: np.ndarray
    """`[tags, tags]`: whether the second tag continues the chunk of the first."""

    @staticmethod
    def of(names: Sequence[str]) -> TagScheme:
        parsed = [*map(_parse, names), ("?", "")]
        prefixes = np.array([prefix for prefix, _ in parsed])
        types = np.unique([kind for _, kind in parsed], return_inverse=True)[1]
        types[prefixes == "O"], types[prefixes == "?"] = OUTSIDE, UNSEEN
        is_open, goes_on, unseen = np.isin(prefixes, ["B", "I"]), np.isin(prefixes, ["I", "E"]), types == UNSEEN
        joins = is_open[:, None] & goes_on & (types[:, None] == types)
        # Next to a type that lacks its I- or its B- tag, an unseen tag is most likely that one.
        joins |= (is_open & ~np.isin(types, types[prefixes == "I"]))[:, None] & unseen
        joins |= unseen[:, None] & (unseen | (goes_on & ~np.isin(types, types[prefixes == "B"])))
        return TagScheme(types, joins)


def _parse(name: str) -> tuple[str, str]:
    """Split a tag into its prefix, which is one of BIESO or else `?`, and its type."""
    if match := TAG.fullmatch(name):
        prefix = (match[1] or "O").upper()
        return PREFIX_SYNONYMS.get(prefix, prefix), match[2] or ""
    return "?", ""


class ChunkMetric(ClassMetric):
    """Its statistics are the numbers of correct chunks, predicted chunks, labelled chunks and samples."""

    reads = Dependence.SEQUENCE | Dependence.BATCH
    uses_names = True

    def check_names(self, node: Node) -> None:
        if not self.classes:
            raise BrainpyError(f"{self.name} needs the names of the tags", node.span, NAMES_HINT)
        for name in self.classes:
            if not (TAG.fullmatch(name) or PLACEHOLDER.fullmatch(name)):
                hint = "chunk tags are O, or B-, I-, E- or S- and a type, as in B-NP; for others use Accuracy or F1"
                raise BrainpyError(f"'{name}' is no chunk tag", node.span, hint)

    def zeros(self, node: Node) -> Any:
        return np.zeros(4)

    def statistics(self, node: Node, *inputs: NodeValue) -> Any:
        labels, scores = inputs
        layout = labels.layout
        assert layout is not None
        types, joins = map(jnp.asarray, TagScheme.of(self.classes or ()))
        # From here on, rows are in the order of the text.
        is_sample = jnp.arange(len(layout.rows)) < layout.count
        follows = is_sample & (layout.position[layout.rows] > 0)

        def chunks(classes: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            tags = classes[layout.rows]
            kind = jnp.where(is_sample, types[tags], OUTSIDE)
            joined, inside = follows & joins[jnp.roll(tags, 1), tags], kind != OUTSIDE
            return kind, inside & ~joined, inside & ~jnp.roll(joined, -1)

        kind, starts, ends = chunks(label_classes(labels))
        predicted_kind, predicted_starts, predicted_ends = chunks(self.predicted_classes(scores))
        differs = (kind != predicted_kind) | (starts != predicted_starts) | (ends != predicted_ends) | (kind == UNSEEN)
        missed = jnp.zeros(len(kind) + 1, bool).at[jnp.cumsum(starts)].max(differs & (kind != OUTSIDE))
        counts = [starts.sum() - missed.sum(), predicted_starts.sum(), starts.sum(), layout.count]
        return jnp.stack(counts).astype(scores.array.dtype)

    def count(self, statistics: Any) -> Any:
        return statistics[3]


@op("ChunkF1")
class ChunkF1(ChunkMetric):
    """Extension: the F1 of whole chunks, which count if their type and both their ends are right."""

    def formula(self, statistics: Any) -> Any:
        return f_score(*statistics[:3])


@op("ChunkPrecision")
class ChunkPrecision(ChunkMetric):
    """Extension: the share of the predicted chunks that are right."""

    def formula(self, statistics: Any) -> Any:
        return quotient(statistics[0], statistics[1])


@op("ChunkRecall")
class ChunkRecall(ChunkMetric):
    """Extension: the share of the labelled chunks that are found."""

    def formula(self, statistics: Any) -> Any:
        return quotient(statistics[0], statistics[2])
