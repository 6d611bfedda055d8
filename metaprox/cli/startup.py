"""Process-wide settings, which a command may make but a library must not."""

import contextlib
import ctypes
import functools
import logging
import os
import platform
import re
import sys
import warnings
from collections.abc import Mapping
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Any

from metaprox.errors import InputError
from metaprox.switches import is_on

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4
_MALLOC_SETTINGS = {"MALLOC_TRIM_THRESHOLD_", "MALLOC_TOP_PAD_", "MALLOC_MMAP_MAX_"}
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

    If JAX has not yet computed anything, it also makes an NVIDIA GPU's arithmetic repeatable, turns
    on CUDA graphs, and has JAX take memory only as it needs it. The user's own settings stand.
    """
    _keep_freed_memory()
    _set_up_gpu()
    import jax

    from metaprox.datasets.images.cache import cache_folder

    if not jax.config.values["jax_compilation_cache_dir"]:
        folder = cache_folder() / "compiled"
        tend_compilation_cache(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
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
    warn_once = functools.cache(logging.getLogger(__name__).warning)

    def forgive(message: Any, *arguments: Any, **options: Any) -> None:
        found = re.match(r"Error (reading|writing) .* cache entry for '(\w+)'", str(message))
        if not found:
            show(message, *arguments, **options)
        elif found[1] == "writing":
            warn_once(f"Compiled programs are not kept, as {folder} cannot be written.")
        else:  # JAX compiles again, but never writes over a file.
            with contextlib.suppress(OSError):
                for file in folder.glob(f"{found[2]}-*-cache"):
                    file.unlink(missing_ok=True)

    warnings.showwarning = forgive


def split_cpu(devices: int | None = None, *, spare_threads: bool = True) -> None:
    """Makes each core of the CPU a device, or so many of them.

    It does nothing if JAX is already running, or if the environment sets the number of devices.

    A task's operations are too small to share among threads: handing them over costs more than
    it saves. Whole tasks, sweep members or runs of rows, one per core, need little handing over.

    JAX 0.10's batched linear solvers wait for other threads, and for ever if every thread is a
    device that does the same. Shipped methods call none, and gain from `spare_threads=False`.
    """
    import jax
    import threadpoolctl

    flags = _xla_flags()
    if "JAX_NUM_CPU_DEVICES" in os.environ or "xla_force_host_platform_device_count" in flags:
        return
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    # Slurm may leave a task free to run on cores that it gave to others.
    allotted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    devices = min(devices or min(cores, int(allotted or cores)), os.cpu_count() or 1)
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", devices)
        threads = 2 * devices if spare_threads and devices > 1 else 1
        os.environ.setdefault("PJRT_NPROC", str(threads))
        # After each solve, BLAS's threads would spin on all cores.
        if not spare_threads and os.environ.setdefault("OPENBLAS_NUM_THREADS", "1") == "1":
            threadpoolctl.threadpool_limits(1)
        os.environ["XLA_FLAGS"] = f"{_CORE_FLAGS} {flags}"


def _set_up_gpu() -> None:
    flags, added = _xla_flags(), []
    has_cuda = any("cuda" in each.name for each in entry_points(group="jax_plugins"))
    if has_cuda:
        # JAX would take three quarters of the memory at once, and so shut out a second command.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        # Atomic sums and kernels chosen by timing would keep a run from resuming exactly.
        if "deterministic_ops" not in flags:
            added.append("--xla_gpu_deterministic_ops=true")
    if (
        is_on("graphs", platform="cuda" if has_cuda else "cpu")
        and version("jaxlib").startswith(_KNOW_GRAPHS)
        and "command_buffer" not in flags
    ):
        added.append(_GRAPH_FLAGS)
    if added:
        os.environ["XLA_FLAGS"] = " ".join([*added, flags])


def _xla_flags() -> str:
    """The user's flags, which go after any others so that they win. XLA_FLAGS may name a file."""
    flags = os.environ.get("XLA_FLAGS", "").strip()
    if not flags or flags.startswith("-"):
        return flags
    try:
        return os.fsdecode(Path(flags).read_bytes())
    except OSError as error:
        raise InputError(f"XLA_FLAGS holds neither flags nor a file of them: {error}.") from None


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
    if platform.libc_ver()[0] == "glibc" and not _MALLOC_SETTINGS & set(os.environ):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 2**30)
        mallopt(_M_MMAP_MAX, 0)
        # This keeps each thread's own heaps. With one heap for all, the cores would queue for it.
        mallopt(_M_TOP_PAD, 2**27)
