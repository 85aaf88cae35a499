"""The `bnstat` action: estimate each batch normalisation's statistics anew, with the trained weights."""

import math
from collections.abc import Iterator
from itertools import chain, count, islice
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from brainpy import log
from brainpy.actions.base import Action, CommandResult, Networks
from brainpy.config import Block, Options, Schedule, Value, ignored_keys, option, options
from brainpy.data import Minibatch, open_reader
from brainpy.errors import BrainpyError
from brainpy.files import as_output
from brainpy.formats.edited import save_edited
from brainpy.graph.analysis import inputs_under
from brainpy.graph.edit import copy_network
from brainpy.graph.node import Network, Node, reachable
from brainpy.ops.normalization import BatchNormalization
from brainpy.runtime.executor import Executor
from brainpy.runtime.settings import RunSettings


@options("bnstat")
class BnStatOptions(Options):
    new_model_path: Path | None = option(None, output=True, help="the model to write; by default `modelPath.PBN`")
    iters_per_node: int = option(30, minimum=1, help="the minibatches that each normalisation averages over")
    minibatch_size: Schedule[int] = option(Schedule.of(40960), minimum=1, help="samples in a minibatch")
    eval_node_names: tuple[Value, ...] = option(
        (), help="only normalisations under these nodes; by default the evaluation, criterion and output nodes"
    )


ignored_keys("bnstat", ["enableDistributedMBReading"], "one process reads the data")


class BnStat(Action):
    edits_models = True

    def __init__(self, block: Block, run: RunSettings) -> None:
        super().__init__(block, run)
        self.options = given = block.read(BnStatOptions)
        self.reader = open_reader(block.block("reader"), dtype=run.dtype, seed=run.seed, shuffle="config")
        self._path = given.new_model_path or as_output(Path(f"{block.require('modelPath').path()}.PBN"))
        self.outputs = {self._path: given.span("new_model_path")}

    def check(self, networks: Networks) -> Network:
        network = networks.for_inference(self.block, self.reader)
        self.prepare(network)
        return network

    def stand_in(self, path: Path, checked: Network | None) -> Network | None:
        return checked

    def prepare(self, network: Network) -> list[Node]:
        """List the normalisations from the bottom up, and open the data for them."""
        groups = network.groups
        roots = network.named(self.options.eval_node_names) or groups["evaluation"] + groups["criterion"]
        nodes = [node for node in reachable(roots or groups["output"]) if isinstance(node.op, BatchNormalization)]
        if not (nodes := [node for node in nodes if node.axis]):
            raise BrainpyError("the network has no batch normalisation", self.options.span("eval_node_names"))
        self.reader.use(network.preprocessing)
        self.bind_inputs(self.reader, inputs_under(nodes), only_these=True)
        return nodes

    def execute(self, networks: Networks) -> CommandResult:
        network = copy_network(networks.for_inference(self.block, self.reader))
        nodes, size = self.prepare(network), self.options.minibatch_size[0]
        minibatches = chain.from_iterable(self.reader.minibatches(sweep, 0, size) for sweep in count())
        for node in nodes:
            *_, seen = _statistics(node)
            seen.value = np.zeros(seen.array_shape, network.dtype)
        for node in nodes:
            log.info(f"Estimating Statistics --> {node.name}")
            self._estimate(network, node, islice(minibatches, self.options.iters_per_node))
            node.op = node.op.frozen() or node.op
        save_edited(network, self._path)
        log.info(f"Written to {self._path}")
        return CommandResult(files=[self._path])

    def _estimate(self, network: Network, node: Node, minibatches: Iterator[Minibatch]) -> None:
        """Average the minibatches' means and unbiased variances by their sizes. A layer applied twice goes on."""
        assert isinstance(node.op, BatchNormalization)
        shape = node.op.statistics_shape(node)[::-1]
        within = tuple(axis for axis, size in enumerate(shape, 1) if size == 1)

        def moments(_: Node, rows: jax.Array) -> jax.Array:
            return jnp.stack([rows.mean(within), rows.var(within)], 1)

        state = _statistics(node)
        mean, variance, seen = (np.ravel(np.asarray(each.value, float)) for each in state)
        executor = Executor(network, node.inputs[:1], transform=moments, stateful=self.reader.packing.truncated)
        for outputs in executor.outputs(minibatches, grouped=False):
            samples = len(outputs.values[0])
            means, variances = outputs.values[0].reshape(samples, 2, -1).astype(float).swapaxes(0, 1)
            values = samples * node.size // math.prod(shape)
            unbiased = (variances.mean(0) + means.var(0)) * values / max(values - 1, 1)
            seen = seen + samples
            share = samples / seen
            mean, variance = mean + share * (means.mean(0) - mean), variance + share * (unbiased - variance)
        for each, value in zip(state, (mean, variance, seen)):
            each.value = value.astype(network.dtype).reshape(each.array_shape)


def _statistics(node: Node) -> list[Node]:
    """List a normalisation's running mean, variance and number of samples."""
    return [node.inputs[index] for index in node.op.state_inputs]
