"""From a config's reader block to a `Reader`. Options are read here; files are not touched."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from brainpy.config import Block, Options, Value, ignored_keys, option, options
from brainpy.data.holdout import HoldoutOptions
from brainpy.data.order import UNLIMITED, Shuffling
from brainpy.data.packing import Packing, ReaderParts, ReaderRequest
from brainpy.data.preprocessing import Predictor, Preprocessing
from brainpy.data.reader import Reader
from brainpy.data.readers.binary import BinarySource
from brainpy.data.readers.csv.uci import UciSource
from brainpy.data.readers.ctf.source import CtfSource
from brainpy.data.readers.images.source import image_deserializer, image_reader
from brainpy.data.readers.join import JoinedSource
from brainpy.data.readers.sentences.lm import lm_reader
from brainpy.data.readers.sentences.lu import lu_reader
from brainpy.data.readers.speech import readers as speech
from brainpy.data.readers.table import options as table_options  # noqa: F401  (for the reference and for hints)
from brainpy.data.readers.text import options as text_options  # noqa: F401  (for the reference and for hints)
from brainpy.data.source import DEFAULT_CHUNK_SIZE, DataSource, FittedSource, SourceDefaults
from brainpy.errors import BrainpyError, suggest

Opener = Callable[[Block, np.dtype, int], DataSource]

DEFAULT_WINDOW_BYTES = 4 << 30
_SEED_STRIDE = 0x9E3779B97F4A7C15
"""Keeps top-level seeds apart: each sweep adds one to the seed, so neighbours would share their orders."""

_TEXT_SOURCE = "brainpy.data.readers.text.source:TextSource"
"""Given by name, so that only its users wait for Arrow to be imported."""

_READERS: dict[str, Opener | str] = {
    "CNTKTextFormatReader": CtfSource,
    "CNTKBinaryReader": BinarySource,
    "UCIFastReader": UciSource,
    "ImageReader": image_reader,
    "TextReader": _TEXT_SOURCE,
    "TableReader": "brainpy.data.readers.table.source:TableSource",
}
_DESERIALIZERS: dict[str, Opener | str] = {
    "CNTKTextFormatDeserializer": CtfSource,
    "CNTKBinaryFormatDeserializer": BinarySource,
    "ImageDeserializer": image_deserializer,
    "TextDeserializer": _TEXT_SOURCE,
}
_OLDER_READERS: dict[str, Callable[[Block, ReaderRequest], ReaderParts]] = {
    "HTKMLFReader": speech.htk_reader,
    "HTKDeserializers": speech.htk_deserializers_reader,
    "Kaldi2Reader": speech.kaldi_reader,
    "LMSequenceReader": lm_reader,
    "LUSequenceReader": lu_reader,
}
"""Each of these has its own rules for minibatches."""
_OLDER_DEFAULTS = SourceDefaults(bounded_window=True, randomize_auto=True)
_SPEECH_DESERIALIZERS = (speech.FEATURE_DESERIALIZER, speech.LABEL_DESERIALIZER)
"""Those of one reader make one source together."""
_READER_TYPES = [*_READERS, *_OLDER_READERS]
_COMPOSITE = "CompositeDataReader"
_SPARSE = 'write the data as CTF and use CNTKTextFormatReader with format = "sparse"'
_LEFT_OUT = {
    "kaldireader": "use Kaldi2Reader",
    "lattice": speech.LATTICE_HINT,
    "sequencereader": "use LMSequenceReader",
    "dssm": _SPARSE,
    "libsvm": _SPARSE,
    "sparsepc": _SPARSE,
    "binaryreader": "read the data that it cached with UCIFastReader or CNTKTextFormatReader",
    "base64": "save the images as files or in a zip archive, and use ImageDeserializer with a map file",
}
"""What to use in place of a reader or deserializer, by the start of its name."""


@options("reader")
class ReaderOptions(Options):
    reader_type: Value | None = option(None, help=f"One of {', '.join(_READER_TYPES)}; or give `deserializers`.")
    randomize: bool | int | Literal["None", "Auto"] = option(
        True, help="Whether to shuffle. `eval` does so only if its reader says so itself, and `write` never."
    )
    randomization_seed: int = option(0, minimum=0, help="Seeds the order of the first sweep; each sweep adds one.")
    randomization_window: int | None = option(
        None, minimum=0, help="How many chunks or samples are shuffled, and held in memory, together; 4 GiB of chunks."
    )
    sample_based_randomization_window: bool | None = option(
        None, help="Whether the window counts samples. By default it does with `deserializers`, and otherwise not."
    )
    frame_mode: bool = option(False, help="Refuse sequences of more than one sample.")


@options("reader with deserializers")
class TruncationOptions(Options):
    truncated: bool = option(False, help="Cut sequences into segments, for truncated back-propagation through time.")
    truncation_length: int | None = option(None, minimum=0, help="The steps of each slot in a truncated minibatch.")


ignored_keys(
    "reader",
    "verbosity traceLevel prefetch module multiThreadedDeserialization numCPUThreads localTimeline checkData "
    "useNumericSequenceKeys hashSequenceKeys",
    "they tune CNTK's loading and logging",
)


def open_reader(
    block: Block,
    *,
    dtype: DTypeLike,
    seed: int | None,
    shuffle: Literal["config", "explicit", "never"],
    training: bool = False,
) -> Reader:
    """Make the reader that `block` describes. `seed` is the config's top-level one.

    `shuffle` is "config" for training, "explicit" for `eval` (an inherited `randomize` does not count) and "never" for
    `write`. Only a `training` reader fits anything on its data.
    """
    given = block.read(ReaderOptions)
    first_seed = (given.randomization_seed + (seed or 0) * _SEED_STRIDE) % 2**64
    deserializers = _deserializers(block, given)
    never = shuffle == "never"

    def shuffling_for(defaults: SourceDefaults) -> Shuffling | None:
        shuffling = _shuffling(block, given, defaults, bool(deserializers), first_seed)
        return None if never or (shuffle == "explicit" and not block.get("randomize", inherit=False)) else shuffling

    name = None if deserializers else _known(given.reader_type or block.require("readerType"), _READER_TYPES, "reader")
    if name in _OLDER_READERS:
        request = ReaderRequest(np.dtype(dtype), first_seed, never, shuffling_for(_OLDER_DEFAULTS))
        source, shuffling, packing = _OLDER_READERS[name](block, request)
    else:
        request = ReaderRequest(np.dtype(dtype), first_seed, never, None)
        source = (
            _imported(_READERS[name])(block, request.dtype, first_seed)
            if name
            else _joined(block, given, deserializers, request)
        )
        shuffling, truncation = shuffling_for(source.defaults), _truncation_length(block, given, not name, shuffle)
        packing = Packing(given.frame_mode and not never, truncation, source.defaults.drop_short and not never)
    mentioned = block.get("validationShare") or "validationonly" in block.contents.values
    holdout = block.read(HoldoutOptions) if mentioned else HoldoutOptions()
    if holdout.validation_only and (training or not holdout.validation_share):
        message = "validationOnly needs a validationShare above 0, and is not for the reader that trains"
        raise BrainpyError(message, holdout.span("validation_only"))
    if training:
        source.is_training = lambda sequences: ~holdout.holds_out(sequences // source.views)

    divides = holdout.validation_share and (training or holdout.validation_only)
    if divides:
        source.holdout = holdout
    return Reader(source, shuffling, packing, block.span, holdout if divides else None)


def predictor_for(preprocessing: Preprocessing) -> type[Predictor]:
    """Find the code that reads, for `predict`, the format that a model was trained on."""
    source = _imported(known) if (known := _READERS.get(preprocessing.reader_type)) else None
    if not (isinstance(source, type) and issubclass(source, FittedSource)):
        message = f"the model was trained with {preprocessing.reader_type}, which this release does not have"
        raise BrainpyError(message, hint="upgrade brainpy")
    return source.predictor


def _imported(opener: Opener | str) -> Opener:
    return resolve_name(opener) if isinstance(opener, str) else opener


def _deserializers(block: Block, given: ReaderOptions) -> list[Block]:
    """Return their blocks, or none for the plain form. Where both forms are in scope, the block's own list decides."""
    plain = given.reader_type is not None and given.reader_type.text.lower() != _COMPOSITE.lower()
    deserializers = block.blocks("deserializers", inherit=not plain)
    if not deserializers and not plain:
        raise block.missing("readerType", f"one of {', '.join(_READER_TYPES)}; or give deserializers")
    return deserializers


