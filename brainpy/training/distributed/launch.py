"""The processes of a parallel run: who they are, how they connect, and how they part.

Importing this module does not import JAX, since a worker needs its rank to name its log file.
"""

import logging
import os
import socket
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from brainpy import log
from brainpy.config import Options, TopLevel, option, options
from brainpy.errors import BrainpyError

LOOPBACK = "127.0.0.1"
LOOPBACK_NAMES = ("localhost", LOOPBACK, "[::1]")
JOB_PORTS = range(61000, 65536)
"""Above the ports that Linux gives to outgoing connections."""
UNKNOWN_LAUNCHER_RANKS = ("PMIX_RANK", "PMI_RANK", "PMI_ID", "MV2_COMM_WORLD_RANK", "PALS_RANKID")
"""Variables of launchers that do not say enough. Ignoring them would leave each process to train alone."""
HEARTBEAT_TIMEOUT_S = 40
START_TIMEOUT_S = 300
LAST_WAIT_S = 24 * 3600
"""Rank 0 may have other commands to run after the others have trained."""


@options("Workers")
class WorkerOptions(Options):
    """Top-level keys for parallel workers that neither an MPI launcher nor Slurm starts."""

    num_workers: int | None = option(None, minimum=1, extension=True, help="How many processes train together.")
    worker_rank: int | None = option(None, minimum=0, extension=True, help="Which of them this one is, from 0.")
    coordinator: str | None = option(
        None, extension=True, help="The `host:port` where rank 0 listens; `localhost:PORT` on one machine."
    )


@dataclass(frozen=True)
class Launch:
    """What the launcher says about this process."""

    rank: int = 0
    size: int = 1
    local_rank: int | None = None
    one_machine: bool = False
    coordinator: str | None = None


def launch_rank(top: TopLevel | None = None) -> tuple[int, int]:
    """Return this process's rank and the number of processes."""
    launch = _launch(top)
    if launch.size > 1 and sys.platform == "win32":
        raise BrainpyError(
            "several processes cannot train together on Windows, under MS-MPI or otherwise: JAX has no Gloo there",
            hint="run one process, without mpiexec or numWorkers; or run under WSL 2",
        )
    return launch.rank, launch.size


def _launch(top: TopLevel | None) -> Launch:
    if top is None:
        return _from_environment(None)
    given = top.read(WorkerOptions)
    if given.coordinator and not _is_address(given.coordinator):
        raise BrainpyError(
            f"coordinator must be host:port, not '{given.coordinator}'",
            given.span("coordinator"),
            "on one machine, write coordinator=localhost:12345 with any free port",
        )
    # A config written for CNTK may have a variable of that name.
    if given.worker_rank is None and (given.num_workers is None or "numworkers" in top.variable_names):
        return _from_environment(given.coordinator)
    if given.worker_rank is None or given.num_workers is None or not given.coordinator:
        raise BrainpyError(
            "numWorkers, workerRank and coordinator go together",
            given.span("num_workers" if given.worker_rank is None else "worker_rank"),
            "start each process with, for example, numWorkers=2 workerRank=0 coordinator=localhost:12345",
        )
    if given.worker_rank >= given.num_workers:
        raise BrainpyError(
            f"workerRank is {given.worker_rank}, but {given.num_workers} workers are numbered from 0",
            given.span("worker_rank"),
        )
    local = _is_loopback(given.coordinator)
    return Launch(given.worker_rank, given.num_workers, given.worker_rank if local else None, local, given.coordinator)


def _is_loopback(address: str | None) -> bool:
    return address is not None and address.rpartition(":")[0] in LOOPBACK_NAMES


def _is_address(text: str) -> bool:
    host, _, port = text.rpartition(":")
    return bool(host) and port.isdecimal() and 0 < int(port) < 65536


def _from_environment(coordinator: str | None) -> Launch:
    env = os.environ
    if "OMPI_COMM_WORLD_SIZE" in env:
        rank, size = int(env["OMPI_COMM_WORLD_RANK"]), int(env["OMPI_COMM_WORLD_SIZE"])
        local_rank = int(env.get("OMPI_COMM_WORLD_LOCAL_RANK", rank))
        one_machine = int(env.get("OMPI_COMM_WORLD_LOCAL_SIZE", size)) == size
        job = env.get("PMIX_NAMESPACE") or env.get("OMPI_MCA_orte_hnp_uri", "")
    elif {"PMI_RANK", "PMI_SIZE"} <= env.keys() and ("MPI_LOCALNRANKS" in env or "SLURM_STEP_NODELIST" not in env):
        # MPICH, Intel MPI and MS-MPI. They name no job, but its workers have one folder and command line.
        rank, size = int(env["PMI_RANK"]), int(env["PMI_SIZE"])
        one_machine = int(env.get("MPI_LOCALNRANKS", 1)) == size or _is_loopback(coordinator)
        local_rank = int(env.get("MPI_LOCALRANKID", rank if one_machine else 0))
        job = repr([os.getcwd(), *sys.argv[1:]])
        if not (one_machine or coordinator or sys.platform == "win32"):
            raise BrainpyError(
                f"the launcher (MPICH, Intel MPI or MS-MPI) gives PMI_SIZE={size}, but not the address of rank 0",
                hint="add coordinator=HOST:PORT, with the host of rank 0 and a free port; on one machine, localhost",
            )
    elif "SLURM_STEP_NODELIST" in env:  # Set by srun, and not for the batch script around it.
        rank, size = int(env["SLURM_PROCID"]), int(env.get("SLURM_STEP_NUM_TASKS") or env["SLURM_NTASKS"])
        local_rank = int(env.get("SLURM_LOCALID", rank))
        one_machine = not set(env["SLURM_STEP_NODELIST"]) & set(",[")
        job = f"{env.get('SLURM_JOB_ID')}.{env.get('SLURM_STEP_ID')}"
    elif name := next((name for name in UNKNOWN_LAUNCHER_RANKS if env.get(name, "0") != "0"), None):
        raise BrainpyError(
            f"the launcher gives {name}={env[name]}, but not the number of processes",
            hint="give each process numWorkers, workerRank and coordinator, or use Open MPI, MPICH or srun",
        )
    else:
        return Launch()
    if one_machine:
        port = coordinator.rpartition(":")[2] if coordinator else JOB_PORTS[zlib.crc32(job.encode()) % len(JOB_PORTS)]
        coordinator = f"{LOOPBACK}:{port}"
    return Launch(rank, size, local_rank, one_machine, coordinator)


