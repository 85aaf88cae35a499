"""The gates' tanh and sigmoid in single precision, against NumPy's in double."""

import jax
import numpy as np
import pytest

from brainpy.compiler.activations import gate, tanh

POSITIVE = np.concatenate([np.linspace(0, 14, 200_001)[1:], np.geomspace(1e-30, 1, 10_000)]).astype(np.float32)
ARGUMENTS = np.concatenate([-POSITIVE, POSITIVE])


def test_tanh_is_within_a_few_roundings_and_never_beyond_one():
    values = np.asarray(tanh(ARGUMENTS))
    np.testing.assert_allclose(values, np.tanh(ARGUMENTS.astype(np.float64)), rtol=4e-7, atol=0)
    assert np.abs(values).max() == 1


def test_tanh_saturates_and_hands_nan_on():
    given = np.float32([0, 11, -12, 1e30, np.inf, -np.inf, np.nan])
    np.testing.assert_array_equal(tanh(given), [0, 1, -1, 1, 1, -1, np.nan])


@pytest.mark.parametrize("sigmoid", [True, False])
def test_a_gate_and_its_slope(sigmoid):
    values, slopes = jax.jvp(lambda x: gate(sigmoid, False, x), [ARGUMENTS], [np.ones_like(ARGUMENTS)])
    exact = 1 / (1 + np.exp(-ARGUMENTS.astype(np.float64))) if sigmoid else np.tanh(ARGUMENTS.astype(np.float64))
    np.testing.assert_allclose(values, exact, rtol=0, atol=4e-7)
    np.testing.assert_allclose(slopes, exact * (1 - exact) if sigmoid else 1 - exact**2, rtol=0, atol=8e-7)
