"""Parts of the SGD block that the conformance cases do not reach."""

import re

import numpy as np
import pytest

from tests.training import project
from tests.training.project import LENGTHS, LINEAR, X, Y, assert_same, epoch_lines, parameters, records, write_data

RATE = "learningRatesPerSample = 0.02\n"
RECURRENT = project.layered("RecurrentLayer {4}")


@pytest.mark.parametrize(("setting", "rows"), [("", 24), ("useAllDataForPreComputedNode = false", 12)])
def test_statistics_are_computed_before_the_first_epoch_and_saved(train, setting, rows):
    statistics = "mean = Mean (x) ; scale = InvStdDev (x) ; far = InvStdDev ((x - mean) .* (x - mean) + 100)"
    train(
        f"{RATE}epochSize = 12 ; {setting}",
        network=LINEAR.replace("W * x + b", f"W * (x .* scale .* far) + b ; {statistics}"),
    )
    seen = X[:rows]
    for path in ("out/m.0", "out/m"):
        values = parameters(path)
        np.testing.assert_allclose(values["mean"], seen.mean(axis=0), atol=1e-6)
        np.testing.assert_allclose(values["scale"], 1 / seen.std(axis=0), rtol=1e-5)
        np.testing.assert_allclose(values["far"], 1 / np.square(seen - seen.mean(axis=0)).std(axis=0), rtol=1e-5)


@pytest.mark.parametrize("truncation", ["", "truncated = true ; truncationLength = 2"])
def test_sub_minibatches_change_nothing(train, truncation):
    write_data("train.ctf", lengths=LENGTHS)
    settings = RATE + "momentumAsTimeConstant = 10 ; L2RegWeight = 0.01"
    whole = train(settings, network=RECURRENT, top=truncation)
    split = train(settings + " ; maxSamplesInRAM = 2", "modelPath=out/split", network=RECURRENT, top=truncation)
    assert_same(parameters("out/split"), parameters(), 1e-5)
    assert re.findall(r"\* \d+", split) == re.findall(r"\* \d+", whole)


def test_the_gradient_check_passes_on_a_recurrence_and_changes_nothing(train):
    write_data("train.ctf", lengths=LENGTHS)
    checked = train(RATE + "gradientCheck = true", "precision=double", network=RECURRENT)
    assert "Gradient check passed" in checked
    assert epoch_lines(checked) == epoch_lines(train(RATE, "precision=double", "makeMode=false", network=RECURRENT))


def test_the_gradient_check_names_a_wrong_gradient(train):
    network = LINEAR.replace("+ b", "+ b + StopGradient (b)")
    log = train(RATE + "gradientCheck = true", "precision=double", network=network, status=1)
    assert "gradient check failed" in log and "'b', element" in log and "'W', element" not in log


def test_ratios_and_accumulators_are_taken_over_the_whole_epoch(train):
    metrics = """
        ratio = Ratio (ReduceSum (Abs (x)), ReduceSum (y .* y))
        mean = new ComputationNode { operation = "EpochAccumulator" ; inputs = _AsNodes (x) }
        norm = ReduceSum (mean .* mean)
        evaluationNodes = (ratio : norm)"""
    write_data("dev.ctf", range(9))
    train(RATE, network=LINEAR + metrics, validate=True)
    for part, rows in (("training", 24), ("validation", 9)):
        found = records()[-1][part]
        assert found["ratio"] == pytest.approx(np.abs(X[:rows]).sum() / np.square(Y[:rows]).sum())
        assert found["norm"] == pytest.approx(np.square(X[:rows].mean(axis=0)).sum(), rel=1e-5)


def test_dropout_varies_with_the_minibatch_the_epoch_and_the_seed_only(train):
    network = """x = Input {3} ; y = Input {2} ; b = ParameterTensor {1, initValue = 0}
        kept = ReduceSum (Dropout (ConstantTensor (1, 500) + 0 .* ReduceSum (x)))
        sq = kept + 0 .* b
        criterionNodes = (sq)"""

    def kept(*arguments):
        settings = RATE + "dropoutRate = 0.5 ; traceLevel = 1 ; numMBsToShowResult = 1"
        log = train(settings, "makeMode=false", *arguments, network=network)
        return [float(value) for value in re.findall(r"Minibatch.*sq = ([\d.]+)", log)]

    first = kept()
    assert len(first) == 12 and len(set(first)) > 9 and np.mean(first) == pytest.approx(500, rel=0.02)
    assert kept() == first != kept("seed=1")
