"""Update rules against NumPy. CNTK's own rules on dense gradients are in the conformance cases."""

import numpy as np
import pytest

from tests.training import project
from tests.training.project import EMBEDDING, WORDS, Y, assert_same, minibatch_rows, parameters


def descend(update):
    """Three epochs of `w -= update (g, w, state, step)` on the mean gradient."""
    values, states = project.linear_start(), {"W": {}, "b": {}}
    for step, rows in enumerate(3 * minibatch_rows(), 1):
        for name, gradient in project.linear_gradients(values, rows).items():
            values[name] = values[name] - update(gradient / len(rows), values[name], states[name], step)
    return values


@pytest.mark.parametrize(
    ("settings", "beta1", "beta2", "epsilon", "decay"),
    [
        ('gradUpdateType = "adam" ; learningRate = 0.05', 0.9, 0.999, 1e-8, 0),
        ('gradUpdateType = "ADAM" ; learningRatesPerSample = 0.05 ; momentumPerMB = 0', 0, 0.999, 1e-8, 0),
        (
            'gradUpdateType = "adamW" ; learningRatesPerMB = 0.05 ; adamBeta1 = 0.8 ; adamBeta2 = 0.9 ; epsilon = 0.1\n'
            "weightDecay = 0.3",
            *(0.8, 0.9, 0.1, 0.3),
        ),
    ],
)
def test_adam_takes_the_rate_as_its_step_size(train, settings, beta1, beta2, epsilon, decay):
    def update(g, w, state, step):
        state["m"] = beta1 * state.get("m", 0) + (1 - beta1) * g
        state["v"] = beta2 * state.get("v", 0) + (1 - beta2) * g * g
        return 0.05 * (state["m"] / (1 - beta1**step) / (np.sqrt(state["v"] / (1 - beta2**step)) + epsilon) + decay * w)

    train(settings)
    assert_same(parameters(), descend(update), 2e-5)


def test_adadelta_needs_no_rate(train):
    def update(g, w, state, step):
        state["g"] = 0.95 * state.get("g", 0) + 0.05 * g * g
        move = g * np.sqrt(state.get("x", 0) + 1e-6) / np.sqrt(state["g"] + 1e-6)
        state["x"] = 0.95 * state.get("x", 0) + 0.05 * move * move
        return move

    train('gradUpdateType = "adaDelta"')
    assert_same(parameters(), descend(update), 1e-5)


@pytest.mark.parametrize("rule", ["None", "AdaGrad"])
@pytest.mark.parametrize("parts", [1, 4])
def test_sparse_gradients_move_only_their_rows_but_l1_shrinks_all(train, rule, parts):
    weights, state = np.full((9, 2), 0.1), np.zeros((9, 2))
    for rows in 3 * minibatch_rows():
        gradient, used = np.zeros((9, 2)), np.unique(WORDS[rows])
        np.add.at(gradient, WORDS[rows], 2 * (weights[WORDS[rows]] - Y[rows]))
        g = np.clip(gradient[used], -6 * 0.4, 6 * 0.4) + 6 * 0.05 * weights[used]
        if rule == "None":
            state[used] = 0.9 * state[used] + 0.1 * g
            weights[used] -= 0.1 * state[used]
        else:
            state[used] += g * g
            gain = 1 / np.sqrt(state[used] + 1e-16)
            weights[used] -= 0.1 * gain * g / gain.mean()
        weights = np.sign(weights) * np.maximum(np.abs(weights) - 0.1 * 6 * 0.01, 0)
    settings = "clippingThresholdPerSample = 0.4 ; L2RegWeight = 0.05 ; L1RegWeight = 0.01"
    train(
        f'gradUpdateType = "{rule}" ; learningRatesPerSample = 0.1 ; numSubminibatches = {parts} ; {settings}',
        network=EMBEDDING,
    )
    assert_same(parameters(), {"W": weights}, 1e-5)


def test_other_rules_treat_a_sparse_gradient_as_dense(train):
    settings = 'gradUpdateType = "FSAdaGrad" ; learningRatesPerSample = 0.05'
    train(settings, network=EMBEDDING)
    train(settings, "modelPath=out/dense", network=EMBEDDING.replace(", sparse = true", ""))
    assert_same(parameters(), parameters("out/dense"), 1e-6)


def test_noise_has_the_given_deviation_at_each_step(train):
    network = project.LINEAR.replace("+ b", "+ b + 0 .* ReduceSum (N) ; N = ParameterTensor {4000, initValue = 0}")
    train("learningRatesPerSample = 0.01 ; gaussianNoiseInjectStd = 0.01", network=network)
    assert parameters()["N"].std() == pytest.approx(0.01 * np.sqrt(12), rel=0.05)


def test_batch_normalisation_can_be_spared_the_penalties(train):
    network = project.layered("BatchNormalizationLayer {}")
    settings = "learningRatesPerSample = 0.01 ; momentumPerMB = 0 ; L1RegWeight = 100"
    train(settings, network=network)
    train(settings + " ; disableRegInBatchNormalization = true", "modelPath=out/spared", network=network)
    (scale,) = [name for name in parameters() if name.endswith("scale")]
    assert not parameters()[scale].any()
    assert parameters("out/spared")[scale].min() > 0.5
