"""Turn text, a sentence a line, into the language model's data, and print the bigram perplexity to beat."""

import argparse
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
START, END, UNKNOWN = "<s>", "</s>", "<unk>"


def synthetic_lines(split: str) -> list[str]:
    """The slot tagger's synthetic flight queries as text."""
    folder = HERE.parent / "slu"
    words = (folder / "synthetic.query.wl").read_text().splitlines()
    indices = re.findall(r"\|S0 (\d+)", (folder / f"synthetic.{split}.ctf").read_text())
    return re.findall(r"BOS (.*?) EOS", " ".join(words[int(index)] for index in indices))


def bigram_perplexity(train: np.ndarray, valid: np.ndarray, size: int) -> float:
    """Of bigrams interpolated with add-one unigrams, at the weight that suits the validation pairs best."""
    pairs = Counter(map(tuple, train.tolist()))
    before, after = (np.bincount(column, minlength=size) for column in train.T)
    unigram = (after[valid[:, 1]] + 1) / (len(train) + size)
    contexts = before[valid[:, 0]]
    bigram = np.where(contexts, np.array([pairs[x, y] for x, y in valid.tolist()]) / contexts.clip(1), unigram)
    return min(np.exp(-np.log(w * bigram + (1 - w) * unigram).mean()) for w in np.arange(0.01, 1, 0.01))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="training and validation text (default: synthetic)")
    parser.add_argument("--words", type=int, help="size of the vocabulary (default: 2000; synthetic: 150)")
    parser.add_argument("--output", type=Path, default=HERE / "Data")
    arguments = parser.parse_args()
    if len(arguments.files) not in (0, 2):
        parser.error("give two files, the training and the validation text, or none")
    try:
        texts = [path.read_text(encoding="utf-8-sig").splitlines() for path in arguments.files]
    except (OSError, UnicodeError) as error:
        parser.error(str(error))
    texts = texts or [synthetic_lines("train"), synthetic_lines("test")]
    train, valid = ([[START, *line.split(), END] for line in lines if line.strip()] for lines in texts)
    if not (train and valid):
        parser.error("a file holds no words")

    counts = Counter(word for sentence in train for word in sentence if word != UNKNOWN)
    ranked = [START, END, UNKNOWN, *(word for word, _ in counts.most_common() if word not in (START, END))]
    size = min(max(arguments.words or (2000 if arguments.files else 150), 3), len(ranked))
    index = {word: i for i, word in enumerate(ranked[:size])}
    omitted = [counts[word] for word in ranked[size:]]
    lost_fraction = sum(omitted) / counts.total()

    folder = arguments.output
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        "vocabulary.txt": list(index),
        "counts.txt": [f"{word} {count}" for word, count in counts.most_common()],
        "corpus.cntk": [
            f"vocabSize = {size}",
            f"lostFraction = {lost_fraction}",
            f"bestOmitted = {omitted[0] / sum(omitted) if omitted else 1}",
        ],
    }
    pairs = {}
    for split, sentences in (("train", train), ("valid", valid)):
        encoded = ([index.get(word, index[UNKNOWN]) for word in sentence] for sentence in sentences)
        steps = [(number, x, y) for number, words in enumerate(encoded) for x, y in pairwise(words)]
        files[f"{split}.ctf"] = [f"{number} |x {x}:1 |y {y}:1" for number, x, y in steps]
        pairs[split] = np.array(steps)[:, 1:]
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")

    print(f"Kept {size} of {len(ranked)} words, {1 - lost_fraction:.2%} of the tokens.")
    print(f"Interpolated bigram: validation perplexity = {bigram_perplexity(pairs['train'], pairs['valid'], size):.2f}")


if __name__ == "__main__":
    main()
