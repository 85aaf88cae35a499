"""The two kinds of stream that speech has, features and labels, apart from the formats of their files."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Sequence
from io import BufferedReader
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from brainpy.config import Block, Options, option, options
from brainpy.data.ragged import Samples, SparseRows
from brainpy.data.readers.text_file import TextFile, words_of
from brainpy.data.source import MAX_DIM, StreamSpec, check_dim, reading
from brainpy.data.vocabulary import Vocabulary
from brainpy.errors import BrainpyError, Note, suggest
from brainpy.files import tracking


@options("speech reader features")
class FeatureOptions(Options):
    scp_file: Path = option(help="The list of utterances: HTK files, or for Kaldi their keys and numbers of frames.")
    dim: int = option(
        minimum=1, help="The size of a frame in the files. Without `contextWindow`, an odd multiple stacks neighbours."
    )
    context_window: tuple[int, ...] = option(
        (1,), minimum=0, help="How many frames are stacked: an odd number, or `left:right`."
    )
    expand_to_utterance: bool = option(False, help="Each entry is one frame, which is repeated over its utterance.")
    type: Literal["real"] = option("real", inherit=False, help="The only kind of features.")


@options("speech reader labels")
class LabelOptions(Options):
    label_dim: int | None = option(None, minimum=1, maximum=MAX_DIM, help="The number of classes.")
    dim: int | None = option(None, minimum=1, maximum=MAX_DIM, help="The same, where `labelDim` is not given.")
    label_mapping_file: Path | None = option(None, help="The labels, one a line. Without it they are numbers.")
    label_to_target_mapping_file: Path | None = option(
        None, help="Lines such as `aa 101`: the bits that stand for each label, in place of a one-hot vector."
    )
    target_dim: int | None = option(None, minimum=1, help="The number of those bits.")
    phone_boundaries: bool = option(False, help="Make the label 2, not 1, in the first frame of each segment.")
    label_type: Literal["category"] = option("category", aliases=["type"], inherit=False, help="The only kind.")


class Utterance(NamedTuple):
    """Where the frames of one entry of a list are."""

    key: str
    frames: int
    path: Path
    start: int
    """Its first frame in an HTK file, or its first byte in a Kaldi file."""
    line: int
    """Its line in the list."""


class Features(ABC):
    """A stream of real frames."""

    def __init__(self, block: Block) -> None:
        self.name, self.span = block.name, block.span
        self.given = given = block.read(FeatureOptions)
        self.scp = TextFile(given.scp_file, given.span("scp_file"))
        self.files = [given.scp_file]
        self.frame_dim = 0
        """The size of a frame in the files. Set by `index`, as is `context`."""
        self.context = np.zeros(1, np.int64)
        """The offsets of the frames that are stacked, oldest first."""
        window = given.context_window
        if len(window) != 2 and (len(window) != 1 or window[0] % 2 == 0):
            raise given.origins["context_window"].mistake("an odd number of frames, or left:right")
        self._left, self._right = window if len(window) == 2 else (window[0] // 2,) * 2
        self.dim = given.dim * (self._left + 1 + self._right)
        check_dim(self.dim, self.span)

    @abstractmethod
    def locate(self) -> tuple[list[Utterance], int]:
        """Check that the files hold all that the list names, and return its entries and the size of a frame."""

    @abstractmethod
    def decode(self, file: BufferedReader, utterance: Utterance) -> np.ndarray:
        """Return `[frames, frame_dim]` from the utterance's open file. Raise `ValueError` if they are not there."""

    def spec(self) -> StreamSpec:
        return StreamSpec(self.dim, False, "features", self.span, self.given.span("dim"))

    def index(self) -> list[Utterance]:
        """List the utterances, and work out the context from the size of their frames."""
        (utterances, self.frame_dim), dim = self.locate(), self.given.dim
        stacked, rest = divmod(dim, self.frame_dim)
        stated = self.dim != dim
        if rest or stacked % 2 == 0 or (stated and stacked != 1):
            hint = f"with a contextWindow, dim must be {self.frame_dim}"
            raise BrainpyError(
                f"dim is {dim}, but the frames in '{utterances[0].path}' have {self.frame_dim} elements",
                self.given.span("dim"),
                hint if stated else f"set dim to {self.frame_dim}, or to an odd multiple of it to stack neighbours",
            )
        left, right = (self._left, self._right) if stated else (stacked // 2,) * 2
        self.context = np.arange(-left, right + 1)
        if self.given.expand_to_utterance and (long := next((u for u in utterances if u.frames != 1), None)):
            message = f"'{long.key}' has {long.frames} frames, but expandToUtterance repeats a single one"
            raise self.scp.error(long.line, message)
        return utterances

    @tracking(None)  # `locate` has noted these files, which may be very many.
    def read(self, utterances: Sequence[Utterance]) -> np.ndarray:
        """Return their frames end to end, as `[frames, frame_dim]` in single precision."""
        frames, end = np.empty((sum(each.frames for each in utterances), self.frame_dim), np.float32), 0
        for path, in_file in groupby(utterances, lambda each: each.path):
            with reading(path, self.scp.named_at) as file:
                for each in in_file:
                    part, end = frames[end : end + each.frames], end + each.frames
                    try:
                        part[:] = self.decode(file, each).reshape(part.shape)
                    except ValueError:
                        raise self.scp.error(each.line, f"'{path}' changed while it was being read") from None
                    if not np.isfinite(part).all():
                        frame = int(np.isfinite(part).all(axis=1).argmin())
                        message = f"frame {frame} of '{each.key}' in '{path}' holds NaN or infinity"
                        raise self.scp.error(each.line, message)
        return frames


class Labels(ABC):
    """A stream with a class for each frame.

    Classes are held in the narrowest signed integers. With `phoneBoundaries`, a segment's first frame has `~class`.
    """

    def __init__(self, block: Block) -> None:
        self.name, self.span = block.name, block.span
        self.given = given = block.read(LabelOptions)
        if not (count := given.label_dim or given.dim):
            raise block.missing("labelDim", "the number of classes")
        if given.label_to_target_mapping_file and not (given.target_dim and given.label_mapping_file):
            raise block.missing("labelMappingFile" if given.target_dim else "targetDim")
        self.class_count = count
        self.class_type = np.min_scalar_type(-count)
        self.dim = given.target_dim if given.target_dim and given.label_to_target_mapping_file else count
        self.files = list(filter(None, [given.label_mapping_file, given.label_to_target_mapping_file]))
        self._mapping: Vocabulary | None = None
        self._targets: np.ndarray | None = None

    @abstractmethod
    def entries(self, keys: Container[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the key and the `[frames]` of classes of each utterance that is among `keys`, once."""

    def spec(self) -> StreamSpec:
        where = self.given.span("label_dim" if self.given.label_dim else "dim")
        return StreamSpec(self.dim, not self.given.label_to_target_mapping_file, "labels", self.span, where)

    def read(self, keys: Container[str]) -> dict[str, np.ndarray]:
        """Return the classes of those of these utterances that have labels."""
        given = self.given
        if given.label_mapping_file:
            self._mapping = Vocabulary.read(given.label_mapping_file, given.span("label_mapping_file"))
            if path := given.label_to_target_mapping_file:
                self._targets = self._read_targets(TextFile(path, given.span("label_to_target_mapping_file")))
        return dict(self.entries(keys))

    def class_of(self, label: str) -> int:
        """Return a label's class. The caller places the error for one that has none."""
        path = self.given.label_mapping_file
        if self._mapping is None:
            if not re.fullmatch(r"[0-9]{1,18}", label):
                raise BrainpyError(f"the class '{label}' is not a number", hint="list names in a labelMappingFile")
            number = int(label)
        elif (number := self._mapping.index(label)) < 0:
            raise BrainpyError(f"the label '{label}' is not in '{path}'", hint=suggest(label, self._mapping.words))
        if number >= self.class_count:
            message = f"the label '{label}' is class {number}, but there are only classes 0 to {self.class_count - 1}"
            raise BrainpyError(message, notes=[Note("their number is given here", self.spec().dim_span)])
        return number

    def samples(self, classes: np.ndarray, dtype: np.dtype) -> Samples:
        """Turn `[samples]` of classes into what the network is fed."""
        opening = classes < 0
        classes = np.where(opening, ~classes, classes)
        if self._targets is not None:
            return self._targets[classes].astype(dtype)
        rows = SparseRows.one_hot(classes, self.dim, dtype)
        rows.values += opening
        return rows

    def _read_targets(self, file: TextFile) -> np.ndarray:
        """Return `[labels, dim]` of bits."""
        assert self._mapping is not None
        targets: dict[str, list[int]] = {}
        for number, line in file.entries():
            label, *bits = words_of(line)
            if not re.fullmatch(f"[01]{{{self.dim}}}", "".join(bits)):
                raise file.error(number, f"expected a label and targetDim = {self.dim} bits, such as 'aa 101'")
            if label in targets:
                raise file.error(number, f"'{label}' is listed twice")
            targets[label] = list(map(int, "".join(bits)))
        if missing := next((label for label in self._mapping.words if label not in targets), None):
            raise BrainpyError(f"'{file.path}' has no line for the label '{missing}'", file.named_at)
        return np.array([targets[label] for label in self._mapping.words], np.uint8)
