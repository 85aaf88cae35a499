"""Running one function on several CPU cores, each of which is a device, with no exchange between them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from brainpy import compiler
from brainpy.runtime.device import core_devices

CORES = "cores"
"""The name of the mapped axis."""
MAX_COPIED_BYTES = 1 << 30
"""Of all cores' copies of the parameters, and of what they derive from them."""


def on_cores(
    function: Callable[..., Any], cores: int, divided: Sequence[bool], generate_all: bool = False
) -> Callable[..., Any]:
    """Compile `function` for so many cores. Its results, and the arguments that are `divided`, split on axis 0."""
    specs = tuple(PartitionSpec(CORES) if is_divided else PartitionSpec() for is_divided in divided)
    mapped = jax.shard_map(function, mesh=_mesh(cores), in_specs=specs, out_specs=PartitionSpec(CORES), check_vma=False)
    return compiler.jit(mapped, "core", generate_all)


def shared_by_cores(arrays: Any, cores: int) -> Any:
    """Give so many cores the same arrays. By way of NumPy they all read one copy, where they would each get theirs."""
    if cores == 1:
        return arrays
    return jax.device_put(jax.tree.map(np.asarray, arrays), NamedSharding(_mesh(cores), PartitionSpec()))


def _mesh(cores: int) -> Mesh:
    return Mesh(np.array(core_devices()[:cores]), (CORES,))
