"""The words behind a decoder's indices: from a word list, a tokenizer, or what the model kept of its reader."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from brainpy.data import Vocabulary
from brainpy.errors import Span
from brainpy.graph.node import Network
from brainpy.runtime.decoding.graph import DecoderGraph


@dataclass(frozen=True)
class Tokenization:
    """How output is read and written, and the tokens that open and close it."""

    vocabulary: Vocabulary
    encode: Callable[[str], Sequence[int]] | None = None
    """Splits a text into indices. None if its words are looked up as they are."""
    decode: Callable[[np.ndarray], str] | None = None
    """Joins indices into a text. None if the tokens are words between blanks."""
    start: int | None = None
    end: int | None = None
    labels_start: bool = True
    """Whether the start token, if any, also opens the labels, and not only the input of previous tokens."""

    @staticmethod
    def of_tokenizer(definition: str, span: Span | None = None) -> Tokenization:
        """Use the contents of a `tokenizer.json`."""
        import pyarrow as pa

        from brainpy.data.readers.text.tokens import Subwords

        subwords = Subwords(definition, span)
        return Tokenization(
            Vocabulary(subwords.words()),
            lambda text: subwords.encode(pa.array([text]))[1].tolist(),
            lambda indices: subwords.decode([indices.tolist()])[0],
        )

    @staticmethod
    def of_model(network: Network) -> Tokenization | None:
        """Use the vocabulary of the stream that the model was trained to predict, if it kept one."""
        fitted = network.preprocessing
        if not (fitted and fitted.target in fitted.vocabularies):
            return None
        import pyarrow as pa

        from brainpy.data.readers.text.encoding import TextEncoding, indices_of
        from brainpy.data.readers.text.source import TextSource

        if fitted.reader_type != TextSource.reader_type:
            return Tokenization(Vocabulary(fitted.vocabularies[fitted.target]))
        encoding, target = TextEncoding(fitted), fitted.target
        opens, closes = encoding.marked(target)

        def encode(text: str) -> list[int]:
            whole = encoding.layout == "conll"  # Each field is then one token.
            fields = pa.array(text.split() if whole else [text], pa.string())
            stream = encoding.encode(
                {encoding.place(target): fields}, np.array([len(fields)]) if whole else None, [target]
            )
            indices = indices_of(stream[target]).tolist()
            return indices[opens : len(indices) - closes]

        def decode(indices: np.ndarray) -> str:
            return str(encoding.spell(target, np.array([len(indices)]), indices, markers=True)[0].as_py())

        start, end = encoding.markers(target) if closes else (None, None)
        joined = encoding.leader(target) in encoding.subwords or encoding.kind(target) == "characters"
        return Tokenization(encoding.vocabularies[target], encode, decode if joined else None, start, end, opens)

    def indices(self, text: str) -> Sequence[int]:
        """Split a text. A word that a word list lacks has the index `UNKNOWN`."""
        if self.encode and text:
            return self.encode(text)
        return self.vocabulary.indices(text.split()).tolist()

    def text(self, indices: np.ndarray) -> str:
        return self.decode(indices) if self.decode else " ".join(self.vocabulary.words[index] for index in indices)

    def start_of(self, graph: DecoderGraph) -> int | None:
        """Return the token that this decoder is fed first, if any."""
        return self.start if graph.previous or self.labels_start else None
