"""The compiled step: how often it is compiled, what it costs, and where it can run."""

import re
import runpy
import shutil
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

from brainpy import compiler
from brainpy.training import strategies
from brainpy.training.checkpoints.manager import CheckpointManager
from brainpy.training.distributed.mesh import AXIS, WorkerMesh
from brainpy.training.distributed.quantize import Quantizer, quantized_sum, zero_residuals
from brainpy.training.setup import StepSchedule
from brainpy.training.strategies import Serial
from tests.training.project import EMBEDDING, write_config

EXAMPLES = Path(__file__).parents[2] / "examples"


class Captured(Exception):
    pass


@pytest.fixture
def first_call(cli, monkeypatch):
    """`first_call(platform, *arguments)` gives the step of a run, made for that platform, and its first arguments."""

    def capture(self, state, minibatches, schedule):
        raise Captured(self.setup, state, next(iter(minibatches)), schedule.epoch)

    def run(platform, *arguments):
        with monkeypatch.context() as patch, pytest.raises(Captured) as caught:
            patch.setattr(Serial, "train", capture)
            patch.setattr(strategies, "shard_count", lambda *arguments: 1)
            for name in ("pairing_pays", "staging_pays"):
                patch.setattr(strategies, name, lambda *arguments: False)
            print(cli(*arguments).log)
        setup, state, minibatch, epoch = caught.value.args
        setup = replace(setup, platform=platform)
        steps, group = Serial(setup, epoch.training), setup.packer().pack_together([minibatch] * 2)
        carry = steps.program.initial_carry(minibatch.segments.slot_count) if minibatch.segments else None
        return steps.train_group, (
            (state, carry),
            group.batch,
            2,
            StepSchedule(setup, epoch).take(group.minibatches, 2),
        )

    return run


@pytest.mark.slow
def test_the_tagger_compiles_its_step_at_most_three_times(cli, monkeypatch):
    """Its rates and momentum change from epoch to epoch, and its minibatches differ in size."""
    traces, traced = [], compiler.repeat
    monkeypatch.setattr(compiler, "repeat", lambda *arguments: traces.append(1) or traced(*arguments))
    shutil.copytree(EXAMPLES / "slu", "slu", ignore=shutil.ignore_patterns("Models", "atis.*"))
    changes = (
        "TrainTagger=[SGD=[epochSize=3000;momentumAsTimeConstant=0:100:600;learningRatesPerSample=0.003:0.002:0.001]]"
    )
    status, log = cli("currentDirectory=slu", "SLUHandsOn.cntk", "command=TrainTagger", "maxEpochs=4", changes)
    assert status == 0, log
    assert 1 <= len(traces) <= 3


def test_a_sparse_step_costs_the_same_whatever_the_vocabulary(first_call):
    def cost(words):
        write_config("learningRatesPerSample = 0.1", EMBEDDING.replace("9", str(words)))
        config = Path("job.cntk")
        config.write_text(config.read_text().replace("dim = 9", f"dim = {words}"))
        step, arguments = first_call("cpu", "job.cntk")
        compiled = compiler.jit(step, donate_argnums=0).lower(*arguments).compile()
        return compiled.cost_analysis()["flops"], compiled.memory_analysis().temp_size_in_bytes

    (small_flops, small_memory), (large_flops, large_memory) = cost(1000), cost(1_000_000)
    assert large_flops <= 1.1 * small_flops and large_memory <= 1.1 * small_memory


def test_only_packed_words_cross_between_workers(monkeypatch):
    mesh, gradients = WorkerMesh(jax.devices("cpu")[:1]), {"W": np.ones((50, 640), np.float32)}
    exchange = mesh.shard_map(lambda g, residuals: quantized_sum(Quantizer(2), g, residuals, AXIS))
    sent = []

    def counting(collective):
        def call(x, *arguments, **options):
            sent.extend(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(x))
            return collective(x, *arguments, **options)

        return call

    for name in ("all_to_all", "all_gather", "psum"):
        monkeypatch.setattr(jax.lax, name, counting(getattr(jax.lax, name)))
    exchange.trace(*mesh.replicate((gradients, zero_residuals(gradients, 1))))
    codes, levels = 50 * 640 * 2 // 8, 50 * 2 * 4
    assert sum(sent) == 2 * (codes + levels)


@pytest.mark.parametrize(
    ("config", "data_arguments"),
    [
        ("slu/SLUHandsOn.cntk", None),
        ("slu/SLUHandsOn_Solution4.cntk", None),
        ("sort/Sort.cntk", "--train 600 --test 10"),
        ("rnnlm/RNNLM.cntk", None),
        ("chunking/Tagger.cntk", None),
        ("topics/Topics.cntk", "--tagger ../slu/Models/slu.cmf.0"),
        ("digits/Digits.cntk", ""),
    ],
)
@pytest.mark.slow
def test_the_examples_lower_for_accelerators_without_host_callbacks(first_call, monkeypatch, config, data_arguments):
    shutil.copytree(EXAMPLES, "examples", ignore=shutil.ignore_patterns("Data", "Models", "Output", "atis.*"))
    if "topics" in config:  # Leaves the initial model, whose word vectors serve.
        first_call("cpu", "currentDirectory=examples/slu", "SLUHandsOn.cntk")
    monkeypatch.chdir(Path("examples", config).parent)
    if data_arguments is not None:
        monkeypatch.syspath_prepend(Path.cwd())
        monkeypatch.setattr(sys, "argv", ["make_data.py", *data_arguments.split()])
        runpy.run_path(str(Path("make_data.py").resolve()), run_name="__main__")
    step, arguments = first_call("cuda", Path(config).name)
    exported = jax.export.export(jax.jit(step), platforms=["cuda", "tpu"])(*arguments)
    operations = set(re.findall(r"stablehlo\.(\w+)", exported.mlir_module()))
    assert "dot_general" in operations and not operations & {"custom_call", "send", "recv", "infeed", "outfeed"}


def test_the_state_stays_on_the_device_and_the_last_epochs_is_freed(train, monkeypatch):
    starts, alive, original = [], [], Serial.train

    def watched(self, state, minibatches, schedule):
        starts.append(all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(state)))
        weights, steps = weakref.ref(state.parameters["W"]), original(self, state, minibatches, schedule)
        del state
        final = yield from steps
        alive.append(weights() is not None)
        return final

    monkeypatch.setattr(Serial, "train", watched)
    monkeypatch.setattr(CheckpointManager, "save_epoch", lambda *arguments: None)
    monkeypatch.setattr(CheckpointManager, "finish", lambda *arguments, **_: None)
    train("learningRatesPerSample = 0.02")
    assert starts == [False, True, True] and alive[1:] == [False, False]
