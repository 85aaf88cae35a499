"""The rewrites of loops change no value and no gradient."""

import numpy as np
import pytest

from brainpy.compiler import program
from brainpy.compiler.passes.primitives import Gate, JoinedWeights, StepProduct
from tests.compiler.support import Runner, assert_close, minibatch, sequences
from tests.compiler.test_loops import LOOPS, network_with

PAST = "p = PastValue (2, h)\n"
CELLS = {
    "two gates with biases": PAST + "G {} = P (2) + P (2:3) * x + P (2:2) * p ; h = Sigmoid (G {}) .* Tanh (G {})",
    "one gate without": PAST + "h = Sigmoid (P (2) + P (2:3) * x + P (2:2) * p) .* Tanh (P (2:3) * x + P (2:2) * p)",
    "a scalar bias": PAST + "h = Tanh (P (1) + P (2:3) * x + P (2:2) * p)",
    "a scalar for each step": PAST + "h = Tanh (P (2) + P (1:3) * x + P (2:2) * p)",
    "different operands": PAST + "h = Sigmoid (P (2:3) * x + P (2:2) * p) .* Tanh (P (2:3) * Sin (x) + P (2:2) * p)",
    "a shared sum": PAST + "s = P (2:3) * x + P (2) ; h = Sigmoid (s + P (2:2) * p) .* Tanh (s + P (2:2) * p)",
    "matrix states": """p = PastValue ((3:2), h)
        Drive {} = Times (P (3:2:3), x, outputRank=2) + P (3:2) + P (3:3) * p
        h = Sigmoid (Drive {}) .* Tanh (Drive {})""",
    "a factor that is also a matrix": PAST + "w = P (2) ; h = Tanh (P (2:3) * x + w .* p + TransposeTimes (w, p))",
    **{name: LOOPS[name] for name in ("peepholes and projection", "gru", "attention")},
}


@pytest.mark.parametrize("name", CELLS)
def test_against_the_graph_as_it_was_written(monkeypatch, name):
    network = network_with(CELLS[name])
    batch = minibatch(x=sequences(np.random.default_rng(0), [5, 1, 3, 4], 3))
    rewritten = Runner(network, "loss", platform="core")
    for rewrite in ("optimize_loops", "fuse_gates"):
        monkeypatch.setattr(program, rewrite, lambda *arguments: None)
    plain = Runner(network, "loss", plain_gradients=True)
    assert_close(rewritten.outputs(batch), plain.outputs(batch))
    assert_close(rewritten.gradients(batch), plain.gradients(batch))


def test_the_gates_inputs_are_one_product_in_training_and_their_biases_are_added_in_the_loop():
    network = network_with(CELLS["two gates with biases"])
    training, inference = Runner(network, "loss"), Runner(network, "loss", training=None)
    counts = [sum(isinstance(node.op, JoinedWeights) for node in each.program.nodes) for each in (training, inference)]
    assert counts == [2, 1]
    (product,) = (node for node in training.program.nodes if isinstance(node.op, StepProduct))
    assert [source.axis is None for source in product.inputs] == [True, False, False, True]


@pytest.mark.parametrize(("use", "gates"), [("s .* x", 2), ("Log (s)", 1)])
def test_a_sigmoid_keeps_its_small_values_digits_unless_it_only_weighs(use, gates):
    network = network_with(f"s = Sigmoid (x .* PastValue (3, h)) ; h = Tanh ({use})")
    assert sum(isinstance(node.op, Gate) for node in Runner(network, "loss", platform="core").program.nodes) == gates