def _joined(block: Block, given: ReaderOptions, deserializers: list[Block], request: ReaderRequest) -> DataSource:
    """Open the deserializers as one source."""
    choices = [*_DESERIALIZERS, *_SPEECH_DESERIALIZERS]
    named = [(_known(each.require("type"), choices, "deserializer"), each) for each in deserializers]
    sources = [
        _imported(_DESERIALIZERS[name])(each, request.dtype, request.seed)
        for name, each in named
        if name in _DESERIALIZERS
    ]
    if spoken := [each for name, each in named if name in _SPEECH_DESERIALIZERS]:
        source = speech.htk_deserializers(block, spoken, given.frame_mode, request, alone=not sources)
        sources.insert(deserializers.index(spoken[0]), source)
    if len(sources) > 1 and any(isinstance(each, FittedSource) for each in sources):
        raise BrainpyError("a deserializer that fits a vocabulary cannot be joined with others", block.span)
    return sources[0] if len(sources) == 1 else JoinedSource(sources, block)


def _known(name: Value, choices: list[str], what: str) -> str:
    """Return the one of `choices` that `name` spells, in any letter case."""
    folded = name.text.lower()
    for known in choices:
        if folded == known.lower():
            return known
    for prefix, instead in _LEFT_OUT.items():
        if folded.startswith(prefix):
            raise BrainpyError(f"brainpy has no {name.text}", name.span, instead)
    raise BrainpyError(f"unknown {what} '{name.text}'", name.span, suggest(name.text, choices))


