"""`SVD`, `adapt`, `bnstat` and `createLabelMap`, against NumPy."""

from pathlib import Path

import numpy as np
import pytest

import brainpy
from brainpy.formats import load_model
from tests.ops.support import wave

X, LABELS = wave(8, 3), np.eye(3)[[0, 1, 2, 2, 1, 0, 0, 1]]
DATA = "".join(f"|x {' '.join(map(str, x))} |y {' '.join(map(str, y))}\n" for x, y in zip(X, LABELS))
STREAMS = "x = { dim = 3 ; format = dense } ; y = { dim = 3 ; format = dense }"
CLASSIFIER = """
    x = Input {3} ; y = Input {3, tag='label'} ; W = ParameterTensor {(3:3), initValueScale=20}
    z = W * x ; p = Softmax (Dropout (z, rate=0.5)) ; ce = CrossEntropyWithSoftmax (y, z)
    criterionNodes = (ce) ; outputNodes = (p)
"""


def values(path):
    return load_model(Path(path)).values()


def softmax(z):
    return np.exp(z) / np.exp(z).sum(1, keepdims=True)


def test_svd_truncates_a_matrix_for_all_its_readers_and_outputs_keep_their_names(command):
    network = """
        x = Input {5} ; W = ParameterTensor {(4:5), initValueScale=20} ; b = ParameterTensor {4}
        z = W * x ; tied = TransposeTimes (W, Tanh (W * Sin (x)) + b) ; outputNodes = (z : tied)
    """
    keys = 'action = SVD ; outputModelPath = new ; nodeNameRegex = ".*" ; keepRatio = 0.3 ; alignedSize = 2'
    command(keys, network=network)
    old, x = values("m"), wave(2, 5)
    left, singular, right = np.linalg.svd(old["W"].T)
    thin = left[:, :2] * singular[:2] @ right[:2]
    assert {name: value.shape for name, value in values("new").items()} == {"W_U": (2, 4), "W_V": (5, 2), "b": (4,)}
    found = brainpy.load("new").eval({"x": x})
    np.testing.assert_allclose(found["z"], x @ thin.T, atol=1e-5)
    np.testing.assert_allclose(found["tied"], (np.tanh(np.sin(x) @ thin.T) + old["b"]) @ thin, atol=1e-5)

    command(keys.replace("0.3", "1"))
    assert values("new")["W_U"].shape == (4, 4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("outputModelPath = m ; nodeNameRegex = W", "would replace an input"),
        ("outputModelPath = new ; nodeNameRegex = w", "no matrix to factorise"),
        ('outputModelPath = new ; nodeNameRegex = "*W"', "no valid pattern"),
        ("outputModelPath = new ; SVDConfig = ratios", "ratios:3:1: error: a line must hold"),
    ],
)
def test_svd_refuses(command, keys, message):
    Path("ratios").write_text("\ufeffW\t0.5\r\n\r\nV 50\r\n", encoding="utf-8")
    assert message in command(f"action = SVD ; {keys}", network=CLASSIFIER, status=1)
    assert not Path("new").exists()


PIPELINE = f"""
modelPath = m
reader = {{ readerType = CNTKTextFormatReader ; file = d.ctf ; input = {{ {STREAMS} }} }}
SGD = {{ maxEpochs = 1 ; minibatchSize = 8 ; learningRatesPerSample = 0.1 }}
Train = {{ action = train ; BrainScriptNetworkBuilder = {{ {CLASSIFIER} }} }}
Shrink = {{ action = SVD ; outputModelPath = small.0 ; nodeNameRegex = W ; keepRatio = 1 ; alignedSize = 1 }}
Retrain = {{ action = train ; modelPath = small }}
Write = {{ action = write ; modelPath = small ; writer = {{ writerType = HTKMLFWriter ; p = {{ scpFile = p.scp }} }} }}
Again = {{ action = SVD ; modelPath = small.0 ; outputModelPath = small.0 ; nodeNameRegex = W_U }}
Edit = {{ action = edit ; editPath = e.mel }}
"""


@pytest.fixture
def pipeline(cli):
    Path("c.cntk").write_text(PIPELINE)
    Path("d.ctf").write_text(DATA)
    return cli


@pytest.mark.parametrize("subcommand", [["check"], []])
@pytest.mark.parametrize(
    ("commands", "message"),
    [("Retrain:Write", "lists 1 files, but the reader gives 8"), ("Again", "'small.0' would replace an input")],
)
def test_a_mistake_behind_svd_stops_the_first_command(pipeline, subcommand, commands, message):
    Path("p.scp").write_text("only.htk\n")
    status, log = pipeline(*subcommand, "c.cntk", f"command=Train:Shrink:{commands}")
    assert status == 1 and message in log
    assert not Path("m.0").exists()


def test_commands_behind_svd_get_its_true_ranks(pipeline):
    Path("p.scp").write_text("".join(f"{number}.htk\n" for number in range(8)))
    Path("e.mel").write_text("m = LoadModel(small.0)\nV = Parameter(2, 3)\nextra = Times(V, z)\nSaveModel(m, edited)")
    arguments = "c.cntk", "command=Train:Shrink:Edit:Retrain:Write"
    status, log = pipeline("check", *arguments)
    assert status == 0 and "W_U" not in log and log.count("the rest is checked once") == 3
    assert pipeline(*arguments).status == 0
    assert values("small")["W_U"].shape == (3, 3) and Path("7.htk").exists() and "V" in values("edited")


