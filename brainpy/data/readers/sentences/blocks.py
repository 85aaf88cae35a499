"""What the two readers of sentences share: finding their blocks, numbering words, and shuffling."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from brainpy.config import Block, ignored_keys
from brainpy.data.order import permutation
from brainpy.data.packing import EpochRequest, Packing
from brainpy.data.source import alphabetical_blocks
from brainpy.errors import BrainpyError

_LABEL_KEYS = {"labeltype", "labeldim", "labelmappingfile", "token"}

ignored_keys(
    "LMSequenceReader and LUSequenceReader",
    "wfile wsize wrecords windowSize sectionType elementSize",
    "they describe a binary cache",
)


class SentenceBlocks(NamedTuple):
    features: Block
    """Named as the input that gets the words."""
    words: Block
    labels: Block

    @staticmethod
    def of(reader: Block) -> SentenceBlocks:
        """Tell a reader's blocks apart as CNTK does: by their keys, and then alphabetically."""
        blocks = alphabetical_blocks(reader)
        labels = [block for block in blocks if _LABEL_KEYS & block.contents.values.keys()]
        features = [block for block in blocks if block not in labels and "dim" in block.contents.values]
        if len(labels) != 2:
            hint = "the alphabetically first, such as labelIn, lists the words that are read, and the other the labels"
            raise BrainpyError(f"the reader needs two blocks with a labelType, not {len(labels)}", reader.span, hint)
        if not features:
            hint = "add a block that is named as the network's input, such as features = { dim = 0 }"
            raise BrainpyError("the reader has no block for the words", reader.span, hint)
        for block in blocks:
            for key in ("dim", "mapping", "category"):  # CNTK only reads these for its binary cache.
                block.get(key, inherit=False)
        return SentenceBlocks(features[0], *labels)


class WordNumbers(dict[str, int]):
    """Numbers words with `look_up`, which is negative for unknown ones, and keeps the answers."""

    def __init__(self, look_up: Callable[[str], int], unknown: str, listed_in: Path) -> None:
        self._look_up, self._unknown, self._listed_in = look_up, unknown, listed_in

    def __missing__(self, word: str) -> int:
        if (number := self._look_up(word)) < 0 and (number := self._look_up(self._unknown)) < 0:
            hint = f"add it, or add '{self._unknown}' to stand for all unknown words; the reader's unk names that entry"
            raise BrainpyError(f"'{word}' is not in '{self._listed_in}'", hint=hint)
        self[word] = number
        return number


@dataclass(frozen=True, kw_only=True)
class SentencePacking(Packing):
    """Every epoch starts at the top of the file, and all of the file is shuffled at once."""

    seed: int | None
    """Shuffles the first epoch, and each later one adds one. None keeps the file's order."""

    def sentences(self, epoch: EpochRequest) -> tuple[np.ndarray, np.ndarray]:
        """Return `[sentences]` twice: their numbers in this epoch's order, and their lengths."""
        parts = list(epoch._replace(number=0, size=0).slices())
        numbers = np.concatenate([part.block.sequences for part in parts])
        order = slice(None) if self.seed is None else permutation(len(numbers), self.seed + epoch.number)
        return numbers[order], np.concatenate([part.lengths for part in parts])[order]
