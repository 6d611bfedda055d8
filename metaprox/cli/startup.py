"""Process-wide settings, which a command may make but a library must not."""

import contextlib
import ctypes
import os
import platform
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_MAX_COMPILED_BYTES = 2 * 10**9


def start_jax() -> None:
    """Keeps compiled programs on disk, so that a repeated command starts at once."""
    _keep_freed_memory()
    import jax

    from metaprox.datasets.images.cache import cache_folder

    if not jax.config.values["jax_compilation_cache_dir"]:
        folder = cache_folder() / "compiled"
        tend_compilation_cache(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def tend_compilation_cache(folder: Path) -> None:
    """Deletes the oldest programs beyond the cap now, and any that JAX later finds damaged."""
    # JAX's own cap holds one lock for all processes, and stops caching after a kill.
    with contextlib.suppress(OSError):
        entries = [(file.stat(), file) for file in folder.glob("*-cache")]
        size = 0
        for status, file in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            if (size := size + status.st_size) > _MAX_COMPILED_BYTES:
                file.unlink()
    show = warnings.showwarning

    def replace_damaged(message: Any, *arguments: Any, **options: Any) -> None:
        # JAX warns and compiles again, but never writes over a file.
        if not (found := re.match(r"Error reading .* cache entry for '(\w+)'", str(message))):
            show(message, *arguments, **options)
            return
        for file in folder.glob(f"{found[1]}-*-cache"):
            file.unlink(missing_ok=True)

    warnings.showwarning = replace_damaged


def split_cpu(devices: int) -> None:
    """Makes the CPU so many devices of one thread each, unless JAX is already running.

    A task's operations are too small to share among threads: handing them over costs more than
    it saves. Whole tasks or sweep members, one per core, need no handing over.
    """
    import jax

    with contextlib.suppress(RuntimeError):
        if "JAX_NUM_CPU_DEVICES" not in os.environ:
            jax.config.update("jax_num_cpu_devices", min(devices, os.cpu_count() or 1))
            os.environ["PJRT_NPROC"] = "1"
            flags = os.environ.get("XLA_FLAGS", "")
            os.environ["XLA_FLAGS"] = f"--xla_cpu_multi_thread_eigen=false {flags}"


def join_hosts(
    *,
    cluster: str | None = None,
    coordinator: str | None = None,
    processes: int | None = None,
    process: int | None = None,
) -> None:
    """Joins the other processes of a `cluster`, or those that meet at `coordinator`."""
    import jax

    # It would swallow SIGTERM, on which a run saves by itself.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        processes,
        process,
        local_device_ids=gpus_of_task(os.environ) if cluster == "slurm" else None,
        cluster_detection_method=detector_name(cluster),
    )


def detector_name(cluster: str | None) -> str:
    """What JAX calls the way to find the other hosts of a `cluster`."""
    if cluster == "k8s":
        from jax._src.clusters import K8sCluster

        return K8sCluster.name  # It has no public one.
    # Left to guess, JAX would ask the cloud's metadata servers where it is.
    return cluster or "deactivate"


def gpus_of_task(environment: Mapping[str, str]) -> list[int] | None:
    """A Slurm task's share of the GPUs that it sees. Left to itself, JAX would take only one."""
    listed = environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES")
    if not listed:
        return None
    gpus = list(range(len(listed.split(","))))
    # Such as `4(x2),3`: two nodes of four tasks, and one of three.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment["SLURM_STEP_TASKS_PER_NODE"])
    per_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    tasks = per_node[int(environment["SLURM_NODEID"])]
    on_node = int(environment.get("SLURM_GPUS_ON_NODE", len(gpus)))
    if "SLURM_GPUS_PER_TASK" in environment or len(gpus) < max(on_node, tasks):
        return gpus  # Slurm has bound them, and shows each task only its own.
    share = len(gpus) // tasks
    return gpus[share * int(environment["SLURM_LOCALID"]) :][:share]


def _keep_freed_memory() -> None:
    """Stops glibc from handing XLA's scratch buffers back, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 2**30)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_ARENA_MAX, 1)
