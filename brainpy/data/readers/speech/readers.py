"""From the reader blocks of speech to readers: `HTKMLFReader`, `Kaldi2Reader` and the HTK deserializers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from brainpy import log
from brainpy.config import Block, Options, Schedule, ignored_keys, option, options
from brainpy.data.order import Shuffling
from brainpy.data.packing import OneSequenceEach, Packing, ReaderParts, ReaderRequest
from brainpy.data.readers.speech.htk import HtkFeatures
from brainpy.data.readers.speech.kaldi import KaldiFeatures, KaldiLabels
from brainpy.data.readers.speech.mlf import MlfLabels
from brainpy.data.readers.speech.packing import FullMinibatches, ParallelUtterances, TruncatedUtterances
from brainpy.data.readers.speech.source import JoinRules, SpeechSource
from brainpy.data.readers.speech.streams import Features, Labels
from brainpy.data.source import alphabetical_blocks, input_blocks
from brainpy.errors import BrainpyError

FEATURE_DESERIALIZER, LABEL_DESERIALIZER = "HTKFeatureDeserializer", "HTKMLFDeserializer"
LATTICE_HINT = "lattice training is left out; train on frame labels, or with CTC"
_LATTICE_KEYS = ("denlatTocFile", "numLatTocFile", "phoneFile", "transpFile", "unigram", "seqTrainCriterion")


@options("speech reader")
class SpeechOptions(Options):
    read_method: Literal["blockRandomize", "rollingWindow", "none"] = option(
        "blockRandomize", help="`none` keeps the order of the list. With the others, `randomize` decides."
    )
    frame_mode: bool = option(True, help="Read and shuffle single frames. With `deserializers` the default is false.")
    truncated: bool = option(False, help="Truncated BPTT, in which `minibatchSize` counts the steps of a row.")
    rows: Schedule[int] = option(
        Schedule.of(1), key="nbruttsineachrecurrentiter", minimum=1, help="The rows of utterances in a minibatch."
    )
    minibatch_mode: Literal["partial", "full"] = option("partial", help="`full` drops short minibatches of frames.")
    max_utterance_length: int = option(10000, minimum=1, help="Longer utterances are left out, except in frame mode.")
    use_mersenne_twister_rand: bool = option(False, help="Shuffle with that generator, and not with C's `rand`.")


@options("speech reader or HTK deserializers")
class UnmatchedOptions(Options):
    max_unmatched: float = option(
        0.5,
        minimum=0,
        maximum=1,
        extension=True,
        help="The share of utterances that training and evaluation may leave out because their streams do not match.",
    )


ignored_keys("speech reader", "pageFilePath minimizeReaderMemoryFootprint", "they tune CNTK's use of memory")


def htk_reader(block: Block, request: ReaderRequest) -> ReaderParts:
    features = partial(HtkFeatures, any_kind=request.writing)
    return _older_reader(block, request, _streams(block, features, MlfLabels), by_line=True)


def kaldi_reader(block: Block, request: ReaderRequest) -> ReaderParts:
    return _older_reader(block, request, _streams(block, KaldiFeatures, KaldiLabels), by_line=False)


def _older_reader(block: Block, request: ReaderRequest, streams: list[Features | Labels], by_line: bool) -> ReaderParts:
    given = block.read(SpeechOptions)
    joining = JoinRules(by_line=by_line, lenient=True, max_unmatched=block.read(UnmatchedOptions).max_unmatched)
    if request.writing:
        return ReaderParts(SpeechSource(streams, joining, False, request.dtype), None, OneSequenceEach())
    _check_mode(given)
    packing: Packing
    if given.frame_mode:
        if max(given.rows) > 1:
            raise BrainpyError("frames are not read in rows", given.span("rows"), "add frameMode = false to the reader")
        packing = FullMinibatches() if given.minibatch_mode == "full" else Packing()
    else:
        joining = replace(joining, max_frames=given.max_utterance_length)
        packing = (
            TruncatedUtterances(slots=given.rows, primed=True)
            if given.truncated
            else ParallelUtterances(rows=given.rows)
        )
    shuffling = _shuffling(given, request)
    shuffling = shuffling and replace(shuffling, c_library=not given.use_mersenne_twister_rand)
    return ReaderParts(SpeechSource(streams, joining, given.frame_mode, request.dtype), shuffling, packing)


def htk_deserializers_reader(block: Block, request: ReaderRequest) -> ReaderParts:
    """Open `readerType = "HTKDeserializers"`: the blocks of `HTKMLFReader`, joined and packed as deserializers are."""
    given, packing = block.read(SpeechOptions), Packing()
    width = (length := block.get("truncationLength")) and length.integer()
    if not request.writing:
        _check_mode(given)
        if given.truncated and width:
            packing = Packing(truncation_length=max(1, width), slots=given.rows if given.given("rows") else None)
        elif given.truncated:
            packing = TruncatedUtterances(slots=given.rows, primed=False)
        if given.minibatch_mode == "full":
            log.warn("as in CNTK, HTKDeserializers keeps short minibatches", given.span("minibatch_mode"))
    streams = _streams(block, partial(HtkFeatures, any_kind=request.writing), MlfLabels)
    source = _joined_by_key(block, streams, given.frame_mode, request)
    return ReaderParts(source, _shuffling(given, request), packing)


def htk_deserializers(
    reader: Block, blocks: Sequence[Block], frame_mode: bool, request: ReaderRequest, alone: bool
) -> SpeechSource:
    """Make one source of a reader's HTK deserializers. If they are not `alone`, it will be joined to others."""
    if frame_mode and not alone:
        raise BrainpyError("in frame mode, HTK deserializers cannot be joined to others", reader.span)
    streams: list[Features | Labels] = []
    for deserializer in blocks:
        block, *others = input_blocks(deserializer.block("input")).values()
        if others:
            hint = "give each stream a deserializer of its own"
            raise BrainpyError("an HTK deserializer reads one stream", others[0].span, hint)
        block.get("definesMBSize")  # The longest stream counts, and all are equally long wherever this is allowed.
        is_labels = deserializer.require("type").text.lower() == LABEL_DESERIALIZER.lower()
        streams.append(MlfLabels(block) if is_labels else HtkFeatures(block, any_kind=request.writing))
    return _joined_by_key(reader, streams, frame_mode, request, numeric_keys=not alone)


