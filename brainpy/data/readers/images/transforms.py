"""CNTK's image transforms, on `[height, width, channels]` arrays of BGR pixels from 0 to 255.

Each transform is the record of its options. Random ones draw from the generator that they are given.
"""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

import numpy as np

from brainpy.config import Options, option, options
from brainpy.errors import BrainpyError, Span
from brainpy.files import read_text

VIEWS = 10
"""`multiView10` takes the four corners and the centre, then the same five flipped."""
MAX_SIDE = 1 << 15
CROP_ATTEMPTS = 10
"""How often CNTK draws a size before it gives up and takes the whole image."""


class Transform(Options):
    @property
    def is_random(self) -> bool:
        return False

    @property
    def files(self) -> tuple[Path, ...]:
        return ()

    def check(self) -> None:
        """Refuse options that make no sense together."""

    def apply(self, image: np.ndarray, view: int, random: np.random.Generator) -> np.ndarray:
        raise NotImplementedError


@options("Image transform Crop")
class CropTransform(Transform):
    crop_type: Literal["Center", "RandomSide", "RandomArea", "MultiView10"] = option(
        "Center", help="Where the crop lies."
    )
    crop_size: tuple[int, ...] = option((0,), minimum=0, help="Width and height in pixels; 0 leaves it to the ratios.")
    side_ratio: tuple[float, ...] = option((0.0,), minimum=0, maximum=1, help="Its side over the image's shorter one.")
    area_ratio: tuple[float, ...] = option((0.0,), minimum=0, maximum=1, help="Its area over the image's.")
    aspect_ratio: tuple[float, ...] = option((1.0,), minimum=0, maximum=1000, help="One of its sides over the other.")
    jitter_type: Literal["None", "UniRatio"] = option(
        "None", help="For ratios given as least:most, `UniRatio` draws between them and `None` takes the least."
    )
    hflip: bool | None = option(None, inherit=False, help="Mirror half of the images; on for the random crops.")

    @property
    def is_random(self) -> bool:
        return self._placed_at_random or bool(self.hflip) or self.jitter_type != "None" or self.aspect_ratio[0] != 1

    @property
    def _placed_at_random(self) -> bool:
        return self.crop_type in ("RandomSide", "RandomArea")

    def check(self) -> None:
        for name in ("crop_size", "side_ratio", "area_ratio", "aspect_ratio"):
            values = getattr(self, name)
            if not 1 <= len(values) <= 2:
                raise self.origins[name].mistake("one value or two")
            unset = name != "aspect_ratio" and not any(values)
            if name == "crop_size" and not (unset or all(values)):
                raise self.origins[name].mistake("a width and a height above 0")
            if name != "crop_size" and not unset and not 0 < values[0] <= values[-1]:
                raise self.origins[name].mistake("a ratio above 0, or two as least:most")
        if self.side_ratio[0] and self.area_ratio[0]:
            raise BrainpyError("give either sideRatio or areaRatio", self.span("area_ratio"))

    def apply(self, image: np.ndarray, view: int, random: np.random.Generator) -> np.ndarray:
        width, height = self._size(image.shape[1], image.shape[0], random)
        spare_x, spare_y = image.shape[1] - width, image.shape[0] - height
        x, y = spare_x // 2, spare_y // 2
        if self.crop_type == "MultiView10":
            x, y = [(0, 0), (spare_x, 0), (0, spare_y), (spare_x, spare_y), (x, y)][view % 5]
            flip = view >= 5
        else:
            if self._placed_at_random:
                x, y = int(random.random() * (spare_x + 1)), int(random.random() * (spare_y + 1))
            flip = (self._placed_at_random if self.hflip is None else self.hflip) and random.random() < 0.5
        return image[y : y + height, x : x + width][:, :: -1 if flip else 1]

    def _size(self, whole_width: int, whole_height: int, random: np.random.Generator) -> tuple[int, int]:
        if all(self.crop_size):
            return min(whole_width, self.crop_size[0]), min(whole_height, self.crop_size[-1])

        def ratio(limits: tuple[float, ...]) -> float:
            return random.uniform(limits[0], limits[-1]) if self.jitter_type == "UniRatio" else limits[0]

        for _ in range(CROP_ATTEMPTS):
            width, height = whole_width, whole_height
            if self.side_ratio[0]:
                width = height = _rounded(min(whole_width, whole_height) * ratio(self.side_ratio))
            elif self.area_ratio[0]:
                width = height = _rounded(math.sqrt(whole_width * whole_height * ratio(self.area_ratio)))
            if (aspect := ratio(self.aspect_ratio)) != 1:
                sides = int(math.sqrt(width * height * aspect)), int(math.sqrt(width * height / aspect))
                width, height = sides if random.random() < 0.5 else sides[::-1]
            if 0 < width <= whole_width and 0 < height <= whole_height:
                return width, height
        return whole_width, whole_height


