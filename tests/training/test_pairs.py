"""Loops that two cores run side by side train as they do one after the other."""

import pytest

from brainpy.training import loop, strategies
from brainpy.training.distributed import pairs
from tests.training.tagger import FSADAGRAD, assert_same, train_tagger

BOTH_WAYS = "Splice (RecurrentLSTMLayer {3} (words) : RecurrentLSTMLayer {3, goBackwards=true} (words))"


@pytest.fixture
def train(cli, monkeypatch):
    """`train(name, hidden, ...)` gives the parameters, and the number that the second core held for itself."""
    monkeypatch.setattr(pairs, "MIN_MULTIPLICATIONS", 1)
    monkeypatch.setattr(pairs, "MAX_REPEATED_WORK", 100)

    def run(name, hidden, paired=True, **options):
        held, gather = [0], pairs.PairParallel._gather
        with monkeypatch.context() as patch:
            patch.setattr(
                pairs.PairParallel, "_gather", lambda it, each: held.append(len(it._names)) or gather(it, each)
            )
            if not paired:
                patch.setattr(strategies, "pairing_pays", lambda *arguments: False)
            return train_tagger(cli, name, hidden, **options), held[-1]

    return run


@pytest.mark.parametrize(
    ("hidden", "held", "options"),
    [
        (f"(words => {BOTH_WAYS}) ({BOTH_WAYS})", 6, {}),
        ("Splice (Cell (Dropout (words), FutureValue, 2, 0.1) : Cell (Dropout (words), PastValue, 2, 0.7))", 2, {}),
        ("Splice (Cell (x, PastValue, 1, 0) : Cell (x, FutureValue, 1, 0))", 2, {}),
        (
            "Splice (Cell (x, PastValue, 1, 0) : Cell (x, FutureValue, 1, 0))",
            1,
            {"sparse": "true", "sgd": "gradUpdateType = AdaGrad ; learningRatesPerSample = 0.01"},
        ),
        (
            "Cell (words, PastValue, 2, 0) .* Cell (words, PastValue, 2, 1)",
            2,
            {"more": "truncated = true ; truncationLength = 3"},
        ),
    ],
    ids=["two layers", "own inputs and fills", "straight from an input", "updated by rows", "truncated"],
)
def test_paired_loops_give_the_serial_parameters(train, hidden, held, options):
    (serial, _), (paired, found) = train("one", hidden, False, **options), train("two", hidden, **options)
    assert found == held
    assert_same(paired, serial)


def test_a_paired_run_resumes_on_one_core(train):
    assert train("mixed", BOTH_WAYS, epochs=1)[1] == 3
    assert_same(train("mixed", BOTH_WAYS, False)[0], train("two", BOTH_WAYS)[0])


@pytest.mark.parametrize(
    ("hidden", "sgd"),
    [
        ("Cell (Cell (Cell (words, PastValue, 1, 0), PastValue, 1, 0), FutureValue, 1, 0)", ""),
        ("Splice (Cell (words, PastValue, 1, 0) : Cell (words, FutureValue, 2, 0))", ""),
        ("Splice (Cell (words, PastValue, 1, 0) : Cell (words, FutureValue, 1, 0, scale=2))", ""),
        (BOTH_WAYS, "gaussianNoiseInjectStd = 0.01"),
    ],
    ids=["one reads the other", "other delays", "other rates", "noise"],
)
def test_loops_that_are_not_independent_and_alike_are_not_paired(train, monkeypatch, hidden, sgd):
    monkeypatch.setattr(loop, "run_epoch", lambda strategy, *_: pytest.fail(type(strategy).__name__))
    with pytest.raises(pytest.fail.Exception, match="Serial"):
        train("m", hidden, sgd=f"{FSADAGRAD} ; {sgd}")
