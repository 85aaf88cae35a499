"""What is trained, and the numbers that the host hands to each minibatch's step."""

import zlib
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from brainpy.compiler import DeviceBatch, Packer, Partition, Program, TrainMode
from brainpy.data import Minibatch, Reader, packed_size
from brainpy.graph.node import Network, Node
from brainpy.metrics.totals import Metric, parts_of
from brainpy.training.learner import Arrays, Learner, State
from brainpy.training.optimizers import StepContext
from brainpy.training.options import SgdOptions
from brainpy.training.schedules import Epoch, rate_factor

Calls = Generator[tuple[int, Any], None, State]
"""An epoch of training. For each call of the device it yields a number of minibatches, and an array whose first rows
are their `Result.totals`. It returns the new state, on one device."""


@dataclass
class TrainingSetup:
    """A network, its data and its SGD block."""

    sgd: SgdOptions
    network: Network
    nodes: Sequence[Node]
    """The criterion, then the metrics."""
    reader: Reader
    seed: int | None = None
    platform: str | None = None
    """What the steps are compiled for, if not for the current device."""
    _packers: dict[int, Packer] = field(default_factory=dict, init=False)

    @cached_property
    def metrics(self) -> list[Metric]:
        return [Metric(self.network, node, is_criterion=node is self.nodes[0]) for node in self.nodes]

    def program(self, training: TrainMode, platform: str | None = None) -> Program:
        return Program(
            self.network,
            parts_of(self.metrics),
            training,
            stateful=self.reader.packing.truncated,
            platform=platform or self.platform,
        )

    @cached_property
    def plain(self) -> Program:
        """The program without an epoch's settings, for what all have in common."""
        return self.program(TrainMode())

    @cached_property
    def learner(self) -> Learner:
        return Learner(self.sgd, self.network, self.plain)

    def packer(self, shards: int = 1) -> Packer:
        """Return the packer for minibatches that are cut into so many shards."""
        if shards not in self._packers:
            self._packers[shards] = Packer(self.plain)
        return self._packers[shards]

    def layouts(self) -> dict[str, str]:
        """Describe the buckets so far. They decide rounding and dropout's masks, so a resumed run needs them."""
        return {str(shards): packer.buckets.describe() for shards, packer in self._packers.items()}

    def restore_layouts(self, layouts: Mapping[str, str]) -> None:
        for shards, description in layouts.items():
            self.packer(int(shards)).buckets.restore(description)

    @cached_property
    def _counted_inputs(self) -> list[str]:
        """One feature input for each dynamic axis."""
        return list({node.axis: node.name for node in self.network.groups["feature"] or self.plain.inputs}.values())

    def padded_samples(self, minibatch: Minibatch, epoch: Epoch, is_shard: bool = False) -> int:
        """Count a minibatch, or a worker's shard of one, as CNTK does: with the padding of its layout."""
        lengths, segments = [minibatch.streams[name].lengths for name in self._counted_inputs], minibatch.segments
        if is_shard and not segments:
            return max(map(packed_size, lengths))
        return max(
            self.reader.packing.padded_size(each, segments, epoch.index, epoch.minibatch_size) for each in lengths
        )

    def step(self, program: Program, carried: tuple[State, Any], batch: DeviceBatch, inputs: StepInputs) -> Any:
        """Train on a whole minibatch, on the device. Return the new state and carry, and `Result.totals`."""
        state, carry = carried
        gradients, result = program.gradients(state.parameters, batch, inputs.key, carry, self.learner.by_rows)
        state = self.update(state, gradients, inputs, result.totals)
        state.parameters.update(result.updates)
        return (state, result.carry), result.totals

    def update(
        self,
        state: State,
        gradients: Arrays,
        inputs: StepInputs,
        totals: jax.Array,
        partitions: Mapping[str, Partition] | None = None,
    ) -> State:
        """Take the learner's step for one minibatch, on the device."""
        rate, log_momentum, _ = inputs.numbers
        step = StepContext(rate, log_momentum, self.samples(inputs, totals), inputs.key)
        return self.learner.update(state, gradients, step, partitions or {})

    def samples(self, inputs: StepInputs, totals: jax.Array) -> jax.Array:
        """Return the learner's `n`: the padded count, or that in `Result.totals` if the criterion has an axis."""
        return totals[1].astype(inputs.numbers.dtype) if self.nodes[0].axis else inputs.numbers[-1]


class StepInputs(NamedTuple):
    """One minibatch's traced settings; or, with a leading axis, those of several."""

    numbers: Any
    """The rate, the logarithm of the momentum, and the padded number of samples."""
    key_data: Any
    """The random key, which depends on nothing but the seed, the epoch and the minibatch's number."""

    @property
    def key(self) -> jax.Array:
        return jax.random.wrap_key_data(self.key_data, impl="threefry2x32")


class StepSchedule:
    """Follows the minibatches of one epoch in order, and gives each its `StepInputs`."""

    def __init__(self, setup: TrainingSetup, epoch: Epoch) -> None:
        self.epoch = epoch
        self._setup = setup
        self._seed = zlib.crc32(f"{setup.seed}:{epoch.index}".encode())
        self._taken = 0

    @cached_property
    def _minibatches(self) -> int:
        return max(
            1,
            self._setup.reader.minibatch_count(self.epoch.index, self._setup.sgd.epoch_size, self.epoch.minibatch_size),
        )

    def position(self, number: int) -> float:
        """Tell where the minibatch with this number, from 1, ends, counted in epochs."""
        return self.epoch.index + number / self._minibatches

    def rate(self, number: int) -> float:
        sgd = self._setup.sgd
        if sgd.rate_schedule.type == "constant" and not sgd.rate_schedule.warm_up_epochs:
            return self.epoch.rate
        return self.epoch.rate * rate_factor(sgd, self.position(number - 1), self.position(number))

    def take(self, minibatches: Sequence[Minibatch], size: int) -> StepInputs:
        """Return the inputs of the next minibatches, stacked and filled up with zeros to `size`."""
        setup = self._setup
        inputs = StepInputs(np.zeros((size, 3), setup.network.dtype), np.zeros((size, 2), np.uint32))
        for row, minibatch in enumerate(minibatches):
            self._taken += 1
            inputs.numbers[row] = (
                self.rate(self._taken),
                self.epoch.log_momentum,
                setup.padded_samples(minibatch, self.epoch),
            )
            inputs.key_data[row] = self._seed, self._taken
        return inputs
