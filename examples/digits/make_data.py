"""Write scikit-learn's 1,797 handwritten digits as PNG files, with a map file for each split."""

import argparse
import sys
from pathlib import Path

import numpy as np

from brainpy.errors import BrainpyError
from brainpy.extras import require

TEST_IMAGES = 450


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "Data")
    folder = parser.parse_args().output
    pillow = require("PIL.Image", extra="images")
    digits = require("sklearn.datasets", extra="examples").load_digits()

    (folder / "images").mkdir(parents=True, exist_ok=True)
    lines = []
    for number, (pixels, digit) in enumerate(zip(digits.images, digits.target)):
        pillow.fromarray(np.round(pixels * 255 / 16).astype(np.uint8)).save(folder / "images" / f"{number}.png")
        lines.append(f".../images/{number}.png\t{digit}\n")  # "..." stands for the map file's folder
    (folder / "train_map.txt").write_text("".join(lines[:-TEST_IMAGES]))
    (folder / "test_map.txt").write_text("".join(lines[-TEST_IMAGES:]))


if __name__ == "__main__":
    try:
        main()
    except BrainpyError as error:
        sys.exit(str(error))
