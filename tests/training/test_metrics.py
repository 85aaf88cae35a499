"""Metrics over a whole epoch, and choosing between epochs by them."""

import json
from pathlib import Path

import numpy as np
import pytest

from brainpy.data import Minibatch, Stream
from brainpy.errors import BrainpyError
from brainpy.formats.tensor_file import read_tensors, write_tensors
from brainpy.frontends.brainscript import BuildSettings, Seeds, build_from_text
from brainpy.graph.infer import infer_nodes
from brainpy.graph.node import Node
from brainpy.metrics.direction import higher_is_better
from brainpy.metrics.totals import Metric, Totals
from brainpy.ops.metrics import MetricOp
from brainpy.runtime.executor import Executor
from tests.training.project import LINEAR, X, assert_same, parameters, records, write_data

CLASSIFIER = """x = Input {3} ; y = Input {2}
W = ParameterTensor {(2:3), init = "fromLiteral", initFromLiteral = "-1 0 0
1 0 0"}
z = W * x
ce = CrossEntropyWithSoftmax (y, z) ; criterionNodes = (ce)
Accumulated (v) = new ComputationNode { operation = "EpochAccumulator" ; inputs = _AsNodes (v) }
said = Slice (0, 1, Hardmax (z)) ; truth = Slice (0, 1, y)
"""
F1 = """p = Ratio (said .* truth, said) ; r = Ratio (said .* truth, truth)
f1 = 2 * p .* r .* Reciprocal (p + r) ; evaluationNodes = (f1)"""
POSITIVE = X[:, 0] + X[:, 1] > 0
RATE = "learningRatesPerSample = 0.04 ; momentumPerMB = 0\n"


class Stated:
    def __init__(self, higher=(), lower=()):
        self.higher_is_better, self.lower_is_better = higher, lower

    def span(self, field):
        return None


def network_of(text):
    return build_from_text(text, BuildSettings(dtype=np.dtype(np.float32)), Seeds())


def direction(definition, **stated):
    network = network_of(f"{CLASSIFIER}{definition}")
    metric = Metric(network, network.node(definition.split()[0]))
    return higher_is_better(metric, network.node("ce"), Stated(**stated), "this")


@pytest.fixture
def classify(train):
    """Trains a classifier that starts out wrong, so that its F1 rises from epoch to epoch."""
    for name in ("train.ctf", "dev.ctf"):
        write_data(name, y=np.stack([POSITIVE, ~POSITIVE], axis=1).astype(int))
    return lambda sgd, *arguments, metrics=F1, **options: train(
        RATE + sgd, *arguments, network=CLASSIFIER + metrics, validate=True, **options
    )


def scores():
    return [each["validation"]["f1"] for each in records()]


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("m = Ratio (2 * said .* truth, said + truth)", True),
        ("m = Ratio ((1 - said) .* truth, truth)", False),
        ("m = ReduceMean (Accumulated (y .* Hardmax (z)) .* Reciprocal (Accumulated (y)))", True),
        ("m = 1 - Ratio (Accumulated (y .* Hardmax (z)), Accumulated (y))", False),
        ("m = ReduceSum (y .* Softmax (z))", True),
        ("m = ClassificationError (y, z)", False),
        ("m = ReduceSum (x)", False),
        ("maskedError = Ratio (x, y)", False),
    ],
)
def test_the_direction_follows_from_the_graph(definition, expected):
    assert direction(definition) is expected


@pytest.mark.parametrize("definition", ["m = Ratio (said, truth)", "m = Ratio (x, y)", "accuracy = ReduceSum (x)"])
def test_an_unknown_direction_must_be_stated(definition):
    name = definition.split()[0]
    with pytest.raises(BrainpyError, match=f"add higherIsBetter = {name}"):
        direction(definition)
    assert direction(definition, higher=[name]) and not direction(definition, lower=[name])


