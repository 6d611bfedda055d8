import os
import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest

# Tests spend their time compiling tiny programs, so compile quickly, and only once.
XLA_FLAGS = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
if version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it no longer knows.
    XLA_FLAGS += " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
os.environ.setdefault("XLA_FLAGS", XLA_FLAGS)
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("METAPROX_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def one_device():
    """Otherwise a command that a test calls first would make each core a device for the rest."""
    import jax

    jax.devices()


@pytest.fixture(scope="session")
def real_data():
    if "METAPROX_TEST_DATA" not in os.environ:
        pytest.skip("Set METAPROX_TEST_DATA to the folder with Omniglot, CIFAR-100 and Gapminder.")
    return Path(os.environ["METAPROX_TEST_DATA"])


@pytest.fixture(scope="session")
def tiny():
    """Overrides that make any preset train and test in seconds."""
    return {
        "model.widths": (8,),
        "train.steps": 6,
        "train.tasks": 2,
        "train.log_every": 2,
        "train.validate_every": 3,
        "train.validation_episodes": 20,
        "eval.episodes": 20,
        "eval.curve_episodes": 0,
    }


@pytest.fixture(scope="session")
def tiny_encoders(tmp_path_factory):
    """A folder with a tiny random model of each architecture: `vit`, `bert` and so on."""
    folder = tmp_path_factory.mktemp("encoders")
    for name in ("reference.zip", "formats.zip"):
        with zipfile.ZipFile(Path(__file__).parent / "encoders" / name) as archive:
            archive.extractall(folder)
    return folder


@pytest.fixture(scope="session")
def command():
    """Runs `metaprox` in a new process."""

    def run(*words, **options):
        arguments = [sys.executable, "-m", "metaprox", *map(str, words)]
        return subprocess.run(arguments, capture_output=True, text=True, check=False, **options)

    return run
