"""`LUSequenceReader`: a line for each step of a sentence, with some words and then their tag."""

from array import array
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from brainpy import log
from brainpy.config import Block, Options, option, options
from brainpy.data.batching import FetchPlan, plan_groups
from brainpy.data.minibatch import BpttSegments, Minibatch
from brainpy.data.packing import EpochRequest, OneSequenceEach, ReaderParts, ReaderRequest
from brainpy.data.ragged import SparseRows, Stream, context_rows, offsets_of, pointers_of, positions
from brainpy.data.readers.join import JoinedSource
from brainpy.data.readers.sentences.blocks import SentenceBlocks, SentencePacking, WordNumbers
from brainpy.data.readers.text_file import TextFile, words_of
from brainpy.data.source import MAX_DIM, DataSource, SequenceIndex, StreamSpec, check_dim
from brainpy.data.vocabulary import UNKNOWN, Vocabulary
from brainpy.errors import BrainpyError


@options("LUSequenceReader")
class LuOptions(Options):
    file: Path = option(help="The text: on each line some words and then a tag, and a blank line after a sentence.")
    word_context: tuple[int, ...] = option(
        (0,), minimum=-MAX_DIM, maximum=MAX_DIM, help="The offsets of the lines whose vectors are stacked."
    )
    wordmap: Path | None = option(None, help="Lines of a word and the word that it becomes, for `useWordMap`.")
    unk: str = option("<unk>", help="The entry that stands for unknown words and tags.")
    slots: int = option(1, key="nbruttsineachrecurrentiter", minimum=1, help="The sentences in a minibatch, at most.")
    equal_length: bool = option(True, help="Of those sentences, take only the ones that are as long as the first.")
    input_label: str = option("", help="The block that lists the words; by default the alphabetically first.")
    data_multi_pass: bool = option(False, help="Refused if true; raise `maxEpochs`.")
    ignore_sentence_begin_tag: bool = option(False, help="Refused if true, as by CNTK.")


@options("LUSequenceReader labels")
class LuLabelOptions(Options):
    token: Path = option(help="The words or tags, one a line.")
    use_word_map: bool = option(False, help="Rename words by the reader's `wordmap`; those that it lacks are unknown.")
    end_sequence: str = option("", help="A line with this as its first word, or as its tag, ends a sentence.")
    label_type: Literal["category"] = option("category", help="The only kind.")
    mode: Literal["plain"] = option("plain", inherit=False, help="For classes of words, use `LMSequenceReader`.")
    is_proposal: bool = option(False, help="Refused if true; it was for a decoder that CNTK had removed.")


def lu_reader(block: Block, request: ReaderRequest) -> ReaderParts:
    parts = [block.block(name.text) for name in names.elements()] if (names := block.get("ioNodeNames")) else []
    first, *others = (LuSource(each, request.dtype) for each in parts or [block])
    # This reader alone keeps the order of its file unless it is asked not to.
    seed = request.shuffling.seed if request.shuffling and block.get("randomize") else None
    packing = (
        OneSequenceEach(counts_sequences=True) if request.writing else ParallelSentences(given=first.given, seed=seed)
    )
    return ReaderParts(JoinedSource([first, *others], block) if others else first, None, packing)


