import os
import subprocess
import sys
import warnings

import pytest
from jax._src.clusters import ClusterEnv

from metaprox.cli import startup
from metaprox.cli.main import main
from metaprox.cli.training import _CLUSTERS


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


def test_a_truncated_program_is_replaced_below_the_home_folder(tmp_path):
    script = """
import pathlib, jax
from metaprox.cli.startup import start_jax
start_jax()
jax.jit(jax.numpy.cos)(1.0)
(file,) = pathlib.Path.home().glob("here/compiled/*cos*")
file.write_bytes(file.read_bytes()[:20])
jax.clear_caches()
jax.jit(jax.numpy.cos)(1.0)
assert file.stat().st_size > 20
"""
    environment = os.environ | {"HOME": str(tmp_path), "METAPROX_CACHE": "~/here"}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "metaprox", "help"]
    ended = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (141, b"")


@pytest.mark.parametrize("command", ["train", "sweep --grid=seed=0,1"])
def test_a_bucket_is_not_taken_for_a_local_folder(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([*command.split(), "--config=sinusoid", "--workdir=gs://bucket/run"]) == 2
    assert "Mount the bucket" in capsys.readouterr().err and not any(tmp_path.iterdir())
