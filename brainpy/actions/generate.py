"""The `generate` action: sequences from a language model, or decoded from the sources that a reader gives."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from brainpy import log
from brainpy.actions.base import Action, CommandResult, Networks
from brainpy.config import Block, Options, Schedule, Value, option, options
from brainpy.data import Minibatch, SparseRows, Stream, Vocabulary, open_reader
from brainpy.errors import BrainpyError, Span, nearest
from brainpy.files import STANDARD_OUTPUT, open_output, read_text
from brainpy.graph.node import Network, Node, reachable, show_shape
from brainpy.metrics.error_rates import ErrorCounts, References
from brainpy.runtime.decoding.decoder import DEFAULT_ROWS, CutShort, Decoder, Hypothesis
from brainpy.runtime.decoding.graph import DecoderGraph
from brainpy.runtime.decoding.options import DecodingOptions
from brainpy.runtime.decoding.tokens import Tokenization
from brainpy.runtime.settings import RunSettings

SAMPLES_READ_AT_ONCE = 2**17
"""Many sources at once let the lanes of the search stay full."""

_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"})


@options("generate")
class GenerateOptions(Options):
    vocabulary_file: Path | None = option(
        None, extension=True, help="the model's words, one a line, numbered from 0; by default those that it keeps"
    )
    tokenizer: Path | None = option(None, extension=True, help="a `tokenizer.json`, in place of `vocabularyFile`")
    start_token: str = option("", extension=True, help="the token that the model reads first; by default its reader's")
    end_token: str = option("", extension=True, help="the token that ends a sequence; by default its reader's")
    prompt: str = option("", extension=True, help="text that every sequence starts with")
    num_sequences: int = option(
        1, minimum=1, maximum=10**9, extension=True, help="how many sequences to sample, for each source if any"
    )
    output_node_name: Value | None = option(
        None, extension=True, help="the next token's scores, or their `Softmax`; by default the only output node"
    )
    output_path: Path = option(
        STANDARD_OUTPUT,
        extension=True,
        output=True,
        help="the file to write; `-` is standard output. With `errorRates`, none",
    )
    output_format: Literal["tsv", "text"] = option(
        "tsv", extension=True, help="a line of the loss, a tab and the text; or the text alone, as it is"
    )
    error_rates: bool = option(False, extension=True, help="compare what is decoded with the labels of the `reader`")
    unknown_token: str = option("", extension=True, help="the word that stands for those outside the vocabulary")
    unknown_words_file: Path | None = option(
        None, extension=True, help="lines of a word and its count, from which each `unknownToken` is replaced"
    )
    minibatch_size: Schedule[int] = option(
        Schedule.of(DEFAULT_ROWS), minimum=1, extension=True, help="how many hypotheses are worked on at once"
    )


class Generate(Action):
    def __init__(self, block: Block, run: RunSettings) -> None:
        super().__init__(block, run)
        self.options = options = block.read(GenerateOptions)
        self.decoding = block.read(DecodingOptions)
        reader = block.optional_block("reader", inherit=options.error_rates)
        self.reader = open_reader(reader, dtype=run.dtype, seed=run.seed, shuffle="never") if reader else None
        if options.output_path != STANDARD_OUTPUT:
            self.outputs = {options.output_path: options.span("output_path")}
        if options.unknown_words_file and not options.unknown_token:
            raise block.missing("unknownToken", "the word that unknownWordsFile replaces")
        if any("\ud800" <= character <= "\udfff" for character in options.prompt):
            raise BrainpyError("the prompt is not UTF-8", options.span("prompt"))
        if options.vocabulary_file and options.tokenizer:
            raise BrainpyError("vocabularyFile and tokenizer exclude each other", options.span("tokenizer"), "keep one")
        if options.num_sequences > 1 and self.decoding.width > 1:
            hint = "nBest gives several of its hypotheses"
            raise BrainpyError("beam search finds the same sequence every time", options.span("num_sequences"), hint)

    def check(self, networks: Networks) -> Network:
        network = networks.for_inference(self.block, self.reader)
        self._prepare(network)
        return network

    def execute(self, networks: Networks) -> CommandResult:
        options = self.options
        decoder, text = self._prepare(networks.for_inference(self.block, self.reader))
        references, cut = References(), CutShort(decoder)
        total, tokens, count = 0.0, 0, 0
        with ExitStack() as stack:
            write = None
            if options.given("output_path") or not options.error_rates:
                write = stack.enter_context(open_output(options.output_path, options.span("output_path")))
            for hypotheses, labelled in self._decode(decoder, text):
                for each in hypotheses:
                    if write:
                        write(text.line(each.loss, decoder.without_end(each.tokens)).encode())
                    total, tokens, count = total + each.loss, tokens + text.scored + len(each.tokens), count + 1
                cut.add(hypotheses[0])
                if labelled:
                    references.add(*labelled, [*text.prompt, *decoder.without_end(hypotheses[0].tokens).tolist()])
        log.info(f"Generated {count} sequences: loss = {total / tokens:.8f} * {tokens}")
        cut.warn(self.decoding.span("max_length"))
        result = CommandResult(metrics={"loss": total / tokens}, counts={"loss": tokens}, files=list(self.outputs))
        if options.error_rates:
            _report(result, "Decoding Results", references.each(), "")
            if (closest := references.closest()).sequences < result.counts["sequenceErrorRate"]:
                _report(result, "Counting each source once, with its closest reference", closest, "closest")
        return result

    def _prepare(self, network: Network) -> tuple[Decoder, _Text]:
        """Check the network against the settings, and open the data for it."""
        options, span = self.options, self.options.span("output_node_name")
        scores, tokenization = self._scores(network), self._tokenization(network)
        if (words := len(tokenization.vocabulary)) != math.prod(scores.dims):
            raise BrainpyError(
                f"the vocabulary has {words} words, but '{scores.name}' is {show_shape(scores.dims)}",
                options.span("tokenizer" if options.tokenizer else "vocabulary_file"),
            )
        text = _Text(options, tokenization, self.decoding.seed)
        graph = DecoderGraph(network, scores, text.tokenization.start is not None, span)
        start, rows = text.tokenization.start_of(graph), options.minibatch_size[0]
        decoder = Decoder(graph, self.decoding, start, text.tokenization.end, rows, self.block.span)
        decoder.check(text.prompt)
        text.scored = len(text.prompt) - bool(graph.previous and start is None)
        if graph.sources:
            if not self.reader:
                message = f"'{scores.name}' is decoded from '{graph.sources[0].name}', and nothing gives that"
                raise BrainpyError(message, self.block.span, "give this block a reader")
            self.reader.use(network.preprocessing)
            inputs = [*graph.sources, *self._labels(graph)]
            encoder = [node for node in reachable([scores]) if node.op.max_steps and node.axis != scores.axis]
            self.bind_inputs(self.reader, inputs, computed=encoder, only_these=not options.error_rates)
        elif self.reader or options.error_rates:
            message = f"'{scores.name}' is a language model's, which has no source to read"
            raise BrainpyError(message, self.block.span, "remove the reader and errorRates; a prompt starts its text")
        return decoder, text

    def _scores(self, network: Network) -> Node:
        name, span = self.options.output_node_name, self.options.span("output_node_name")
        outputs = [network.node(name.text, span)] if name else network.outputs(span, "outputNodeName")
        if len(outputs) > 1:
            hint = f"set outputNodeName to one of: {', '.join(node.name for node in outputs)}"
            raise BrainpyError("the network has several output nodes", span, hint)
        return outputs[0]

    def _tokenization(self, network: Network) -> Tokenization:
        options = self.options
        if options.vocabulary_file:
            return Tokenization(Vocabulary.read(options.vocabulary_file, options.span("vocabulary_file")))
        if options.tokenizer:
            span = options.span("tokenizer")
            return Tokenization.of_tokenizer(read_text(options.tokenizer, span), span)
        if kept := Tokenization.of_model(network):
            return kept
        if network.preprocessing and not network.preprocessing.target:
            hint = "give the training reader a stream with next = NAME, or this block a vocabularyFile"
            raise BrainpyError("the model's reader has no stream to predict", self.block.span, hint)
        raise self.block.missing("vocabularyFile", "the model's words, one a line, numbered from 0")

    def _labels(self, graph: DecoderGraph) -> list[Node]:
        if not self.options.error_rates:
            return []
        if not (reference := graph.reference()):
            hint = "give it a criterion whose first operand is the labels"
            raise BrainpyError("the network has no labels to compare with", self.options.span("error_rates"), hint)
        return [reference]

    def _decode(
        self, decoder: Decoder, text: _Text
    ) -> Iterator[tuple[list[Hypothesis], tuple[bytes, list[int]] | None]]:
        """Yield each sequence's hypotheses; for error rates, with its source and its reference."""
        samples, done = self.options.num_sequences, 0
        if not self.reader:
            yield from ((each, None) for each in decoder.decode(None, [text.prompt], samples))
            return
        labels = self._labels(decoder.graph)
        for minibatch in self.reader.minibatches(0, 0, SAMPLES_READ_AT_ONCE):
            count = len(minibatch.streams[decoder.graph.sources[0].name].lengths)
            labelled = list(_labelled(minibatch, labels[0], decoder, text.tokenization.start)) if labels else None
            for index, each in enumerate(decoder.decode(minibatch, [text.prompt] * count, samples, done)):
                yield each, labelled[index // samples] if labelled else None
            done += count * samples


def _labelled(
    minibatch: Minibatch, label: Node, decoder: Decoder, start: int | None
) -> Iterator[tuple[bytes, list[int]]]:
    """Yield bytes that identify each sequence's source, and its labels without their markers."""

    def contents(stream: Stream) -> bytes:
        rows = stream.samples
        arrays = [rows.counts(), rows.indices, rows.values] if isinstance(rows, SparseRows) else [rows]
        return b"%d:" % len(rows) + b"".join(array.tobytes() for array in arrays)

    for one in minibatch.split(range(len(minibatch.streams[label.name].lengths) + 1)):
        rows = one.streams[label.name].samples
        if isinstance(rows, SparseRows) and rows.pointers is not None and (rows.counts() != 1).any():
            raise BrainpyError(f"a sample of '{label.name}' is not one token, so errors cannot be counted", label.span)
        tokens = decoder.without_end(rows.indices if isinstance(rows, SparseRows) else rows.argmax(axis=1)).tolist()
        source = b"".join(contents(one.streams[node.name]) for node in decoder.graph.sources)
        yield source, tokens[tokens[:1] == [start] :]


def _report(result: CommandResult, title: str, counts: ErrorCounts, prefix: str) -> None:
    items = []
    for name, rate, count in (
        ("tokenErrorRate", counts.token_error_rate, counts.tokens),
        ("sequenceErrorRate", counts.sequence_error_rate, counts.sequences),
    ):
        key = prefix + name[0].upper() + name[1:] if prefix else name
        result.metrics[key], result.counts[key] = rate, count
        items.append(f"{key} = {rate:.3%} * {count}")
    log.info(f"{title}: {'; '.join(items)}")


class _Text:
    """Reads the prompt and the special tokens, and writes decoded sequences."""

    def __init__(self, options: GenerateOptions, tokenization: Tokenization, seed: int) -> None:
        self._options, self._known = options, tokenization.vocabulary
        start = self._index(options.start_token, "start_token") if options.start_token else tokenization.start
        end = self._index(options.end_token, "end_token") if options.end_token else tokenization.end
        self.tokenization = replace(tokenization, start=start, end=end)
        self._unknown = self._index(options.unknown_token, "unknown_token") if options.unknown_token else None
        self.prompt = tokenization.indices(options.prompt) if tokenization.encode else self._prompt_words()
        self.scored = 0
        """How many of the prompt's tokens count in the loss."""
        self._words = np.array(self._known.words, object)
        self._random = np.random.default_rng(seed)
        self._rare = self._rare_words(options.unknown_words_file) if options.unknown_words_file else None

    def line(self, loss: float, drawn: np.ndarray) -> str:
        """Spell the prompt, then the drawn tokens. A prompt of words is kept as it was given, even if unknown."""
        if self.tokenization.decode:
            text = self.tokenization.decode(np.concatenate([np.array(self.prompt, drawn.dtype), drawn]))
        else:
            words = self._words[drawn]
            if self._rare and (places := np.flatnonzero(drawn == self._unknown)).size:
                rare, bounds = self._rare
                words[places] = rare[bounds.searchsorted(self._random.random(len(places)) * bounds[-1], "right")]
            text = " ".join([*self._options.prompt.split(), *words])
        if self._options.output_format == "text":
            return f"{text}\n"
        return f"{loss:.6f}\t{text.translate(_ESCAPES) if self.tokenization.decode else text}\n"

    def _prompt_words(self) -> list[int]:
        unknown = self._options.unknown_token
        words = (word if word in self._known or not unknown else unknown for word in self._options.prompt.split())
        return [self._index(word, "prompt") for word in words]

    def _index(self, word: str, field: str) -> int:
        if word not in self._known:
            close, path = nearest(word, self._known.words), self._options.vocabulary_file or self._options.tokenizer
            other = "set unknownToken to read such words as unknown" if field == "prompt" else None
            raise BrainpyError(
                f"'{word}' is not in the vocabulary " + (f"'{path}'" if path else "of the model"),
                self._options.span(field),
                f"did you mean '{close}'?" if close else other,
            )
        return self._known.index(word)

    def _rare_words(self, path: Path) -> tuple[np.ndarray, np.ndarray]:
        """Read the file's words that the vocabulary lacks, and the running sum of their counts."""
        span = self._options.span("unknown_words_file")
        if self.tokenization.decode:
            raise BrainpyError("unknownWordsFile needs a model whose tokens are words", span)
        words, counts = [], []
        for number, line in enumerate(read_text(path, span).split("\n"), 1):
            if fields := line.split():
                count = _number(fields[1]) if len(fields) > 1 else math.nan
                if not 0 <= count < math.inf:
                    place = Span(str(path), number, 1, line, len(line))
                    raise BrainpyError("a line must be a word, a blank or a tab, and the word's count", place)
                if count and fields[0] not in self._known:
                    words.append(fields[0])
                    counts.append(count)
        if not words:
            raise BrainpyError(f"'{path}' counts no word that is outside the vocabulary", span)
        return np.array(words, object), np.cumsum(counts)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
