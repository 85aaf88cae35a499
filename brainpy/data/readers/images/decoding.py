"""Decoding images with Pillow to the pixels that OpenCV, and so CNTK, gives."""

import io

import numpy as np

_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_FILLER = b"\x55" * 64
"""Bytes that would decode to other pixels than the zeros which libjpeg supplies for missing data."""
_TIFF_ALPHA_TAG = 338
"""ExtraSamples, which is 1 or 2 if the fourth channel is alpha."""
_ORIENTATION_TAG = 0x112
_TURNS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}
"""For each EXIF orientation: the stored axis that is the vertical one, then the steps down and to the right."""


def decode(content: bytes, grey: bool, upright: bool) -> np.ndarray:
    """Return `[height, width, channels]` of bytes in BGR order. `upright` applies a JPEG's EXIF orientation."""
    try:
        return _pixels(content, grey, upright)
    except OSError:
        if not content.startswith(_JPEG_START):
            raise
        # A JPEG that lacks only its end marker is whole: no pixel depends on what follows.
        ended, filled = (_pixels(content + tail + _JPEG_END, grey, upright) for tail in (b"", _FILLER))
        if not np.array_equal(ended, filled):
            raise
        return ended


def _pixels(content: bytes, grey: bool, upright: bool) -> np.ndarray:
    from PIL import Image

    with Image.open(io.BytesIO(content)) as opened:
        picture: Image.Image = opened
        mode = "L" if grey else "RGB"
        opened.draft(mode, opened.size)  # A JPEG's grey is its stored brightness.
        if opened.mode.startswith("I;16") or (opened.mode == "I" and opened.format in ("PNG", "PPM")):
            picture = Image.fromarray((np.asarray(opened) >> 8).astype(np.uint8))  # Pillow would clip.
        elif opened.mode in ("I", "F"):
            raise ValueError("its pixels are signed or 32-bit numbers; save it with 8 or 16 bits a channel")
        elif opened.mode == "RGBA" and getattr(opened, "tag_v2", {}).get(_TIFF_ALPHA_TAG) in ((1,), (2,)):
            picture = Image.new("RGB", opened.size)
            picture.paste(opened, mask=opened)  # libtiff multiplies by alpha; other decoders drop it.
        elif opened.mode == "P":
            picture = opened.convert("RGBA")  # Pillow warns if a palette's transparency is dropped at once.
        picture = picture if picture.mode == mode else picture.convert(mode)
        flat = np.frombuffer(picture.tobytes("raw", "L" if grey else "BGR"), np.uint8)
        pixels = flat.reshape(picture.height, picture.width, -1)
        has_exif = upright and content.startswith(_JPEG_START) and "exif" in opened.info
        vertical, down, right = _TURNS.get(opened.getexif().get(_ORIENTATION_TAG, 1) if has_exif else 1, (0, 1, 1))
        return pixels.swapaxes(0, vertical)[::down, ::right]
