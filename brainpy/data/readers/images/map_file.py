"""Map files, which list images and their classes, and reading the images that they name."""

import os
import re
import threading
import zipfile
import zlib
from pathlib import Path

import numpy as np

from brainpy.data.readers.images.decoding import decode
from brainpy.data.readers.text_file import listed_path
from brainpy.data.text_blocks import read_whole
from brainpy.errors import BrainpyError, Span
from brainpy.extras import require
from brainpy.files import note_input, note_listed_inputs, same_file, user_path

_LINE = re.compile(
    r'(?:"?(?P<key>[0-9]{1,19})"? *\t+)?(?P<path>[^\t]*[^\t ,;])(?: *[\t,;]\s*| +)"?(?P<label>[0-9]{1,18})(\.0*)?"?'
)
"""Also as a spreadsheet or pandas saves it: with quotes, a comma or semicolon before the class, or `3.0`."""
_LINE_FORM = "each line is an image's path, a tab, and its class number from 0; a sequence id and a tab may come first"


class ImageMap:
    def __init__(self, path: Path, span: Span | None) -> None:
        self.path = path
        self._pillow = require("PIL.Image", extra="images", span=span)
        self._lines = read_whole(path, span).lines()
        self._archives: dict[Path, zipfile.ZipFile] = {}
        self._lock = threading.Lock()
        self._line_numbers: list[int] = []
        keys: list[int | None] = []
        labels: list[int] = []
        for number, line in enumerate(self._lines):
            entry = _LINE.fullmatch(line.strip())
            comment = line.lstrip().startswith("# ") and not (entry and os.path.isfile(user_path(entry["path"])))
            if comment or not line.strip():
                continue
            if entry is None:
                raise BrainpyError("this is not a line of a map file", self._span(number, 0, len(line)), _LINE_FORM)
            keys.append(int(entry["key"]) if entry["key"] else None)
            labels.append(int(entry["label"]))
            self._line_numbers.append(number)
            if (keys[-1] is None) != (keys[0] is None):
                raise BrainpyError("either all lines have a sequence id, or none", self._span(number, 0, len(line)))
            if entry["key"] and keys[-2:-1] == keys[-1:]:
                message = f"the image before this one has the id {keys[-1]} too, but images cannot form a sequence"
                raise BrainpyError(message, self.span(len(keys) - 1, "key"), "give each image a different id")
        if not keys:
            raise BrainpyError(f"'{path}' is empty: it lists no images", span, _LINE_FORM)
        self.has_ids = keys[0] is not None
        self.keys = np.array(keys if self.has_ids else range(len(keys)), np.uint64)
        self.labels = np.array(labels)

    def span(self, image: int, part: str) -> Span:
        """Return where the "key", "path" or "label" of an image is given."""
        number, entry = self._line_numbers[image], self._entry(image)
        indent = len(self._lines[number]) - len(self._lines[number].lstrip())
        return self._span(number, indent + entry.start(part), len(entry[part]))

    def check_files_exist(self) -> None:
        """Refuse a missing image, and keep outputs off the others, which are known by their inodes."""
        inodes = np.zeros(len(self.keys), np.uint64)
        for image in range(len(self.keys)):
            path, member = self._location(image)
            try:
                if member:
                    self._archive(path, image).getinfo(member)
                else:
                    inodes[image] = _inode(path)
            except OSError, ValueError, KeyError:
                raise self._missing(image) from None

        def find(path: Path) -> Span | None:
            alike = np.flatnonzero(inodes == _inode(path)).tolist()
            return next((self.span(at, "path") for at in alike if same_file(path, self._location(at)[0])), None)

        note_listed_inputs(find)

    def decode(self, image: int, grey: bool) -> np.ndarray:
        """Return `[height, width, channels]` of bytes, in BGR order."""
        path, member = self._location(image)
        try:
            content = self._archive(path, image).read(member) if member else path.read_bytes()
        except FileNotFoundError, KeyError:
            raise self._missing(image) from None
        except (OSError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise BrainpyError(f"cannot read this image: {error}", self.span(image, "path")) from None
        try:
            return decode(content, grey, upright=not member)  # CNTK turns plain files only.
        except self._pillow.UnidentifiedImageError:
            raise BrainpyError("this file is not an image of any known format", self.span(image, "path")) from None
        except (OSError, ValueError, SyntaxError, self._pillow.DecompressionBombError) as error:
            raise BrainpyError(f"cannot decode this image: {error}", self.span(image, "path")) from None

    def _entry(self, image: int) -> re.Match[str]:
        entry = _LINE.fullmatch(self._lines[self._line_numbers[image]].strip())
        assert entry is not None
        return entry

    def _span(self, number: int, start: int, length: int) -> Span:
        return Span(str(self.path), number + 1, start + 1, self._lines[number], length)

    def _location(self, image: int) -> tuple[Path, str]:
        """Return the file, and for `archive.zip@/name` the name within it. A leading `...` is the map file's folder."""
        text = listed_path(self._entry(image)["path"].strip().strip('"').replace("\\", "/"), self.path)
        archive = re.fullmatch(r"(.*\.zip)@/?(.+)", text, re.IGNORECASE)
        return (user_path(archive[1]), archive[2]) if archive else (user_path(text), "")

    def _archive(self, path: Path, image: int) -> zipfile.ZipFile:
        with self._lock:
            if path not in self._archives:
                note_input(path, self.span(image, "path"))
                try:
                    self._archives[path] = zipfile.ZipFile(path)
                except (OSError, zipfile.BadZipFile) as error:
                    raise BrainpyError(f"cannot open '{path}': {error}", self.span(image, "path")) from None
            return self._archives[path]

    def _missing(self, image: int) -> BrainpyError:
        path, member = self._location(image)
        if member and path.is_file():
            return BrainpyError(f"'{path}' does not hold '{member}'", self.span(image, "path"))
        hint = "a relative path starts from the current directory; begin it with .../ for the map file's folder"
        return BrainpyError(
            f"there is no file '{path}'", self.span(image, "path"), None if path.is_absolute() else hint
        )


def _inode(path: Path) -> int:
    return path.stat().st_ino % 2**64  # On Windows it can have 128 bits.
