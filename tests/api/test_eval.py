import inspect
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import brainpy
from brainpy import BrainpyError, Indices
from brainpy.api import inference
from brainpy.runtime import chunking

RECURRENT = """
x = Input {4}
W = ParameterTensor {(3:4), init = "uniform", initValueScale = 10}
R = ParameterTensor {(3:3), init = "uniform", initValueScale = 10}
h = Tanh (W * x + R * FutureValue (3, h, defaultHiddenActivation = 0))
first = BS.Sequences.First (h)
plain = W * x
y = Input {3}
sq = SquareError (y, h)
outputNodes = (h)
"""
SENTENCES = [[1, 3, 0], [2], [0, 0, 1, 2, 3]]


@pytest.fixture(scope="module")
def model():
    return brainpy.build(RECURRENT)


def expected(model, sentence):
    states = [np.zeros(3)]
    for word in reversed(sentence):
        states.insert(0, np.tanh(model.parameters["W"][word] + states[0] @ model.parameters["R"]))
    return np.array(states[:-1])


def close(actual, wanted):
    np.testing.assert_allclose(actual, np.asarray(wanted, np.float32), atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("width", "samples", "platform"), [(200, 400, "core"), (200, 450, "cpu"), (1100, 1, "cpu")], ids=str
)
def test_only_a_call_of_few_multiplications_is_compiled_for_one_core(monkeypatch, width, samples, platform):
    platforms, jit = [], inference.compiler.jit
    monkeypatch.setattr(inference.compiler, "jit", lambda f, *a, **k: platforms.extend(a[:1]) or jit(f, *a, **k))
    model = brainpy.build(f"x = Input {{{width}}} ; W = ParameterTensor {{({width}:{width})}} ; outputNodes = (W * x)")
    x = np.random.default_rng(0).normal(size=(samples, width)).astype(np.float32)
    close(model.eval(x), x @ model.parameters["W"])
    assert platforms == [platform]


def test_results_are_arranged_like_the_inputs(model):
    wanted = [expected(model, sentence) for sentence in SENTENCES]
    one_hot = [np.eye(4)[sentence] for sentence in SENTENCES]
    for data in (SENTENCES, one_hot, {"X": [each.tolist() for each in one_hot]}):
        for actual, own in zip(model.eval(data), wanted, strict=True):
            close(actual, own)
    close(model.eval(SENTENCES[0]), wanted[0])
    close(model.eval(np.array([SENTENCES[0]] * 2)), [wanted[0]] * 2)
    close(model.eval(np.stack([one_hot[0]] * 2)), [wanted[0]] * 2)
    close(model.eval(2), wanted[1][0])
    close(model.eval(Indices([0, 1, 2, 3])), expected(model, [0, 1, 2, 3]))


def test_other_nodes(model):
    wanted = [expected(model, sentence) for sentence in SENTENCES]
    results = model.eval({"x": SENTENCES, "y": [0 * each for each in wanted]}, ["first", "sq"])
    close(results["first"], [each[0] for each in wanted])
    close(results["sq"], [sum((each**2).sum() for each in wanted)])
    close(model.eval(SENTENCES[0], "first"), wanted[0][0])
    close(model.eval(np.eye(4), "plain"), model.parameters["W"])
    close(model.eval(outputs="R"), model.parameters["R"])


def test_much_data_is_computed_in_pieces(model, monkeypatch):
    monkeypatch.setattr(chunking, "CPU_CHUNK_ELEMENTS", 1)
    monkeypatch.setattr(chunking, "MIN_RECURRENT_CHUNK", 4)
    results = brainpy.build(RECURRENT).eval(SENTENCES * 3, ["h", "first"])
    wanted = [expected(model, sentence) for sentence in SENTENCES * 3]
    for actual, own in zip(results["h"], wanted, strict=True):
        close(actual, own)
    close(results["first"], [each[0] for each in wanted])


def test_images_have_their_axes_reversed():
    model = brainpy.build("x = Input {(4:3:2)} ; y = ReduceSum (x, axis = 1) ; outputNodes = (y)")
    images = np.arange(48, dtype=np.uint8).reshape(2, 2, 3, 4)
    assert (model.inputs, model.outputs) == ({"x": (2, 3, 4)}, {"y": (2, 3, 1)})
    close(model.eval(images), images.sum(-1, keepdims=True))
    close(model.eval(images.reshape(2, 24) * 1.0), images.sum(-1, keepdims=True))


def test_steps_selected_by_value():
    model = brainpy.build("x = Input {1} ; y = BS.Sequences.Gather (Greater (x, Constant (0)), x) ; outputNodes = (y)")
    assert model.eval([[[1], [-2], [3]]])[0].tolist() == [[1], [3]]
    assert model.eval([[[-1], [2], [-3]]])[0].tolist() == [[2]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([0, 1, 2, 3], "could be indices or dense"),
        (np.eye(4), "could be one sequence or 4 samples"),
        (np.zeros((2, 5)), r"shape \(4,\), but was given \(2, 5\)"),
        ([1, 4], "from 0 to 3, but was given 4"),
        ([1, -1], "was given -1"),
        ([[1], []], "sequence 1 of the input 'x' is empty"),
        ([], "no samples"),
        (["to", "boston"], "look words up"),
        ([[1, 2], 3], "neither an array nor"),
        ([np.nan] * 4, "NaN"),
        (Indices([0.5]), "whole numbers"),
        ({"xx": [1]}, "did you mean 'x'"),
        ({"y": [1]}, "no data was given for the input 'x'"),
    ],
)
def test_bad_inputs(model, data, message):
    with pytest.raises(BrainpyError, match=message):
        model.eval(data)


