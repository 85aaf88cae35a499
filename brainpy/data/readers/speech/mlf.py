"""HTK's master label files: for each utterance a name, lines of `start end label`, and a dot."""

import math
from collections.abc import Container, Iterator
from pathlib import Path

import numpy as np

from brainpy.config import Block, Options, option, options
from brainpy.data.readers.speech.htk import FRAME_PERIOD, key_of
from brainpy.data.readers.speech.streams import Labels
from brainpy.data.readers.text_file import TextFile
from brainpy.errors import BrainpyError, Note
from brainpy.files import user_path

MAGIC = "#!MLF!#"
MAX_FRAMES = 1 << 24
"""Nearly two days of speech. A later time is a mistake, for which no memory should be taken."""


@options("HTK labels")
class MlfOptions(Options):
    mlf_file: Path | None = option(None, help="The master label file.")
    mlf_file_list: Path | None = option(None, help="In its place, a file that lists several, one a line.")


class MlfLabels(Labels):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        given = block.read(MlfOptions)
        self._listed = bool(given.mlf_file_list and not block.get("mlfFile", inherit=False))
        if not (path := given.mlf_file_list if self._listed else given.mlf_file):
            raise block.missing("mlfFile")
        self._file = TextFile(path, given.span("mlf_file_list" if self._listed else "mlf_file"))
        self.files.insert(0, path)
        self._classes: dict[str, int] = {}

    def entries(self, keys: Container[str]) -> Iterator[tuple[str, np.ndarray]]:
        files, self._classes = [self._file], {}
        if self._listed:
            files = [TextFile(user_path(line), self._file.span(number)) for number, line in self._file.entries()]
        seen: dict[str, tuple[TextFile, int]] = {}
        for file in files:
            for key, number, lines in _utterances(file):
                if key not in keys:
                    continue
                if key in seen:
                    first = Note("first here", seen[key][0].span(seen[key][1]))
                    raise BrainpyError(f"'{key}' has labels twice", file.span(number), notes=[first])
                seen[key] = file, number
                yield key, self._frames(file, key, lines)

    def _frames(self, file: TextFile, key: str, lines: list[tuple[int, str]]) -> np.ndarray:
        """Return `[frames]` of classes for an utterance's lines."""
        named, known = bool(self.given.label_mapping_file), self._classes
        classes, bounds = [], [0]
        for number, line in lines:
            fields = line.split()
            try:
                start, end, label = float(fields[0]), float(fields[1]), fields[2 if named else 3]
                if not (named or len(fields) == 4):
                    raise ValueError
                if end - start >= FRAME_PERIOD - 1:
                    start, end = math.floor(start / FRAME_PERIOD + 0.5), math.floor(end / FRAME_PERIOD + 0.5)
            except ValueError, IndexError, OverflowError:
                hint = None if named else "without a labelMappingFile, a fourth column gives the class"
                wanted = "start end label" if named else "start end label class"
                raise file.error(number, f"expected '{wanted}' in the labels of '{key}'", hint) from None
            if start == end:
                continue
            if start != bounds[-1] or not start < end <= MAX_FRAMES or end % 1:
                raise file.error(
                    number,
                    f"this segment of '{key}' is frames {start:.9g} to {end:.9g}, but frame {bounds[-1]} comes next",
                    "segments run on from 0 without gaps, in frames or in HTK's units of 100 ns at 10 ms a frame",
                )
            if label not in known:
                try:
                    known[label] = self.class_of(label)
                except BrainpyError as error:
                    raise error.at(file.span(number, label)) from None
            classes.append(known[label])
            bounds.append(int(end))
        frames = np.array(classes, self.class_type).repeat(np.diff(bounds))
        if self.given.phone_boundaries:
            frames[bounds[:-1]] = ~frames[bounds[:-1]]
        return frames


def _utterances(file: TextFile) -> Iterator[tuple[str, int, list[tuple[int, str]]]]:
    """Yield each utterance's key, the number of the line with its name, and its numbered lines."""
    key, opened, lines, is_mlf = None, 0, list[tuple[int, str]](), False
    for number, line in file.lines():
        if not line:
            continue
        if key is None:
            if line == MAGIC:
                is_mlf = True
            elif not is_mlf:
                raise file.error(number, f"a master label file starts with {MAGIC}")
            elif len(line) > 2 and line[0] == line[-1] == '"':
                key, opened, lines = key_of(line[1:-1]).removeprefix("*/"), number, []
            else:
                raise file.error(number, 'expected the name of an utterance in quotes, such as "*/one.lab"')
        elif line == ".":
            yield key, opened, lines
            key = None
        elif line[0] == '"':
            raise file.error(number, f"the labels of '{key}' are not closed by a line with a dot")
        else:
            lines.append((number, line))
    if key is not None:
        raise file.error(opened, f"'{file.path}' is cut off in the labels of '{key}', which no line with a dot closes")
    if not opened:
        raise BrainpyError(f"'{file.path}' has no utterances", file.named_at)
