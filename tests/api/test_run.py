from pathlib import Path

import pytest

import brainpy

CONFIG = """
command = Train:Test
modelPath = model
Train = {
    action = train
    BrainScriptNetworkBuilder = {
        x = Input {1} ; w = ParameterTensor {1, initValue = 0}
        sq = SquareError (x, w .* x) ; criterionNodes = (sq)
    }
    SGD = { maxEpochs = 1 ; learningRatesPerSample = 0.5 ; momentumPerMB = 0 }
}
Test = { action = eval }
reader = { readerType = CNTKTextFormatReader ; file = d.ctf ; input = { x = { dim = 1 ; format = dense } } }
"""


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a+b job").mkdir()
    Path("a+b job/c.cntk").write_text(CONFIG)
    Path("a+b job/d.ctf").write_text("|x 1\n")


def test_overrides_and_results(capsys):
    results = brainpy.run(
        Path("a+b job/c.cntk"),
        currentDirectory="a+b job",
        modelPath=Path("m;1, [x]"),
        command=["Train", "Test"],
        Train={"SGD": {"maxEpochs": 2, "learningRatesPerSample": [0.25, 0.125]}},
    )
    assert [result.command for result in results] == ["Train", "Test"]
    assert len(results[0].epochs) == 2
    assert results["test"].metrics == {"sq": pytest.approx((0.5 * 0.75) ** 2)}
    assert results["Test"].counts == {"sq": 1}
    assert brainpy.load("a+b job/m;1, [x]").parameters["w"] == pytest.approx([0.625])
    assert "Final Results" in capsys.readouterr().err
    with pytest.raises(KeyError, match="did you mean 'Test'"):
        results["Tset"]


def test_mistakes_are_raised(capsys):
    with pytest.raises(brainpy.BrainpyError, match="Trian"):
        brainpy.run("a+b job/c.cntk", "command=Trian", quiet=True)
    with pytest.raises(brainpy.BrainpyError, match="'seed' is NoneType"):
        brainpy.run("a+b job/c.cntk", seed=None)
    assert not capsys.readouterr().err