@options("Image transform Scale")
class ScaleTransform(Transform):
    width: int = option(minimum=1, maximum=MAX_SIDE, help="The result's width.")
    height: int = option(minimum=1, maximum=MAX_SIDE, help="The result's height.")
    channels: int = option(minimum=1, help="3 for colour, or 1 for grey.")
    interpolations: Literal["nearest", "linear", "cubic", "lanczos"] = option("linear", help="How pixels are mixed.")
    scale_mode: Literal["fill", "crop", "pad"] = option("fill", help="Stretch, cut off the overlap, or add a border.")
    pad_value: int = option(-1, minimum=-1, maximum=255, help="The border's value; -1 repeats the image's edge.")

    def check(self) -> None:
        if self.channels not in (1, 3):
            raise self.origins["channels"].mistake("3 for colour, or 1 for grey")

    def apply(self, image: np.ndarray, view: int, random: np.random.Generator) -> np.ndarray:
        height, width = self.height, self.width
        if self.scale_mode != "fill":
            factor = (max if self.scale_mode == "crop" else min)(height / image.shape[0], width / image.shape[1])
            height, width = (max(1, _rounded(side * factor)) for side in image.shape[:2])
        image = resized(image, height, width, self.interpolations)
        top, left = abs(height - self.height) // 2, abs(width - self.width) // 2
        if self.scale_mode != "pad":
            return image[top : top + self.height, left : left + self.width]
        border = ((top, self.height - height - top), (left, self.width - width - left), (0, 0))
        return (
            np.pad(image, border, "edge")
            if self.pad_value < 0
            else np.pad(image, border, constant_values=self.pad_value)
        )


@options("Image transform Color")
class ColorTransform(Transform):
    brightness_radius: float = option(0.0, minimum=0, maximum=1, help="Add up to this share of the mean, either way.")
    contrast_radius: float = option(0.0, minimum=0, maximum=1, help="Multiply by a factor within this of 1.")
    saturation_radius: float = option(0.0, minimum=0, maximum=1, help="Scale saturation by a factor within this of 1.")

    @property
    def is_random(self) -> bool:
        return bool(self.brightness_radius or self.contrast_radius or self.saturation_radius)

    def apply(self, image: np.ndarray, view: int, random: np.random.Generator) -> np.ndarray:
        if not self.is_random:
            return image
        image = image.astype(np.float32)
        radii = np.array([self.brightness_radius, self.contrast_radius, self.saturation_radius])
        brightness, contrast, saturation = (random.uniform(-1, 1, 3) * radii).tolist()
        if brightness or contrast:
            image = np.clip(image * (1 + contrast) + brightness * image.mean(), 0, 255)
        if saturation and image.shape[2] == 3:
            # With hue and value fixed, each channel's distance from the brightest is proportional to the saturation.
            planes = image.transpose(2, 0, 1).copy()
            value = planes.max(axis=0)
            factor = np.minimum(1 + saturation, value / np.maximum(value - planes.min(axis=0), 1e-6))
            image = (value - (value - planes) * factor).transpose(1, 2, 0)
        return image


@options("Image transform Intensity")
class IntensityTransform(Transform):
    intensity_file: Path | None = option(None, help="OpenCV XML with the colours' EigVal and EigVec, in RGB order.")
    intensity_std_dev: float = option(0.0, minimum=0, help="The spread of the noise along those components.")

    @property
    def is_random(self) -> bool:
        return bool(self.intensity_file and self.intensity_std_dev)

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.intensity_file,) if self.intensity_file else ()

    @cached_property
    def _components(self) -> np.ndarray:
        numbers = _opencv_storage(self.files[0], self.span("intensity_file"))
        return numbers("EigVec/data", 9).reshape(3, 3) * numbers("EigVal/data", 3)

    def apply(self, image: np.ndarray, view: int, random: np.random.Generator) -> np.ndarray:
        if not self.is_random:
            return image
        shifts = (self._components @ random.normal(0, self.intensity_std_dev, 3)).astype(np.float32)
        return np.clip(image + shifts[: image.shape[2]][::-1], 0, 255)


