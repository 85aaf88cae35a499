"""A sequence classifier whose scores are moved to the label's axis predicts without labels."""

from pathlib import Path

import numpy as np
import pytest

import brainpy

NETWORK = """
    steps = DynamicAxis () ; x = Input {1, dynamicAxis = steps} ; label = Input {1}
    k = ParameterTensor {1, initValue = 2}
    sum = x + PastValue (1, sum, defaultHiddenActivation = 0)
    y = k .* ReconcileDynamicAxis (BS.Sequences.Last (sum), label)
    error = y - label
    outputNodes = (y)
"""
X = "x = { dim = 1 ; format = dense }"
BOTH = X + " ; label = { dim = 1 ; format = dense }"


@pytest.mark.parametrize("streams", [X, BOTH])
def test_write(command, streams):
    log = command("action = write ; outputPath = o", network=NETWORK, data="0 |x 1\n0 |x 2\n1 |x 5\n", streams=streams)
    assert "Writing without 'label'" in log
    assert np.loadtxt("o.y").tolist() == [6, 10]


def test_labels_that_are_given_still_decide_the_lengths(command):
    data = "0 |x 1 |label 0\n0 |x 2 |label 0\n"
    assert "without" not in command("action = write ; outputPath = o", network=NETWORK, data=data, streams=BOTH)
    assert np.loadtxt("o.y").tolist() == [6, 6]


def test_labels_whose_values_are_read_are_needed(command):
    keys = "action = write ; outputPath = o ; outputNodeNames = y:error"
    assert "label" in command(keys, network=NETWORK, data="0 |x 1\n", streams=BOTH, status=1)
    assert not Path("o.y").exists()


def test_eval():
    model = brainpy.build(NETWORK)
    sequences = [np.array([[1.0], [2.0]]), np.array([[5.0]])]
    assert model.eval(sequences).tolist() == [[6], [10]]
    model.parameters["k"] = np.array([3.0])
    assert model.eval({"x": sequences}).tolist() == [[9], [15]]
    with pytest.raises(brainpy.BrainpyError, match="no data was given for the input 'label'"):
        model.eval({"x": sequences}, "error")
