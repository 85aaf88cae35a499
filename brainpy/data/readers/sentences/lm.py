"""`LMSequenceReader`: a sentence a line, in which each word is labelled with the next."""

import zlib
from array import array
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np

from brainpy import log
from brainpy.config import Block, Options, option, options
from brainpy.data.batching import FetchPlan, Segment, TruncatedSequences, plan_groups
from brainpy.data.minibatch import BpttSegments, Minibatch
from brainpy.data.packing import EpochRequest, OneSequenceEach, ReaderParts, ReaderRequest
from brainpy.data.ragged import Samples, SparseRows, Stream, chunk_numbers
from brainpy.data.readers.sentences.blocks import SentenceBlocks, SentencePacking, WordNumbers
from brainpy.data.readers.sentences.classes import WordClasses
from brainpy.data.readers.text_file import TextFile, words_of
from brainpy.data.source import MAX_DIM, ClassCounts, DataSource, SequenceIndex, StreamSpec
from brainpy.data.vocabulary import Vocabulary
from brainpy.errors import BrainpyError
from brainpy.files import note_input

MIN_WORDS = 3
"""A shorter line is at most the two marks of an empty sentence."""


@options("LMSequenceReader")
class LmOptions(Options):
    file: Path = option(help="The text: a sentence a line, with its marks such as `</s>` written out.")
    wordclass: Path | None = option(None, help="The words and their classes, as `writeWordAndClass` writes them.")
    unk: str = option("<unk>", help="The entry that stands for unknown words.")
    slots: int = option(
        1,
        key="nbruttsineachrecurrentiter",
        minimum=0,
        help="How many sentences of one length are cut every `minibatchSize` steps; 0 is as many whole ones as fit.",
    )
    cache_block_size: int = option(
        50000, minimum=1, help="Sentences are shuffled and grouped in blocks of these words."
    )