class LuSource(DataSource):
    def __init__(self, block: Block, dtype: np.dtype) -> None:
        self.given = given = block.read(LuOptions)
        self._features, words, self._tags = SentenceBlocks.of(block)
        output_label = block.get("outputLabel")
        if given.input_label == self._tags.name or (output_label and output_label.text == words.name):
            words, self._tags = self._tags, words
        for named, found in ((given.origins.get("input_label"), words), (output_label, self._tags)):
            if named and named.text != found.name:
                raise named.mistake(f"the name of a block, such as {found.name}")
        self._input, self._output = (each.read(LuLabelOptions) for each in (words, self._tags))
        for each in (words, self._tags):
            for key in ("labelDim", "labelMappingFile", "beginSequence"):  # CNTK takes no notice of these either.
                each.get(key)
        refused = [(given, "data_multi_pass"), (given, "ignore_sentence_begin_tag")]
        for record, name in (*refused, (self._input, "is_proposal"), (self._output, "is_proposal")):
            if getattr(record, name):
                raise BrainpyError(f"{record.origins[name].key} is not supported", record.span(name))
        mapped = self._input.use_word_map or self._output.use_word_map
        if mapped and not given.wordmap:
            raise block.missing("wordmap", "useWordMap needs it")
        if not given.word_context:
            raise given.origins["word_context"].mistake("at least one offset")
        self.files = (given.file, self._input.token, self._output.token)
        self.files += (given.wordmap,) if mapped and given.wordmap else ()
        self._dtype = dtype
        self._names: Collection[str] = ()
        self.lengths = np.zeros(0, np.int64)
        """`[sentences]`. Set by `scan`."""

    def streams(self) -> dict[str, StreamSpec]:
        self._lists = [Vocabulary.read(each.token, each.span("token")) for each in (self._input, self._output)]
        dim = len(self._lists[0]) * len(self.given.word_context)
        check_dim(dim, self.given.span("word_context"))
        return {
            self._features.name: StreamSpec(dim, True, "words", self._features.span),
            self._tags.name: StreamSpec(len(self._lists[1]), True, "tags", self._tags.span),
        }

    def scan(self, names: Collection[str], only_these: bool) -> Iterator[SequenceIndex]:
        word, tag = (self._numbers(*pair).__getitem__ for pair in zip((self._input, self._output), self._lists))
        file, needs_tags = TextFile(self.given.file, self.given.span("file")), self._tags.name in names
        words, counts, tags, first_lines, ends, short = array("i"), array("i"), array("i"), [], [0], []
        ended_by_tag, cut, has_blank_lines = 0, [], False
        for line, text in file.lines():
            fields = words_of(text)
            if len(fields) == 1:
                short.append(line)
                continue
            if fields:
                if len(counts) == ends[-1]:
                    first_lines.append(line)
                try:
                    words.extend(distinct := sorted(set(map(word, fields[:-1]))))
                    tags.append(tag(fields[-1]) if needs_tags else 0)
                except BrainpyError as error:
                    raise error.at(file.span(line)) from None
                counts.append(len(distinct))
                if ended_by_tag:
                    cut.append(ended_by_tag)
            has_blank_lines |= not fields and bool(counts)
            closes = not fields or fields[0] == self._input.end_sequence
            ended_by_tag = line if not closes and fields[-1] == self._output.end_sequence else 0
            if (closes or ended_by_tag) and len(counts) > ends[-1]:
                ends.append(len(counts))
        if not counts:
            raise BrainpyError(f"'{file.path}' has no line with a word and a tag", file.named_at)
        if short:
            log.warn(f"lines without both a word and a tag are left out: {len(short)} in all", file.span(short[0]))
        if cut and has_blank_lines:
            message = f"the tag '{self._output.end_sequence}' cuts sentences before their blank line: {len(cut)} times"
            log.warn(message, file.span(cut[0]), f"if it is an ordinary tag, remove endSequence from {self._tags.name}")
        self._starts = np.unique([*ends, len(counts)])
        self._names, self.lengths, self._tag_numbers = names, np.diff(self._starts), np.array(tags)
        ones = np.ones(len(words), self._dtype)
        self._words = SparseRows(pointers_of(np.array(counts)), np.array(words), ones, len(self._lists[0]))
        lengths, keys = dict.fromkeys(names, self.lengths), np.arange(len(self.lengths))
        yield SequenceIndex(keys, self.lengths, lengths, locate=lambda at: file.span(first_lines[at]))

    def take(self, sequences: np.ndarray, sweep: int) -> Minibatch:
        lengths, context = self.lengths[sequences], np.array(self.given.word_context)
        which, steps = positions(lengths)
        sentences = sequences[which]
        lines = self._words.take(context_rows(self._starts, sentences, steps, context))
        tags = self._tag_numbers[self._starts[sentences] + steps]
        shifts = np.tile(lines.dim * np.arange(len(context), dtype=np.int32), len(steps)).repeat(lines.counts())
        pointers = None if lines.size == len(steps) else offsets_of(lines.counts())[:: len(context)]
        samples = {
            self._features.name: SparseRows(pointers, lines.indices + shifts, lines.values, lines.dim * len(context)),
            self._tags.name: SparseRows.one_hot(tags, len(self._lists[1]), self._dtype),
        }
        return Minibatch({name: Stream(lengths, samples[name]) for name in self._names}, sequences)

    def _numbers(self, given: LuLabelOptions, listed: Vocabulary) -> WordNumbers:
        if not (given.use_word_map and self.given.wordmap):
            return WordNumbers(listed.index, self.given.unk, given.token)
        file, renamed = TextFile(self.given.wordmap, self.given.span("wordmap")), {}
        for line, text in file.entries():
            if len(pair := words_of(text)) != 2:
                raise file.error(line, "expected a word and the word that it becomes")
            if pair[0] in listed:
                if pair[1] not in listed:
                    raise file.error(line, f"'{pair[1]}' is not in '{given.token}'", word=pair[1])
                renamed[listed.index(pair[0])] = listed.index(pair[1])
        if (unknown := listed.index(self.given.unk)) != UNKNOWN:
            renamed.setdefault(unknown, unknown)
        return WordNumbers(lambda word: renamed.get(listed.index(word), UNKNOWN), self.given.unk, file.path)


@dataclass(frozen=True, kw_only=True)
class ParallelSentences(SentencePacking):
    """Whole sentences, one in each slot. `epochSize` counts sentences."""

    given: LuOptions

    def padded_size(self, lengths: np.ndarray, segments: BpttSegments | None, epoch: int, size: int) -> int:
        return len(lengths) * int(lengths.max(initial=0))

    def plan(self, epoch: EpochRequest) -> Iterator[FetchPlan]:
        return plan_groups(self._groups(epoch), epoch.at_once)

    def _groups(self, epoch: EpochRequest) -> Iterator[list[tuple[int, int]]]:
        given, (sentences, lengths) = self.given, self.sentences(epoch)
        unread, left = deque(zip(sentences.tolist(), lengths.tolist())), epoch.size or len(sentences)
        while unread and left >= 0:
            group = [unread.popleft() for _ in range(min(given.slots, len(unread)))]
            if given.equal_length:
                length = group[0][1]
                unread.extendleft(each for each in reversed(group) if each[1] != length)
                group = [each for each in group if each[1] == length]
            left -= len(group)
            yield group
