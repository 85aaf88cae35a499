"""`ImageReader` and `ImageDeserializer`: images listed in a map file, decoded and transformed as they are needed."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from brainpy.config import Block, Options, option, options
from brainpy.data.minibatch import Minibatch
from brainpy.data.ragged import SparseRows, Stream
from brainpy.data.readers.images.map_file import ImageMap
from brainpy.data.readers.images.transforms import TRANSFORMS, VIEWS, CropTransform, ScaleTransform, Transform, describe
from brainpy.data.source import MAX_DIM, DataSource, SequenceIndex, SourceDefaults, StreamSpec, input_blocks
from brainpy.data.threads import map_in_threads, thread_count
from brainpy.errors import BrainpyError, Span

DECODED_BYTES_KEPT = 256 << 20
"""A small data set is decoded only once."""
MIN_THREADED_BYTES = 1 << 14
"""With fewer bytes, the work is mostly Python's, and threads only get in each other's way."""
IMAGES_CHECKED_AT_ONCE = 64
_RETIRED_CROP_KEYS = {
    "cropRatio": "write sideRatio, which means the same",
    "aspectRatioRadius": "write aspectRatio = least:most, with jitterType = UniRatio",
}


@options("ImageReader")
class ImageOptions(Options):
    file: Path = option(help="The map file: a line for each image, with its path, a tab and its class.")
    grayscale: bool | None = option(None, help="Decode to one channel. By default `channels` decides.")
    multi_view_crop: bool = option(False, help="Give each image ten times; implied by the crop `MultiView10`.")


@options("ImageReader labels")
class ImageLabelOptions(Options):
    label_dim: int = option(minimum=1, maximum=MAX_DIM, help="The number of classes.")


@options("ImageReader features")
class ImageLayoutOptions(Options):
    mb_format: Literal["nchw", "cudnn", "nhwc", "legacy"] = option(
        "nchw", help="`nchw` gives a plane for each channel; `nhwc` and `legacy` interleave the channels."
    )


def image_reader(block: Block, dtype: np.dtype, seed: int) -> ImageSource:
    """Open the plain form, whose features block has the options of all the transforms, applied in a fixed order."""
    features, labels = _two_streams(block, "width", *TRANSFORMS.values(), ImageLayoutOptions, ImageLabelOptions)
    transforms = [_transform(features, kind) for kind in TRANSFORMS]
    planar = features.read(ImageLayoutOptions).mb_format in ("nchw", "cudnn")
    return ImageSource(block, features, labels, transforms, planar, dtype, seed)


def image_deserializer(block: Block, dtype: np.dtype, seed: int) -> ImageSource:
    features, labels = _two_streams(block.block("input"), "transforms")
    transforms, planar = [], False
    for step in features.blocks("transforms", inherit=False):
        if (given := step.get("type", inherit=False)) is None:
            raise BrainpyError(
                "a transform needs a type", step.span, f"the types are {', '.join(TRANSFORMS)}, Transpose"
            )
        kind = given.choice([*TRANSFORMS, "Transpose", "Cast"])
        if planar and kind != "Cast":
            raise BrainpyError(f"{kind} cannot follow Transpose", given.span, "put Transpose last")
        planar = planar or kind == "Transpose"
        if kind in TRANSFORMS:
            transforms.append(_transform(step, kind))
    return ImageSource(block, features, labels, transforms, planar, dtype, seed)


def _transform(block: Block, kind: str) -> Transform:
    for old, instead in _RETIRED_CROP_KEYS.items() if kind == "Crop" else ():
        if value := block.get(old, inherit=False):
            raise BrainpyError(
                f"'{value.key}' is a key of older CNTK releases, and now has no effect", value.key_span, instead
            )
    transform = block.read(TRANSFORMS[kind])
    transform.check()
    return transform


def _two_streams(parent: Block, feature_key: str, *records: type[Options]) -> tuple[Block, Block]:
    found = []
    for key in (feature_key, "labelDim"):
        blocks = [block for block in input_blocks(parent, records, [key]).values() if block.get(key, inherit=False)]
        blocks = [block for block in blocks if block.name in parent.local_keys()] or blocks
        if len(blocks) != 1:
            message = f"images need exactly one block with {key}, and {parent} has {len(blocks)}"
            raise BrainpyError(
                message, parent.span, f"write features = {{ {feature_key} = ... }} ; labels = {{ labelDim = ... }}"
            )
        found += blocks
    return found[0], found[1]


class ImageSource(DataSource):
    """Each image is a sequence and a chunk, or ten of them with `MultiView10`."""

    defaults = SourceDefaults(sample_window=1, randomize_auto=True)  # Chunks are shuffled whatever the window.

    def __init__(
        self,
        block: Block,
        features: Block,
        labels: Block,
        transforms: Sequence[Transform],
        planar: bool,
        dtype: np.dtype,
        seed: int,
    ) -> None:
        self._options = given = block.read(ImageOptions)
        self.files = (given.file, *(path for transform in transforms for path in transform.files))
        self._features, self._labels = features, labels
        self._label_dim = labels.read(ImageLabelOptions).label_dim
        self._transforms, self._planar, self._dtype, self._seed = transforms, planar, dtype, seed
        ten_views = any(isinstance(each, CropTransform) and each.crop_type == "MultiView10" for each in transforms)
        self.views = VIEWS if ten_views or given.multi_view_crop else 1
        scale = next((each for each in transforms if isinstance(each, ScaleTransform)), None)
        self._grey = bool(scale and scale.channels == 1) if given.grayscale is None else given.grayscale
        if scale and self._grey != (scale.channels == 1):
            raise BrainpyError(f"grayscale contradicts channels = {scale.channels}", given.span("grayscale"))
        self._names: Collection[str] = ()
        self._decoded: dict[int, np.ndarray] = {}
        self._cache_left = DECODED_BYTES_KEPT

    def streams(self) -> dict[str, StreamSpec]:
        self._map = ImageMap(self.files[0], self._options.span("file"))
        self._decoded, self._cache_left = {}, DECODED_BYTES_KEPT
        self._threaded = self._decode(0).nbytes >= MIN_THREADED_BYTES
        first = self._transformed(0, np.random.default_rng(0))
        self._shape, self._dim = first.shape, first.size
        return {
            self._features.name: StreamSpec(
                first.size, False, f"images of {describe(first.shape)}", self._features.span
            ),
            self._labels.name: StreamSpec(self._label_dim, True, "classes", self._labels.span),
        }

    def scan(self, names: Collection[str], only_these: bool) -> Iterator[SequenceIndex]:
        self._names, self.has_ids = names, self._map.has_ids
        labels = self._map.labels
        if self._labels.name in names and labels.max() >= self._label_dim:
            image = int((labels >= self._label_dim).argmax())
            message = f"class {labels[image]} is too large: '{self._labels.name}' has labelDim = {self._label_dim}"
            hint = f"classes count from 0, so labelDim = {labels.max() + 1} would fit the whole file"
            raise BrainpyError(message, self._map.span(image, "label"), hint)
        if self._features.name in names:
            self._map.check_files_exist()
        index = SequenceIndex.of_samples(self._map.keys.repeat(self.views), names)
        yield replace(index, chunk_starts=np.arange(len(index.keys)), locate=self._span)

    def take(self, sequences: np.ndarray, sweep: int) -> Minibatch:
        images, streams = sequences // self.views, {}
        if self._features.name in self._names:
            streams[self._features.name] = Stream.of_samples(self._pixels(sequences, sweep))
        if self._labels.name in self._names:
            classes = SparseRows.one_hot(self._map.labels[images], self._label_dim, self._dtype)
            streams[self._labels.name] = Stream.of_samples(classes)
        return Minibatch(streams, self._map.keys[images])

    def size(self) -> int:
        return len(self._map.keys) * self.views * self._dim * self._dtype.itemsize

    def validate(self) -> None:
        sequences = np.arange(len(self._map.keys)) * self.views
        for start in range(0, len(sequences), IMAGES_CHECKED_AT_ONCE):
            self.take(sequences[start : start + IMAGES_CHECKED_AT_ONCE], 0)

    def _pixels(self, sequences: np.ndarray, sweep: int) -> np.ndarray:
        height, width, channels = self._shape
        result = np.empty((len(sequences), *((channels, height, width) if self._planar else self._shape)), self._dtype)
        is_random = any(transform.is_random for transform in self._transforms)

        def fill(places: np.ndarray) -> None:
            bits = np.random.Philox(self._seed)
            random, state = np.random.Generator(bits), bits.state
            for place, sequence in zip(places.tolist(), sequences[places].tolist()):
                if is_random:
                    # Each image of each sweep has a separate part of the random stream, whatever was read before it.
                    state["state"]["counter"][2:] = sequence, sweep
                    bits.state = state
                image = self._transformed(sequence, random)
                if image.shape != self._shape:
                    message = f"this image is {describe(image.shape)}, but the first is {describe(self._shape)}"
                    raise BrainpyError(message, self._span(sequence), "add a Scale transform")
                result[place] = image.transpose(2, 0, 1) if self._planar else image

        if self._threaded:
            list(map_in_threads(fill, np.array_split(np.arange(len(sequences)), 4 * thread_count())))
        else:
            fill(np.arange(len(sequences)))
        return result.reshape(len(sequences), -1)

    def _transformed(self, sequence: int, random: np.random.Generator) -> np.ndarray:
        number, view = divmod(sequence, self.views)
        image = self._decode(number)
        for transform in self._transforms:
            image = transform.apply(image, view, random)
        return image

    def _decode(self, number: int) -> np.ndarray:
        image = self._decoded.get(number)
        if image is None:
            image = self._map.decode(number, self._grey)
            if image.nbytes <= self._cache_left:
                self._decoded[number] = image
                self._cache_left -= image.nbytes
        return image

    def _span(self, sequence: int) -> Span:
        return self._map.span(sequence // self.views, "path")