@options("LMSequenceReader features")
class LmFeatureOptions(Options):
    mode: Literal["class", "softmax", "nce"] = option(
        "class", help="A label is the word with its class and that class's range, its number, or it and noise words."
    )
    noise_number: int = option(0, key="noise_number", minimum=0, maximum=MAX_DIM // 4, help="nce: the noise words.")


@options("LMSequenceReader labels")
class LmLabelOptions(Options):
    label_type: Literal["category", "nextWord", "none"] = option(
        "category", help="In the second block, `nextWord` numbers labels as the first does, and `none` gives none."
    )
    label_dim: int = option(0, minimum=0, maximum=MAX_DIM, help="The number of words; by default that of the list.")
    label_mapping_file: Path | None = option(None, help="The words, one a line. If it is absent, `wordclass` has them.")
    begin_sequence: str = option("", help="No mark is added to a line, so this changes nothing.")
    end_sequence: str = option("", help="A label that is this but for its letter case becomes it.")


def lm_reader(block: Block, request: ReaderRequest) -> ReaderParts:
    source = LmSource(block, request.dtype, request.seed)
    seed = request.shuffling.seed if request.shuffling else None
    packing = OneSequenceEach() if request.writing else EqualSentences(source=source, seed=seed)
    return ReaderParts(source, None, packing)


class LmSource(DataSource):
    """It holds the text as word numbers, in eight bytes a word."""

    def __init__(self, block: Block, dtype: np.dtype, seed: int) -> None:
        self.given, self._blocks = block.read(LmOptions), SentenceBlocks.of(block)
        self._form = self._blocks.features.read(LmFeatureOptions)
        self._input, self._output = (each.read(LmLabelOptions) for each in (self._blocks.words, self._blocks.labels))
        if self._input.label_type != "category":
            hint = "of the two blocks with a labelType, the alphabetically first is the input"
            raise self._input.origins["label_type"].mistake("category", hint)
        self.labelled = self._output.label_type != "none"
        if self.labelled and self._form.mode != "softmax" and not self.given.wordclass:
            raise block.missing("wordclass", f'mode = "{self._form.mode}" needs the file that writeWordAndClass makes')
        self.files = tuple(filter(None, (self.given.file, self.given.wordclass)))
        self._dtype, self._seed = dtype, seed
        self._names: Collection[str] = ()
        self._classes: WordClasses | None = None
        self.lengths = self.blocks = np.zeros(0, np.int64)
        """`[sentences]`: the samples of each, and its block of `cacheBlockSize` words. Set by `scan`."""

    def streams(self) -> dict[str, StreamSpec]:
        path, features, labels = self.given.wordclass, self._blocks.features, self._blocks.labels
        self._classes = WordClasses.read(TextFile(path, self.given.span("wordclass"))) if path else None
        self._words = self._word_list(self._input)
        self._labels = self._word_list(self._output) if self._output.label_type == "category" else self._words
        self._dim = max(self._input.label_dim, len(self._words[0]))
        streams = {features.name: StreamSpec(self._dim, True, "words", features.span)}
        if self.labelled:
            dim = {"class": 4, "softmax": 1, "nce": 2 * (self._form.noise_number + 1)}[self._form.mode]
            origin, counts = f"next words, {self._form.mode}", None
            if self._classes and self._form.mode == "class":
                classes = self._classes.classes
                counts = ClassCounts(len(classes), int(classes[-1]) + 1, self.given.span("wordclass"))
            streams[labels.name] = StreamSpec(dim, False, origin, labels.span, class_counts=counts)
        return streams

    def scan(self, names: Collection[str], only_these: bool) -> Iterator[SequenceIndex]:
        (words, words_file), (labels, labels_file), end = self._words, self._labels, self._input.end_sequence
        if self._classes and self.labelled and self._form.mode != "softmax":
            if labels.words != self._classes.vocabulary.words:
                message = f"'{labels_file}' does not list the words of '{self.given.wordclass}' in the same order"
                raise BrainpyError(
                    message, self.given.span("wordclass"), "remove it, so that the classes' file is used"
                )
            self._class_labels = self._classes.labels().astype(self._dtype)
        number = WordNumbers(words.index, self.given.unk, words_file).__getitem__
        label = WordNumbers(
            lambda word: labels.index(end if word.lower() == end.lower() else word), self.given.unk, labels_file
        ).__getitem__
        file, inputs, outputs = TextFile(self.given.file, self.given.span("file")), array("i"), array("i")
        lines, lengths, short = array("q"), array("q"), []
        for line, text in file.lines():
            if len(sentence := words_of(text)) < MIN_WORDS:
                short += [line] if sentence else []
                continue
            try:
                inputs.extend(map(number, sentence[:-1] if self.labelled else sentence))
                outputs.extend(map(label, sentence[1:] if self.labelled else ()))
            except BrainpyError as error:
                raise error.at(file.span(line)) from None
            lines.append(line)
            lengths.append(len(sentence) - self.labelled)
        if not lines:
            raise BrainpyError(f"'{file.path}' has no line of {MIN_WORDS} words or more", file.named_at)
        if short:
            log.warn(f"lines of under {MIN_WORDS} words are left out: {len(short)} in all", file.span(short[0]))
        self._names, self.lengths = names, np.array(lengths)
        self.blocks = chunk_numbers(self.lengths + self.labelled, self.given.cache_block_size)
        self._inputs, self._outputs = (Stream(self.lengths, np.frombuffer(each, np.intc)) for each in (inputs, outputs))
        counts, keys = dict.fromkeys(names, self.lengths), np.arange(len(lines))
        yield SequenceIndex(keys, self.lengths, counts, locate=lambda at: file.span(lines[at]))

    def take(self, sequences: np.ndarray, sweep: int) -> Minibatch:
        streams = {}
        for name in self._names:
            are_words = name == self._blocks.features.name
            numbers = (self._inputs if are_words else self._outputs).select(sequences).samples
            assert isinstance(numbers, np.ndarray)
            samples: Samples = (
                SparseRows.one_hot(numbers, self._dim, self._dtype)
                if are_words
                else self._label_rows(numbers, (self._seed, sweep, int(sequences[0])))
            )
            streams[name] = Stream(self.lengths[sequences], samples)
        return Minibatch(streams, sequences)

    def fingerprint(self) -> dict[str, str]:
        return {"word list": f"CRC {zlib.crc32((self._words[0].text() + self._labels[0].text()).encode()):08x}"}

    def _word_list(self, given: LmLabelOptions) -> tuple[Vocabulary, Path]:
        """Return a block's words, and the file that lists them."""
        if path := given.label_mapping_file:
            note_input(path, span := given.span("label_mapping_file"))
            if path.exists() or not self._classes:
                return Vocabulary.read(path, span), path
        if not (self._classes and self.given.wordclass):
            raise BrainpyError("the reader needs a wordclass or a labelMappingFile", given.block_span)
        if given.label_dim not in (0, count := len(self._classes.vocabulary)):
            message = f"labelDim is {given.label_dim}, but '{self.given.wordclass}' lists {count} words"
            raise BrainpyError(message, given.span("label_dim"))
        return self._classes.vocabulary, self.given.wordclass

    def _label_rows(self, words: np.ndarray, seed: tuple[int, ...]) -> np.ndarray:
        """Return `[words, dim]` of labels."""
        if self._form.mode == "class":
            return self._class_labels[words]
        if self._form.mode == "softmax":
            return words[:, None].astype(self._dtype)
        assert self._classes is not None
        # A word that was never seen counts as half a word, so that its logarithm is finite.
        chances = (counts := np.maximum(self._classes.counts, 0.5)) / counts.sum()
        noise = np.random.default_rng(seed).choice(len(chances), (len(words), self._form.noise_number), p=chances)
        drawn = np.column_stack([words, noise])
        signs = np.where(np.arange(drawn.shape[1]), -1, 1)
        return np.stack([drawn, signs * np.log(chances[drawn])], axis=2).reshape(len(words), -1).astype(self._dtype)


@dataclass(frozen=True, kw_only=True)
class EqualSentences(SentencePacking):
    """Groups of equally long sentences from one block of the file."""

    source: LmSource

    @property
    def truncated(self) -> bool:
        return self.source.given.slots > 0

    @property
    def needs_truncated_sgd(self) -> bool:
        return False

    def padded_size(self, lengths: np.ndarray, segments: BpttSegments | None, epoch: int, size: int) -> int:
        return int(lengths.sum())

    def plan(self, epoch: EpochRequest) -> Iterator[FetchPlan]:
        groups, left = self._groups(epoch), epoch.size or epoch.timeline.sweep_samples
        if self.truncated:
            return self._cut(groups, epoch, left)

        def whole(left: int) -> Iterator[list[tuple[int, int]]]:
            for sentences, length in groups:
                yield [(sentence, length) for sentence in sentences]
                if (left := left - len(sentences) * length) < 0:
                    return

        return plan_groups(whole(left), epoch.at_once, epoch.number)

    def _groups(self, epoch: EpochRequest) -> Iterator[tuple[list[int], int]]:
        """Yield each group's sentences and their length: the first that is unread, and the next ones like it."""
        source, (sentences, lengths) = self.source, self.sentences(epoch)
        count, blocks = len(sentences), source.blocks[sentences]
        order = np.argsort(blocks, kind="stable")
        places = np.lexsort((lengths[order], blocks[order]))
        sentences, lengths, blocks = (each[order[places]] for each in (sentences, lengths, blocks))
        differs = (np.diff(lengths, prepend=0) != 0) | (np.diff(blocks, prepend=0) != 0)
        ranks = np.arange(count) - np.maximum.accumulate(np.where(differs, np.arange(count), 0))
        most = source.given.slots or np.maximum(1, (epoch.minibatch_size - 1) // (lengths + source.labelled))
        starts = np.flatnonzero(ranks % most == 0)
        bounds = list(pairwise([*starts.tolist(), count]))
        for group in np.argsort(places[starts]).tolist():
            start, end = bounds[group]
            yield sentences[start:end].tolist(), int(lengths[start])

    def _cut(self, groups: Iterator[tuple[list[int], int]], epoch: EpochRequest, left: int) -> Iterator[FetchPlan]:
        segments: list[Segment] = []
        cuts, planned, width, slots = [0], 0, epoch.minibatch_size, self.source.given.slots
        pieces = ((group, at, min(width, length - at)) for group, length in groups for at in range(0, length, width))
        for sentences, start, steps in pieces:
            segments += [(sentence, start, steps, slot) for slot, sentence in enumerate(sentences)]
            cuts.append(len(segments))
            if (planned := planned + steps * len(sentences)) > left:
                break
            if planned >= epoch.at_once:
                yield TruncatedSequences(segments, cuts, slots, epoch.number)
                segments, cuts, planned, left = [], [0], 0, left - planned
        if segments:
            yield TruncatedSequences(segments, cuts, slots, epoch.number)