def test_the_highest_f1_is_the_best(classify, cli):
    log = classify("saveBestModelPerCriterion = true ; earlyStopping = { patience = 1 ; metric = f1 }")
    said = (X @ parameters("out/m.1")["W"]).argmax(axis=1) == 0
    assert scores()[0] == pytest.approx(2 * (said & POSITIVE).sum() / (said.sum() + POSITIVE.sum()))
    assert scores() == sorted(set(scores())) and len(scores()) == 3
    assert f"f1 = {scores()[2]:f} (Epoch 3)" in log
    assert "'f1' is 3 and model out/m copied to out/m_f1" in log
    assert_same(parameters("out/m_f1"), parameters())
    reader = (
        "reader=[readerType=CNTKTextFormatReader;file=dev.ctf;input=[x=[dim=3;format=dense];y=[dim=2;format=dense]]]"
    )
    compared = cli("job.cntk", "command=C", f"C=[action=cv;crossValidationInterval=1:1:3;{reader}]")
    assert "Best model = out/m with max value" in compared.log


def test_a_rising_score_does_not_lower_the_rate(classify):
    classify('autoAdjust = { autoAdjustLR = "after" ; useEvalCriterionControlLR = true }')
    assert [each["rate"] for each in records()] == pytest.approx([0.04] * 3)


def test_training_is_refused_until_the_direction_is_known(classify):
    unknown = "share = Ratio (said, x .* x) ; evaluationNodes = (share)"
    assert "higherIsBetter = share" in classify("saveBestModelPerCriterion = true", metrics=unknown, status=1)
    assert not Path("out/m.0").exists()
    classify("saveBestModelPerCriterion = true", "higherIsBetter=share", metrics=unknown)
    assert Path("out/m_share").exists()


def test_a_checkpoint_that_recorded_the_lowest_score_resumes_with_the_highest(classify):
    settings = "saveBestModelPerCriterion = true ; learningRatesPerSample = 0.04*3:1e-8"
    classify(settings)
    arrays, metadata = read_tensors(Path("out/m.ckp"))
    contents = json.loads(metadata["checkpoint"])
    contents["history"]["records"] = {"best ce": contents["history"]["records"]["best ce"], "best f1": [scores()[0], 1]}
    write_tensors(Path("out/m.ckp"), arrays, metadata | {"checkpoint": json.dumps(contents)})
    assert "criterion 'f1' is 3" in classify(settings, "maxEpochs=4")


def test_only_plural_names_are_percentages(train):
    network = LINEAR.replace("sq", "loss") + " ; misses = ReduceSum (Abs (y - z)) ; evaluationNodes = (misses)"
    log, last = train(RATE, network=network), records()[-1]["training"]
    assert f"loss = {last['loss']:.8f} * 24; misses = {100 * last['misses']:.3f}% * 24" in log


class Confusion(MetricOp):
    """An operation with statistics of its own: the worst recall of a confusion matrix."""

    name = "Confusion"
    arity = (2, 2)

    def output_shape(self, *shapes):
        return (1,)

    def zeros(self, node):
        return {"table": np.zeros(node.inputs[0].dims * 2)}

    def statistics(self, node, labels, predictions):
        return {"table": labels.layout.masked(labels.array).T @ predictions.array}

    def formula(self, statistics):
        return (statistics["table"].diagonal() / statistics["table"].sum(axis=1)).min()

    def count(self, statistics):
        return statistics["table"].sum()


def test_an_operation_declares_statistics_of_any_shape():
    network = network_of("y = Input {3} ; p = Input {3}")
    node = Node(Confusion(), [network.node("y"), network.node("p")], "worst")
    infer_nodes([node])
    labels, predictions = np.eye(3, dtype=np.float32)[np.random.default_rng(0).integers(0, 3, (2, 50))]
    whole = Minibatch({"y": Stream.of_samples(labels), "p": Stream.of_samples(predictions)})
    metric, table = Metric(network, node), labels.T @ predictions
    totals = Totals.of([metric], Executor(network, metric.parts).totals(whole.split([0, 20, 27, 50])))
    np.testing.assert_array_equal(metric.statistics(totals.sums)[0]["table"], table)
    assert (totals.value(), totals.count()) == (pytest.approx((table.diagonal() / table.sum(axis=1)).min()), 50)
