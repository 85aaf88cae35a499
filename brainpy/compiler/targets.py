"""What the compiler does differently for each kind of device."""

from dataclasses import dataclass, replace

import numpy as np

_EXTENSIONS = np.show_config(mode="dicts").get("SIMD Extensions", {})
HAS_WIDE_VECTORS = bool({"AVX512F", "X86_V4"} & {*_EXTENSIONS.get("baseline", ()), *_EXTENSIONS.get("found", ())})
CPU_VECTOR = 16 if HAS_WIDE_VECTORS else 8
"""The float32 numbers that this CPU computes at once. With narrower vectors than AVX2's, it counts two."""
CONFLICTING_WIDTH = 256
"""The rows of a matrix with a multiple of this width compete for the same few sets of a CPU's cache."""


@dataclass(frozen=True)
class Target:
    """The choices that suit one kind of device. They change results by rounding at most."""

    platform: str
    """JAX's name for the kind of device."""
    step_cost: int
    """What a loop's step costs apart from its lanes (reading the weights, starting its kernels), counted in lanes."""
    max_lanes: int
    """More lanes make a step no more efficient."""
    fixed_steps: bool = False
    """Loops have a fixed length and a lane for each sequence, so that the device never waits to learn a length."""
    few_kernels: bool = False
    """Starting a kernel costs more than its work, so independent loops run as one, and a step writes one buffer."""
    unroll: int = 1
    """The steps in one iteration of a loop."""
    channels_last: bool = False
    """Images keep their channels as the fastest axis from one convolution to the next."""
    max_fused_product: int = 0
    """A step's product of up to so many multiplications is a fused sum, and not a call of the library."""
    group_scale: int = 1
    """How many times as many samples it takes at once as a CPU, whose work must stay in the cache."""
    one_core: bool = False
    """Each CPU core runs a program of its own, so no kernel needs to use several."""


CPU = Target("cpu", step_cost=8, max_lanes=256, channels_last=True)
"""Beyond 256 lanes a step's values leave the cache."""
CORE = replace(CPU, one_core=True)
GPU = Target(
    "gpu", step_cost=256, max_lanes=4096, few_kernels=True, unroll=4, max_fused_product=1 << 24, group_scale=16
)
"""An iteration of a captured loop costs about as much as a step's kernels, so each takes several."""
TPU = Target("tpu", step_cost=0, max_lanes=0, fixed_steps=True, group_scale=16)


def target_for(platform: str) -> Target:
    """Return the target for JAX's name of a platform, or for "core". "gpu", "cuda" and "rocm" are all GPUs."""
    return {"cpu": CPU, "core": CORE, "tpu": TPU}.get(platform, GPU)
