"""Working out, from a `TextReader`'s settings and its training file, how a model reads text."""

import json
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from brainpy.config import Options
from brainpy.data.preprocessing import Preprocessing
from brainpy.data.ragged import offsets_of, ranges
from brainpy.data.readers.text.encoding import UNKNOWN_WORD, TextEncoding
from brainpy.data.readers.text.lines import ParsedBlock
from brainpy.data.readers.text.options import TextStreamOptions
from brainpy.data.readers.text.tokens import Subwords, Tokens
from brainpy.data.vocabulary import Vocabulary
from brainpy.errors import BrainpyError, Note
from brainpy.files import read_text

Streams = Mapping[str, TextStreamOptions]

FREE_IN_NEW_DATA = {"column", "markers", "unknown_rate", "defines_mb_size"}
"""The settings of a loaded model's stream that further training may change, since no index depends on them."""
MIN_LABELS_TO_JUDGE = 50
MAX_DISTINCT_SHARE = 0.9
"""If more of the labels than this differ from all others, they are sentences or ids."""


def choose_target(streams: Streams) -> str:
    """Choose the stream that `predict` answers with: a label, a next token, or else the last column of several."""
    predicted = [name for name in streams if streams[name].label] or [name for name in streams if streams[name].next]
    columns = {given.column for given in streams.values()}
    last = max(streams, key=lambda name: (streams[name].column < 0, streams[name].column))
    return predicted[0] if predicted else last if len(columns) > 1 and streams[last].markers else ""


def check_streams(encoding: TextEncoding, streams: Streams, first: ParsedBlock) -> None:
    """Refuse settings that do not suit the layout, or the file that begins with `first`."""
    for name, given in streams.items():
        if encoding.layout == "conll":
            given.refuse("tokens tokenizer", 'does not suit layout = "conll", where a field is one token')
        if encoding.layout == "lines" and (given.label or given.column not in (1, -1)):
            given.refuse("label column", 'needs layout = "tsv" or "conll", which have columns')
        if not 0 <= encoding.place(name) < encoding.width or (given.label and encoding.width == 1):
            hint = "put a tab between columns" if encoding.layout == "tsv" else "put blanks or tabs between columns"
            message = f"the file has {encoding.width} column{'s' * (encoding.width > 1)}, too few for '{name}'"
            if encoding.width > 1:  # The separator works, so the number is the likelier mistake.
                notes = [Note("its first row is here", first.span(0))]
                raise BrainpyError(
                    message, given.span("column"), "columns count from 1, or from -1 for the last", notes
                )
            raise BrainpyError(message, first.span(0), hint)
        others = [other for other in streams if not encoding.settings(other).label]
        if given.label and (twin := next((o for o in others if encoding.place(o) == encoding.place(name)), None)):
            message = f"the label '{name}' and the input '{twin}' both read column {encoding.place(name) + 1}"
            raise BrainpyError(message, given.span("column"), f"'{first.block.path}' has {encoding.width} columns")


def given_vocabulary(name: str, given: TextStreamOptions, draft: Preprocessing) -> list[str] | None:
    """Read the stream's tokenizer into the draft's state, or its word list. Return None if it has neither."""
    encoding = TextEncoding(draft)
    if given.vocabulary_file:
        strict = encoding.layout == "conll" or encoding.kind(name) in ("words", "set")
        words = Vocabulary.read(given.vocabulary_file, given.span("vocabulary_file"), strict=strict).words
        return list(dict.fromkeys([*words, *_reserved(name, encoding)]))
    if not given.tokenizer:
        return None
    definition = draft.state["tokenizers"][name] = read_text(given.tokenizer, given.span("tokenizer"))
    subwords = Subwords(definition, given.span("tokenizer"))
    words, special = subwords.words(), subwords.special_tokens()
    for field, key in (("start_token", "startToken"), ("end_token", "endToken")):
        if any(encoding.marked(name)) and (marker := getattr(given, field)) not in words:
            if given.given(field) or len(special) != 1:
                hint = f"set {key} to one of its special tokens: {' '.join(special) or 'it has none'}"
                raise BrainpyError(f"the tokenizer has no token '{marker}'", given.span(field), hint)
            draft.state["streams"][name][field] = special[0]
    return words


