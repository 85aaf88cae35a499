"""A network's outputs as a pure function of its parameters and a packed minibatch."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from brainpy.compiler import sparse
from brainpy.compiler.axes import Axes
from brainpy.compiler.batch import DeviceBatch
from brainpy.compiler.loops import delays
from brainpy.compiler.loops.cell import evaluation_order
from brainpy.compiler.loops.vjp import run_loops
from brainpy.compiler.lowering import as_rows, lower
from brainpy.compiler.partition import ParameterPart
from brainpy.compiler.passes.channels_last import PlainConvolution, to_channels_last, winograd_dominates
from brainpy.compiler.passes.gates import fuse_gates
from brainpy.compiler.passes.optimize_loops import optimize_loops
from brainpy.compiler.passes.output_layer import fuse_output_layers
from brainpy.compiler.passes.pair_loops import pair_loops
from brainpy.compiler.passes.pool_first import pool_first
from brainpy.compiler.passes.primitives import Selected, layout_of
from brainpy.compiler.passes.repeated_tokens import share_token_products
from brainpy.compiler.passes.rewrite import rewrite
from brainpy.compiler.targets import target_for
from brainpy.compiler.xla import current_platform
from brainpy.graph.node import Dependence, Network, Node, reachable
from brainpy.graph.values import LoweringContext, NodeValue, TrainMode
from brainpy.ops.convolution import Convolution
from brainpy.ops.free_axes import unpacked_axes, with_longest
from brainpy.ops.leaves import LearnableParameter, SparseInputValue
from brainpy.ops.metrics import MetricOp, RecordMetric, TotalsFormat

Parameters = Mapping[str, Any]
Carry = list[delays.DelayState]


class Result(NamedTuple):
    outputs: list[jax.Array]
    """`[rows, *array_shape]` for an output with a dynamic axis, else `array_shape`."""
    totals: jax.Array
    """`[statistics]`: for each output its sum and its number of samples; for a `MetricOp`, its flattened statistics.

    Records may follow, so the totals of a minibatch's parts must be combined by `Program.totals_format`.
    """
    updates: dict[str, jax.Array]
    """New values of the parameters that operations update themselves."""
    carry: Carry | None


class Program:
    """Computes `outputs`, in inference unless `training` is given.

    A `stateful` program takes sequences segment by segment, and hands its delays' state on in a carry. `platform` is
    where it will run (see `target_for`), and `plain_gradients` leaves loops to automatic differentiation, as a check.
    """

    def __init__(
        self,
        network: Network,
        outputs: Sequence[Node],
        training: TrainMode | None = None,
        stateful: bool = False,
        platform: str | None = None,
        plain_gradients: bool = False,
    ) -> None:
        self.network, self.outputs, self.training, self.stateful = network, list(outputs), training, stateful
        self.platform = platform or current_platform()
        self.target, self.plain_gradients = target_for(self.platform), plain_gradients
        if plain_gradients:
            self.target = replace(self.target, fixed_steps=True)  # JAX cannot differentiate a loop of traced length.
        rewritten = rewrite(outputs, stateful)
        self._roots = rewritten.outputs
        self.totals_format = TotalsFormat(self._roots)
        pool_first(self._roots)
        self.paired_parameters = pair_loops(self._roots, training.pair) if training and training.pair else {}
        """For each parameter of a pair's loop, the one that the second core holds under its name."""
        optimize_loops(self._roots, training is not None)
        if not plain_gradients:
            fuse_gates(self._roots, self.target.one_core)
        if self.target.one_core:
            fuse_output_layers(self._roots)
        if self.target.platform == "cpu" and not plain_gradients:
            share_token_products(self._roots, training)
        if self.target.channels_last:
            to_channels_last(self._roots, self.target.one_core)
        self.nodes = reachable(self._roots)
        self._delays = [node for node in self.nodes if node.op.delay] if stateful else []
        kept = [*self._roots, *(node.inputs[0] for node in self._delays)]
        self._order = evaluation_order(self._roots, kept, training is not None, self.target.few_kernels)
        looped = {item[0].axis for item in self._order if isinstance(item, list)}
        self.axes = Axes(rewritten, self.nodes, looped)
        self.output_axes = [node.axis for node in self._roots]
        self.length_programs = {
            axis: Program(network, [selection.flags], platform=self.platform)
            for axis, selection in self.axes.selections.items()
            if selection.rule is None
        }
        """For each axis whose flags the host cannot work out by rule, the program that computes them."""
        self._originals = reachable(outputs, lambda node: node.inputs if node.value is None else ())
        self.inputs = [node for node in self._originals if node.op.is_input]
        self.read_inputs = [node for node in self.nodes if node.op.is_input]
        self.learnable = [node for node in reachable(self.outputs[:1]) if node.op.learnable]
        self.unpacked_axes = unpacked_axes(outputs)
        """Those whose `Layout.longest` decides shapes. It must be exact, so each value of it is compiled apart."""

    def for_platform(self, platform: str) -> Program:
        """Return the same computation, arranged for another platform."""
        return Program(self.network, self.outputs, self.training, self.stateful, platform, self.plain_gradients)

    def _sized_for(self, batch: DeviceBatch) -> Program:
        """Return the program whose unpacked sequences have the size that they have in this minibatch."""
        if not self.unpacked_axes:
            return self
        outputs = with_longest(self.outputs, {axis: layout.longest for axis, layout in batch.layouts.items()})
        sized = Program(self.network, outputs, self.training, self.stateful, self.platform, self.plain_gradients)
        sized.unpacked_axes = set()
        return sized

    @property
    def lengths_depend_on_parameters(self) -> bool:
        """Whether learning can change the lengths on some axis."""
        return any(program.learnable for program in self.length_programs.values())

    @property
    def gains_by_generating_all(self) -> bool:
        """Whether it is faster if XLA generates all of its matrix products."""
        return winograd_dominates(self.nodes)

    @cached_property
    def prints(self) -> bool:
        """Whether it writes to the log, which keeps it on one core."""
        return any(node.op.prints for node in self.nodes)

    @property
    def repeats_well(self) -> bool:
        """Whether it is as fast inside a loop over minibatches. On a CPU, XLA's own convolutions are not."""
        convolutions = [node.op for node in self.nodes if isinstance(node.op, Convolution)]
        return not self.target.channels_last or all(isinstance(op, PlainConvolution) for op in convolutions)

    def parameters(self) -> dict[str, np.ndarray]:
        """Return the stored arrays that it reads. Scalar constants are not among them: they are compiled in."""
        read = {node.name for node in (*self.nodes, *self.learnable)}
        read.update(name for program in self.length_programs.values() for name in program.parameters())
        return {node.name: node.value for node in self._originals if node.value is not None and node.name in read}

    @cached_property
    def _stored(self) -> set[str]:
        return {
            node.name for node in self._originals if not node.op.is_input and not (node.inputs and node.value is None)
        }

    @cached_property
    def _sparse_uses(self) -> dict[str, list[Node]]:
        """For each learnable matrix that only ever multiplies inputs declared sparse, those products."""
        uses = defaultdict(list)
        for node in reachable(self._roots[:1]):
            for source in node.inputs:
                if source.op.learnable:
                    uses[source].append(node)

        def by_row(weight: Node, user: Node) -> bool:
            product = user.op.product(user)
            if not product or product.transposed or not isinstance(user.inputs[1].op, SparseInputValue):
                return False
            return weight.dims[-1] == product.inner == np.prod(user.inputs[1].dims)

        return {weight.name: users for weight, users in uses.items() if all(by_row(weight, user) for user in users)}

    @property
    def sparse_parameters(self) -> set[str]:
        return set(self._sparse_uses)

    def initial_carry(self, slots: int) -> Carry:
        """Make the state of a stateful program before any step, for so many sequences side by side."""
        return [
            delays.DelayState(
                np.zeros((slots, node.op.delay, *node.array_shape), self.network.dtype),  # type: ignore[arg-type]
                np.zeros(slots, np.int32),  # type: ignore[arg-type]
            )
            for node in self._delays
        ]

    def run(self, parameters: Parameters, batch: DeviceBatch, key: Any = None, carry: Carry | None = None) -> Result:
        """Compute the outputs. This is pure, for `jit`; `key` drives dropout."""
        return self._sized_for(batch)._run(parameters, batch, key, carry, {})

    def gradients(
        self,
        parameters: Parameters,
        batch: DeviceBatch,
        key: Any = None,
        carry: Carry | None = None,
        by_rows: Collection[str] = (),
    ) -> tuple[dict[str, Any], Result]:
        """Differentiate the first output's sum. The sparse parameters in `by_rows` get a `RowGradient`."""
        if (sized := self._sized_for(batch)) is not self:
            return sized.gradients(parameters, batch, key, carry, by_rows)
        uses = [(name, user, batch.inputs[user.inputs[1].name]) for name in by_rows for user in self._sparse_uses[name]]
        zeros = [
            jnp.zeros(sparse.probe_shape(rows, parameters[name].shape), self.network.dtype) for name, _, rows in uses
        ]
        apart = {*by_rows, *self.paired_parameters.values()}
        learnt = {node.name: parameters[node.name] for node in self.learnable if node.name not in apart}

        def total(learnt: Parameters, probes: list[jax.Array]) -> tuple[jax.Array, Result]:
            probed = {user: probe for (_, user, _), probe in zip(uses, probes)}
            result = self._run({**parameters, **learnt}, batch, key, carry, probed)
            return self._share(self._roots[0], result.outputs[0], batch), result

        (gradients, probes), result = jax.grad(total, (0, 1), has_aux=True)(learnt, zeros)
        for name in by_rows:
            probed = [(rows, probe) for (owner, _, rows), probe in zip(uses, probes) if owner == name]
            gradients[name] = sparse.row_gradient(probed, parameters[name].shape)
        return gradients, result

    def _share(self, root: Node, array: jax.Array, batch: DeviceBatch) -> jax.Array:
        """Return this worker's part of an output's sum. Any other value without an axis is the same on all workers."""
        total = NodeValue(array, batch.layouts.get(root.axis or "")).total()
        if self.training and self.training.workers and not root.axis and root not in self._local_sums:
            return total / jax.lax.axis_size(self.training.workers)
        return total

    @cached_property
    def _unread_roots(self) -> set[Node]:
        return set(self._roots).difference(source for node in self.nodes for source in node.inputs)

    @cached_property
    def _local_sums(self) -> set[Node]:
        """The criteria that no node reads. Each worker keeps its own part of these, and waits for no other."""
        sums = (root for root in self._unread_roots if root.op.sums_minibatch)
        return {root for root in sums if any(source.axis for source in root.inputs)}

    @cached_property
    def adds_up(self) -> bool:
        """Whether a minibatch's totals and gradients are those of its parts, each computed alone, added up."""
        metrics = (root for root in self._unread_roots if isinstance(root.op, MetricOp))
        sums = self._local_sums | {root for root in metrics if all(source.axis for source in root.inputs)}
        joining = [node for node in self.nodes if Dependence.BATCH in node.op.dependence(node, training=True)]
        return all(root.axis or root in sums for root in self._roots) and sums.issuperset(joining)

    def _run(
        self,
        parameters: Parameters,
        batch: DeviceBatch,
        key: Any,
        carry: Carry | None,
        probes: Mapping[Node, jax.Array],
    ) -> Result:
        batch = jax.tree.map(jnp.asarray, batch)
        scope = LoweringContext(self.network.dtype, self.training, key, batch.layouts, platform=self.target.platform)
        alone = replace(scope, training=self.training and replace(self.training, workers=None))
        states = dict(zip(self._delays, jax.tree.map(jnp.asarray, carry or []), strict=True))
        values: dict[Node, NodeValue] = {}

        def fill(delay: Node) -> jax.Array:
            initial = as_rows(values[delay.inputs[1]], delay)
            if batch.carry_index is None:
                return initial
            return delays.resumed(delay, initial, states[delay], batch.carry_index, layout_of(delay, batch.layouts))

        def compute(node: Node) -> Any:
            if node.op.is_input:
                return batch.inputs[node.name]
            if node.op.learnable and isinstance(part := parameters.get(node.name), ParameterPart):
                return part
            if node.value is not None or isinstance(node.op, LearnableParameter):
                return jnp.asarray(parameters[node.name] if node.name in self._stored else node.value, scope.dtype)
            if isinstance(node.op, Selected):
                return batch.selected[node.name].astype(scope.dtype)[:, None]
            if node.op.delay:
                rows = sparse.dense(values[node.inputs[0]].array)
                return delays.shifted(node, rows, fill(node), layout_of(node, batch.layouts))
            context = alone if node in self._local_sums else scope
            return lower(node, [values[source] for source in node.inputs], context, probes.get(node))

        for item in self._order:
            if isinstance(item, list):
                axis, fills = item[0].axis, [list(map(fill, cell.loop.delays)) for cell in item]
                outputs = run_loops(item, values, fills, batch.lanes[axis], scope, self.target, self.plain_gradients)
                for cell, arrays in zip(item, outputs):
                    values.update(
                        (node, NodeValue(rows, batch.layouts[axis])) for node, rows in zip(cell.outputs, arrays)
                    )
            else:
                values[item] = NodeValue(compute(item), batch.layouts[item.axis] if item.axis else None)

        def dense(node: Node) -> NodeValue:
            return NodeValue(jnp.asarray(sparse.dense(values[node].array)), values[node].layout)

        def statistics(node: Node) -> Any:
            if isinstance(node.op, MetricOp):
                return node.op.worker_statistics(node, scope, *map(dense, node.inputs))
            count = batch.layouts[node.axis].count if node.axis else batch.samples
            return self._share(node, dense(node).array, batch), count

        if batch.carry_index is not None:
            carry = [
                delays.remembered(
                    node, dense(node.inputs[0]).array, state, batch.carry_index, layout_of(node, batch.layouts)
                )
                for node, state in states.items()
            ]
        leaves = jax.tree.leaves([statistics(node) for node in self._roots])
        for number, node in enumerate(self._roots):
            if isinstance(node.op, RecordMetric):
                leaves.append(self.totals_format.encode(number, node.op.records(node, *map(dense, node.inputs))))
        totals = jnp.concatenate([jnp.ravel(leaf) for leaf in leaves], dtype=scope.dtype)
        return Result([dense(node).array for node in self._roots], totals, scope.updates, carry)
