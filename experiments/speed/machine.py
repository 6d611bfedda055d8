"""The machine: what it is, and how soon the command line answers."""

import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_PACKAGES = ("jax", "torch", "higher", "torchopt")


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def processor() -> str:
    """The CPU's name."""
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.machine()


def hardware(device: str) -> str:
    """The name of a kind of JAX device, which calls every processor `cpu`."""
    return processor() if device == "cpu" else device


def describe() -> dict[str, Any]:
    """The hardware and the libraries' versions."""
    import jax  # Only here, so that the PyTorch peers' processes never load it.

    return {
        "processor": processor(),
        "cores": cores(),
        "device": jax.devices()[0].device_kind,
        "versions": {name: version(name) for name in _PACKAGES if find_spec(name)},
    }


def start_up_seconds() -> dict[str, float]:
    """Until `--help` and `presets` end, and until a cold and a repeated training log a step."""
    command = str(Path(sys.executable).with_name("metaprox"))
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:

        def until(label: str, words: list[str], log: Path | None = None) -> None:
            start, quiet = time.perf_counter(), subprocess.DEVNULL
            environment = os.environ | {"METAPROX_CACHE": folder}
            with subprocess.Popen(
                [command, *words], env=environment, stdout=quiet, stderr=quiet
            ) as process:
                while process.poll() is None and not (log and log.exists() and log.stat().st_size):
                    time.sleep(0.02)
                seconds[label] = time.perf_counter() - start
                if process.poll():
                    raise subprocess.CalledProcessError(process.returncode, process.args)
                process.kill()

        until("metaprox --help", ["--help"])
        until("metaprox presets", ["presets"])
        for attempt in ("first", "repeated"):
            run = Path(folder, attempt)
            words = ["train", "--config=sinusoid:minibatch_prox", "--config.train.log_every=1"]
            words += ["--config.model.widths=(40,40)", "--config.train.tasks=3"]
            until(f"metaprox train, {attempt}", [*words, f"--workdir={run}"], run / "metrics.jsonl")
    return seconds
