"""Every case under tests/conformance, run in this process and judged by that folder's own runner."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

FOLDER = Path(__file__).parent / "conformance"
CASES = sorted(path.parent for path in FOLDER.glob("*/*/case.cntk"))
runner = SimpleNamespace(**runpy.run_path(str(FOLDER / "run")))


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parent.name}/{case.name}")
def test_case(case, cli, tmp_path, monkeypatch):
    work = tmp_path / "case"
    runner.set_up(case, work)
    monkeypatch.chdir(work)
    status, log = runner.execute(case, cli)
    fault = runner.judge(case, work, status, log)
    assert fault is None, f"{fault}\n\n{log}"
