"""Barriers change no value."""

import jax
import numpy as np

from brainpy.compiler import barriers, xla

IMAGES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def test_values_keep_their_order():
    def both(x):
        return barriers.transpose(x[0]), barriers.stored(x.transpose(2, 0, 1), 8, 3)

    transposed, stored = xla.jit(both)(IMAGES)
    np.testing.assert_array_equal(transposed, IMAGES[0].T)
    np.testing.assert_array_equal(stored, IMAGES.transpose(2, 0, 1).reshape(8, 3))


def test_a_callers_program_can_be_exported_after_brainpys_has_traced_the_same_function():
    inner = jax.jit(lambda x: barriers.transpose(x))
    assert "LayoutConstraint" in xla.jit(inner).lower(IMAGES[0]).as_text()
    np.testing.assert_array_equal(jax.export.export(jax.jit(inner))(IMAGES[0]).call(IMAGES[0]), IMAGES[0].T)
