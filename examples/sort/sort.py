"""Sort numbers with the trained network."""

import argparse
import sys
from pathlib import Path

from make_data import CHARACTERS, COUNT, LIMIT, encode

import brainpy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", type=int, nargs="+", help=f"up to {COUNT}, each from 0 to {LIMIT}")
    parser.add_argument("--model", type=Path, default=Path(__file__).parent / "Models" / "sort.model")
    arguments = parser.parse_args()
    if len(arguments.numbers) > COUNT or not all(0 <= number <= LIMIT for number in arguments.numbers):
        parser.error(f"the network sorts up to {COUNT} numbers, each from 0 to {LIMIT}")
    try:
        scores = brainpy.load(arguments.model).eval(encode(arguments.numbers))
    except brainpy.BrainpyError as error:
        sys.exit(str(error))
    print("".join(CHARACTERS[index] for index in scores.argmax(axis=1)).rstrip())


if __name__ == "__main__":
    main()
