import io
import os
import subprocess
import sys
import types
import warnings

import jax
import pytest
from jax._src.clusters import ClusterEnv

from metaprox.cli import startup
from metaprox.cli.arguments import Command
from metaprox.cli.main import COMMANDS, main
from metaprox.cli.training import _CLUSTERS
from metaprox.errors import InputError


@pytest.mark.parametrize(
    ("visible", "tasks", "local", "more", "expected"),
    [
        ("0,1,2,3", "1(x2)", 0, {}, [0, 1, 2, 3]),
        ("4,5,6,7", "4(x2)", 2, {}, [2]),
        ("0,1,2,3", "4,2", 1, {}, [2, 3]),
        ("3", "4(x2)", 3, {"SLURM_GPUS_PER_TASK": "1"}, [0]),
        ("2,3", "2(x2)", 1, {"SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        ("2,3", "2(x2)", 1, {"SLURM_GPUS_ON_NODE": "4"}, [0, 1]),
        ("", "2(x2)", 1, {}, None),
    ],
)
def test_slurm_tasks_share_all_of_a_nodes_gpus(visible, tasks, local, more, expected):
    environment = {"CUDA_VISIBLE_DEVICES": visible, "SLURM_STEP_TASKS_PER_NODE": tasks}
    environment |= {"SLURM_NODEID": "1", "SLURM_LOCALID": str(local)}
    assert startup.gpus_of_task(environment | more) == expected


@pytest.mark.parametrize("cluster", _CLUSTERS)
def test_every_cluster_names_its_own_detector_in_jax(cluster):
    name = startup.detector_name(cluster)
    found = next(each for each in ClusterEnv._cluster_types if each.name == name)
    assert found.__name__.lower() == f"{cluster}cluster"


def test_the_compilation_cache_keeps_the_newest_programs(tmp_path, monkeypatch):
    monkeypatch.setattr(startup, "_MAX_COMPILED_BYTES", 25)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    for age in range(4):
        (file := tmp_path / f"jit_f-{age}-cache").write_bytes(bytes(10))
        os.utime(file, (100 - age, 100 - age))
    startup.tend_compilation_cache(tmp_path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["jit_f-0-cache", "jit_f-1-cache"]


def test_a_truncated_program_is_replaced_and_an_unwritable_cache_done_without(tmp_path):
    script = """
import pathlib, shutil, jax
from metaprox.cli.startup import start_jax
start_jax()
jax.jit(jax.numpy.cos)(1.0)
(file,) = pathlib.Path.home().glob("here/compiled/*cos*")
file.write_bytes(file.read_bytes()[:20])
jax.clear_caches()
jax.jit(jax.numpy.cos)(1.0)
assert file.stat().st_size > 20
shutil.rmtree(file.parent)
file.parent.touch()
assert jax.jit(jax.numpy.sin)(0.0) == jax.jit(jax.numpy.tan)(0.0) == 0
"""
    environment = os.environ | {"HOME": str(tmp_path), "METAPROX_CACHE": "~/here"}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    ended = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=False
    )
    assert ended.returncode == 0, ended.stderr
    assert (ended.stderr.count("cannot be written"), ended.stderr.count("Error")) == (1, 0)


@pytest.fixture
def settings(monkeypatch):
    """What is asked of JAX, in an empty environment on four cores, without doing any of it."""
    asked = {}
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4), raising=False)
    monkeypatch.setattr(jax.config, "update", asked.__setitem__)
    monkeypatch.setattr(startup, "_keep_freed_memory", lambda: None)
    return asked


@pytest.mark.parametrize(
    ("environment", "devices", "threads"),
    [
        ({}, 4, "8"),
        ({"PJRT_NPROC": "5"}, 4, "5"),
        ({"SLURM_CPUS_PER_TASK": "3", "SLURM_CPUS_ON_NODE": "4"}, 3, "6"),
        ({"XLA_FLAGS": "--xla_force_host_platform_device_count=7"}, None, None),
    ],
)
def test_the_environments_devices_and_threads_stand(settings, environment, devices, threads):
    os.environ.update(environment)
    startup.split_cpu()
    assert (settings.get("jax_num_cpu_devices"), os.environ.get("PJRT_NPROC")) == (devices, threads)


def test_a_file_of_xla_flags_is_kept_and_has_the_last_word(settings, tmp_path):
    os.environ["XLA_FLAGS"] = str(file := tmp_path / "flags")
    with pytest.raises(InputError, match="XLA_FLAGS holds neither"):
        startup.split_cpu()
    file.write_text("--one\n--two=2\n")
    startup.split_cpu()
    assert os.environ["XLA_FLAGS"].split()[-2:] == ["--one", "--two=2"]


@pytest.mark.parametrize("own", [False, True])
def test_a_gpu_is_repeatable_and_shared_unless_the_user_says_otherwise(settings, monkeypatch, own):
    monkeypatch.setattr(startup, "entry_points", lambda group: [types.SimpleNamespace(name="cuda")])
    if own:
        os.environ["XLA_FLAGS"] = "--xla_gpu_deterministic_ops=false"
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "true"
    startup.start_jax()
    assert ("--xla_gpu_deterministic_ops=true" in os.environ["XLA_FLAGS"]) != own
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == str(own).lower()


def run_command(monkeypatch, function):
    monkeypatch.setitem(COMMANDS, "own", Command(usage="", summary="", run=lambda _: function()))
    return main(["own"])


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [("cp1252", "é -> \\u732b \\udcff\n"), ("utf-8", "é → 猫 \\udcff\n")],
)
def test_output_is_spelt_out_where_it_cannot_be_encoded(monkeypatch, encoding, expected):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding, newline=""))
    assert run_command(monkeypatch, lambda: print("é → 猫 \udcff")) == 0
    assert sys.stdout.buffer.getvalue().decode(encoding) == expected


def test_running_out_of_memory_is_one_message(monkeypatch, capsys):
    assert run_command(monkeypatch, lambda: jax.numpy.ones((2**30, 2**28)).block_until_ready()) == 1
    assert "The memory ran out" in capsys.readouterr().err
    with pytest.raises(ValueError, match="invalid literal"):
        run_command(monkeypatch, lambda: int("a bug"))


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "metaprox", "help"]
    ended = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (141, b"")