def keep_stream(name: str, given: TextStreamOptions, loaded: Preprocessing, draft: Preprocessing) -> list[str]:
    """Give the draft a stream of the model that the network builds on, and return its vocabulary."""
    earlier, stored = TextEncoding(loaded), given.stored()
    hint = f"the loaded model's '{name}' keeps its vocabulary; for a new one, name the stream differently"
    for field in stored.keys() - FREE_IN_NEW_DATA:
        require_same(given, field, getattr(earlier.settings(name), field), hint)
    kept = loaded.state["streams"][earlier.leader(name)]
    draft.state["streams"][name] = {field: kept[field] for field in kept.keys() - FREE_IN_NEW_DATA} | stored
    if definition := loaded.state["tokenizers"].get(earlier.leader(name)):
        draft.state["tokenizers"][name] = definition
    words, settings = loaded.vocabularies[name], earlier.settings(name)
    if any(TextEncoding(draft).marked(name)) and not {settings.start_token, settings.end_token} <= set(words):
        raise BrainpyError(f"the loaded model has no start and end tokens for '{name}'", given.block_span, hint)
    return words


def count_tokens(
    encoding: TextEncoding,
    parts: Iterable[tuple[dict[str, Tokens], np.ndarray | None]],
    is_training: Callable[[np.ndarray], np.ndarray],
) -> dict[str, Counter[str]]:
    """Count the tokens of the training sequences. A part is a block's tokens and its `ParsedBlock.lengths`."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    sequences: Counter[str] = Counter()
    for streams, rows in parts:
        for name, tokens in streams.items():
            lengths, (opens, closes) = tokens.lengths if rows is None else rows, encoding.marked(name)
            _, pieces = encoding.pieces(marked := lengths + opens + closes)
            trained, codes = is_training(sequences[name] + np.arange(len(pieces))), tokens.codes
            sequences[name] += len(pieces)
            if not trained.all():
                codes = codes[np.repeat(trained, pieces)[ranges(offsets_of(marked)[:-1] + opens, lengths)]]
            found = np.bincount(codes, minlength=len(tokens.distinct))
            counts[name].update(dict(zip(tokens.distinct.filter(found > 0).to_pylist(), found[found > 0].tolist())))
    return counts


def check_labels(name: str, given: TextStreamOptions, counts: Counter[str], path: Path) -> None:
    """Refuse classes that look like the wrong column, or like two spellings of one."""
    if counts.total() >= MIN_LABELS_TO_JUDGE and len(counts) > MAX_DISTINCT_SHARE * counts.total():
        message = (
            f"nearly every label of '{name}' in '{path}' is a class of its own, such as '{next(iter(counts)):.60}'"
        )
        raise BrainpyError(message, given.span("column"), "is this the labels' column?")
    spellings: dict[str, str] = {}
    for label in () if given.given("lowercase") else counts:
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if len(plain) > 1 and (twin := spellings.setdefault(plain, label)) != label:
            hint = "correct one; or lowercase = true ignores letter case, and lowercase = false keeps both as they are"
            raise BrainpyError(f"'{path}' has both the labels '{twin}' and '{label}'", given.block_span, hint)


def build_vocabulary(name: str, counts: Counter[str], given: TextStreamOptions, encoding: TextEncoding) -> list[str]:
    """List the classes in alphabetical order, or the reserved words and then the commonest."""
    reserved = _reserved(name, encoding)
    words = sorted(counts) if given.label else Vocabulary.build(counts, reserved, given.min_count, given.max_size).words
    if len(words) <= len(reserved):
        key = "max_size" if given.max_size and given.max_size <= len(reserved) else "min_count"
        raise BrainpyError(f"no token is left for the vocabulary of '{name}'", given.span(key))
    return words


def _reserved(name: str, encoding: TextEncoding) -> list[str]:
    settings = encoding.streams[name]
    markers = [settings.start_token, settings.end_token] if any(encoding.marked(name)) else []
    return [] if settings.label else list(dict.fromkeys([*markers, UNKNOWN_WORD]))


def require_same(given: Options, field: str, models: Any, hint: str) -> None:
    """Refuse a setting that is given, and is not the model's."""
    if given.given(field) and getattr(given, field) != models:
        key = given.origins[field].key
        shown = f"without {key}" if models in (None, "") else f"with {key} = {json.dumps(models)}"
        raise BrainpyError(f"the model was trained {shown}", given.span(field), hint)
