"""Text for `predict`: as in training but perhaps without labels, or raw sentences."""

import io
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import batched, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from brainpy import log
from brainpy.data.minibatch import Minibatch
from brainpy.data.preprocessing import PROBABILITY_DIGITS, Answers, Predictor, Preprocessing, Records
from brainpy.data.ragged import Stream, bytes_of, offsets_of
from brainpy.data.readers.text.encoding import UNKNOWN_WORD, Columns, TextEncoding, listed
from brainpy.data.readers.text.lines import DOCUMENT_START, ParsedBlock
from brainpy.data.text_blocks import BLOCK_BYTES, TextBlock, read_blocks
from brainpy.errors import BrainpyError, Span

SAMPLED_LINES = 100
"""How many lines tell raw sentences from CoNLL columns."""
PLACEHOLDERS = ("_", "?", "-")
"""What people put in a column whose values they do not know."""
SENTENCES_AT_ONCE = 8192
"""Of those given in Python: about a block's worth."""

_LINE_OF_TEXT = re.compile(rb"\S[^\r\n]*[\r\n]")


class TextPredictor(Predictor):
    prints_probabilities = False

    def __init__(self, preprocessing: Preprocessing, inputs: Collection[str], dtype: np.dtype) -> None:
        super().__init__(preprocessing, inputs, dtype)
        self.encoding = encoding = TextEncoding(preprocessing)
        self._places = sorted({encoding.place(name) for name in inputs})
        self.continues = encoding.leader(encoding.target) in inputs
        """Whether the model tells the next token after each of its input's."""

    @staticmethod
    def is_multilabel(preprocessing: Preprocessing) -> bool:
        return TextEncoding(preprocessing).kind(preprocessing.target) == "set"

    @staticmethod
    def history(preprocessing: Preprocessing) -> str | None:
        return TextEncoding(preprocessing).streams[preprocessing.target].next or None

    def read(self, file: io.BufferedIOBase, name: str) -> Iterator[Records]:
        encoding, head = self.encoding, bytearray()
        while len(head) < BLOCK_BYTES and not _LINE_OF_TEXT.search(head) and (fresh := file.read1(BLOCK_BYTES)):
            head += fresh
        raw = encoding.layout == "lines" or self.raw
        if raw is None and encoding.layout == "conll":
            raw = self._are_sentences(bytes(head), name)
        elif self.raw and len(self._places) > 1:
            log.info(f"The columns other than {self._places[0] + 1} are read as unknown.")
        waiting = io.BytesIO(head)

        def read(size: int) -> bytes:
            return waiting.read(size) or (file.read1(size) if head else b"")

        widths = None
        for block in read_blocks(read, name, at_blank_lines=encoding.layout == "conll" and not raw):
            parsed = ParsedBlock.parse(block, "lines") if raw else encoding.parse(block)
            if not raw and not widths and len(parsed.rows):
                widths = encoding.unlabelled_widths(self.inputs, parsed)
            yield self._of_sentences(parsed) if raw else self._of_rows(parsed, widths)

    def convert(self, data: Any) -> Iterator[Records]:
        """Take sentences. Each is a string; for a tagger also a list of tokens, and with more columns, of tuples."""
        if isinstance(data, bytes | dict) or not isinstance(data, Iterable):
            raise BrainpyError(f"data must be a sentence, a list of sentences or a Path, not {type(data).__name__}")
        done = 0
        for group in batched([data] if isinstance(data, str) else data, SENTENCES_AT_ONCE, strict=False):
            raw = all(isinstance(item, str) for item in group)
            if raw and len(self._places) > 1:
                raise self._needs_columns("give each token or example as a tuple of its columns")
            text = "".join(self._text(item, done + number, raw) for number, item in enumerate(group))
            block = TextBlock(text.encode(errors="surrogatepass"), "<data>", 0, done + 1)
            parsed = ParsedBlock.parse(block, "lines" if raw else self.encoding.layout)
            widths = None if raw else self.encoding.unlabelled_widths(self.inputs, parsed)
            yield self._of_sentences(parsed) if raw else self._of_rows(parsed, widths)
            done += len(group)

    def _text(self, item: Any, number: int, raw: bool) -> str:
        """Write a sentence from Python as a file would have it."""

        def line(fields: Any) -> str:
            fields = [fields] if isinstance(fields, str) or not isinstance(fields, Iterable) else list(fields)
            if not (fields and all(isinstance(field, str) and field.strip() for field in fields)):
                raise BrainpyError(f"sentence {number} is empty, or holds something that is no text: {fields!r:.80}")
            return "\t".join(re.sub("[\t\r\n]", " ", field) for field in fields) + "\n"

        if raw or self.encoding.layout == "tsv":
            return line(item)
        if self.encoding.layout == "lines":
            return line(item).replace("\t", " ")
        tokens = item.split() if isinstance(item, str) else list(item) if isinstance(item, Iterable) else [item]
        return "".join(map(line, tokens or [""])) + "\n"

    def _are_sentences(self, head: bytes, name: str) -> bool:
        """Tell raw sentences from CoNLL rows, which have one field, or else known values in their other columns."""
        encoding = self.encoding
        lines = (line.split() for line in re.split("[\r\n]", head.decode("utf-8-sig", "replace")))
        rows = list(islice((row for row in lines if row and row[0] != DOCUMENT_START), SAMPLED_LINES))
        others = [each for each in encoding.streams if encoding.place(each) != self._places[0]]
        known = {word for each in others for word in encoding.vocabularies[each].words}

        def is_row(row: list[str]) -> bool:
            tags = [
                field for field in row[1:] if field in PLACEHOLDERS or (field in known and any(map(str.isalnum, field)))
            ]
            return len(row) == 1 or (bool(tags) and len(row) <= encoding.width + len(tags))

        if 2 * sum(map(is_row, rows)) >= len(rows):
            return False
        if len(self._places) > 1:
            raise self._needs_columns("give a token a line with its columns; --input sentences reads them as unknown")
        log.info(f"Reading '{name}' as raw sentences; --input columns would take each line for a token.")
        return True

    def _needs_columns(self, hint: str) -> BrainpyError:
        name = next(name for name in self.inputs if self.encoding.place(name) == self._places[1])
        message = f"raw sentences are not enough: the model also reads column {self._places[1] + 1}, '{name}'"
        return BrainpyError(message, hint=hint)

    def _of_sentences(self, parsed: ParsedBlock) -> TextRecords:
        text, lengths = parsed.column(0), None
        if self.encoding.layout == "conll":
            words = pc.utf8_split_whitespace(text)
            text, lengths = words.values, np.diff(words.offsets.to_numpy())
        columns = {place: pa.repeat(UNKNOWN_WORD, len(text)) for place in self._places[1:]}
        return self._records(parsed, columns | {self._places[0]: text}, lengths)

    def _of_rows(self, parsed: ParsedBlock, widths: list[int] | None) -> TextRecords:
        return self._records(parsed, self.encoding.columns(parsed, self.inputs, widths), parsed.lengths)

    def _records(self, parsed: ParsedBlock, columns: Columns, lengths: np.ndarray | None) -> TextRecords:
        encoding = self.encoding
        streams = encoding.encode(columns, lengths, self.inputs)
        if self.continues and encoding.max_length:
            streams = {name: _tail(stream, encoding.max_length) for name, stream in streams.items()}
        sentences, streams = encoding.cut(streams, parsed)
        minibatch = Minibatch({name: encoding.samples(name, stream, self.dtype) for name, stream in streams.items()})
        return TextRecords(self, parsed, columns[self._places[0]], lengths, minibatch, sentences)


