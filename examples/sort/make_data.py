"""Write synthetic strings of five numbers, each with its sorted form."""

import argparse
import random
from collections.abc import Iterable
from pathlib import Path

CHARACTERS = "0123456789 "
COUNT = 5
LIMIT = 999
LENGTH = 19


def encode(numbers: Iterable[int]) -> list[int]:
    """The numbers as character indices, padded with spaces to the full length."""
    return [CHARACTERS.index(character) for character in " ".join(map(str, numbers)).ljust(LENGTH)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=int, default=48000, help="training strings (default: 48000)")
    parser.add_argument("--test", type=int, default=12000, help="test strings (default: 12000)")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "Data")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    for split, strings in (("train", arguments.train), ("test", arguments.test)):
        with (arguments.output / f"{split}.ctf").open("w") as file:
            for number in range(strings):
                numbers = [rng.randrange(LIMIT) for _ in range(COUNT)]
                pairs = zip(encode(numbers), encode(sorted(numbers)))
                file.writelines(f"{number} |x {x}:1 |y {y}:1\n" for x, y in pairs)


if __name__ == "__main__":
    main()
