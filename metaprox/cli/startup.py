"""Process-wide settings, which a command may make but a library must not."""

import contextlib
import ctypes
import os
import platform
import re
import sys
import warnings
from collections.abc import Mapping
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Any

from metaprox.switches import is_on

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4
_MAX_COMPILED_BYTES = 2 * 10**9
# By default XLA kills the process if a device waits a minute for another, as on a busy core.
_CORE_FLAGS = (
    "--xla_cpu_multi_thread_eigen=false --xla_cpu_collective_call_warn_stuck_timeout_seconds=3600 "
    "--xla_cpu_collective_call_terminate_timeout_seconds=1000000"
)
_KNOW_GRAPHS = ("0.10.", "0.11.")  # XLA aborts on a flag that it does not know.
_GRAPH_FLAGS = (
    "--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,WHILE,CONDITIONAL "
    "--xla_gpu_graph_min_graph_size=1"
)


def start_jax() -> None:
    """Keeps compiled programs on disk, so that a repeated command starts at once.

    On an NVIDIA GPU it also turns on CUDA graphs, if JAX has not yet computed anything.
    """
    _keep_freed_memory()
    use_graphs()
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


def split_cpu(devices: int | None = None, *, spare_threads: bool = True) -> None:
    """Makes each core of the CPU a device, or so many of them, unless JAX is already running.

    A task's operations are too small to share among threads: handing them over costs more than
    it saves. Whole tasks, sweep members or runs of rows, one per core, need little handing over.

    JAX 0.10's batched linear solvers wait for other threads, and for ever if every thread is a
    device that does the same. Shipped methods call none, and gain from `spare_threads=False`.
    """
    import jax
    import threadpoolctl

    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    devices = min(devices or cores, os.cpu_count() or 1)
    with contextlib.suppress(RuntimeError):
        if "JAX_NUM_CPU_DEVICES" not in os.environ:
            jax.config.update("jax_num_cpu_devices", devices)
            os.environ["PJRT_NPROC"] = str(2 * devices if spare_threads and devices > 1 else 1)
            if not spare_threads:  # After each solve, BLAS's threads would spin on all cores.
                os.environ["OPENBLAS_NUM_THREADS"] = "1"
                threadpoolctl.threadpool_limits(1)
            flags = os.environ.get("XLA_FLAGS", "")
            os.environ["XLA_FLAGS"] = f"{_CORE_FLAGS} {flags}"


def use_graphs() -> None:
    """Has XLA replay a GPU's loops as CUDA graphs, unless `XLA_FLAGS` says how to use those."""
    flags, jaxlib = os.environ.get("XLA_FLAGS", ""), version("jaxlib")
    kind = (
        "cuda" if any("cuda" in each.name for each in entry_points(group="jax_plugins")) else "cpu"
    )
    if (
        is_on("graphs", platform=kind)
        and jaxlib.startswith(_KNOW_GRAPHS)
        and "command_buffer" not in flags
    ):
        os.environ["XLA_FLAGS"] = f"{_GRAPH_FLAGS} {flags}"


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
        # This keeps each thread's own heaps. With one heap for all, the cores would queue for it.
        mallopt(_M_TOP_PAD, 2**27)
