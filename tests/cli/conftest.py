import pytest

CONFIG = """\
command = Train:Test
modelPath = "Models/m"
rate = 0.05
reader = {
    readerType = "CNTKTextFormatReader" ; file = "points.ctf" ; randomize = false
    input = { x = { dim = 1 ; format = "dense" } ; t = { dim = 1 ; format = "dense" } }
}
Train = {
    action = "train"
    BrainScriptNetworkBuilder = {
        x = Input {1} ; t = Input {1}
        w = ParameterTensor {(1:1), init = "uniform"}
        y = w * x
        mse = SquareError (t, y)
        criterionNodes = (mse) ; outputNodes = (y)
    }
    SGD = { maxEpochs = 1 ; minibatchSize = 2 ; learningRatesPerSample = $rate$ }
}
Test = { action = "eval" }
Write = { action = "write" ; outputPath = "out/r" }
"""


@pytest.fixture
def project(tmp_path):
    """Saves net.cntk and its data. `project((old, new), ...)` saves it again with changes."""

    def save(*changes):
        text = CONFIG
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "net.cntk").write_text(text)

    save()
    (tmp_path / "points.ctf").write_text("|x 1 |t 2\n|x 2 |t 4\n|x -1 |t -2\n|x 0.5 |t 1\n")
    return save
