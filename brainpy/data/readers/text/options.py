"""The keys of `TextReader` and of its streams."""

from pathlib import Path
from typing import Any, Literal

from brainpy.config import Block, Options, option, options
from brainpy.data.source import input_blocks
from brainpy.errors import BrainpyError, suggest

TextLayout = Literal["lines", "conll", "tsv"]


def _key(default: Any, help: str, **limits: Any) -> Any:
    """Declare a key that is not sought in the enclosing blocks, where such short names mean other things."""
    return option(default, help=help, extension=True, inherit=False, **limits)


@options("TextReader")
class TextOptions(Options):
    file: Path = option(extension=True, help="The text, in UTF-8.")
    layout: TextLayout | None = option(
        None, extension=True, help="A sentence a line; a token a line, in columns; or an example a line, with tabs."
    )
    header: bool | None = option(
        None, extension=True, help="Whether the first row names the columns. Otherwise it does if it has usual names."
    )
    max_length: int | None = _key(
        None, "The most tokens in a sequence. Longer sentences are cut into pieces, and fields of tsv short.", minimum=2
    )
    keep_data_in_memory: bool = option(False, extension=True, help="Read the file once and keep it, however large.")


@options("TextReader input")
class TextStreamOptions(Options):
    column: int = _key(1, "The column, counted from 1, or from -1 for the last.")
    label: bool = _key(False, "Whether these are the classes to predict. They have no unknown word.")
    tokens: Literal["words", "characters", "whole", "set"] | None = _key(
        None, "What a field is split into: by default words, but a label stays whole. A set is one sample of several."
    )
    tokenizer: Path | None = _key(None, "A `tokenizer.json`, which gives the tokens and their indices.")
    lowercase: bool = _key(False, "Read capitals as small letters.")
    prefix: int | None = _key(None, "Read only so many characters from the start of each token.", minimum=1)
    suffix: int | None = _key(None, "Read only so many characters from the end of each token.", minimum=1)
    shape: bool = _key(False, "Read the pattern of capitals, small letters and digits: `Xx-d` for `Covid-19`.")
    min_count: int = _key(1, "Tokens that training has less often are unknown.", minimum=1)
    max_size: int | None = _key(None, "The most entries in the vocabulary, with `<unk>` and the markers.", minimum=2)
    vocabulary_file: Path | None = _key(None, "The vocabulary, an entry a line, in place of one from the data.")
    unknown_rate: float | None = _key(
        None, "The share of tokens that training reads as unknown, beside rare ones; 0.01.", minimum=0, maximum=1
    )
    markers: bool = _key(False, "Put the start token before each sequence and the end token after it.")
    start_token: str = _key("<s>", "What marks the start of a sequence.")
    end_token: str = _key("</s>", "What marks the end of a sequence.")
    next: str = _key("", "Another stream, which then begins with the start token. This one is a step ahead of it.")
    defines_mb_size: bool = _key(False, "Count minibatches and epochs in this stream's samples.", key="definesMBSize")

    def stored(self) -> dict[str, Any]:
        """Return the given settings for a model to keep. It keeps what the files hold, and not their paths."""
        return {name: value for name in self.origins if not isinstance(value := getattr(self, name), Path)}

    def refuse(self, names: str, reason: str) -> None:
        """Refuse any of these fields, listed with blanks between them, that is given."""
        for name in filter(self.given, names.split()):
            raise BrainpyError(f"{self.origins[name].key} {reason}", self.origins[name].key_span, "remove it")


def read_streams(block: Block) -> dict[str, TextStreamOptions]:
    """Read the reader's `input` block, if it has one, and refuse settings that exclude each other."""
    if not (parent := block.optional_block("input")):
        return {}
    streams = {name: each.read(TextStreamOptions) for name, each in input_blocks(parent).items()}
    for name, given in streams.items():
        if given.column == 0:
            raise given.origins["column"].mistake("a column counted from 1, or from -1 for the last")
        if given.next:
            leaders = [other for other in streams if other != name and not streams[other].next]
            if given.next not in leaders:
                message = f"'{given.next}' is no stream that '{name}' can follow"
                raise BrainpyError(message, given.span("next"), suggest(given.next, leaders))
            others = " ".join(given.origins.keys() - {"next", "defines_mb_size"})
            given.refuse(others, f"is taken from '{given.next}'")
            streams[given.next].refuse("label markers", "does not suit a stream that another follows")
        if given.label:
            given.refuse("min_count max_size unknown_rate markers tokenizer", "does not suit a label")
        elif given.tokens == "set":
            given.refuse("tokens", '= "set" suits only a label')
        if given.tokenizer:
            decided = "tokens prefix suffix shape min_count max_size vocabulary_file unknown_rate"
            given.refuse(decided, "has no effect beside a tokenizer")
        if given.vocabulary_file:
            given.refuse("min_count max_size", "has no effect beside a vocabularyFile")
        if given.prefix:
            given.refuse("suffix", "and prefix exclude each other")
    defining = [name for name, given in streams.items() if given.defines_mb_size]
    if len(defining) > 1:
        streams[defining[1]].refuse("defines_mb_size", f"suits one stream only, and '{defining[0]}' has it already")
    return streams
