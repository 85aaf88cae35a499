"""Layers that two cores divide between them train as they do on one."""

import jax
import pytest

from brainpy.training import loop
from brainpy.training.distributed import stages
from tests.training.tagger import FSADAGRAD, assert_same, train_tagger

LSTM = "RecurrentLSTMLayer {3} (words)"
ADAGRAD = "gradUpdateType = AdaGrad ; learningRatesPerSample = 0.01"


@pytest.fixture
def train(cli, monkeypatch):
    """`train(name, hidden, ...)` gives the parameters, and the number that the front core held."""

    def run(name, hidden, staged=True, **options):
        held, gather = [0], stages.StageParallel._gather
        with monkeypatch.context() as patch:
            patch.setattr(
                stages.StageParallel, "_gather", lambda it, each: held.append(len(it._front)) or gather(it, each)
            )
            patch.setattr(stages, "SERIAL_SHARE", 1e9 if staged else 0)
            patch.setattr(stages, "MAX_SMALL_CELL", 0)
            return train_tagger(cli, name, hidden, **options), held[-1]

    return run


@pytest.mark.parametrize(
    ("hidden", "options"),
    [
        (f"Splice (words : RecurrentLSTMLayer {{3}} ({LSTM}))", {}),
        (
            "RecurrentLSTMLayer {3} (BatchNormalizationLayer {} (words))",
            {"sgd": f"{FSADAGRAD} ; gaussianNoiseInjectStd = 0.01"},
        ),
        (LSTM, {"sparse": "true", "sgd": ADAGRAD}),
        (
            "Cell (words, PastValue, 2, 0.5)",
            {
                "more": "truncated = true ; truncationLength = 3",
                "sgd": f"{ADAGRAD} ; clippingThresholdPerSample = 0.05 ; gradientClippingWithTruncation = false",
            },
        ),
    ],
    ids=["two layers and a shortcut", "normalised in front, with noise", "updated by rows", "truncated and clipped"],
)
def test_divided_layers_give_the_serial_parameters(train, hidden, options):
    (serial, none), (staged, held) = train("one", hidden, False, **options), train("two", hidden, **options)
    assert none == 0 and held >= 2
    assert_same(staged, serial)


def test_only_the_loops_input_and_its_gradient_cross(train, monkeypatch):
    sent, ppermute = [], jax.lax.ppermute
    monkeypatch.setattr(jax.lax, "ppermute", lambda x, *way: sent.extend(jax.tree.leaves(x)) or ppermute(x, *way))
    train("two", LSTM, epochs=1)
    assert {array.shape[1:] for array in sent} == {(12,)}


def test_a_divided_run_resumes_on_one_core(train):
    assert train("mixed", LSTM, epochs=1)[1]
    assert_same(train("mixed", LSTM, False)[0], train("two", LSTM)[0])


@pytest.mark.parametrize(
    "hidden",
    ["DenseLayer {3} (words)", "(layer => layer (RecurrentLSTMLayer {6} (layer (words)))) (DenseLayer {6})", LSTM],
    ids=["no loop", "weights on both sides", "a large minibatch"],
)
def test_layers_that_cannot_be_divided_stay_on_one_device(train, monkeypatch, hidden):
    if hidden == LSTM:
        monkeypatch.setattr(stages, "MAX_SAMPLES", 1)
    monkeypatch.setattr(loop, "run_epoch", lambda strategy, *_: pytest.fail(type(strategy).__name__))
    with pytest.raises(pytest.fail.Exception, match="Serial"):
        train("m", hidden)


@pytest.mark.parametrize(("small_cell", "strategy"), [(stages.MAX_SMALL_CELL, "StageParallel"), (0, "Serial")])
def test_a_small_cell_favours_dividing_the_layers(cli, monkeypatch, small_cell, strategy):
    monkeypatch.setattr(stages, "MAX_SMALL_CELL", small_cell)
    monkeypatch.setattr(loop, "run_epoch", lambda strategy, *_: pytest.fail(type(strategy).__name__))
    with pytest.raises(pytest.fail.Exception, match=strategy):
        train_tagger(cli, "m", "RecurrentLSTMLayer {220} (DenseLayer {500} (words))")
