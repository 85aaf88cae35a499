"""Workers as a mesh of devices, whether these are in one process or in many."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from brainpy import compiler

AXIS = "workers"


class WorkerMesh:
    """Each array on the mesh has a leading axis, with one entry for each worker that lies on its device."""

    def __init__(self, devices: Sequence[Any]) -> None:
        self.size = len(devices)
        self._sharding = NamedSharding(Mesh(np.array(devices), (AXIS,)), PartitionSpec(AXIS))

    def shard(self, stacked: Any, copy: bool = True) -> Any:
        """Give each worker its entry of these `[workers, ...]` arrays, which every process has.

        Unless it must be a `copy`, a CPU may read it where it lies.
        """
        if self._sharding.is_fully_addressable:
            return jax.device_put(stacked, self._sharding, may_alias=not copy)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, self._sharding, lambda index: x[index].copy()), stacked
        )

    def shard_parts(self, parts: Sequence[Any]) -> Any:
        """Do as `shard` does, for a list of each worker's arrays. Nothing is stacked on the host."""

        def join(*entries: np.ndarray) -> jax.Array:
            devices = self._sharding.mesh.devices.tolist()
            copies = jax.device_put([entry[None] for entry in entries], devices, may_alias=False)
            return jax.make_array_from_single_device_arrays((self.size, *entries[0].shape), self._sharding, copies)

        return jax.tree.map(join, *parts)

    def replicate(self, arrays: Any) -> Any:
        """Give each worker a copy of these arrays."""
        return self.shard(jax.tree.map(lambda x: np.broadcast_to(x, (self.size, *x.shape)), arrays))

    def unreplicate(self, arrays: Any, worker: int = 0) -> Any:
        """Take the entries of one of this process's workers. They stay on its device; on a CPU, as views."""
        local = jax.tree.map(lambda x: x.addressable_data(worker), arrays)
        return jax.tree.map(lambda x: (np.asarray(x) if x.device.platform == "cpu" else x)[0, ...], local)

    def shard_map(self, function: Callable[..., Any], **jit_options: Any) -> Callable[..., Any]:
        """Compile `function` to run on each worker's entries. It may use collectives over `AXIS`."""

        @jax.jit  # Without it each constant is an argument, and partitioning takes time in the square of their number.
        def on_entries(*arguments: Any) -> Any:
            return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], arguments)))

        mesh, spec = self._sharding.mesh, self._sharding.spec
        mapped = jax.shard_map(on_entries, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
        return compiler.jit(mapped, out_shardings=self._sharding, **jit_options)
