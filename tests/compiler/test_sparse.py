"""Sparse streams give the numbers of their dense twins."""

import jax
import numpy as np
import pytest

from brainpy.compiler.sparse import take
from tests.compiler.support import Runner, assert_close, build, minibatch

DIM = 200


def samples(most_non_zeros):
    rng, sequences = np.random.default_rng(most_non_zeros), [np.zeros((length, DIM)) for length in (3, 5, 1)]
    for sample in (sample for sequence in sequences for sample in sequence):
        count = rng.integers(most_non_zeros + 1)
        sample[rng.choice(np.arange(1, 70), count, replace=False)] = rng.normal(size=count)
    return sequences


def network(declared):
    return build(f"""
        x = Input {{{DIM}, sparse={declared}}}
        E = ParameterTensor {{(3:{DIM})}}
        h = Tanh (E * x + PastValue (3, h)) + Sin (E * x)
        loss = ReduceSum (h .* h)
        other = ReduceSum (BS.Sequences.Last (x)) + BS.Sequences.First (h)""")


@pytest.mark.parametrize("most_non_zeros", [1, 3, 60])
def test_sparse_equals_dense(most_non_zeros):
    runner, xs = Runner(network("false"), "loss", "other"), samples(most_non_zeros)
    assert not runner.program.sparse_parameters
    assert_close(runner.outputs(minibatch(x=xs, sparse="x"), index=1), runner.outputs(minibatch(x=xs), index=1))
    assert_close(runner.gradients(minibatch(x=xs, sparse="x")), runner.gradients(minibatch(x=xs)))


@pytest.mark.parametrize("most_non_zeros", [1, 3])
def test_a_row_gradient_holds_just_the_rows_that_occur(most_non_zeros):
    xs = samples(most_non_zeros)
    runner = Runner(network("true"), "loss", by_rows=["E"])
    assert runner.program.sparse_parameters == {"E"}
    rows, values = runner.gradients(minibatch(x=xs, sparse="x"))["E"]
    real = rows < DIM
    assert list(rows[real]) == list(np.flatnonzero(np.concatenate(xs).any(0)))
    assert_close(values[real], Runner(network("false"), "loss").gradients(minibatch(x=xs))["E"][rows[real]])


@pytest.mark.parametrize("most_non_zeros", [1, 3])
def test_a_lookup_table_gathers_each_piece(most_non_zeros):
    text = f"x = SparseInput {{{DIM}}} ; loss = ReduceSum (Sin (LookupTable (Parameter {{3, 25}}, x)))"
    runner, xs = Runner(build(text), "loss"), samples(most_non_zeros)
    assert_close(runner.gradients(minibatch(x=xs, sparse="x")), runner.gradients(minibatch(x=xs)))


def test_a_gpus_gather_has_the_gradient_of_a_scatter():
    rng = np.random.default_rng(0)
    table, index, weights = rng.normal(size=(5, 2, 3)), rng.integers(4, size=(6, 2)), rng.normal(size=(6, 2, 2, 3))
    expected = np.zeros_like(table)
    np.add.at(expected, index, weights)
    with jax.enable_x64(True):
        assert_close(
            jax.grad(lambda table: (take(table, index, "gpu") * weights).sum())(jax.numpy.asarray(table)), expected
        )
