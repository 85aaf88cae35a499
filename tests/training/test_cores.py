"""A minibatch that is sharded over CPU cores trains as it does on one."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import brainpy
from brainpy.compiler.packing.packer import _even_shards
from brainpy.compiler.passes import output_layer
from brainpy.data import Minibatch, Stream
from brainpy.runtime import executor
from brainpy.runtime.device import core_devices
from brainpy.training import strategies
from brainpy.training.distributed import cores, micro_batches, on_cores, partitions
from tests.training.tagger import assert_same

NETWORK = """
    x = Input {12, sparse=SPARSE} ; y = Input {4}
    words = Dropout (EmbeddingLayer {6} (x))
    z = DenseLayer {4} (BatchNormalizationLayer {} (CELL (words)))
    ce = CrossEntropyWithSoftmax (y, z) ; errs = ClassificationError (y, z) ; auc = AUC (y, z)
    criterionNodes = (ce) ; evaluationNodes = (errs : auc)"""
UNNORMALISED = NETWORK.replace("BatchNormalizationLayer {}", "")
VOCABULARY = """
    x = Input {201} ; y = Input {13}
    h = RecurrentLSTMLayer {3} (Dropout (EmbeddingLayer {5} (x)))
    z = SCORES
    ce = CrossEntropyWithSoftmax (y, z) ; errs = ClassificationError (y, z)
    criterionNodes = (ce) ; evaluationNodes = (errs)"""
LSTM = "RecurrentLSTMLayer {3}"
IN_LOOP = "(x => { h = Tanh (x + Dropout (PastValue (6, h))) }.h)"


@pytest.fixture
def train(cli, monkeypatch):
    """`train(name, shards, *arguments)` gives the parameters and metrics, and the chosen numbers of shards."""
    if len(core_devices()) < 2:
        pytest.skip("needs two cores")
    rng = np.random.default_rng(0)
    steps = (
        f"{s} |x {rng.integers(12)}:1 |y {rng.integers(4)}:1\n" for s in range(41) for _ in range(rng.integers(1, 9))
    )
    Path("words.ctf").write_text("".join(steps))
    for name in ("MIN_MULTIPLICATIONS", "MIN_USES", "MIN_DENSE_USES", "MIN_SEQUENCES"):
        monkeypatch.setattr(cores, name, 1)
    monkeypatch.setattr(on_cores, "MAX_BUNDLED_SIZE", 20)
    monkeypatch.setattr(partitions, "MIN_PARTITIONED_SIZE", 20)

    def run(name, shards, sgd, cell=LSTM, sparse=False, epochs=2, more="", network=NETWORK, size=30):
        chosen, (words, labels) = [], re.findall(r"Input \{(\d+)", network)

        def shard_count(*arguments):
            chosen.append(min(shards, cores.shard_count(*arguments)))
            return chosen[-1]

        monkeypatch.setattr(strategies, "shard_count", shard_count)
        Path("job.cntk").write_text(f"""
            modelPath = {name}/m ; precision = double ; deviceId = cpu
            train = {{ action = train ; {more}
                BrainScriptNetworkBuilder = {{ {network.replace("CELL", cell).replace("SPARSE", str(sparse).lower())} }}
                SGD = {{ maxEpochs = {epochs} ; minibatchSize = {size} ; dropoutRate = 0.3 ; {sgd} }}
                reader = {{ deserializers = ({{ type = CNTKTextFormatDeserializer ; file = words.ctf
                    input = {{ x = {{ dim = {words} ; format = sparse }}
                              y = {{ dim = {labels} ; format = sparse }} }} }}) }} }}""")
        status, log = cli("job.cntk")
        assert status == 0, log
        metrics = json.loads(Path(f"{name}/m.metrics.jsonl").read_text().splitlines()[-1])["training"]
        return load_file(f"{name}/m") | metrics, chosen

    return run


@pytest.mark.parametrize(
    ("sgd", "options"),
    [
        ("gradUpdateType = AdaGrad ; learningRatesPerSample = 0.01 ; momentumPerMB = 0", {"sparse": True}),
        (
            "learningRatesPerSample = 0.1 ; momentumAsTimeConstant = 20 ; "
            "clippingThresholdPerSample = 0.05 ; gradientClippingWithTruncation = false",
            {"more": "truncated = true ; truncationLength = 3", "size": 12},
        ),
    ],
    ids=["sparse AdaGrad", "truncated, clipped by norm"],
)
def test_two_cores_give_the_serial_parameters_with_dropout_and_normalisation(train, sgd, options):
    (serial, _), (sharded, chosen) = train("one", 1, sgd, **options), train("two", 2, sgd, **options)
    assert chosen == [2]
    assert_same(sharded, serial)


@pytest.mark.parametrize(
    ("sgd", "arrays"),
    [
        ("gradUpdateType = FSAdaGrad ; clippingThresholdPerSample = 0.05 ; L1RegWeight = 0.01", 2),
        ("useNAG = true ; L2RegWeight = 0.1 ; disableRegInBatchNormalization = true", 3),
        ("gradUpdateType = RmsProp ; normWithAveMultiplier = false", 2),
        ("gradUpdateType = RmsProp", 6),
        ("clippingThresholdPerSample = 0.05 ; gradientClippingWithTruncation = false", 6),
        ("gaussianNoiseInjectStd = 0.01", 6),
    ],
    ids=["by element", "some unpenalised", "no mean gain", "a mean gain", "a norm", "noise"],
)
def test_small_parameters_are_updated_as_one_array_where_that_gives_the_serial_state(train, monkeypatch, sgd, arrays):
    monkeypatch.setattr(partitions, "MIN_PARTITIONED_SIZE", 1000)
    states, scatter = [], cores.CoreParallel._scatter
    monkeypatch.setattr(cores.CoreParallel, "_scatter", lambda *given: states.extend(scatter(*given)) or states)
    cell = "(x => x .* ParameterTensor {6, initValue=1, learningRateMultiplier=0.5})"
    for name, shards in (("one", 1), ("two", 2)):
        train(name, shards, f"learningRatesPerSample = 0.01 ; {sgd}", cell=cell)
    assert len(states[0].learner) == arrays
    for suffix in ("", ".ckp"):
        assert_same(load_file(f"two/m{suffix}"), load_file(f"one/m{suffix}"))


@pytest.mark.parametrize("least", [1, 1000], ids=["large", "small"])
def test_running_statistics_that_are_declared_learnable_keep_their_serial_values(train, monkeypatch, least):
    monkeypatch.setattr(partitions, "MIN_PARTITIONED_SIZE", least)
    vectors = ", ".join(f"ParameterTensor {{6, initValue={value}}}" for value in (1, 0, 0, 1))
    cell = f"(x => BatchNormalization (x, {vectors}, normalizationTimeConstant=50))"
    sgd = "learningRatesPerSample = 0.01 ; L2RegWeight = 0.01"
    assert_same(*(train(f"on{shards}", shards, sgd, cell=cell, network=UNNORMALISED)[0] for shards in (2, 1)))


@pytest.mark.parametrize(
    ("scores", "sgd", "labels_per_sample", "in_parts"),
    [
        ("DenseLayer {13} (h)", "gradUpdateType = RmsProp ; gaussianNoiseInjectStd = 0.01 ; L1RegWeight = 0.01", 1, 2),
        ("TransposeTimes (ParameterTensor {(3:13), init='gaussian'}, h)", "L2RegWeight = 0.01", 1, 2),
        ("ParameterTensor {(13:3), initValue=0, learningRateMultiplier=1e-300} * h", "", 1, 2),
        ("DenseLayer {13} (h)", "", 2, 1),
    ],
    ids=["noise and a mean gain", "stored by class", "all scores equal", "labels that are not one-hot"],
)
def test_cores_that_each_hold_part_of_an_odd_vocabulary_give_the_serial_parameters(
    train, monkeypatch, scores, sgd, labels_per_sample, in_parts
):
    rng, used, used_in_parts = np.random.default_rng(1), [], partitions.Partitions.used_in_parts
    lines = [
        f"{s} |x {rng.choice([0, 100, 101, 200, rng.integers(201)])}:{rng.choice([1, 2])} |y "
        + " ".join(f"{label}:{rng.choice([1, 1, 0.5])}" for label in rng.permutation(13)[:labels_per_sample])
        for s in range(41)
        for _ in range(rng.integers(1, 9))
    ]
    Path("words.ctf").write_text("\n".join(lines) + "\n")
    monkeypatch.setattr(output_layer, "MIN_CLASSES", 4)
    for module in (output_layer, partitions):
        monkeypatch.setattr(module, "BLOCK", 3)
    monkeypatch.setattr(partitions.Partitions, "used_in_parts", lambda *a: used.append(used_in_parts(*a)) or used[-1])
    sgd, network = f"learningRatesPerSample = 0.01 ; {sgd}", VOCABULARY.replace("SCORES", scores)
    assert_same(*(train(f"on{shards}", shards, sgd, network=network, epochs=1)[0] for shards in (2, 1)))
    assert set(map(len, used)) == {in_parts}


@pytest.fixture
def in_micro_batches(monkeypatch):
    """Have each core cut its shard wherever it may. It lists the counts that are chosen, and those that are used."""
    chosen, used, deal = [], set(), micro_batches.MicroBatches.of

    def count(*arguments):
        chosen.append(micro_batches.micro_batch_count(*arguments))
        return chosen[-1]

    monkeypatch.setattr(micro_batches, "LANES", 1)
    monkeypatch.setattr(micro_batches, "dense_weights", lambda setup: {})
    monkeypatch.setattr(strategies, "micro_batch_count", count)
    monkeypatch.setattr(micro_batches.MicroBatches, "of", lambda *given: used.update(given[1]) or deal(*given))
    return chosen, used


@pytest.mark.parametrize(
    ("network", "sgd", "sparse"),
    [
        (UNNORMALISED, "gradUpdateType = AdaGrad ; momentumPerMB = 0", True),
        (VOCABULARY.replace("SCORES", "DenseLayer {13} (h)"), "gradUpdateType = adam ; L2RegWeight = 0.01", False),
    ],
    ids=["sparse rows and records", "an embedding in parts"],
)
def test_micro_batches_give_the_serial_parameters(train, in_micro_batches, network, sgd, sparse):
    sgd += " ; learningRatesPerSample = 0.01"
    runs = (train(f"on{shards}", shards, sgd, sparse=sparse, network=network, size=80)[0] for shards in (2, 1))
    assert_same(*runs)
    (count,), used = in_micro_batches
    assert count > 2 and len(used) > 1


@pytest.mark.parametrize(
    ("network", "more"),
    [
        (NETWORK, ""),
        (UNNORMALISED, "truncated = true ; truncationLength = 1"),
        (UNNORMALISED.replace("Nodes = (ce)", "Nodes = (root)") + " ; root = Sqrt (ce)", ""),
        (UNNORMALISED.replace("errs : auc", "share") + " ; share = Ratio (errs, ce)", ""),
    ],
    ids=["normalised", "truncated", "a function of a sum", "a metric of sums"],
)
def test_a_shard_stays_whole_if_its_parts_would_not_add_up(train, in_micro_batches, network, more):
    sgd = "learningRatesPerSample = 0.01 ; momentumAsTimeConstant = 0"
    train("m", 2, sgd, epochs=1, more=more, network=network, size=80)
    assert in_micro_batches[0] == [1]


def test_a_run_resumes_on_another_number_of_cores(train):
    sgd = "gradUpdateType = adam ; learningRate = 0.01"
    train("mixed", 2, sgd, epochs=1)
    train("mixed", 1, sgd)
    assert_same(train("mixed", 2, sgd, epochs=3)[0], train("two", 2, sgd, epochs=3)[0])


def test_the_state_stays_on_the_cores_between_epochs_but_not_after_a_trial(train, monkeypatch):
    scatters, scatter = [], cores.CoreParallel._scatter
    monkeypatch.setattr(cores.CoreParallel, "_scatter", lambda *arguments: scatters.append(1) or scatter(*arguments))
    sgd = "learningRatesPerSample = 0.01"
    train("plain", 2, sgd, epochs=3)
    assert len(scatters) == 1
    sgd += " ; autoAdjust = { autoAdjustLR = searchBeforeEpoch ; numSamples4Search = 60 }"
    assert_same(train("two", 2, sgd)[0], train("one", 1, sgd)[0])
    assert len(scatters) > 3


def test_dropout_inside_a_loop_keeps_the_minibatch_whole(train):
    assert train("m", 2, "learningRatesPerSample = 0.01", cell=IN_LOOP, epochs=1)[1] == [1]


def test_a_network_that_prints_stays_on_one_core(train):
    assert train("m", 2, "learningRatesPerSample = 0.01", cell="Trace", epochs=1)[1] == []


def test_evaluation_gives_the_same_results_with_its_minibatches_divided_among_cores(train, monkeypatch):
    train("m", 1, "learningRatesPerSample = 0.01", epochs=1)
    streams = "input=[x=[dim=12;format=sparse];y=[dim=4;format=sparse]]"
    reader = f"reader=[readerType=CNTKTextFormatReader;file=words.ctf;{streams}]"
    both = f"both=[action=eval:write;minibatchSize=25;outputPath=out;outputNodeNames=z;{reader}]"

    def results():
        metrics = brainpy.run("job.cntk", both, command="both", quiet=True)[0].metrics
        return metrics | {"z": np.loadtxt("out.z")}

    serial, divisions, divided = results(), [], executor._divided
    monkeypatch.setattr(executor, "MIN_CORE_MULTIPLICATIONS", 1)
    monkeypatch.setattr(executor, "_divided", lambda *arguments: divisions.append(1) or divided(*arguments))
    assert_same(results(), serial)
    assert len(divisions) == 2


def test_shards_are_even_and_hold_each_sequence_once():
    rng = np.random.default_rng(0)
    for _ in range(50):
        lengths, count = rng.integers(0, 30, size=rng.integers(1, 20)), int(rng.integers(2, 6))
        samples = np.repeat(np.arange(len(lengths)), lengths)[:, None]
        shards, numbers = _even_shards(Minibatch({"x": Stream(lengths, samples)}), count)
        order = np.concatenate(numbers)
        assert list(map(len, numbers)) == [part.sequence_count for part in shards]
        joined, sizes = Minibatch.concatenate(shards).streams["x"], [part.sample_count for part in shards]
        assert sorted(order) == list(range(len(lengths))) and len(shards) == count
        assert joined.samples.ravel().tolist() == np.repeat(order, lengths[order]).tolist()
        assert max(sizes) - min(sizes) <= lengths.max()
