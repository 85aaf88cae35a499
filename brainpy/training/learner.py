"""Updating all of a network's parameters: each tensor's chain of rules, then noise and L1 shrinkage."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from brainpy.compiler import Partition, Program, RowGradient
from brainpy.errors import BrainpyError
from brainpy.graph.node import Network
from brainpy.ops.leaves import LearnableParameter
from brainpy.training import optimizers
from brainpy.training.optimizers import Rule, StepContext
from brainpy.training.options import OPTAX_RULES, SgdOptions

Arrays = dict[str, Any]
ADAM_EPSILON, ADADELTA_EPSILON = 1e-8, 1e-6
"""optax's defaults."""


class State(NamedTuple):
    """The arrays that training changes: NumPy's before the first epoch, and then on the device."""

    parameters: Arrays
    learner: dict[str, Arrays]
    """For each learnable parameter, its rule's state."""
    workers: dict[str, Arrays]
    """Likewise, what a parallel method keeps from one epoch to the next."""


class Learner:
    """The SGD block's update for the learnable parameters of a program."""

    def __init__(self, sgd: SgdOptions, network: Network, program: Program) -> None:
        self._sgd = sgd
        self._nodes = {node.name: node for node in program.learnable}
        sparse = [name for name in self._nodes if name in program.sparse_parameters]
        if sparse and sgd.rule == "None" and sgd.use_nag:
            raise BrainpyError(
                f"useNAG cannot train '{sparse[0]}', which multiplies a sparse input",
                sgd.span("use_nag"),
                "remove useNAG, or declare the Input without sparse = true; the reader's format may stay sparse",
            )
        self.by_rows = tuple(sparse) if sgd.rule in ("None", "AdaGrad") else ()
        """The parameters of which only the rows that a minibatch uses are updated."""
        self._unpenalized = {
            node.inputs[index].name
            for node in network.nodes
            for index in node.op.unregularized_inputs(sgd.disable_reg_in_batch_normalization)
        }

    @property
    def is_elementwise(self) -> bool:
        """Whether an element's update is independent of the rest of its tensor."""
        sgd = self._sgd
        clips_norm = math.isfinite(sgd.clipping_threshold_per_sample) and not sgd.gradient_clipping_with_truncation
        return not clips_norm and not (sgd.rule in ("AdaGrad", "RmsProp") and sgd.norm_with_ave_multiplier)

    def treats_alike(self, first: str, second: str) -> bool:
        """Tell whether updating one parameter under the other's name gives the same result."""
        settings = {(self._multiplier(name), name in self._unpenalized) for name in (first, second)}
        return len(settings) == 1 and not self._sgd.gaussian_noise_inject_std

    def _multiplier(self, name: str) -> float:
        op = self._nodes[name].op
        assert isinstance(op, LearnableParameter)
        return op.learning_rate_multiplier

    def _rule(self, name: str) -> Rule:
        sgd = self._sgd
        momenta = sgd.momentum_as_time_constant or sgd.momentum_per_sample or sgd.momentum_per_mb or (True,)
        match sgd.rule:
            case "None" if not any(momenta):
                return optimizers.descent()
            case "None":
                return optimizers.sparse_momentum() if name in self.by_rows else optimizers.momentum(sgd.use_nag)
            case "AdaGrad":
                return optimizers.adagrad(sgd.norm_with_ave_multiplier)
            case "RmsProp":
                steps = sgd.rms_increase, sgd.rms_decrease, sgd.rms_largest, sgd.rms_smallest
                return optimizers.rmsprop(sgd.rms_gamma, *steps, sgd.norm_with_ave_multiplier)
            case "FSAdaGrad":
                steady = all(momenta) or not any(momenta)
                return optimizers.fs_adagrad(sgd.variance_time_constant, sgd.fs_adagrad_target_av_denom, steady)
            case "adaDelta":
                return optimizers.adadelta(sgd.ada_delta_rho, ADADELTA_EPSILON if sgd.epsilon is None else sgd.epsilon)
        decay = sgd.weight_decay if sgd.rule == "adamW" else 0.0
        return optimizers.adam(sgd.adam_beta2, ADAM_EPSILON if sgd.epsilon is None else sgd.epsilon, decay)

    def _apply(self, name: str, g: Any, state: Arrays, w: Any, step: StepContext) -> tuple[Any, Arrays]:
        sgd, before = self._sgd, []
        if math.isfinite(sgd.clipping_threshold_per_sample):
            before.append(optimizers.clip(sgd.clipping_threshold_per_sample, sgd.gradient_clipping_with_truncation))
        if sgd.l2_reg_weight and name not in self._unpenalized:
            before.append(optimizers.add_l2(sgd.l2_reg_weight))
        change, states = optax.chain(*before, self._rule(name)).update(g, ({},) * len(before) + (state,), w, step=step)
        return w + change, states[-1]

    def _apply_to_rows(self, name: str, g: RowGradient, state: Arrays, w: Any, step: StepContext) -> tuple[Any, Arrays]:
        present = jnp.expand_dims(g.rows < len(w), range(1, w.ndim))
        rows, rows_state = jax.tree.map(lambda whole: whole.at[g.rows].get(mode="clip"), (w, state))
        new = self._apply(name, jnp.where(present, g.values, 0), rows_state, rows, step._replace(present=present))

        def put(whole: Any, before: Any, after: Any) -> Any:
            return whole if after is before else whole.at[g.rows].set(after, mode="drop")

        return jax.tree.map(put, (w, state), (rows, rows_state), new)

    def initial_state(self, parameters: Mapping[str, np.ndarray]) -> State:
        shapes = jax.eval_shape(lambda: {name: self._rule(name).init(parameters[name]) for name in self._nodes})
        return State(dict(parameters), jax.tree.map(lambda s: np.zeros(s.shape, s.dtype), shapes), {})

    def update(self, state: State, gradients: Arrays, step: StepContext, partitions: Mapping[str, Partition]) -> State:
        """Apply one minibatch's gradients. Where a parameter has a partition, its arrays are this worker's parts."""
        sgd = self._sgd
        parameters, learner = dict(state.parameters), {}
        # Without the barrier, XLA would copy the steps that lead to these numbers into each parameter's kernels.
        step = jax.lax.optimization_barrier(step._replace(samples=jnp.maximum(step.samples, 1)))
        for index, (name, node) in enumerate(self._nodes.items()):
            if name not in state.learner:  # Another core holds it, or it is part of a flat array.
                continue
            scaled = step._replace(rate=step.rate * self._multiplier(name))
            if partition := partitions.get(name):
                scaled = scaled._replace(present=partition.present, workers=partition.workers)
            apply = self._apply_to_rows if name in self.by_rows else self._apply
            w, learner[name] = apply(name, gradients[name], state.learner[name], parameters[name], scaled)
            if sgd.gaussian_noise_inject_std:
                noise = jax.random.normal(jax.random.fold_in(step.key, index), node.array_shape, w.dtype)
                w = w + sgd.gaussian_noise_inject_std * (partition.own(noise) if partition else noise)
            if sgd.l1_reg_weight and name not in self._unpenalized:
                shrinkage = scaled.rate * sgd.l1_reg_weight * (1 if sgd.rule in OPTAX_RULES else step.samples)
                w = w - jnp.clip(w, -shrinkage, shrinkage)
            parameters[name] = w
        return State(parameters, learner, state.workers)
