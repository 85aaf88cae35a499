"""Models saved by CNTK 2.7's Python API, against its own results. fixtures/v2/make.py wrote both."""

import json
from pathlib import Path

import numpy as np
import pytest

from brainpy.errors import BrainpyError
from brainpy.formats import load_model
from tests.formats.support import evaluate, open_onnx, run_onnx

FOLDER = Path(__file__).parent / "fixtures" / "v2"
DENSE = Path(__file__).parents[1] / "conformance" / "models_v2" / "dense" / "net.model"


def recorded(name):
    numbers = json.loads((FOLDER / f"{name}.json").read_text())
    data = {name: [np.float32(steps) for steps in sequences] for name, sequences in numbers["inputs"].items()}
    return load_model(FOLDER / f"{name}.model"), data, numbers["outputs"]


@pytest.mark.parametrize("name", ["sequences", "encoder_decoder", "images", "tensors"])
def test_gives_cntks_results(name):
    network, data, expected = recorded(name)
    outputs = network.groups["output"]
    assert {node.name for node in outputs} == expected.keys()
    for node, (samples, _) in zip(outputs, evaluate(network, outputs, data)):
        np.testing.assert_allclose(samples.ravel(), expected[node.name], atol=1e-5, err_msg=node.name)


@pytest.mark.parametrize("name", ["images", "tensors"])
def test_gives_cntks_results_through_onnx(name, tmp_path):
    network, data, expected = recorded(name)
    for output, samples in run_onnx(open_onnx(network, None, tmp_path / "m.onnx"), network, data).items():
        np.testing.assert_allclose(samples.ravel(), expected[output], atol=1e-5, err_msg=output)


def test_an_input_without_a_sequence_axis_has_none_in_onnx(tmp_path):
    network, data, expected = recorded("encoder_decoder")
    session = open_onnx(network, None, tmp_path / "m.onnx")
    assert {each.name: each.shape for each in session.get_inputs()}["topic"] == ["batch", 3]
    padded = run_onnx(session, network, data)["z"]
    steps = np.concatenate([row[: len(answer)] for row, answer in zip(padded, data["answer"])])
    np.testing.assert_allclose(steps.ravel(), expected["z"], atol=1e-5)


def test_parameters_are_learnable_and_repeated_names_become_uids():
    network = load_model(DENSE)
    learnable = [node for node in network.nodes if node.op.learnable]
    assert sorted(node.dims for node in learnable) == [(3,), (3, 5), (5,), (5, 4)]
    assert all(node.name.startswith("Parameter") for node in learnable)
    assert [node.name for node in network.groups["feature"]] == ["x"]


def test_lists_every_unsupported_operation():
    with pytest.raises(BrainpyError, match=r"unsupported\.model.*does not support: TopK, UnpackSequence"):
        load_model(FOLDER / "unsupported.model")


def test_a_file_cut_anywhere_is_refused_by_name(tmp_path):
    content = DENSE.read_bytes()
    for size in range(0, len(content), 41):
        (tmp_path / "cut.model").write_bytes(content[:size])
        with pytest.raises(BrainpyError, match=r"cut\.model"):
            load_model(tmp_path / "cut.model")