def _joined_by_key(
    reader: Block,
    streams: list[Features | Labels],
    frame_mode: bool,
    request: ReaderRequest,
    numeric_keys: bool = False,
) -> SpeechSource:
    joining = JoinRules(max_unmatched=reader.read(UnmatchedOptions).max_unmatched, numeric_keys=numeric_keys)
    # A writer makes a file of each sequence, so it needs whole utterances.
    return SpeechSource(streams, joining, frame_mode and not (request.writing and reader.get("writer")), request.dtype)


def _streams(
    reader: Block, features: Callable[[Block], Features], labels: Callable[[Block], Labels]
) -> list[Features | Labels]:
    """Open the reader's blocks in alphabetical order, in which the first features supply the keys."""
    blocks = alphabetical_blocks(reader)
    for block in (reader, *blocks):
        if key := next((key for key in _LATTICE_KEYS if key.lower() in block.contents.values), None):
            raise BrainpyError(f"{key} is not supported", block.peek(key.lower()).key_span, LATTICE_HINT)

    def has_labels(block: Block) -> bool:
        keys = block.contents.values
        return "scpfile" not in keys and any(key.startswith(("mlffile", "label")) for key in keys)

    return [labels(block) if has_labels(block) else features(block) for block in blocks]


def _check_mode(given: SpeechOptions) -> None:
    if given.frame_mode and given.truncated:
        hint = "add frameMode = false to the reader"
        raise BrainpyError("frameMode and truncated exclude each other", given.span("truncated"), hint)


def _shuffling(given: SpeechOptions, request: ReaderRequest) -> Shuffling | None:
    return None if given.read_method == "none" else request.shuffling
