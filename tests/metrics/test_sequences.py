"""Chunk metrics against seqeval, and error rates against the textbook's edit distance."""

from itertools import groupby

import numpy as np
import pytest

from brainpy.metrics.error_rates import References, edit_distances
from tests.metrics.support import Measure

SEQEVAL = {
    "BI": (0.831265508685, 0.823095823096, 0.827160493827),
    "BIES": (0.82618510158, 0.829931972789, 0.828054298643),
}
"""Precision, recall and F1 of `tagged`, from seqeval 1.2.2 in its default mode, which follows conlleval."""


def tagged(prefixes):
    """Draw tags in any order, legal or not, and predictions of which a fifth are drawn afresh."""
    random = np.random.RandomState(len(prefixes))
    tags = ["O", *(f"{prefix}-{kind}" for kind in ("NP", "WORK-OF-ART") for prefix in prefixes)]
    labels = [random.randint(len(tags), size=length) for length in random.randint(1, 12, size=90)]
    noisy = [np.where(random.rand(len(one)) < 0.2, random.randint(len(tags), size=len(one)), one) for one in labels]
    return tags, labels, noisy


def chunk_metrics(names):
    return Measure(
        len(names),
        **{kind.lower(): f"Chunk{kind} (y, z, {names_option(names)})" for kind in ("Precision", "Recall", "F1")},
    )


def names_option(names):
    return f"classes = ({' : '.join(map(repr, names))})"


def one_hot(sequences, size):
    return [np.eye(size + 1, size)[sequence] for sequence in sequences]


@pytest.mark.parametrize("prefixes", SEQEVAL)
def test_chunks_are_counted_as_by_seqeval(prefixes):
    tags, labels, predicted = tagged(prefixes)
    totals = chunk_metrics(tags).totals(one_hot(labels, len(tags)), one_hot(predicted, len(tags)))
    assert list(totals.values().values()) == pytest.approx(SEQEVAL[prefixes], abs=1e-9)
    assert totals.count() == sum(map(len, labels))


def test_a_tag_unseen_in_training_is_one_missed_chunk():
    tags = ["<unk>", "O", "B-NP", "I-NP", "B-LST", "I-PP"]
    measure = chunk_metrics(tags)

    def counts(*texts):
        y, z = ([[tags.index(tag) if tag in tags else len(tags) for tag in text.split()]] for text in texts)
        return measure.totals(one_hot(y, len(tags)), one_hot(z, len(tags)), 1).sums[:3].tolist()

    assert counts("B-NP I-NP B-UCP I-UCP O", "B-NP I-NP O O O") == [1, 1, 2]
    assert counts("B-LST I-LST B-NP", "B-LST O B-NP") == [1, 2, 2]
    assert counts("I-PP B-PP I-PP", "I-PP O I-PP") == [1, 2, 2]
    assert counts("<unk> O", "<unk> O") == [0, 1, 1]


def test_tags_come_from_a_label_file_and_chunks_end_with_their_sequence(tmp_path):
    (path := tmp_path / "tags.txt").write_bytes(b"\xef\xbb\xbfO\r\nI-NP\r\n")
    measure = Measure(2, f=f"ChunkF1 (y, z, labelMappingFile = '{path.as_posix()}')")
    assert measure(one_hot([[1], [1, 1]], 2), one_hot([[1], [1, 0]], 2), 1) == {"f": 0.5}


def levenshtein(first, second):
    row = list(range(len(second) + 1))
    for i, a in enumerate(first, 1):
        above, row = row, [i]
        for j, b in enumerate(second):
            row.append(min(above[j] + (a != b), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def test_error_rates_between_two_axes():
    random = np.random.default_rng(0)
    labels, predicted = (
        [random.integers(3, size=n).tolist() for n in random.integers(1, most, 30)] for most in (5, 20)
    )
    predicted[:4] = labels[:4]
    measure = Measure(
        4,
        "frames = DynamicAxis () ; y = Input {4} ; z = Input {4, dynamicAxis = frames}",
        tokens="TokenErrorRate (y, z)",
        sequences="SequenceErrorRate (y, z)",
        ctc="TokenErrorRate (y, z, squashPredictions = true, tokensToIgnore = 2)",
    )
    totals = measure.totals(one_hot(labels, 4), one_hot(predicted, 4))
    edits, kept = list(map(levenshtein, labels, predicted)), [[t for t in one if t != 2] for one in labels]
    squashed = [[token for token, _ in groupby(one) if token != 2] for one in predicted]
    counts = {"tokens": sum(map(len, labels)), "sequences": 30, "ctc": sum(map(len, kept))}
    errors = {"tokens": sum(edits), "sequences": np.count_nonzero(edits), "ctc": sum(map(levenshtein, kept, squashed))}
    assert totals.counts() == counts
    assert totals.values() == pytest.approx({name: errors[name] / counts[name] for name in counts})


def test_error_rates_on_the_host():
    random = np.random.default_rng(0)
    first, second = ([random.integers(4, size=n) for n in random.integers(0, 45, 150)] for _ in range(2))
    assert edit_distances(first, second).tolist() == list(map(levenshtein, first, second))
    references = References()
    for source, pair in enumerate([(["K", "AE", "T"], ["K", "AH", "T", "S"]), ([], []), ("dog", "dog")]):
        references.add(source, *pair)
    counts = references.each()
    assert (counts.token_error_rate, counts.sequence_error_rate) == (2 / 6, 1 / 3)
