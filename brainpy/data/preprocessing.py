"""What a reader fits on the training data, which a model then keeps, and how `predict` uses it on new data."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from io import BufferedIOBase
from typing import Any, ClassVar, NamedTuple

import numpy as np

from brainpy.data.minibatch import Minibatch
from brainpy.errors import Span

PROBABILITY_DIGITS = 6
"""The decimals that `predict` shows."""


@dataclass(frozen=True)
class Preprocessing:
    """All that is needed to turn raw data into a network's inputs. Model files store its fields by name, as JSON."""

    reader_type: str
    shapes: dict[str, list[int]]
    """The shape of each stream's samples, in CNTK's order."""
    vocabularies: dict[str, list[str]] = field(default_factory=dict)
    """For each stream of one-hot samples, the word or class that each index stands for."""
    target: str = ""
    """The stream that the network is trained to predict, if there is one."""
    state: dict[str, Any] = field(default_factory=dict)
    """Whatever else the reader needs: its settings and statistics. Numbers must be finite."""


class Answers(NamedTuple):
    """What a network makes of some sequences."""

    lengths: np.ndarray
    """`[sequences]`: how many samples each answer has."""
    values: np.ndarray
    """`[samples]` of indices into the target's vocabulary; if it has none, the output's `[samples, dim]`."""
    probabilities: np.ndarray | None
    """`[samples]`: that of each chosen class, where the network tells it."""
    details: list[dict[str, Any]] | None = None
    """For each sequence, further members of its JSON object."""


class Records(ABC):
    """Consecutive sentences or rows of the input to `predict`."""

    minibatch: Minibatch
    """The streams that the network reads. It may hold no sequence, as for a title row."""

    def locate(self, sequence: int) -> Span | None:
        """Return the line on which one of the minibatch's sequences begins, if that is known."""
        return None

    @abstractmethod
    def annotated(self, answers: Answers) -> bytes | memoryview:
        """Return the records as they came, in whole lines of UTF-8, with the answers added."""

    @abstractmethod
    def objects(self, answers: Answers) -> list[dict[str, Any]]:
        """Return JSON data for each sequence, with its `prediction`: for `--format jsonl` and `Model.predict`."""


class Predictor(ABC):
    """Reads one format for `predict`, with or without labels. It makes the streams in `inputs`."""

    prints_probabilities: ClassVar[bool] = True
    """Whether `annotated` needs them."""
    reads_sentences: ClassVar[bool] = True
    """If not, a string that is given to `Model.predict` is a path."""
    raw: bool | None = None
    """Whether lines are raw sentences, if the user has said."""

    def __init__(self, preprocessing: Preprocessing, inputs: Collection[str], dtype: np.dtype) -> None:
        self.preprocessing, self.inputs, self.dtype = preprocessing, inputs, dtype

    @staticmethod
    def is_multilabel(preprocessing: Preprocessing) -> bool:
        """Tell whether a sample may have several classes. Its answer is then the probability of each."""
        return False

    @staticmethod
    def history(preprocessing: Preprocessing) -> str | None:
        """Return the stream, if there is one, that has the target's earlier tokens at each step."""
        return None

    @abstractmethod
    def read(self, file: BufferedIOBase, name: str) -> Iterator[Records]:
        """Read a file or pipe once, in pieces of bounded size; with `read1`, so that no typed line waits."""

    @abstractmethod
    def convert(self, data: Any) -> Iterator[Records]:
        """Do the same for data that is given to `Model.predict`."""
