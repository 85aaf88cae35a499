"""A small tagger with any hidden layers, for the ways to train small minibatches on two cores."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from brainpy.runtime.device import core_devices

FSADAGRAD = "gradUpdateType = fsAdaGrad ; learningRatesPerSample = 0.02 ; L2RegWeight = 0.01"
CELL = """
    Cell (input, Delay, steps, start, scale=1) = {
        W = ParameterTensor {(3:Inferred), init='gaussian', initValueScale=9}
        H = ParameterTensor {(3:3), init='gaussian', initValueScale=9, learningRateMultiplier=scale}
        h = Tanh (W * input + H * Delay (3, h, timeStep=steps, defaultHiddenActivation=start) + shared) }.h
    shared = ParameterTensor {3, initValue=0.1}"""


def train_tagger(cli, name, hidden, sgd=FSADAGRAD, epochs=2, more="", sparse="false"):
    """Return the trained parameters. `hidden` may read `x` and its embedding `words`, and use `Cell`."""
    if len(core_devices()) < 2:
        pytest.skip("needs two cores")
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 9, size=25)
    steps = (f"{s} |x {rng.integers(12)}:1 |y {rng.integers(4)}:1\n" for s, n in enumerate(lengths) for _ in range(n))
    if not Path("words.ctf").exists():
        Path("words.ctf").write_text("".join(steps))
    Path("job.cntk").write_text(f"""
        modelPath = {name}/m ; precision = double ; deviceId = cpu
        train = {{ action = train ; {more}
            BrainScriptNetworkBuilder = {{ {CELL}
                x = Input {{12, sparse={sparse}}} ; y = Input {{4}}
                words = Dropout (EmbeddingLayer {{6}} (x))
                z = DenseLayer {{4}} (Dropout (BatchNormalizationLayer {{}} ({hidden})))
                ce = CrossEntropyWithSoftmax (y, z) ; criterionNodes = (ce) }}
            SGD = {{ maxEpochs = {epochs} ; minibatchSize = 24 ; dropoutRate = 0.3
                momentumAsTimeConstant = 20 ; {sgd} }}
            reader = {{ deserializers = ({{ type = CNTKTextFormatDeserializer ; file = words.ctf
                input = {{ x = {{ dim = 12 ; format = sparse }}
                          y = {{ dim = 4 ; format = sparse }} }} }}) }} }}""")
    status, log = cli("job.cntk")
    assert status == 0, log
    return load_file(f"{name}/m")


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, rtol=1e-7, atol=1e-9)
