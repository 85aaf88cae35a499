import jax
import jax.numpy as jnp
import numpy as np
import pytest

import brainpy
from brainpy import BrainpyError

RECURRENT = """
x = Input {5} ; y = Input {3}
W = ParameterTensor {(3:5), init = "uniform", initValueScale = 10}
R = ParameterTensor {(3:3), init = "uniform", initValueScale = 10}
h = Tanh (W * x + R * PastValue (3, h, defaultHiddenActivation = 0))
last = BS.Sequences.Last (h)
ce = CrossEntropyWithSoftmax (y, h)
outputNodes = (h)
"""
DATA = {"x": [[1, 4], [2], [0, 0, 1, 2]], "y": [[0, 1], [2], [1, 1, 0, 2]]}


@pytest.fixture(scope="module")
def model():
    return brainpy.build(RECURRENT)


def states(parameters, samples):
    state, all_states = jnp.zeros(3), []
    for sample in samples:
        state = jnp.tanh(sample @ parameters["W"] + state @ parameters["R"])
        all_states.append(state)
    return jnp.stack(all_states)


def assert_trees_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5, strict=True), actual, expected)


@pytest.mark.parametrize("training", [False, True])
def test_value_and_gradient(model, training):
    def plain(parameters):
        scores = [jax.nn.log_softmax(states(parameters, np.eye(5)[words])) for words in DATA["x"]]
        return -sum(own[np.arange(len(tags)), np.array(tags)].sum() for own, tags in zip(scores, DATA["y"]))

    loss = model.function("ce", training=training)
    batch = loss.batch(DATA)
    expected = jax.jit(jax.value_and_grad(plain))(loss.parameters())
    assert_trees_close(jax.jit(jax.value_and_grad(loss))(loss.parameters(), batch), expected)
    assert batch.sample_count == 7


def test_sequences_are_padded_with_zeros(model):
    function = model.function(["h", "last"])
    batch = function.batch(DATA)
    outputs = jax.jit(function)({}, batch)
    assert outputs["h"].shape == (3, 8, 3)
    assert batch.mask("h").sum(axis=1).tolist() == [2, 1, 4]
    assert not outputs["h"][~batch.mask("h")].any()
    assert_trees_close(outputs["h"][batch.mask("h")], np.concatenate(model.eval(DATA)))
    assert_trees_close(outputs["last"], model.eval(DATA, "last"))


def test_traced_arrays_as_inputs(model):
    function = model.function()
    parameters, x = function.parameters(), np.random.default_rng(0).normal(size=(2, 3, 5)).astype(np.float32)
    actual = jax.jit(jax.grad(lambda x: function(parameters, x)[1].sum()))(x)
    assert_trees_close(actual, jax.jit(jax.grad(lambda x: states(parameters, x[1]).sum()))(x))
    tagged = jax.jit(function)
    assert_trees_close(tagged(parameters, jnp.array([1, 4])), model.eval([1, 4]))
    assert np.isnan(tagged(parameters, jnp.array([1, 5]))[1]).all()


def test_batches_share_few_shapes(model):
    loss, random = model.function("ce"), np.random.default_rng(0)
    shapes = set()
    for _ in range(50):
        words = brainpy.Indices([[0] * length for length in random.integers(1, 20, 8)])
        leaves, structure = jax.tree.flatten(loss.batch({"x": words, "y": words}))
        shapes.add((structure, *map(np.shape, leaves)))
    assert len(shapes) <= 3


def test_batch_normalisation_updates():
    model = brainpy.build("x = Input {2} ; z = BatchNormalizationLayer {} (x) ; outputNodes = (z)")
    function, x = model.function(training=True), np.array([[1.0, 10], [3, 30]])
    z, updates = jax.jit(function.with_updates)(function.statistics(), x)
    np.testing.assert_allclose(z, [[-1, -1], [1, 1]], atol=1e-4)
    assert updates.keys() == function.statistics().keys()
    model.parameters.update(updates)
    np.testing.assert_allclose(model.eval([2.0, 20.0]), [0, 0], atol=1e-6)


def test_dropout_needs_a_key():
    model = brainpy.build("x = Input {200} ; z = Dropout (x) ; outputNodes = (z)")
    function, x = jax.jit(model.function(training=True, dropout_rate=0.5)), np.ones(200)
    first, second = (function({}, x, jax.random.key(seed)) for seed in (0, 1))
    assert set(first.tolist()) == {0, 2} and (first != second).any()
    assert (model.function()({}, x) == 1).all()
    with pytest.raises(BrainpyError, match="needs a key"):
        function({}, x)


def test_bad_parameters(model):
    function = model.function()
    with pytest.raises(BrainpyError, match="did you mean 'W'"):
        function({"w": np.zeros((5, 3))}, [1])
    with pytest.raises(BrainpyError, match=r"shape \(5, 3\)"):
        function({"W": np.zeros((3, 5))}, [1])
    with pytest.raises(BrainpyError, match="enable_x64"):
        brainpy.build(RECURRENT, precision="double").function().parameters()