def adapt(epochs, node="p", model="new"):
    return f"""action = adapt ; origModelFileName = m ; modelPath = {model} ; refNodeName = {node}
        SGD = {{ maxEpochs = {epochs} ; minibatchSize = 8 ; learningRatesPerSample = 0.1 ; momentumPerMB = 0
                 adaptationRegType = KL ; adaptationRegWeight = 0.75 }}"""


def test_adapt_mixes_the_originals_predictions_into_the_labels_also_when_it_resumes(command):
    command(adapt(1), network=CLASSIFIER, data=DATA, streams=STREAMS)
    assert "Resuming after epoch 1" in command(adapt(2), data=DATA, streams=STREAMS)
    weights = values("m")["W"]
    targets = 0.25 * LABELS + 0.75 * softmax(X @ weights)
    for _ in range(2):
        weights = weights - 0.1 * X.T @ (softmax(X @ weights) - targets)
    assert list(values("new")) == ["W"]
    np.testing.assert_allclose(values("new")["W"], weights, atol=1e-5)

    other = CLASSIFIER.replace("initValueScale=20", "initValueScale=10")
    assert "the original model was CRC" in command(adapt(2), network=other, data=DATA, streams=STREAMS, status=1)


@pytest.mark.parametrize(
    ("keys", "message"), [(adapt(1, node="z"), "holds scores"), (adapt(1, model="m"), "would replace the original")]
)
def test_adapt_refuses(command, keys, message):
    assert message in command(keys, network=CLASSIFIER, data=DATA, streams=STREAMS, status=1)


def test_bnstat_estimates_from_the_bottom_up_and_freezes(command):
    network = """
        x = Input {3} ; first = BatchNormalizationLayer {} (x)
        second = BatchNormalizationLayer {spatialRank=1} (NewReshape (Exp (first), 3 : 1)) ; outputNodes = (second)
    """
    keys = "action = bnstat ; itersPerNode = 2 ; minibatchSize = 4 ; randomize = false"
    command(keys, network=network, data=DATA, streams=STREAMS)
    halves = X.reshape(2, 4, 3)
    mean, variance = X.mean(0), halves.var(1, ddof=1).mean(0)
    inner = np.exp((halves - mean) / np.sqrt(variance + 1e-5))
    expected = {"first": (mean, variance, 8), "second": (inner.mean(), inner.var((1, 2), ddof=1).mean(), 8)}
    model = load_model(Path("m.PBN"))
    for name, statistics in expected.items():
        assert model.node(name).op.is_frozen
        for node, value in zip(model.node(name).inputs[3:], statistics):
            np.testing.assert_allclose(node.value.ravel(), value, rtol=1e-5)


def test_create_label_map_skips_the_header_and_keeps_a_list_that_exists(cli):
    Path("t.csv").write_text("\ufeffsize,fruit\r\n1,pear\r\n2,apple\r\n\r\n3,pear\r\n", encoding="utf-8")
    Path("c.cntk").write_text("""command = Map
        Map = { action = createLabelMap ; section = Train }
        Train = { action = train ; SGD = { maxEpochs = 1 }
            reader = { readerType = UCIFastReader ; file = t.csv ; x = { start = 0 ; dim = 1 }
                       y = { start = 1 ; labelMappingFile = out/labels } } }""")
    assert cli("check", "c.cntk").status == 0 and not Path("out").exists()
    outcome = cli("c.cntk")
    assert outcome.status == 0 and "warning" not in outcome.log, outcome.log
    assert Path("out/labels").read_text() == "pear\napple\n"
    Path("out/labels").write_text("apple\npear\n")
    assert "left as it is" in cli("c.cntk").log
    assert Path("out/labels").read_text() == "apple\npear\n"


def test_write_needs_no_labels_for_their_prior(cli):
    Path("train.ctf").write_text(DATA)
    Path("test.ctf").write_text("|x 0 0 0\n")
    Path("c.cntk").write_text(f"""command = Train:Write ; modelPath = m
        Train = {{ action = train ; SGD = {{ maxEpochs = 1 ; learningRatesPerSample = 0.1 }}
            BrainScriptNetworkBuilder = {{ {CLASSIFIER} scaled = z - LogPrior (y) }}
            reader = {{ readerType = CNTKTextFormatReader ; file = train.ctf ; input = {{ {STREAMS} }} }} }}
        Write = {{ action = write ; outputPath = out ; outputNodeNames = scaled
            reader = {{ readerType = CNTKTextFormatReader ; file = test.ctf
                        input = {{ x = {{ dim = 3 ; format = dense }} }} }} }}""")
    for commands in ("Train:Write", "Write"):
        outcome = cli("c.cntk", f"command={commands}")
        assert outcome.status == 0, outcome.log
        np.testing.assert_allclose(np.loadtxt("out.scaled"), -np.log(LABELS.mean(0)), atol=1e-5)
