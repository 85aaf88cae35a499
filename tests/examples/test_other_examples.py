"""Sorting, the language model, sentence topics, chunking and digits, each for a moment on its default data."""

import re
from pathlib import Path

import numpy as np
import pytest

import brainpy


@pytest.mark.slow
def test_sort_learns_and_takes_a_users_numbers(enter, script):
    enter("sort")
    script("make_data.py", "--train", 2000, "--test", 100)
    results = brainpy.run("Sort.cntk", maxEpochs=3, hiddenDim=16, Train={"SGD": {"minibatchSize": 608}})
    test = results["Test"]
    assert test.metrics["ce"] < 1.9  # character frequencies alone give 2.3
    assert test.counts["sortedStrings"] == 100
    assert re.fullmatch(r"[\d ]{15,19}\n", script("sort.py", 500, 300, 998, 100, 130))
    with pytest.raises(SystemExit):
        script("sort.py", 1000)


@pytest.mark.parametrize("cell", ["sigmoid", "lstm"])
@pytest.mark.slow
def test_language_model_beats_bigrams_and_generates(enter, script, capsys, cell):
    enter("rnnlm")
    ce = brainpy.run("RNNLM.cntk", cell=cell, vocabSize=150)["Validate"].metrics["ce"]
    report = script("baselines.py", f"Models/{cell}.model", "--counts", "counts.txt")
    figures = {name: float(value) for name, value in re.findall(r"(\w+) = ([\d.]+)", report)}
    assert figures["plain"] == pytest.approx(np.exp(ce), abs=0.01)
    assert figures["plain"] < figures["bigram"]
    assert figures["knownOnly"] < figures["bestUnigram"]

    brainpy.run("RNNLM.cntk", cell=cell, command="Generate", unknownWordsFile="counts.txt")
    sentences = capsys.readouterr().out.splitlines()
    assert len(sentences) == 5
    assert not any("<unk>" in sentence for sentence in sentences)


@pytest.mark.slow
def test_language_model_passes_its_gradient_check_and_exports_its_matrices(enter, capsys):
    enter("rnnlm")
    briefly = {"maxEpochs": 1, "epochSize": 320, "vocabSize": 150}
    brainpy.run("RNNLM.cntk", command="Train:Export", precision="double", gradientCheck=True, **briefly)
    assert "Gradient check passed" in capsys.readouterr().err
    arrays = np.load("Models/sigmoid.npz")
    assert [arrays[name].shape for name in "LHU"] == [(150, 100), (100, 100), (100, 150)]


@pytest.mark.slow
def test_topics_learns_and_infers_without_dropout(enter, script, capsys):
    enter("topics")
    script("make_data.py")
    test = brainpy.run("Topics.cntk", maxEpochs=2, hiddenDim=16)["Test"]
    assert "warning" not in capsys.readouterr().err
    present = [len(line.split("\t")[1].split()) for line in Path("Data/test.tsv").read_text().splitlines()]
    assert (test.counts["positives"], test.counts["negatives"]) == (sum(present), 6 * len(present) - sum(present))
    assert test.metrics["positives"] + test.metrics["negatives"] > 1.25  # guessing gives 1
    assert brainpy.run("Topics.cntk", command="Test", seed=7)["Test"].metrics == test.metrics
    assert "digraph" in Path("Models/topics.dot").read_text()


@pytest.mark.slow
def test_the_chunker_learns_and_tags_a_file_without_tags(enter):
    enter("chunking")
    test = brainpy.run("Tagger.cntk", maxEpochs=1, epochTokens=40000, hiddenDim=16)["Test"]
    assert test.metrics["chunkF1"] > 0.9
    assert test.counts["chunkF1"] == len(Path("synthetic.test.txt").read_text().split()) // 3
    Path("new.txt").write_text("The DT\nzebra NN\nleft VBD\nOslo NNP\n. .\n")
    (answer,) = brainpy.load("Models/tagger.model").predict(Path("new.txt"))
    assert answer["prediction"] == ["B-NP", "I-NP", "B-VP", "B-NP", "O"]
    assert all(0.5 < probability < 1 for probability in answer["probability"])


@pytest.mark.slow
def test_digits_are_recognised(enter, script):
    enter("digits")
    script("make_data.py")
    assert brainpy.run("Digits.cntk", maxEpochs=2)["Test"].metrics["errs"] < 0.15
