"""A wide softmax layer that is computed by blocks gives the criteria and the gradients of the plain one."""

import jax
import numpy as np
import pytest

from brainpy.compiler.passes import output_layer
from tests.compiler.support import Runner, assert_close, build, minibatch, sequences

LAYERS = {
    "dense": "DenseLayer {11} (h)",
    "tied": "TransposeTimes (ParameterTensor {(3:11), init='gaussian'}, h)",
    "all scores equal": "ParameterTensor {(11:3), initValue=0} * h",
    "scores closer than exp resolves": "ParameterTensor {(11:3), init='gaussian', initValueScale=1e-18} * h",
}


@pytest.mark.parametrize(("layer", "sparse"), [*((name, ("y",)) for name in LAYERS), ("dense", ())])
def test_blocks_agree_with_the_plain_layer(monkeypatch, layer, sparse):
    monkeypatch.setattr(output_layer, "MIN_CLASSES", 4)
    monkeypatch.setattr(output_layer, "BLOCK", 4)
    network = build(f"""x = Input {{2}} ; y = Input {{11}} ; h = Tanh (DenseLayer {{3}} (x)) ; z = {LAYERS[layer]}
        ce = CrossEntropyWithSoftmax (y, z) ; errs = ClassificationError (y, z)""")
    rng, lengths = np.random.default_rng(0), [30, 7, 24]
    labels = [np.eye(11)[rng.integers(11, size=n)] * rng.choice([1, 1, 1, 0.5, 0, -1], (n, 1)) for n in lengths]
    batch = minibatch(sparse, x=sequences(rng, lengths, 2), y=labels)
    blocked, plain = Runner(network, "ce", "errs", platform="core"), Runner(network, "ce", "errs")
    assert any(isinstance(node.op, output_layer.OutputLayer) for node in blocked.program.nodes)
    with jax.enable_x64(True):
        totals = [next(runner.executor.totals([batch])) for runner in (blocked, plain)]
    assert 0 < totals[1][0, 2] < sum(lengths)
    assert_close(*totals)
    assert_close(blocked.gradients(batch), plain.gradients(batch))
