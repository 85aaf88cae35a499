"""A model and a checkpoint in format version 1, which every release must open. Fix the code, never the files."""

import re
import shutil
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "fixtures" / "version_1"


@pytest.fixture(autouse=True)
def files(tmp_path):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)


def criteria(outcome):
    assert outcome.status == 0, outcome.log
    return [float(value) for value in re.findall(r"ce = ([\d.]+) \* 5", outcome.log)]


def test_the_model_gives_what_it_gave_when_it_was_saved(cli):
    assert criteria(cli("configFile=train.cntk", "command=Test")) == pytest.approx([0.67750125], abs=1e-5)


def test_training_goes_on_as_an_unbroken_run_did(cli):
    outcome = cli("configFile=train.cntk", "maxEpochs=3")
    assert criteria(outcome) == pytest.approx([0.67273347], abs=1e-5)
    assert "afresh" not in outcome.log