@options("Image transform Mean")
class MeanTransform(Transform):
    mean_file: Path | None = option(None, help="OpenCV XML with Channel, Row, Col and the MeanImg to subtract.")

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.mean_file,) if self.mean_file else ()

    @cached_property
    def _mean(self) -> np.ndarray:
        numbers = _opencv_storage(self.files[0], self.span("mean_file"))
        shape = [max(1, int(numbers(name, 1)[0])) for name in ("Row", "Col", "Channel")]
        return numbers("MeanImg/data", math.prod(shape)).reshape(shape).astype(np.float32)

    def apply(self, image: np.ndarray, view: int, random: np.random.Generator) -> np.ndarray:
        if not self.mean_file:
            return image
        if image.shape != self._mean.shape:
            message = (
                f"the mean is {describe(self._mean.shape)}, but the image is {describe(image.shape)} at that point"
            )
            raise BrainpyError(message, self.span("mean_file"), "put Mean after Scale and before Transpose")
        return image - self._mean


TRANSFORMS: dict[str, type[Transform]] = {
    "Crop": CropTransform,
    "Scale": ScaleTransform,
    "Color": ColorTransform,
    "Intensity": IntensityTransform,
    "Mean": MeanTransform,
}
"""By their `type`, in the order in which the plain `ImageReader` applies them."""


def describe(shape: tuple[int, ...]) -> str:
    """Spell an image's `[height, width, channels]` in CNTK's order."""
    return f"{shape[1]} x {shape[0]} x {shape[2]}"


def resized(image: np.ndarray, height: int, width: int, method: str) -> np.ndarray:
    """Resize as OpenCV does, and so CNTK. Pillow also smooths when it shrinks, which gives other pixels."""
    if image.shape[:2] == (height, width):
        return image
    if method == "nearest":
        # The step is rounded just as OpenCV's is, which decides where a pixel's edge falls on another's.
        steps = ((new, 1 / (new / old)) for old, new in zip(image.shape, (height, width)))
        rows, columns = ((np.arange(count) * step).astype(np.intp) for count, step in steps)
        return image[rows][:, columns]
    channels = image.shape[2]
    mixed = _mix_rows(image.reshape(len(image), -1), height, method).reshape(height, -1, channels)
    mixed = _mix_rows(mixed.transpose(1, 2, 0).reshape(image.shape[1], -1), width, method)
    if image.dtype == np.uint8:
        mixed = np.clip(mixed + 0.5, 0, 255).astype(np.uint8)
    return mixed.reshape(width, channels, height).transpose(2, 0, 1)


def _mix_rows(rows: np.ndarray, count: int, method: str) -> np.ndarray:
    sources, weights = _taps(len(rows), count, method)
    mixed = rows[sources[0]] * weights[0]
    for source, weight in zip(sources[1:], weights[1:]):
        mixed += rows[source] * weight
    return mixed


@lru_cache(maxsize=2048)
def _taps(old: int, new: int, method: str) -> tuple[np.ndarray, np.ndarray]:
    """Return `[taps, new]` twice: which old pixels make each new one, and their weights. Pixel centres are aligned."""
    reach = {"linear": 1, "cubic": 2, "lanczos": 4}[method]
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    sources = np.floor(centres).astype(np.intp) + np.arange(1 - reach, reach + 1)[:, None]
    d = np.abs(sources - centres)
    if method == "linear":
        weights = 1 - d
    elif method == "cubic":
        a = -0.75
        weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    else:
        weights = np.sinc(d) * np.sinc(d / reach)
    return np.clip(sources, 0, old - 1), (weights / weights.sum(axis=0)).astype(np.float32)[:, :, None]


def _rounded(value: float) -> int:
    return math.floor(value + 0.5)


def _opencv_storage(path: Path, span: Span | None) -> Callable[[str, int], np.ndarray]:
    """Return a function that gives the numbers of an element of the file, which must be so many."""
    try:
        root = ElementTree.fromstring(read_text(path, span).strip())
    except ElementTree.ParseError as error:
        raise BrainpyError(f"'{path}' is not XML: {error}", span) from None

    def numbers(element: str, count: int) -> np.ndarray:
        try:
            values = np.array(root.findtext(element, "").split(), float)
        except ValueError:
            values = np.zeros(0)
        if len(values) != count or not np.isfinite(values).all():
            raise BrainpyError(f"'{path}' must have {count} numbers in its element {element}", span)
        return values

    return numbers
