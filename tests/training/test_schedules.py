"""Rates over time, automatic control, and early stopping."""

import re

import numpy as np
import pytest

from tests.training import project
from tests.training.project import Y, assert_same, minibatch_rows, parameters, records, write_data

PLAIN = "momentumPerMB = 0 ; learningRatesPerSample = "


@pytest.mark.parametrize(
    ("schedule", "factor"),
    [
        ('type = "step" ; factor = 0.5 ; everyEpochs = 2', lambda t: 0.5 ** (t // 2)),
        ('type = "exponential" ; factor = 0.5 ; warmUpEpochs = 1', lambda t: 0.5**t * min(1, t + 0.25)),
        (
            'type = "cosine" ; finalFactor = 0.1 ; warmUpEpochs = 1',
            lambda t: t + 0.25 if t < 1 else 0.1 + 0.45 * (1 + np.cos(np.pi * (t - 1) / 2)),
        ),
    ],
)
def test_rate_schedules_change_with_each_minibatch(train, schedule, factor):
    values = project.linear_start()
    for step, rows in enumerate(3 * minibatch_rows()):
        gradients = project.linear_gradients(values, rows)
        values = {name: w - 0.02 * factor(step / 4) * gradients[name] for name, w in values.items()}
    train(f"{PLAIN}0.02 ; rateSchedule = {{ {schedule} }}")
    assert_same(parameters(), values, 1e-5)
    assert [each["rate"] for each in records()] == pytest.approx([0.02 * factor(t + 0.75) for t in range(3)])


def test_batch_normalisation_constants_apply_from_their_first_change(train):
    network = project.layered("BatchNormalizationLayer {normalizationTimeConstant = -1}")
    train(PLAIN + "0.01 ; batchNormalizationTimeConstant = 0:12:0", network=network)
    (name,) = [name for name in parameters() if name.endswith("runMean")]
    means = [project.X[rows].mean(axis=0) for rows in minibatch_rows()]
    running = project.X.mean(axis=0)
    np.testing.assert_allclose(parameters("out/m.1")[name].ravel(), running, atol=1e-6)
    for mean in means:
        running = mean + np.exp(-6 / 12) * (running - mean)
    np.testing.assert_allclose(parameters("out/m.2")[name].ravel(), running, atol=1e-6)
    np.testing.assert_allclose(parameters()[name].ravel(), means[-1], atol=1e-6)


def overfit(train, settings, *arguments):
    """The validation targets lie half way to the training targets, so the model passes them by."""
    write_data("dev.ctf", y=Y / 2)
    network = project.LINEAR + " ; gap = ReduceSum (Abs (y - z)) ; evaluationNodes = (gap)"
    return train(f"{PLAIN}0.005 ; {settings}", *arguments, network=network, validate=True)


def test_early_stopping_keeps_the_best_model(train):
    log = overfit(train, "earlyStopping = { patience = 2 }", "maxEpochs=30")
    losses = [each["validation"]["sq"] for each in records()]
    best = 1 + int(np.argmin(losses))
    assert best > 1 and len(losses) == best + 2
    assert f"Keeping the model of epoch {best}" in log
    assert_same(parameters(), parameters(f"out/m.{best}"))
    assert "No further training" in overfit(train, "earlyStopping = { patience = 2 }", "maxEpochs=30")
    longer = overfit(train, "earlyStopping = { patience = 4 }", "maxEpochs=40")
    assert f"Resuming after epoch {best + 2}" in longer and len(records()) == best + 4
    assert_same(parameters(), parameters(f"out/m.{best}"))


def test_early_stopping_watches_any_metric_in_either_direction(train):
    train(PLAIN + '0.005 ; earlyStopping = { patience = 1 ; metric = "SQ" ; maximize = true }')
    assert len(records()) == 2
    assert_same(parameters(), parameters("out/m.1"))


def test_small_gains_do_not_renew_the_patience_but_still_count_as_best(train):
    train(PLAIN + "0.005 ; earlyStopping = { patience = 2 ; minImprovement = 100 }", "maxEpochs=9")
    assert len(records()) == 3
    assert_same(parameters(), parameters("out/m.3"))


def test_the_best_model_for_each_criterion_is_copied(train):
    overfit(train, "saveBestModelPerCriterion = true", "maxEpochs=8")
    for name in ("sq", "gap"):
        best = 1 + int(np.argmin([each["validation"][name] for each in records()]))
        assert best < 8
        assert_same(parameters(f"out/m_{name}"), parameters(f"out/m.{best}"))


def adjusted(train, rate, settings, epochs):
    return train(f'{PLAIN}{rate} ; autoAdjust = {{ autoAdjustLR = "after" ; {settings} }}', f"maxEpochs={epochs}")


def test_large_gains_raise_the_rate_once_an_interval(train):
    adjusted(train, 0.001, "increaseLearnRateIfImproveMoreThan = 0.01 ; learnRateAdjustInterval = 2", 7)
    assert [each["rate"] for each in records()] == pytest.approx([0.001] * 4 + [0.001382] * 2 + [0.001 * 1.382**2])


def test_continue_reduce_stops_at_the_second_small_gain(train):
    adjusted(train, 0.001, "reduceLearnRateIfImproveLessThan = 0.9 ; continueReduce = true", 9)
    assert [each["rate"] for each in records()] == pytest.approx([0.001, 0.001, 0.000618])
    assert_same(parameters(), parameters("out/m.3"))


@pytest.mark.parametrize("rate", [0.3, 1e20], ids=["worse", "diverged"])
def test_a_whole_interval_is_rolled_back_and_repeated_at_a_lower_rate(train, rate):
    settings = (
        f"learnRateAdjustInterval = 2 ; increaseLearnRateIfImproveMoreThan = 0.01 ; "
        f"learnRateIncreaseFactor = {rate / 0.002} ; learnRateDecreaseFactor = {0.001 / rate}"
    )
    assert adjusted(train, 0.002, settings, 6).count("rolling back") == 1
    assert [each["rate"] for each in records()] == pytest.approx([0.002] * 4 + [0.001] * 2)
    train(PLAIN + "0.002*4:0.001", "maxEpochs=6", "modelPath=out/listed")
    assert_same(parameters(), parameters("out/listed"), 1e-6)


def test_the_rate_search_agrees_with_a_numpy_search(train):
    def trial(values, rate):
        total = 0
        for rows in minibatch_rows()[:3]:
            total += np.square(project.X[rows] @ values["W"] + values["b"] - Y[rows]).sum()
            gradients = project.linear_gradients(values, rows)
            values = {name: w - rate * gradients[name] for name, w in values.items()}
        return total / 18

    start = project.linear_start()
    high, low = 1 / 8 / np.sqrt(6), 0.01 / 6
    while trial(start, high) > trial(start, 0):
        high *= 0.618
    while high > 1.2 * low:
        high, low = (high * 0.618, low) if trial(start, high) > trial(start, low) else (high, low / 0.618)
    log = train('momentumPerMB = 0 ; autoAdjust = { autoAdjustLR = "searchBeforeEpoch" ; numSamples4Search = 12 }')
    assert records()[0]["rate"] == pytest.approx(min((high, low), key=lambda rate: trial(start, rate)))
    assert len(re.findall("Best learningRatePerSample", log)) == 3
    rates = ":".join(repr(each["rate"]) for each in records())
    train(PLAIN + rates, "modelPath=out/listed")
    assert_same(parameters(), parameters("out/listed"), 1e-6)


@pytest.mark.parametrize(("margin", "size"), [(1000, 16), (0, 6)])
def test_the_minibatch_grows_while_the_criterion_allows(train, margin, size):
    settings = (
        f"autoAdjustMinibatch = true ; minibatchSizeTuningMax = 20 ; minibatchSearchCriterionErrorMargin = {margin}"
    )
    log = train(f"{PLAIN}0.005 ; autoAdjust = {{ {settings} }}", "maxEpochs=2")
    assert re.findall(r"adapted to (\d+)", log) == [str(size)]
    train(f"{PLAIN}0.005 ; minibatchSize = 6:{size}", "maxEpochs=2", "modelPath=out/listed")
    assert_same(parameters(), parameters("out/listed"), 1e-6)
