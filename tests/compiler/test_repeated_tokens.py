"""Multiplying each distinct token once gives the values and the gradients of multiplying every row."""

import jax
import numpy as np
import pytest

from brainpy.compiler import TrainMode
from brainpy.compiler.passes import repeated_tokens
from tests.compiler.support import Runner, assert_close, build, minibatch

LENGTHS = [17, 9, 24, 8]


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    for name in ("MIN_ROWS", "MIN_INNER", "MIN_MULTIPLICATIONS", "SLOTS_PER_ROW"):
        monkeypatch.setattr(repeated_tokens, name, 1)


def network_with(between):
    return build(f"""x = Input {{600, sparse=true}} ; words = EmbeddingLayer {{4}} (x) ; v = {between}
        loss = ReduceSum (Tanh (RecurrentLSTMLayer {{4}} (v) + words))""")


def shared_products(runner):
    return sum(isinstance(node.op, repeated_tokens.TokenProduct) for node in runner.program.nodes)


@pytest.mark.parametrize("between", ["words", "Tanh (BatchNormalizationLayer {} (words))"])
def test_any_number_of_distinct_tokens_and_any_values(between):
    network, rng = network_with(between), np.random.default_rng(0)
    shared, plain = Runner(network, "loss"), Runner(network, "loss", platform="tpu")
    assert (shared_products(shared), shared_products(plain)) == (1, 0)
    for tokens, values in [(3, [1]), (3, [1] * 9 + [0, 0.5]), (16, [1]), (40, [1]), (60, [1, 2, 3])]:
        rows = [np.eye(600)[7 * rng.integers(tokens, size=n)] * rng.choice(values, (n, 1)) for n in LENGTHS]
        batch = minibatch(["x"], x=rows)
        assert_close(shared.outputs(batch), plain.outputs(batch))
        assert_close(shared.gradients(batch), plain.gradients(batch))


@pytest.mark.parametrize("between", ["Dropout (words)", "words + PastValue (4, words)", "words + Input {4}"])
def test_rows_that_differ_for_one_token_are_all_multiplied(between):
    with jax.enable_x64(True):
        assert not shared_products(Runner(network_with(between), "loss", training=TrainMode(dropout_rate=0.5)))
