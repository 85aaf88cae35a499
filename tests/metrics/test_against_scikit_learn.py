"""Metrics of classes and of regression, over several minibatches."""

import math

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax
from sklearn import metrics as sk

from brainpy.data.preprocessing import Preprocessing
from brainpy.errors import BrainpyError
from brainpy.ops.classification import name_classes
from brainpy.runtime import chunking
from brainpy.training.logging import report
from tests.formats.support import build, evaluate
from tests.metrics.support import Measure

COUNT = 400


def scored(classes, seed=0):
    """Draw labels, and single-precision scores that favour them."""
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=COUNT)
    return labels, (np.eye(classes)[labels] + random.normal(size=(COUNT, classes))).astype("f")


def test_many_classes_of_which_one_is_absent_and_one_unseen_in_training():
    labels, z = scored(4)
    z, y = np.c_[z, np.full(COUNT, -9)], np.eye(5)[labels]
    labels[:7], y[:7] = 5, 0
    measure = Measure(
        5,
        acc="Accuracy (y, z)",
        p="Precision (y, z)",
        r="Recall (y, Hardmax (z))",
        f="F1 (y, Softmax (z))",
        first="F1 (y, z, positive = 0)",
        named="Recall (y, z, positive = 'c', classes = ('a' : 'b' : 'c' : 'd' : 'e'))",
    )
    macro = sk.precision_recall_fscore_support(labels, z.argmax(1), average="macro", zero_division=0)
    each = sk.precision_recall_fscore_support(labels, z.argmax(1), average=None, zero_division=0)
    expected = [sk.accuracy_score(labels, z.argmax(1)), *macro[:3], each[2][0], each[1][2]]
    assert list(measure(y, z).values()) == pytest.approx(expected)


def test_two_classes_are_binary_with_one_output_or_two():
    labels, z = scored(2)
    f, macro = (sk.f1_score(labels, z.argmax(1), average=average) for average in ("binary", "macro"))
    two = Measure(2, f="F1 (y, z)", macro="F1 (y, z, average = 'macro')")
    assert two(np.eye(2)[labels], z) == pytest.approx({"f": f, "macro": macro})
    one = Measure(
        1,
        sigmoid="F1 (y, Sigmoid (z))",
        linear="F1 (y, ParameterTensor {(1:1), initValue = 1} * z)",
        strict="F1 (y, z, threshold = 1)",
    )
    margins = z[:, 1] - z[:, 0]
    assert one(labels, margins) == pytest.approx(
        {"sigmoid": f, "linear": f, "strict": sk.f1_score(labels, margins > 1)}
    )


def test_the_positive_class_follows_the_names_and_not_their_order():
    y, z = np.eye(2)[[0, 0, 1, 1]], np.eye(2)[[0, 1, 1, 1]]
    measure = Measure(
        2,
        words="Recall (y, z, classes = ('Yes' : 'no'))",
        signs="Recall (y, z, classes = ('+1' : '-1'))",
        number="Recall (y, z, classes = ('1' : '0'), positive = 1)",
    )
    assert measure(y, z, 1) == {"words": 0.5, "signs": 0.5, "number": 0.5}


def test_names_come_from_the_readers_vocabulary_of_the_labels():
    network = build("y = Input {2} ; z = Input {2} ; f = ChunkF1 (Pass (y), z) ; evaluationNodes = (f)")
    network.preprocessing = Preprocessing("", {}, {"y": ["O", "B-NP"], "z": ["a", "b"]}, "y", {})
    name_classes(network)
    assert network.node("f").op.classes == ("O", "B-NP")


def test_auc_is_exact_whatever_the_scores_scale_offset_and_ties():
    labels, z = scored(2)
    one, two = Measure(1, auc="AUC (y, z)"), Measure(2, auc="AUC (y, z)")
    x = z[:, 1]
    for scores in (x, 1e-20 * x, 1e20 * x, 1000 + x / 100, x.round(), expit(20 * x), np.exp(9 * x), 0 * x):
        assert one(labels, scores)["auc"] == pytest.approx(sk.roc_auc_score(labels, scores), abs=1e-12)
    for scores in (z, 500 * z, softmax(z, 1)):
        expected = sk.roc_auc_score(labels, np.diff(scores.astype(float)))
        assert two(np.eye(2)[labels], scores)["auc"] == pytest.approx(expected, abs=1e-12)
    assert math.isnan(one(0 * labels, x)["auc"])
    assert math.isnan(one(labels, np.r_[np.nan, x[1:]])["auc"])


