"""The rearranged gradients of large products, and their forms for fewer rows."""

import re

import jax
import numpy as np
import pytest

from brainpy.compiler import dense, few_rows, xla
from brainpy.compiler.convolution import direct, winograd
from brainpy.compiler.loops import weights
from brainpy.compiler.passes import output_layer
from tests.compiler import support
from tests.compiler.support import Runner, build, minibatch, sequences
from tests.ops.support import assert_close, wave


@pytest.mark.parametrize("generated", [False, True])
@pytest.mark.parametrize("shape", [(3, dense.MIN_COLUMNS + 1), (dense.MIN_COLUMNS + 1, 3)])
def test_gradients_whichever_operand_is_copied(monkeypatch, shape, generated):
    monkeypatch.setattr(xla, "can_generate", lambda _: True)
    rows, matrix, gradient = (
        wave(*size).astype(np.float32) for size in ((dense.MIN_ROWS, shape[0]), shape, (dense.MIN_ROWS, shape[1]))
    )

    def results(rows, matrix):
        result, pull = jax.vjp(lambda rows, matrix: dense.times(rows, matrix, len(rows), "cpu"), rows, matrix)
        return result, *pull(gradient)

    wanted = rows @ matrix, gradient @ matrix.T, rows.T @ gradient
    for actual, expected in zip(xla.jit(results, generate_all=generated)(rows, matrix), wanted):
        assert_close(actual, expected, 1e-4)


@pytest.mark.parametrize(("platform", "chunked"), [("cpu", False), ("core", False), ("core", True)])
def test_products_and_convolutions_skip_spare_rows_and_idle_lanes(monkeypatch, platform, chunked):
    for name, rows in {"MIN_CHUNKED": 20, "CHUNK_ROWS": 11, "SUMMED_CHUNK_ROWS": 7}.items() if chunked else ():
        monkeypatch.setattr(dense, name, rows)
    jax.clear_caches()
    for name in ("MIN_ROWS", "MIN_COLUMNS", "MIN_SHORTENED"):
        monkeypatch.setattr(dense, name, 1)
    monkeypatch.setattr(weights, "MIN_SAVED", 1)
    monkeypatch.setattr(output_layer, "MIN_CLASSES", 4)
    monkeypatch.setattr(output_layer, "BLOCK", 4)
    monkeypatch.setattr(winograd, "MIN_CHANNELS", 1)
    monkeypatch.setattr(winograd, "CHUNK_ELEMENTS", 100)
    monkeypatch.setattr(winograd, "MIN_CHUNK_TILES", 1)
    monkeypatch.setattr(direct, "MIN_CHUNK_PIXELS", 50)
    network = build("""x = Input {(4:4:1)} ; y = Input {6}
        maps = ConvolutionalLayer {2, (1:1)} (ConvolutionalLayer {3, (3:3), pad=true, activation=Tanh} (x))
        columns = Tanh (Times (ParameterTensor {(3:4), init='gaussian'}, maps))
        ce = CrossEntropyWithSoftmax (y, DenseLayer {6} (RecurrentLSTMLayer {3} (columns)))""")
    rng, skipping, plain = (
        np.random.default_rng(0),
        Runner(network, "ce", platform=platform),
        Runner(network, "ce", platform="tpu"),
    )
    for lengths in ([9, 8, 8, 7, 6, 3, 2, 1], [9, 8, 7, 5, 4], [7, 6, 2, 2], [3, 1]):  # The first sets the bucket.
        labels = [np.eye(6)[rng.integers(6, size=length)] for length in lengths]
        batch = minibatch(["y"], x=sequences(rng, lengths, 16), y=labels)
        support.assert_close(skipping.outputs(batch), plain.outputs(batch))
        support.assert_close(skipping.gradients(batch), plain.gradients(batch))


def test_a_single_row_is_multiplied_by_transposed_weights_as_one_of_two():
    row, matrix = wave(1, 5).astype(np.float32), wave(5, 3).astype(np.float32)
    result, pull = jax.vjp(lambda matrix: dense.times(row, matrix, 1, "cpu", transposed=True), matrix)
    assert_close(result, row @ matrix, 1e-5)
    assert_close(pull(np.ones((1, 3), np.float32))[0], row.T @ np.ones((1, 3)), 1e-5)


@pytest.mark.parametrize("rows", [3, 4], ids=["by Eigen", "padded"])
def test_a_few_rows_product_and_its_gradients(monkeypatch, rows):
    monkeypatch.setattr(few_rows, "UNSHARED_ROWS", [3])
    x, matrix, gradient = (wave(*shape).astype(np.float32) for shape in ((rows, 5), (5, 7), (rows, 7)))

    def results(x, matrix):
        result, pull = jax.vjp(lambda x, matrix: dense.times(x, matrix, rows, "cpu"), x, matrix)
        return result, *pull(gradient)

    for actual, expected in zip(xla.jit(results)(x, matrix), (x @ matrix, gradient @ matrix.T, x.T @ gradient)):
        assert_close(actual, expected, 1e-5)


@pytest.mark.parametrize("widths", [(few_rows.CONFLICTING_WIDTH, 3), (3, few_rows.CONFLICTING_WIDTH)])
def test_a_gradient_over_few_rows_whose_widths_conflict_in_the_cache(widths):
    rows, gradient = (wave(5, width).astype(np.float32) for width in widths)
    product = xla.jit(lambda *both: dense.matrix_gradient(*both, 5, "cpu"))
    assert_close(product(rows, gradient), rows.T @ gradient, 1e-5)


def test_a_wide_gradient_over_few_rows_is_a_product_of_eigens():
    rows, gradient = (wave(5, dense.MIN_COLUMNS + more).astype(np.float32) for more in (0, 3))
    compiled = xla.jit(lambda *both: dense.matrix_gradient(*both, 5, "cpu")).lower(rows, gradient).compile()
    assert_close(compiled(rows, gradient), rows.T @ gradient, 1e-5)
    assert not re.search(r" convolution\(|ynn_fusion", compiled.as_text())