def test_inputs_that_do_not_fit_together(model):
    with pytest.raises(BrainpyError, match=r"sequence 1 has . samples of .* but . of"):
        model.eval({"x": [[1], [2]], "y": [[1], [2, 0]]}, "sq")
    with pytest.raises(BrainpyError, match="one sequence of two indices"):
        model.eval({"x": [[1], [2]], "y": [1, 2]}, "sq")
    with pytest.raises(BrainpyError, match="give a dict"):
        model.eval([1], "sq")


def test_compilations_grow_with_the_logarithm_of_the_length():
    model, compilations = brainpy.build(RECURRENT), []

    def listen(event, duration, **details):
        compilations.append(event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for length in range(1, 61):
            close(model.eval(Indices([1] * length)), expected(model, [1] * length))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert 1 <= sum(compilations) <= np.log2(60) + 1


def test_assigning_parameters_and_saving(tmp_path):
    model = brainpy.build(
        "x = Input {2} ; W = ParameterTensor {(1:2)} ; c = ConstantTensor (1, 1) ; z = W * x + c ; outputNodes = (z)"
    )
    model.eval([1.0, 1.0])
    model.parameters["w"] = [[2], [3]]
    close(model.eval([1.0, 10.0]), [33])
    model.parameters["c"] = np.full_like(model.parameters["c"], 5)
    close(model.eval([1.0, 10.0]), [37])
    assert (sorted(model.parameters), list(model.parameters.learnable), model.parameter_count) == (["W", "c"], ["W"], 2)
    assert "V" not in model.parameters
    with pytest.raises(ValueError, match="read-only"):
        model.parameters["W"][0] = 1
    with pytest.raises(BrainpyError, match=r"shape \(2, 1\), but was given \(1, 2\)"):
        model.parameters["W"] = [[2, 3]]
    model.save(tmp_path / "m")
    result = brainpy.load(tmp_path / "m", precision="double").eval([1e-12, 0.0])
    assert result.dtype == np.float64 and result[0] == 5 + 2e-12


def test_seed_varies_initial_values():
    values = [brainpy.build(RECURRENT, seed=seed).parameters["W"][0, 0] for seed in (None, None, 1, 2)]
    assert values[0] == values[1] and len(set(values)) == 3


def test_importing_the_package_needs_no_jax():
    code = "import sys, brainpy; brainpy.BrainpyError, brainpy.__version__; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert all(getattr(brainpy, name) for name in brainpy.__all__)


@pytest.mark.parametrize("name", brainpy.__all__)
def test_public_signatures_can_be_inspected(name):
    """That evaluates their annotations, which fails for a name that is imported only for type checking."""
    public = getattr(brainpy, name)
    methods = [method for _, method in inspect.getmembers(public, inspect.isfunction)]
    assert sum(len(inspect.signature(each).parameters) for each in [public, *methods]) > 0


@pytest.mark.parametrize(
    "call",
    [
        lambda model: brainpy.load(3),
        lambda model: brainpy.load("m", precision=["float"]),
        lambda model: brainpy.build(None),
        lambda model: brainpy.build(RECURRENT, seed="1"),
        lambda model: brainpy.build(RECURRENT, seed=-1),
        lambda model: brainpy.build(RECURRENT, device="cuda"),
        lambda model: brainpy.run(3),
        lambda model: brainpy.run("c.cntk", 3),
        lambda model: brainpy.Model("m"),
        lambda model: model.save(None),
        lambda model: model.export(3),
        lambda model: model.eval([1], outputs=3),
        lambda model: model.eval([1], outputs=[["h"]]),
        lambda model: model.eval(object()),
        lambda model: model.function(training=True, dropout_rate="0.5"),
        lambda model: model.function()([1, 2]),
        lambda model: model.function()({3: 1}, [1]),
        lambda model: model.function()({}, [1], key=0),
        lambda model: model.parameters.update([1]),
    ],
)
def test_arguments_of_the_wrong_type(model, call):
    with pytest.raises(BrainpyError):
        call(model)


CHOOSING_A_DEVICE = """
import jax, numpy as np, brainpy
from brainpy.api import model

cpu, accelerator = jax.devices("cpu")
model.choose_device = lambda device: (cpu, -1) if device == "cpu" else (accelerator, 0)
text = "x = Input {900} ; z = Sequential (EmbeddingLayer {150} : RecurrentLSTMLayer {300}) (x) ; outputNodes = (z)"

def holders(tagger):
    return {device for array in tagger._on_device.values() for device in array.devices()}

tagger, sentence = brainpy.build(text), list(range(8))
alone = tagger.eval(sentence)
assert holders(tagger) == {cpu}
np.testing.assert_allclose(tagger.eval([sentence] * 100)[7], alone, atol=1e-6)
assert holders(tagger) == {cpu, accelerator}
tagger.parameters.update({name: 0 * value for name, value in tagger.parameters.learnable.items()})
assert np.abs(tagger.eval(sentence) - alone).max() > 0
np.testing.assert_allclose(tagger.eval([sentence] * 100)[7], tagger.eval(sentence), atol=1e-6)
pinned = brainpy.build(text, device="gpu")
pinned.eval(sentence)
assert holders(pinned) == {accelerator}
"""


@pytest.mark.slow
def test_auto_runs_a_sentence_on_the_cpu_and_many_on_the_accelerator():
    """A second host device stands in for the accelerator."""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", CHOOSING_A_DEVICE], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
