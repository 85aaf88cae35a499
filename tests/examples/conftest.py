"""A scratch copy of examples/, and its scripts run in this process."""

import runpy
import shutil
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """`enter(name)` makes a fresh copy of that example the working folder."""
    leftovers = shutil.ignore_patterns("Data", "Models", "Output", "atis.*", "*.cmf")
    shutil.copytree(EXAMPLES, tmp_path / "examples", ignore=leftovers)

    def change(name):
        monkeypatch.chdir(tmp_path / "examples" / name)
        monkeypatch.syspath_prepend(Path.cwd())

    return change


@pytest.fixture
def script(monkeypatch, capsys):
    """`script(file, *arguments)` runs a script as `python` would, and returns what it printed."""

    def run(file, *arguments):
        monkeypatch.setattr(sys, "argv", [file, *map(str, arguments)])
        capsys.readouterr()
        runpy.run_path(str(Path(file).resolve()), run_name="__main__")
        return capsys.readouterr().out

    return run
