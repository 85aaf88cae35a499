"""`Model.eval` for one choice of outputs, on whichever device is faster for the data."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from brainpy import compiler
from brainpy.api.computation import BatchLayout, Computation
from brainpy.api.inputs import InputData, Signature
from brainpy.graph.analysis import multiplications
from brainpy.graph.node import Network, Node, precision_name, reachable
from brainpy.runtime.device import computing_on
from brainpy.runtime.waiting import poll_briefly

MAX_KEPT_LAYOUTS = 256
MAX_KEPT_SAMPLES = 4096
"""Beyond this, laying out a minibatch costs little beside computing it."""

MAX_UNSHARED_CALL, MAX_UNSHARED_SAMPLE = 1 << 24, 1 << 20
"""A call of so few multiplications, with so few for each sample, ends before waking a CPU's other threads pays."""

CPU_MULTIPLY_ADDS_PER_SECOND = 5e10
"""A quarter of the peak of two cores, which is about what they reach on small inputs."""
ACCELERATOR_CALL_SECONDS = 3e-4
"""For the transfers of a call. Up to the size where it wins, an accelerator's arithmetic costs next to nothing."""
ACCELERATOR_STEP_SECONDS = 2e-5
"""For launching the kernels of each step along a sequence."""


class Inference:
    """Computes `nodes` on one of `devices`: a single one, or the CPU and an accelerator to choose from.

    `resident(name, device)` gives the copy of a stored array on a device.
    """

    def __init__(
        self, network: Network, nodes: Sequence[Node], devices: Sequence[Any], resident: Callable[[str, Any], jax.Array]
    ) -> None:
        self._network, self._nodes, self._devices, self._resident = network, nodes, devices, resident
        self._signature = Signature(network, nodes)
        self._multiplications = cache(partial(multiplications, nodes))
        self._on_device: dict[Any, _DeviceInference] = {}

    def __call__(self, data: Any) -> list[Any]:
        given = self._signature.read(data)
        device = self._devices[len(self._devices) > 1 and self._suits_accelerator(given)]
        with computing_on(device, precision_name(self._network.dtype)):
            if (inference := self._on_device.get(device)) is None:
                inference = _DeviceInference(self._network, self._nodes, self._multiplications)
                self._on_device[device] = inference
            results = inference.compute(given, {name: self._resident(name, device) for name in inference.stored})
        return [
            samples if lengths is None else _arranged(samples, lengths, single, given)
            for (samples, lengths), single in zip(results, self._signature.single_step)
        ]

    def has_compiled_in(self, stored: Node) -> bool:
        """Tell whether a stored value is part of a compiled program, as scalar constants are, and not passed to it."""
        return stored in reachable(self._nodes) and any(
            stored.name not in inference.stored or inference.program.length_programs
            for inference in self._on_device.values()
        )

    def _suits_accelerator(self, given: Mapping[str, InputData]) -> bool:
        steps = max((one.lengths.max() for one in given.values() if self._signature.sequential), default=0)
        work = _most_samples(given) * self._multiplications(_indexed(given))
        return bool(work / CPU_MULTIPLY_ADDS_PER_SECOND > ACCELERATOR_CALL_SECONDS + steps * ACCELERATOR_STEP_SECONDS)


class _DeviceInference(Computation):
    """Keeps the layouts of small inputs on the device, and hands large ones to the executor."""

    def __init__(self, network: Network, nodes: Sequence[Node], counted: Callable[[frozenset[str]], int]) -> None:
        super().__init__(network, nodes)
        self._multiplications = counted
        self.stored = list(self.program.parameters())
        limit = min(MAX_KEPT_SAMPLES, self.executor.output_chunk or MAX_KEPT_SAMPLES)
        self._max_kept_samples = 0 if self.program.length_programs else limit
        self._layouts: dict[tuple[bytes, ...], tuple[BatchLayout, Callable[..., Any]]] = {}
        self._compiled = cache(partial(compiler.jit, lambda *arguments: self.run(*arguments).outputs))

    def compute(self, given: Mapping[str, InputData], parameters: Mapping[str, Any]) -> list[tuple[Any, Any]]:
        """Return each output's samples in order and their lengths; or its one value and None."""
        if _most_samples(given) > self._max_kept_samples:
            ((_, values, all_lengths),) = self.executor.outputs([self.minibatch(given)], parameters)
            return [(value[0].copy() if each is None else value, each) for value, each in zip(values, all_lengths)]
        key = tuple(one.lengths.tobytes() for one in given.values())
        if (kept := self._layouts.get(key)) is None:
            if len(self._layouts) >= MAX_KEPT_LAYOUTS:
                self._layouts.clear()
            layout = self.layout(given)
            layout = layout._replace(batch=jax.device_put(layout.batch))
            kept = self._layouts[key] = layout, self._compiled(self._platform(given))
        layout, compiled = kept
        outputs = compiled(parameters, layout.batch, self.samples(given, layout.batch))
        poll_briefly(outputs[-1])
        return [
            (np.array(output) if rows is None else np.asarray(output)[rows], lengths)
            for output, rows, lengths in zip(outputs, layout.rows, layout.lengths)
        ]

    def _platform(self, given: Mapping[str, InputData]) -> str:
        """Choose the options to compile with: those of a single core, if the call is small."""
        each = self._multiplications(_indexed(given))
        is_small = each <= MAX_UNSHARED_SAMPLE and each * _most_samples(given) <= MAX_UNSHARED_CALL
        return "core" if is_small and self.program.platform == "cpu" else self.program.platform


def _most_samples(given: Mapping[str, InputData]) -> int:
    return max((len(one.samples) for one in given.values()), default=0)


def _indexed(given: Mapping[str, InputData]) -> frozenset[str]:
    """Name the inputs that are given as indices."""
    return frozenset(name for name, one in given.items() if one.samples.ndim == 1)


def _arranged(samples: np.ndarray, lengths: np.ndarray, single_step: bool, given: Mapping[str, InputData]) -> Any:
    """Give an output's samples the axes that the caller had around the inputs'."""
    rank = max(one.rank for one in given.values())
    if rank < 2:
        return samples[0] if len(samples) == 1 and (single_step or rank == 0) else samples
    if single_step:
        return samples
    if any(one.rank == 2 and not one.listed and np.array_equal(one.lengths, lengths) for one in given.values()):
        return samples.reshape(len(lengths), -1, *samples.shape[1:])
    return np.split(samples, np.cumsum(lengths[:-1]))
