"""Compiling with the XLA options that suit the current device."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

import jax

_BARRIER_PASSES = "cse_barrier_expander,small-while-loop-hoisting"
"""The first drops `optimization_barrier` before fusion, which then puts slices into loops that do not vectorise. The
second compiles tiny loops by an older route, which knows no barriers."""

_CPU_OPTIONS = {
    "xla_disable_hlo_passes": _BARRIER_PASSES,
    "xla_cpu_prefer_vector_width": 512,  # Where the CPU has such vectors. By default XLA uses half of each.
}


def _with_ynnpack(*kinds: str) -> dict[str, str]:
    """Choose what the YNNPACK library computes, in place of Eigen or generated code."""
    return {"xla_cpu_experimental_ynn_fusion_type": ",".join(f"LIBRARY_FUSION_TYPE_{kind}" for kind in kinds)}


OPTIONS: dict[str, dict[str, Any]] = {
    # YNNPACK runs a convolution on one core, and Eigen on all.
    "cpu": _CPU_OPTIONS | _with_ynnpack("INDIVIDUAL_DOT", "REDUCE"),
    "core": _CPU_OPTIONS
    | _with_ynnpack("INDIVIDUAL_DOT", "REDUCE", "INDIVIDUAL_CONVOLUTION")
    # The other cores are busy, so kernels are not split.
    | {"xla_disable_hlo_passes": f"{_BARRIER_PASSES},cpu-parallel-task-assigner"},
    "gpu": {
        # Tuning Triton's products takes most of a cold start, and they are no faster than cuBLAS's.
        "xla_gpu_enable_triton_gemm": False,
        # With WHILE a loop is one CUDA graph, so a traced length costs no round trip to the host at each step.
        # CONVOLUTION is left out: a program from the cache would start cuDNN during the capture, which fails.
        "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,WHILE,CONDITIONAL,"
        "DYNAMIC_SLICE_FUSION",
        "xla_gpu_graph_min_graph_size": 1,
    },
}
"""By platform, options that affect only speed."""

DETERMINISTIC_OPTIONS: dict[str, dict[str, Any]] = {"gpu": {"xla_gpu_deterministic_ops": True}}
"""By platform, options that make a run repeat bit for bit. A CPU and a TPU need none."""

FULL_PRECISION_OPTIONS: dict[str, dict[str, Any]] = {"gpu": {"xla_gpu_force_conv_nchw": True}}
"""XLA lays images out for the tensor cores. Without them, cuDNN would transpose around every convolution."""

GENERATOR_OPTIONS = "xla_force_enable_experimental_llvm_ir_gemm,xla_llvm_ir_gemm_tile_size=8:2:2*vectwidth"
"""Backend options, which hold for a whole process. They let XLA generate a product of any size in a program that has
`EIGEN_THREADS` off. With tiles of more than two vectors, that code can write past its result."""
EIGEN_THREADS = "xla_cpu_multi_thread_eigen"
_GENERATING_OPTIONS = {EIGEN_THREADS: False} | _with_ynnpack("REDUCE", "INDIVIDUAL_CONVOLUTION")
"""XLA generates code for all of a program's matrix products, or for none."""

generating = jax.make_user_context(False)
"""Whether it does so for the function that `jit` is tracing."""
has_options = jax.make_user_context(False)
"""Whether `jit` is tracing, and not a caller's own transformation. JAX keeps the two kinds of traces apart."""
_deterministic = ContextVar("deterministic", default=True)


@contextmanager
def deterministic(required: bool) -> Iterator[None]:
    """Set whether the functions that `jit` makes within this context must give the same bits on every run."""
    with _deterministic.set(required):
        yield


def current_platform() -> str:
    """Return "cpu", "gpu" or "tpu" for the device that JAX computes on in this thread."""
    device = jax.config.jax_default_device
    return getattr(device, "platform", device) or jax.default_backend()


def can_generate(platform: str) -> bool:
    """Tell whether a program may generate its products. Such code has one thread, and needs `GENERATOR_OPTIONS`."""
    flags = os.environ.get("XLA_FLAGS", "")
    return platform == "core" and GENERATOR_OPTIONS in flags and EIGEN_THREADS not in flags


def jit(function: Callable[..., Any], platform: str | None = None, generate_all: bool = False, **options: Any) -> Any:
    """Like `jax.jit`, with the XLA options for the current device. It must be the outermost transformation.

    `generate_all` asks for generated products, where the platform allows them.
    """
    platform = platform or current_platform()
    generate_all = generate_all and can_generate(platform)

    @wraps(function)
    def traced(*arguments: Any) -> Any:
        with has_options(True), generating(generate_all):
            return function(*arguments)

    return jax.jit(traced, compiler_options=compiler_options(platform, generate_all), **options)


def compiler_options(platform: str, generate_all: bool = False) -> dict[str, Any]:
    """Return the platform's options, less those that the user's `XLA_FLAGS` set or that this XLA does not know."""
    wanted = OPTIONS.get(platform, {}) | (DETERMINISTIC_OPTIONS.get(platform, {}) if _deterministic.get() else {})
    if generate_all:
        wanted |= _GENERATING_OPTIONS
    if jax.config.jax_default_matmul_precision == "highest":
        wanted |= FULL_PRECISION_OPTIONS.get(platform, {})
    users = set(re.findall(r"--(?:no)?(xla_\w+)", os.environ.get("XLA_FLAGS", "")))
    return dict(_accepted(tuple(item for item in wanted.items() if item[0] not in users)))


@cache
def _accepted(options: tuple[tuple[str, Any], ...]) -> Mapping[str, Any]:
    """XLA renames its options freely. If it refuses these, try each alone, so that an unknown one costs only itself."""
    try:
        jax.jit(_probe, compiler_options=dict(options)).lower(0).compile()
    except jax.errors.JaxRuntimeError:
        alone = [_accepted((option,)) for option in options] if len(options) > 1 else []
        return {name: value for option in alone for name, value in option.items()}
    return dict(options)


def _probe(count: jax.Array) -> jax.Array:
    return jax.lax.fori_loop(0, count, lambda index, total: jax.lax.optimization_barrier(total + index), count)
