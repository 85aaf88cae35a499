"""The `format` block, and the layout of sequences that it describes."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from brainpy import log
from brainpy.config import Options, option, options
from brainpy.data.ragged import bytes_of, offsets_of, positions, runs
from brainpy.data.vocabulary import read_labels
from brainpy.errors import BrainpyError
from brainpy.formats.text import texts
from brainpy.formats.text.printf import Conversion
from brainpy.formats.text.texts import Part, Texts
from brainpy.graph.node import Node, show_shape
from brainpy.ops.free_axes import has_varying_shape

BLOCK_VALUES = 2**17
"""How many values are formatted at once, so that the arrays in between stay small."""

_ESCAPES = {"\\n": "\n", "\\r": "\r", "\\t": "\t", "\\s": " "}
_SPECIAL = re.compile(r"(\\[nrts]|%[snxdk])")


@options("write: format")
class FormatOptions(Options):
    type: Literal["real", "category", "sparse"] = option(
        "real", inherit=False, help="every element; the index of the largest; or the non-zero ones with their indices"
    )
    label_mapping_file: Path | None = option(None, help="names for the indices of `category` and `sparse`, one a line")
    transpose: bool = option(True, help="a line for each sample; if false, a line for each element")
    precision_format: str = option("", help="printf's flags, width and precision, such as `.3`")
    prologue: str = option("", help="written once at the start of each file, without escapes")
    epilogue: str = option("", help="written once at the end of each file, without escapes")
    sequence_separator: str = option("", help="between the sequences of a minibatch")
    sequence_prologue: str = option("", help="before each sequence")
    sequence_epilogue: str = option("\\n", help="after each sequence")
    sample_separator: str = option("\\n", help="between the lines of a sequence")
    element_separator: str = option("\\s", help="between the values of a line")

    def labels(self, nodes: Sequence[Node]) -> list[str]:
        """Read the label file, if the type uses one, and refuse it if it fits none of the written nodes."""
        if self.type == "real" or self.label_mapping_file is None:
            return []
        labels = read_labels(self.label_mapping_file, self.span("label_mapping_file"))
        sizes = (node.dims if self.type == "sparse" else (sample_size(node), *node.dims[:1]) for node in nodes)
        if not any(len(labels) in fitting for fitting in sizes):
            shapes = ", ".join(f"'{node.name}' is {show_shape(node.dims)}" for node in nodes)
            message = f"'{self.label_mapping_file}' has {len(labels)} labels, but {shapes}"
            raise BrainpyError(message, self.span("label_mapping_file"), "list one label for each index, one a line")
        return labels

    def conversion(self) -> Conversion:
        return Conversion.parse(self.precision_format, self.span("precision_format"))


@dataclass(frozen=True)
class SequenceBlock:
    """Some sequences of a node's values, with what the placeholders say about each."""

    samples: np.ndarray
    """`[samples, elements]`; for categories, `[samples]` of indices."""
    lengths: np.ndarray
    minibatches: np.ndarray
    places: np.ndarray
    """Each sequence's place in its minibatch."""
    keys: np.ndarray | None

    def blocks(self) -> Iterator[SequenceBlock]:
        """Split into runs of whole sequences with about `BLOCK_VALUES` values each."""
        starts = offsets_of(self.lengths)
        for first, end in runs(self.lengths, max(1, BLOCK_VALUES // sample_width(self.samples))):
            yield SequenceBlock(
                self.samples[starts[first] : starts[end]],
                self.lengths[first:end],
                self.minibatches[first:end],
                self.places[first:end],
                None if self.keys is None else self.keys[first:end],
            )


class Formatter:
    """Makes the text for one node."""

    def __init__(self, node: Node, format: FormatOptions, labels: list[str]) -> None:
        self._node = node
        self._format = format
        self._conversion = format.conversion()
        self._labels = labels
        shows_shape = "%x" in format.sequence_prologue + format.sample_separator
        if (format.type != "real" or not format.transpose or shows_shape) and has_varying_shape(node):
            message = f"the shape of '{node.name}' follows each minibatch's longest sequence"
            raise BrainpyError(message, format.span("type"), 'write it with type = "real", transpose = true and no %x')
        if format.type == "category":
            self._categories = self._category_texts()
        if format.type == "sparse" or not format.transpose:
            self._indices = [self._index_texts(size) for size in node.dims]

    def text(self, sequences: SequenceBlock) -> memoryview:
        format = self._format
        between_elements = self._filled(format.element_separator, sequences)
        between_samples = self._filled(format.sample_separator, sequences, per_sequence=True)
        if format.type == "sparse":
            separator = self._filled(format.sample_separator, sequences) if format.transpose else between_elements
            body = self._non_zeros(sequences, separator)
        elif format.transpose:
            body = texts.join(self._sample_lines(sequences, between_elements), sequences.lengths, between_samples)
        else:
            body = self._element_lines(sequences, between_elements, between_samples)
        separator = self._filled(format.sequence_separator, sequences)
        whole = texts.concatenate(
            texts.only_where(separator, sequences.places > 0) if format.sequence_separator else "",
            self._filled(format.sequence_prologue, sequences, per_sequence=True),
            body,
            self._filled(format.sequence_epilogue, sequences),
        )
        return bytes_of(whole)

    def _values(self, values: np.ndarray) -> Texts:
        if self._format.type == "category":
            return texts.pick(self._categories, values)
        return self._conversion.reals(values)

    def _sample_lines(self, sequences: SequenceBlock, separator: Part) -> Texts:
        samples = sequences.samples
        counts = np.full(len(samples), sample_width(samples))
        if not isinstance(separator, str):
            separator = texts.pick(separator, positions(sequences.lengths)[0])
        return texts.join(self._values(samples.ravel()), counts, separator)

    def _element_lines(self, sequences: SequenceBlock, between_steps: Part, between_lines: Part) -> Texts:
        lengths, width = sequences.lengths, sample_width(sequences.samples)
        sequence_of_line, element_of_line = np.divmod(np.arange(len(lengths) * width), width)
        counts = lengths[sequence_of_line]
        line, step = positions(counts)
        sample = offsets_of(lengths)[sequence_of_line[line]] + step
        values = self._values(sequences.samples.ravel()[sample * width + element_of_line[line]])
        lines = texts.join(values, counts, texts.pick(between_steps, sequence_of_line))
        if len(self._node.dims) > 1 and self._format.type == "real":
            lines = texts.concatenate("[", self._coordinates(element_of_line), "]\t", lines)
        return texts.join(lines, np.full(len(lengths), width), between_lines)

    def _non_zeros(self, sequences: SequenceBlock, separator: Part) -> Texts:
        lengths = sequences.lengths
        sample, element = np.nonzero(sequences.samples)
        sequence = positions(lengths)[0][sample]
        if self._format.transpose:
            order = np.lexsort((sample, element, sequence))
            sample, element = sample[order], element[order]
        values = sequences.samples[sample, element]
        steps = texts.concatenate(";", texts.whole_numbers(sample - offsets_of(lengths)[sequence]))
        entries = texts.concatenate(
            texts.only_where(self._values(values), values != 1),
            "[",
            self._coordinates(element),
            texts.only_where(steps, lengths[sequence] > 1),
            "]",
        )
        return texts.join(entries, np.bincount(sequence, minlength=len(lengths)), separator)

    def _coordinates(self, elements: np.ndarray) -> Part:
        parts: list[Part] = []
        for indices in self._indices:
            elements, index = np.divmod(elements, len(indices))
            parts += [",", texts.pick(indices, index)]
        return texts.concatenate(*parts[1:])

    def _index_texts(self, size: int) -> Texts:
        if self._format.type == "sparse" and len(self._labels) == size:
            return texts.table(f"{index}={label}" for index, label in enumerate(self._labels))
        return texts.whole_numbers(np.arange(size))

    def _category_texts(self) -> Texts:
        node, labels = self._node, self._labels
        count = sample_size(node)
        if count == 1:
            message = f"'{node.name}' has a single element, so its category is always the first"
            raise BrainpyError(message, self._format.span("type"), 'use type = "real"')
        if labels and len(labels) in (count, *node.dims[:1]):
            return self._conversion.labels(labels[index % len(labels)] for index in range(count))
        if self._format.label_mapping_file:
            log.warn(
                f"labelMappingFile has {len(labels)} labels but '{node.name}' is {show_shape(node.dims)}, "
                "so indices are written",
                self._format.span("label_mapping_file"),
            )
        return self._conversion.indices(count)

    def _filled(self, template: str, sequences: SequenceBlock, per_sequence: bool = False) -> Part:
        """Fill in the template for each sequence. Only some templates take `%x`, `%d` and `%k`."""

        def filled(piece: str) -> Part:
            match piece:
                case "%s":
                    return self._node.name
                case "%n":
                    return texts.whole_numbers(sequences.minibatches)
                case "%x" if per_sequence:
                    dims = "".join(f"{size} " for size in self._node.dims)
                    return texts.concatenate(dims, texts.whole_numbers(sequences.lengths))
                case "%d" if per_sequence:
                    return texts.whole_numbers(sequences.places)
                case "%k" if per_sequence and sequences.keys is not None:
                    keys = sequences.keys
                    return texts.table(keys) if keys.dtype == object else texts.whole_numbers(keys)
            return _ESCAPES.get(piece, piece)

        return texts.concatenate(*map(filled, _SPECIAL.split(template)))


def sample_size(node: Node) -> int:
    """Count the elements of a written sample. Without a dynamic axis, the samples are the value's matrix columns."""
    return node.size if node.axis else math.prod(node.dims[:1])


def sample_width(samples: np.ndarray) -> int:
    return math.prod(samples.shape[1:])
