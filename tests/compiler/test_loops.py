"""Loops give each sequence its own numbers, however it is packed, and their gradient is the true one."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brainpy.compiler import Program, TrainMode
from brainpy.errors import BrainpyError
from tests.compiler.support import Runner, assert_close, build, minibatch, sequences

WEIGHT = "P (shape) = ParameterTensor {shape, init='uniform', initValueScale=12}\n"
LOOPS = {
    "lstm both ways": "h = Splice (RecurrentLSTMLayer {3} (x) : RecurrentLSTMLayer {2, goBackwards=true} (x))",
    "peepholes and projection": "h = BS.RNNs.RecurrentLSTMP (2, cellDim=4, x, enableSelfStabilization=true).h",
    "gru": "h = BS.RNNs.RecurrentGRU (3, x, inputDim=3).h",
    "merged gru": "h = RecurrentGRULayer {3, trainInitialState=true} (x)",
    "two delays and a learnt start": """
        h = Tanh (P (3:3) * PastValue (3, h, timeStep=3, initialState=P (3)) + P (3) + x
                  + TransposeTimes (P (3:3), PastValue (3, h)))""",
    "matrix state, started from another sequence": """
        start = BS.Sequences.Last (Times (P (2:3:3), x, outputRank=2))
        h = Tanh (P (2:2) * FutureValue ((2:3), h, initialState=start, defaultHiddenActivation=0) + P (2:3) * x)
    """,
    "attention": """
        memory = { h = RecurrentLSTMLayer {2} (x) ; dim = 2 }
        attend = BS.Seq2Seq.CreateAugmentWithFixedWindowAttentionHook (2, 3, x, memory)
        h = BS.RNNs.RecurrentLSTMP (3, x, augmentInputHook=attend, augmentInputDim=2).h""",
}


def network_with(loop):
    return build(f"{WEIGHT} x = Input {{3}}\n {loop}\n loss = ReduceSum (Sin (h .* 3))")


@pytest.mark.parametrize("name", LOOPS)
def test_a_sequence_is_the_same_alone_and_in_any_minibatch(name):
    network = network_with(LOOPS[name])
    runner, plain = Runner(network, "loss"), Runner(network, "loss", plain_gradients=True)
    gpu = Runner(network, "loss", platform="gpu")
    largest = minibatch(x=sequences(np.random.default_rng(0), [9, 9, 9, 9, 9, 1], 3))
    for each in (runner, plain, gpu):
        each.packer.pack(largest)  # so that one compilation serves all examples

    @settings(max_examples=8, derandomize=True, deadline=None, database=None)
    @given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(0, 99))
    def check(lengths, seed):
        xs = sequences(np.random.default_rng(seed), lengths, 3)
        together = runner.gradients(minibatch(x=xs))
        alone = [runner.gradients(minibatch(x=[x])) for x in xs]
        assert_close(runner.outputs(minibatch(x=xs)), [runner.outputs(minibatch(x=[x]))[0] for x in xs])
        assert_close(together, jax.tree.map(lambda *parts: sum(parts), *alone))
        assert_close(together, plain.gradients(minibatch(x=xs)))
        assert_close(together, gpu.gradients(minibatch(x=xs)))
        assert all(np.any(gradient) for gradient in together.values()) or max(lengths) < 4

    check()


@pytest.mark.parametrize("platform", ["cpu", "gpu", "tpu"])
def test_a_loop_computes_its_formula(platform):
    network = build(f"{WEIGHT} x = Input {{3}} ; W = P (2:3) ; U = P (2:2) ; h = Tanh (W * x + U * FutureValue (2, h))")
    xs = sequences(np.random.default_rng(1), [4, 1, 7, 2, 2], 3)
    expected = []
    for x in xs:
        states = [np.full(2, 0.1)]
        for sample in x[::-1]:
            states.append(np.tanh(sample @ network.node("W").value + states[-1] @ network.node("U").value))
        expected.append(np.array(states[:0:-1]))
    assert_close(Runner(network, "h", platform=platform).outputs(minibatch(x=xs)), expected)


def loops_of(runner, batch):
    """The `while` and `scan` equations of the gradient's program, but for those that only zero spare rows."""
    with jax.enable_x64(True):
        traced = jax.make_jaxpr(runner.program.gradients)(runner.parameters, runner.packer.pack(batch).batch)
    loops = (each for each in traced.eqns if each.primitive.name in ("while", "scan"))
    return [each for each in loops if sum(value.aval.dtype == np.float64 for value in each.outvars) > 1]


@pytest.mark.parametrize(
    ("platform", "expected"), [("cpu", ["while"] * 4), ("gpu", ["while"] * 2), ("tpu", ["scan"] * 4)]
)
def test_the_form_of_a_bidirectional_layers_loops(platform, expected):
    runner = Runner(network_with(LOOPS["lstm both ways"]), "loss", platform=platform)
    loops = loops_of(runner, minibatch(x=sequences(np.random.default_rng(0), [4, 2], 3)))
    assert [each.primitive.name for each in loops] == expected


def test_the_gates_of_a_cell_take_one_activation_and_none_going_back():
    runner = Runner(network_with("h = RecurrentLSTMLayer {3} (x)"), "loss")
    forward, backward = (str(each.params["body_jaxpr"]) for each in loops_of(runner, minibatch(x=[np.ones((4, 3))])))
    assert [body.count(" tanh ") + body.count(" logistic ") for body in (forward, backward)] == [2, 1]


def test_a_convolution_in_a_loop_is_the_same_by_every_route():
    network = network_with("""
        Layer {} = ConvolutionalLayer {2, (3:3), pad=true}
        image = Times (P (4:3:2:3), x, outputRank=3)
        h = Tanh (Layer {} (image) + MaxPoolingLayer {(2:2), pad=true} (Layer {} (PastValue ((4:3:2), h))))""")
    batch = minibatch(x=sequences(np.random.default_rng(3), [4, 2, 3], 3))
    plain = Runner(network, "loss", platform="cuda", plain_gradients=True)
    assert_close(Runner(network, "loss").gradients(batch), plain.gradients(batch))


def test_dropout_in_a_loop_has_the_same_mask_forward_and_backward():
    network = network_with("h = Tanh (x + P (3:3) * Dropout (PastValue (3, h)))")
    batch, training = minibatch(x=sequences(np.random.default_rng(2), [6, 3], 3)), TrainMode(dropout_rate=0.5)
    ours, plain = (
        Runner(network, "loss", training=training, platform="tpu", plain_gradients=flag) for flag in (False, True)
    )
    assert_close(ours.gradients(batch, jax.random.key(1)), plain.gradients(batch, jax.random.key(1)))
    with pytest.raises(AssertionError):
        assert_close(ours.gradients(batch, jax.random.key(1)), ours.gradients(batch, jax.random.key(2)))


@pytest.mark.parametrize(
    ("loop", "message"),
    [
        ("h = x + BatchNormalizationLayer {} (PastValue (3, h))", "works on whole minibatches"),
        ("h = x + ReconcileDynamicAxis (BS.Sequences.Last (PastValue (3, h)), x)", "needs whole sequences|direction"),
        ("h = x + SumElements (PastValue (3, h))", "needs whole sequences"),
    ],
)
def test_what_cannot_be_in_a_loop_is_refused(loop, message):
    with pytest.raises(BrainpyError, match=message):
        network = network_with(loop)
        Program(network, [network.node("loss")], TrainMode())
