"""Process-wide settings, which a command may make but a library must not."""

import contextlib
import ctypes
import os
import platform
from pathlib import Path

import platformdirs

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def start_jax() -> None:
    """Keeps compiled programs on disk, so that a repeated command starts at once."""
    _keep_freed_memory()
    import jax

    if not jax.config.values["jax_compilation_cache_dir"]:
        cache = Path(os.environ.get("METAPROX_CACHE") or platformdirs.user_cache_dir("metaprox"))
        jax.config.update("jax_compilation_cache_dir", str(cache / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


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
        # Left to guess, JAX would ask the cloud's metadata servers where it is.
        cluster_detection_method=cluster or "deactivate",
    )


def _keep_freed_memory() -> None:
    """Stops glibc from handing XLA's scratch buffers back, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 2**30)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_ARENA_MAX, 1)