def _shuffling(
    block: Block, given: ReaderOptions, defaults: SourceDefaults, composite: bool, seed: int
) -> Shuffling | None:
    window, in_samples = given.randomization_window, given.sample_based_randomization_window
    if given.randomize in (False, "None") or window == 0:
        return None
    if not (isinstance(given.randomize, bool) or defaults.randomize_auto):
        raise given.origins["randomize"].mistake("true or false", "randomizationWindow sets how much is shuffled")
    if defaults.bounded_window:
        window = window or (given.randomize if type(given.randomize) is int else None)
        return Shuffling(
            seed, window or UNLIMITED, not window or in_samples is not False, None if window else DEFAULT_WINDOW_BYTES
        )
    if window is not None:
        return Shuffling(seed, window, composite if in_samples is None else in_samples)
    if defaults.sample_window or in_samples or (composite and not defaults.byte_window):
        return Shuffling(seed, defaults.sample_window or UNLIMITED, True)
    chunk_size = block.get("chunkSizeInBytes")
    size = max(1, chunk_size.integer()) if chunk_size else DEFAULT_CHUNK_SIZE
    return Shuffling(seed, max(1, DEFAULT_WINDOW_BYTES // size), False)


def _truncation_length(block: Block, given: ReaderOptions, composite: bool, shuffle: str) -> int | None:
    if not composite:
        if (truncated := block.get("truncated", inherit=False)) and truncated.boolean():
            hint = 'write deserializers = ({ type = "CNTKTextFormatDeserializer" ; file = ... ; input = ... })'
            raise BrainpyError("only a reader with deserializers can truncate sequences", truncated.key_span, hint)
        return None
    cutting = block.read(TruncationOptions)
    if not cutting.truncated or shuffle == "never" or (shuffle == "explicit" and cutting.truncation_length is None):
        return None
    if given.frame_mode:
        raise BrainpyError("frameMode and truncated exclude each other", given.span("frame_mode"))
    if not cutting.truncation_length:
        hint = "add truncationLength = 20, say, to the reader"
        raise BrainpyError("truncated = true needs a truncationLength above 0", cutting.span("truncation_length"), hint)
    return cutting.truncation_length