@dataclass
class TextRecords(Records):
    predictor: TextPredictor
    parsed: ParsedBlock
    fields: pa.StringArray
    """The first column that the model reads."""
    lengths: np.ndarray | None
    """`[sentences]`: how many of the fields each has, for a tagger."""
    minibatch: Minibatch
    sentences: np.ndarray
    """`[sequences]`: the sentence that each is, or is a piece of."""

    def locate(self, sequence: int) -> Span:
        return self.parsed.sentence_span(int(self.sentences[sequence]))

    def annotated(self, answers: Answers) -> memoryview:
        parsed, (predictions, _) = self.parsed, self._predictions(answers)
        if pa.types.is_list(predictions.type):
            in_rows = parsed.lengths is not None
            predictions = predictions.values if in_rows else pc.binary_join(predictions, " ")
        lines = self._appended(parsed.lines, parsed.rows, predictions)
        if parsed.titles:
            first = int(np.flatnonzero(pc.match_substring_regex(parsed.lines, r"\S").to_numpy(False))[0])
            lines = self._appended(lines, np.array([first]), "prediction")
        encoding = self.predictor.encoding
        if parsed.lengths is not None and DOCUMENT_START.encode() in parsed.block.text:
            starts = np.flatnonzero(pc.starts_with(pc.ascii_ltrim_whitespace(lines), DOCUMENT_START).to_numpy(False))
            lines = self._appended(lines, starts, "O" if "O" in encoding.vocabularies[encoding.target] else "_")
        return bytes_of(lines)

    def objects(self, answers: Answers) -> list[dict[str, Any]]:
        parsed, (predictions, probabilities) = self.parsed, self._predictions(answers)
        lines = pc.utf8_rtrim(parsed.lines.take(parsed.rows), "\n")
        members = {"input": lines if parsed.lengths is None else listed(parsed.lengths, lines)}
        if self.lengths is not None:
            members["tokens"] = listed(self.lengths, self.fields)
        members["prediction"] = predictions
        if probabilities is not None:
            members["probability"] = probabilities
        objects = [dict(zip(members, values)) for values in zip(*(each.to_pylist() for each in members.values()))]
        return list(map(dict.__or__, objects, answers.details)) if answers.details else objects

    def _predictions(self, answers: Answers) -> tuple[pa.Array, pa.Array | None]:
        """Return each sentence's answer, which is a text or a list of classes, and the probabilities of its parts."""
        encoding, (lengths, values, probabilities, _) = self.predictor.encoding, answers
        target, kind = encoding.target, encoding.kind(encoding.target)
        grouped = kind == "set" or self.lengths is not None
        if not len(self.parsed.rows):
            return pa.array([], pa.string()), None
        if kind == "set":
            present = values > 0.5
            lengths, probabilities, values = present.sum(axis=1), values[present], present.nonzero()[1]
        elif self.predictor.continues:
            last = offsets_of(lengths)[1:] - 1
            values, probabilities = values[last], None if probabilities is None else probabilities[last]
        elif self.lengths is not None:
            lengths = self.lengths
        single = self.predictor.continues or (kind == "whole" and not grouped)
        if len(values) != (len(self.parsed.rows) if single else lengths.sum()):
            wanted = "sentence" if single else "token"
            raise BrainpyError(f"the network's output does not have one sample for each {wanted}, as '{target}' has")
        shown = None if probabilities is None else pa.array(probabilities.astype(float).round(PROBABILITY_DIGITS))
        if single:
            return encoding.spell(target, np.ones(len(values), int), values, markers=True), shown
        texts = listed(lengths, encoding.words(target, values)) if grouped else encoding.spell(target, lengths, values)
        return texts, None if shown is None else listed(lengths, shown)

    def _appended(self, lines: pa.StringArray, numbers: np.ndarray, fields: Any) -> pa.StringArray:
        """Add a last column to some lines: after a tab, or after a blank in CoNLL lines that have no tab."""
        chosen, separator = lines.take(numbers), "\t"
        if self.parsed.lengths is None:
            chosen = pc.utf8_rtrim(chosen, "\n")
        else:
            chosen = pc.ascii_rtrim_whitespace(chosen)
            separator = (
                pc.if_else(pc.match_substring(chosen, "\t"), "\t", " ") if b"\t" in self.parsed.block.text else " "
            )
        mask = np.zeros(len(lines), bool)
        mask[numbers] = True
        return pc.replace_with_mask(lines, mask, pc.binary_join_element_wise(chosen, separator, fields, "\n", ""))


def _tail(stream: Stream, length: int) -> Stream:
    kept = np.minimum(stream.lengths, length)
    return stream.select_steps(np.arange(len(kept)), stream.lengths - kept, kept)
