"""Setting JAX up for a command: its device, its precision and its threads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jax._src import xla_bridge  # JAX has no public way to ask whether it has started.

from brainpy.compiler import xla
from brainpy.compiler.targets import HAS_WIDE_VECTORS
from brainpy.errors import BrainpyError, Span
from brainpy.resources import available_cores
from brainpy.runtime.settings import Precision, wants_cpu

MAX_CORE_DEVICES = 16
"""Every exchange of gradients waits for all of them. Further cores still serve large kernels."""
PATIENT_EXCHANGES = " ".join(
    f"--xla_cpu_collective_call_{kind}_timeout_seconds=1000000" for kind in ("warn_stuck", "terminate")
)
"""By default XLA aborts when a core waits a minute for another, as one very long sequence can make it."""
VECTORIZED_SHORT_LOOPS = "xla_cpu_disable_loop_unrolling"
"""LLVM would unroll a short loop, as over an image's channels, into scalar code."""

_made_core_devices = False
"""Whether the CPU's devices are brainpy's doing, and not the user's way of asking for several workers."""


def choose_device(device_id: int | str, span: Span | None = None) -> tuple[Any, int]:
    """Return the JAX device for a `deviceId`, and its number as BrainScript sees it: -1 for the CPU."""
    start_cpu()
    accelerators = [] if wants_cpu(device_id) else [each for each in jax.local_devices() if each.platform != "cpu"]
    if not accelerators:
        return jax.local_devices(backend="cpu")[0], -1
    number = device_id if isinstance(device_id, int) else 0
    if number >= len(accelerators):
        listed = ", ".join(f"{index} ({device.device_kind})" for index, device in enumerate(accelerators))
        raise BrainpyError(f"there is no device {number}", span, f"the choices are: auto, cpu, {listed}")
    return accelerators[number], number


@contextmanager
def computing_on(device: Any, precision: Precision, deterministic: bool = True) -> Iterator[None]:
    """Within this, the current thread's JAX code uses `device` and `precision`."""
    with (
        jax.default_device(device),
        xla.deterministic(deterministic),
        jax.enable_x64(precision == "double"),
        jax.default_matmul_precision(matmul_precision(device.platform, precision)),
    ):
        yield


def matmul_precision(platform: str, precision: Precision) -> str:
    if platform == "cpu":
        return "default"  # Full precision too. Under "highest", XLA takes ten times as long for a single row.
    if precision in ("float", "double"):
        return "highest"
    if precision == "tf32":
        return "tensorfloat32"
    # On a GPU, JAX's "bfloat16" means the default, which is TF32; only the named algorithm gives 16 bits.
    return "BF16_BF16_F32" if platform == "gpu" else "bfloat16"


def start_cpu(threads: int | None = None) -> bool:
    """Before JAX starts, give it a CPU device for each core and at most so many threads. Tell if that limit holds."""
    global _made_core_devices
    if not xla_bridge.backends_are_initialized():
        if threads:
            os.environ["PJRT_NPROC"] = str(threads)
        _add_xla_flags(_backend_options())
        if jax.config.values["jax_num_cpu_devices"] < 0 and "device_count" not in os.environ.get("XLA_FLAGS", ""):
            jax.config.update("jax_num_cpu_devices", min(_threads(), MAX_CORE_DEVICES))
            _made_core_devices = True
            if jax.__version_info__ < (0, 13):  # XLA ends the process at a flag that it no longer knows.
                _add_xla_flags(PATIENT_EXCHANGES)
    return threads in (None, _threads())


def _backend_options() -> str:
    """One program cannot ask for these. Generated products beat the libraries' only with wide vectors.

    If the user has set Eigen's threads for all programs, they must not all generate their products.
    """
    generates = HAS_WIDE_VECTORS and xla.EIGEN_THREADS not in os.environ.get("XLA_FLAGS", "")
    return "--xla_backend_extra_options=" + ",".join([VECTORIZED_SHORT_LOOPS] + [xla.GENERATOR_OPTIONS] * generates)


def _add_xla_flags(flags: str) -> None:
    """Put them before the user's, which then win. The variable is left alone if it names a file of flags."""
    given = os.environ.get("XLA_FLAGS", "").strip()
    if flags not in given and given[:1] in "-":
        os.environ["XLA_FLAGS"] = f"{flags} {given}"


def core_devices() -> list[Any]:
    """List the devices among which a minibatch may be split by cores: none on an accelerator or in a parallel run."""
    return jax.devices("cpu")[: _threads()] if xla.current_platform() == "cpu" and jax.process_count() == 1 else []


def worker_devices() -> list[Any]:
    """List one device for each worker of a parallel run: all of the chosen kind, in all processes."""
    platform = xla.current_platform()
    devices = list(jax.devices(platform))
    if platform == "cpu" and _made_core_devices:
        return list({device.process_index: device for device in reversed(devices)}.values())[::-1]
    return devices


def _threads() -> int:
    return int(os.environ.get("PJRT_NPROC") or available_cores())
