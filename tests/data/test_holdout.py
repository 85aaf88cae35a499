"""The validation share."""

import json
from pathlib import Path

import numpy as np
import pytest

from brainpy.config import load_config
from brainpy.data import InputSpec, open_reader
from brainpy.data.holdout import HoldoutOptions
from brainpy.errors import BrainpyError
from tests.data.support import bound, sweep, write

CTF = 'readerType = "CNTKTextFormatReader" ; file = "a.ctf" ; input = { x = { dim = 1 ; format = "dense" } }\n'


def training_reader(settings, seed=None):
    write("reader.cntk", f"reader = {{\n{CTF}{settings}\n}}")
    block = load_config(["configFile=reader.cntk"]).block("reader")
    reader = open_reader(block, dtype=np.float32, seed=seed, shuffle="config", training=True)
    reader.bind([InputSpec("x", 1)])
    return reader


@pytest.mark.parametrize("share", [0.01, 0.1, 0.15, 1 / 3, 0.5, 0.9])
def test_the_share_is_exact_in_every_part_of_the_file(share):
    held = HoldoutOptions(validation_share=share).holds_out(np.arange(30000))
    assert np.abs(np.cumsum(held) - share * np.arange(1, 30001)).max() <= 2


def test_no_period_of_the_file_is_favoured():
    held = HoldoutOptions(validation_share=0.1).holds_out(np.arange(100000))
    assert np.abs(held.reshape(-1, 10).mean(axis=0) - 0.1).max() < 0.012  # Four standard errors.


def test_the_parts_are_disjoint_and_whole(either_way):
    sequences = [[[n]] * (1 + n % 3) for n in range(100)]
    write("a.ctf", "".join(f"{n} |x {n}\n" * len(each) for n, each in enumerate(sequences)))
    settings = "validationShare = 0.2 ; chunkSizeInBytes = 40 ; randomizationWindow = 3"
    reader = training_reader(settings)
    held = sweep(reader.held_out, "x")
    assert len(held) == 20
    for epoch in range(2):
        assert sorted(sweep(reader, "x", epoch=epoch) + held) == sequences
    assert reader.sweep_samples == sum(map(len, sequences)) - sum(map(len, held))
    assert sweep(training_reader(settings, seed=5).held_out, "x") == held
    assert sweep(training_reader(f"{settings} ; validationSeed = 5").held_out, "x") != held
    assert sweep(bound(CTF + settings, {"x": 1}), "x") == sequences
    assert sweep(bound(f"{CTF}{settings} ; validationOnly = true", {"x": 1}), "x") == held


def test_validation_only_without_a_share_is_refused():
    write("a.ctf", "|x 1\n")
    with pytest.raises(BrainpyError, match="validationOnly needs a validationShare"):
        bound(f"{CTF}validationOnly = true", {"x": 1})


def test_too_little_data_is_refused():
    write("a.ctf", "|x 1\n")
    with pytest.raises(BrainpyError, match=r"leaves nothing for (validation|training): 'a.ctf' has 1 seq"):
        training_reader("validationShare = 0.1")


def test_training_validates_on_the_share_and_takes_no_statistics_from_it(cli):
    values = np.arange(40.0) ** 2
    write("a.ctf", "".join(f"|x {value}\n" for value in values))
    config = """command = Train
    Train = {
        action = "train"
        BrainScriptNetworkBuilder = {
            x = Input {1} ; w = ParameterTensor {1}
            gap = ReduceSum (x - Mean (x) + Constant (0) .* w) ; criterionNodes = (gap)
        }
        SGD = { modelPath = "m" ; maxEpochs = 1 ; learningRatesPerSample = 0.1 }
        reader = { validationShare = 0.25 ; %s }
    }"""
    write("a.cntk", config % CTF)
    assert cli("configFile=a.cntk").status == 0
    held = HoldoutOptions(validation_share=0.25).holds_out(np.arange(40))
    record = json.loads(next(Path().glob("m*.jsonl")).read_text())
    assert record["validation"]["gap"] == pytest.approx(values[held].mean() - values[~held].mean(), abs=1e-3)
    both = cli("configFile=a.cntk", 'Train=[cvReader=[readerType="CNTKBinaryReader";file="b"]]')
    assert both.status and "exclude each other" in both.log