def start(top: TopLevel) -> None:
    """Connect to the other processes, if there are any. This must come before any other use of JAX."""
    launch = _launch(top)
    if launch.size == 1:
        return
    import jax

    if jax.distributed.is_initialized():
        return
    address = launch.coordinator
    if address and launch.rank == 0:
        _check_port_is_free(LOOPBACK if launch.one_machine else "", int(address.rpartition(":")[2]))
    if address and launch.one_machine:
        address = f"{LOOPBACK}:{address.rpartition(':')[2]}"
        _keep_collectives_on_loopback()
    # That service would swallow the SIGTERM with which launchers end a job.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            address,
            launch.size,
            launch.rank,
            launch.local_rank,
            cluster_detection_method="deactivate" if address else None,
            coordinator_bind_address=address if launch.one_machine else None,
            initialization_timeout=START_TIMEOUT_S,
            heartbeat_timeout_seconds=HEARTBEAT_TIMEOUT_S,
            shutdown_timeout_seconds=LAST_WAIT_S,
        )
    except (ValueError, RuntimeError) as error:
        raise BrainpyError(
            f"worker {launch.rank} of {launch.size} cannot join the others: {error}",
            hint="give every worker coordinator=HOST:PORT, with the host of rank 0 and a free port",
        ) from None
    log.info(f"This is worker {launch.rank} of {launch.size}.")


def _check_port_is_free(host: str, port: int) -> None:
    """Refuse a port that is taken. JAX would crash on it, or share it with another run's coordinator."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError as error:
            hint = "give every worker coordinator=HOST:PORT with another port; on one machine the host is localhost"
            raise BrainpyError(f"rank 0 cannot listen on port {port}: {error.strerror}", hint=hint) from None


def _keep_collectives_on_loopback() -> None:
    """Make Gloo listen on loopback, and not where the machine's name resolves to. JAX has no setting for that."""
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    try:
        from jaxlib import _jax

        _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname=LOOPBACK)
    except ImportError, AttributeError:
        import jax

        jax.config.update("jax_cpu_collectives_implementation", None)
        log.warn(
            "this version of JAX cannot keep workers on a CPU to loopback, so only accelerators can train together"
        )


def finish(failed: bool) -> None:
    """Part from the other processes. A failed worker exits at once, which ends those that wait for it."""
    jax = sys.modules.get("jax")
    if jax is None or not jax.distributed.is_initialized():
        return
    if failed:
        logging.shutdown()
        sys.stdout.flush()
        os._exit(1)
    jax.distributed.shutdown()


def is_first() -> bool:
    """Tell whether this is the process that writes files."""
    import jax

    return jax.process_index() == 0


def gather(values: Any) -> Any:
    """Stack the doubles that each process gives, as `[processes, ...]`."""
    import jax
    import numpy as np

    doubles = np.array(values, np.float64, ndmin=1)
    if jax.process_count() == 1:
        return doubles[None]
    from jax.experimental import multihost_utils

    # As pairs of words, since JAX narrows doubles unless the whole run uses them.
    return np.array(multihost_utils.process_allgather(doubles.view(np.uint32))).view(np.float64)


def wait_for_all() -> None:
    gather(0)


def from_first(arrays: Any) -> Any:
    """Return the pytree of arrays that rank 0 gives."""
    import jax

    if jax.process_count() == 1:
        return arrays
    from jax.experimental import multihost_utils

    received = multihost_utils.broadcast_one_to_all(arrays)
    return jax.tree.map(lambda new, old: new.astype(old.dtype, copy=False), received, arrays)


@contextmanager
def watching_peers() -> Iterator[None]:
    """Turn the failure of a collective into a message."""
    import jax

    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not any(word in str(error).lower() for word in ("gloo", "nccl")):
            raise
        raise BrainpyError(
            "another worker has ended or cannot be reached, so this one stops too",
            hint="see that worker's log; the same command, with any number of workers, resumes from the last epoch",
        ) from None