def test_auc_of_many_classes_is_that_of_their_probabilities():
    labels, z = scored(4)
    measure, y = Measure(4, auc="AUC (y, z)"), np.eye(4)[labels]
    shifted = z + np.arange(COUNT, dtype="f")[:, None] / 50
    for scores, p in ((shifted, None), (log_softmax(z, 1), None), (softmax(z, 1),) * 2, (np.eye(4)[z.argmax(1)],) * 2):
        expected = sk.roc_auc_score(labels, softmax(z.astype(float), 1) if p is None else p, multi_class="ovr")
        assert measure(y, scores)["auc"] == pytest.approx(expected, abs=1e-5)
    margins = z - np.stack([np.delete(z, k, 1).max(1) for k in range(4)], 1)
    assert measure(y, 1e5 * z)["auc"] == pytest.approx(sk.roc_auc_score(y, margins), abs=1e-5)


def test_records_survive_chunks_formulas_and_other_records(monkeypatch):
    monkeypatch.setattr(chunking, "CPU_CHUNK_ELEMENTS", 50)
    labels, z = scored(2)
    measure = Measure(1, r2="RSquared (y, Tanh (z))", acc="Accuracy (y, Sigmoid (z))", gini="2 .* AUC (y, z) - 1")
    found = measure(labels, z[:, 1])
    assert measure.executor.total_chunk == 50
    assert found["gini"] == pytest.approx(2 * sk.roc_auc_score(labels, z[:, 1]) - 1)
    assert found["r2"] == pytest.approx(sk.r2_score(labels, np.tanh(z[:, 1])), rel=1e-5)


def test_regression_with_large_offsets_and_drifting_targets():
    random = np.random.default_rng(1)
    measure = Measure(2, mae="MeanAbsoluteError (y, z)", rmse="RootMeanSquareError (y, z)", r2="RSquared (y, z)")
    for offset, spread in ((0, 1), (1e6, 1), (-3e9, 1e4), (7.1, 0)):
        y = (offset + spread * np.sort(random.normal(size=(COUNT, 2)), 0) * [1, 5]).astype("f").astype(float)
        z = (y + spread * random.normal(size=y.shape)).astype("f").astype(float)
        expected = [function(y, z) for function in (sk.mean_absolute_error, sk.root_mean_squared_error, sk.r2_score)]
        assert list(measure(y, z).values()) == pytest.approx(expected, rel=1e-5)


def test_as_a_value_a_metric_covers_its_minibatch():
    labels, z = scored(3)
    y = np.eye(3, dtype="f")[labels]
    network = build("y = Input {3} ; z = Input {3} ; outputNodes = (AUC (y, z) : F1 (y, z) : RSquared (y, z))")
    found = [value.item() for value, _ in evaluate(network, network.groups["output"], {"y": [y], "z": [z]})]
    auc, f = sk.roc_auc_score(y, softmax(z, 1)), sk.f1_score(labels, z.argmax(1), average="macro")
    assert found == pytest.approx([auc, f, sk.r2_score(y, z)], rel=1e-4)


def test_the_operation_and_not_the_name_decides_on_percentages():
    measure = Measure(2, acc="Accuracy (y, z)", areas="AUC (y, z)")
    totals = measure.totals(np.eye(2)[[0, 0, 1, 1]], np.array([[0, -2], [0, 2], [0, 1], [0, 3]]), 1)
    assert report.items(totals) == "acc = 75.000% * 4; areas = 0.75000000 * 4"


@pytest.mark.parametrize(
    ("size", "expression", "message"),
    [
        (1, "Accuracy (y, Tanh (z))", "not clear above which value"),
        (3, "Accuracy (y, z, threshold = 0.5)", "threshold suits a single output"),
        (3, "F1 (y, z, positive = 3)", "numbered from 0 to 2"),
        (3, "F1 (y, z, average = 'binary')", "there are 3 classes"),
        (3, "F1 (y, z, average = 'weighted')", "'average' cannot be"),
        (2, "F1 (y, z, positive = 'yes')", "have no names"),
        (2, "F1 (y, z, positive = 'Yes', classes = ('no' : 'yes'))", "no class is named 'Yes'"),
        (3, "ChunkF1 (y, z)", "needs the names of the tags"),
        (3, "ChunkF1 (y, z, classes = ('O' : 'B-NP'))", "2 classes are named, but the labels have 3"),
        (2, "ChunkF1 (y, z, classes = ('O' : 'NN'))", "'NN' is no chunk tag"),
        (2, "ChunkF1 (y, z, labelMappingFile = 'absent.txt')", "absent.txt"),
        (2, "AUC (y, Splice (z : z))", "same size"),
        (2, "TokenErrorRate (y, z, tokensToIgnore = 2)", "numbered from 0 to 1"),
    ],
)
def test_mistakes_point_at_the_metric(size, expression, message):
    with pytest.raises(BrainpyError, match=message) as caught:
        Measure(size, m=expression)
    assert caught.value.span.line == 2
