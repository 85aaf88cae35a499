"""Metrics in training, in `eval` and `cv`, and among several workers."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn import metrics as sk

import brainpy
from brainpy.metrics.confusion import ConfusionMatrix
from brainpy.runtime.device import core_devices, start_cpu
from brainpy.training import strategies
from tests.training import project
from tests.training.project import LENGTHS, X, Y, exit_status, parameters, records
from tests.training.test_parallel import method, start_workers

LABELS = (Y[:, 0] + np.sin(np.arange(24)) > 0.5).astype(int)
NETWORK = (
    project.INPUTS
    + """W = ParameterTensor {(2:3), init = "uniform"} ; z = W * x
ce = CrossEntropyWithSoftmax (y, z)
f1 = F1 (y, z, classes = ("no" : "yes")) ; auc = AUC (y, z) ; r2 = RSquared (y, z) ; ter = TokenErrorRate (y, z)
criterionNodes = (ce) ; evaluationNodes = (f1 : auc : r2 : ter)"""
)
COMMANDS = f"""reader = {project.reader("dev.ctf")}
Test = {{ action = "eval" ; confusionMatrixFile = "confusion.svg" }}
Compare = {{ action = "cv" ; crossValidationInterval = 1:1:3 }}"""
FROZEN = "learningRatesPerSample = 1e-12 ; minLearningRatePerSample = 0\n"


def write_job(sgd, network=NETWORK):
    project.write_data("train.ctf", lengths=LENGTHS, y=np.eye(2)[LABELS])
    project.write_data("dev.ctf", range(15), lengths=LENGTHS, y=np.eye(2)[LABELS])
    project.write_config(sgd, network, validate=True, top=COMMANDS)


def expected(count, model="out/m"):
    z, labels = X[:count] @ parameters(model)["W"], LABELS[:count]
    figures = {"f1": sk.f1_score(labels, z.argmax(1)), "auc": sk.roc_auc_score(labels, z[:, 1] - z[:, 0])}
    return pytest.approx(figures | {"r2": sk.r2_score(np.eye(2)[labels], z)}, abs=1e-5)


def compared(values):
    return {name: values[name] for name in ("f1", "auc", "r2")}


@pytest.mark.slow
def test_training_eval_and_cv_agree_on_values_and_directions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stopping = 'saveBestModelPerCriterion = true ; earlyStopping = { patience = 5 ; metric = "auc" }'
    write_job(f"learningRatesPerSample = 0.01 ; momentumPerMB = 0 ; {stopping}")
    results = brainpy.run("job.cntk", command="Train:Test:Compare", quiet=True)
    history = [record["validation"] for record in records()]
    assert compared(history[0]) == expected(15, "out/m.1")
    assert len({epoch["auc"] for epoch in history}) > 1
    best = max(epoch["auc"] for epoch in history)
    assert compared(results["Test"].metrics) == expected(15)
    assert results["Test"].metrics["auc"] == results["Compare"].metrics["auc"] == best
    assert parameters("out/m_auc")["W"].tolist() == parameters()["W"].tolist()
    matrix = results["Test"].confusion_matrix
    assert matrix.counts.tolist() == sk.confusion_matrix(LABELS[:15], (X[:15] @ parameters()["W"]).argmax(1)).tolist()
    assert matrix.classes == ("no", "yes")
    assert ElementTree.parse("confusion.svg") and "yes" in Path("confusion.svg").read_text()


@pytest.mark.slow
def test_workers_and_sub_minibatches_report_all_the_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_job(FROZEN + "numSubminibatches = 2 ; " + method("DataParallelSGD", start=2))
    team = start_workers(2, "maxEpochs=2")
    assert list(map(exit_status, team)) == [0, 0], Path("log").read_text()
    assert len(records()) == 2
    for record in records():
        assert compared(record["training"]) == expected(24)
        assert compared(record["validation"]) == expected(15)


def test_cores_that_share_a_minibatch_report_all_of_it(cli, monkeypatch):
    start_cpu()
    if len(core_devices()) < 2:
        pytest.skip("needs two cores")
    monkeypatch.setattr(strategies, "shard_count", lambda *arguments: 2)
    write_job(FROZEN)
    status, log = cli("job.cntk", "maxEpochs=1")
    assert status == 0, log
    assert compared(records()[0]["training"]) == expected(24)


def test_a_metric_is_no_criterion(cli):
    write_job(FROZEN, NETWORK.replace("criterionNodes = (ce)", "criterionNodes = (auc)"))
    assert "'auc' (AUC) is a metric, so it has no gradient" in cli("job.cntk").log


def test_confusion_matrix_of_a_criterion_with_a_label_file_and_an_unseen_label(cli, snapshot):
    y = np.eye(3, 2)[[0, 1, 2, 1, 1]]
    project.write_data("dev.ctf", range(5), y=y)
    Path("names.txt").write_text("cheap\n$5 or $6\n")
    network = project.INPUTS + "z = Slice (0, 2, x) ; ce = CrossEntropyWithSoftmax (y, z) ; criterionNodes = (ce)"
    Path("job.cntk").write_text(
        f"command = Test\n{COMMANDS}\nlabelMappingFile = names.txt\nBrainScriptNetworkBuilder = {{ {network} }}"
    )
    status, log = cli("job.cntk")
    assert status == 0, log
    counts = sk.confusion_matrix([0, 1, 2, 1, 1], X[:5, :2].argmax(1))[:, :2]
    table = str(ConfusionMatrix(("cheap", "$5 or $6"), counts))
    assert table in log and "$5 or $6" in Path("confusion.svg").read_text()
    snapshot("confusion", table)
    Path("names.txt").write_text("a\nb\nc\n")
    assert "3 classes are named, but the labels have 2" in cli("job.cntk").log


def test_columns_are_numbered_where_names_would_be_too_wide():
    header, first, *_ = str(ConfusionMatrix(tuple(letter * 50 for letter in "abc"), np.eye(3, dtype=int))).splitlines()
    assert header.split() == ["0", "1", "2", "recall"]
    assert first.split() == ["0", "a" * 50, "1", "0", "0", "100.0%"]


def test_a_second_run_draws_the_confusion_matrix_again(cli):
    write_job(FROZEN)
    Path("confusion.svg").write_text("<svg/>")
    outcome = cli("check", "job.cntk", "command=Train:Test")
    assert outcome.status == 0, outcome.log
