"""Generated products against NumPy's."""

import re

import jax
import numpy as np
import pytest

from brainpy.compiler import dense, products, xla
from tests.ops.support import assert_close


def on_core(monkeypatch, function):
    monkeypatch.setattr(xla, "can_generate", lambda _: True)
    return xla.jit(function, "core", generate_all=True)


def operands(rng, rows, inner, columns, dtype=np.float32):
    return rng.normal(size=(rows, inner)).astype(dtype), rng.normal(size=(inner, columns)).astype(dtype)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-12)])
def test_any_remainder_of_a_tile(monkeypatch, dtype, tolerance):
    rng = np.random.default_rng(0)
    pairs = [operands(rng, *rng.integers(1, 20, 2), columns, dtype) for columns in range(1, 140, 7)]
    with jax.enable_x64(True):
        results = on_core(monkeypatch, lambda pairs: [products.times(*pair) for pair in pairs])(pairs)
    for result, (left, right) in zip(results, pairs):
        assert_close(result, left @ right, tolerance)


@pytest.mark.parametrize("shape", [(40, 30, 19), (9, 5, 32), (3, 6, 31)], ids=["padded", "conflicting", "few rows"])
def test_a_right_operand_that_is_copied(monkeypatch, shape):
    for name, value in {"CONFLICTING_WIDTH": 32, "MAX_CONFLICTING_SIZE": 1, "MIN_COPYING_ROWS": 8}.items():
        monkeypatch.setattr(products, name, value)
    left, right = operands(np.random.default_rng(0), *shape)

    def forms(left, right, transposed):
        return products.times(left, right), products.times_transposed(left, transposed)

    for result in on_core(monkeypatch, forms)(left, right, right.T):
        assert_close(result, left @ right, 1e-4)


@pytest.mark.parametrize("rows", [12, dense.MIN_ROWS])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_layer_and_its_gradients_call_no_library(monkeypatch, rows, transposed):
    rng = np.random.default_rng(0)
    (x, matrix), gradient = operands(rng, rows, 20, dense.MIN_COLUMNS), operands(rng, rows, dense.MIN_COLUMNS, 1)[0]

    def results(x, stored, gradient):
        def layer(x, stored):
            return dense.times(x, stored.T if transposed else stored, rows, "cpu", transposed)

        result, pull = jax.vjp(layer, x, stored)
        d_x, d_stored = pull(gradient)
        return result, d_x, d_stored.T if transposed else d_stored

    arguments = x, matrix.T if transposed else matrix, gradient
    compiled = on_core(monkeypatch, results).lower(*arguments).compile()
    assert not re.search(r" convolution\(|ynn_fusion", compiled.as_text())
    for actual, expected in zip(compiled(*arguments), (x @ matrix, gradient @ matrix.T, x.T @ gradient)):
        assert_close(actual, expected, 1e-4)
