import os
import subprocess
import sys

import jax
import pytest

import metaprox
from metaprox.kinds.kind import episode_shape
from metaprox.runs import layout
from tests.runs.small_runs import assert_same_run, config, words


@pytest.mark.parametrize(
    ("preset", "side", "members", "expected"),
    [
        ("sinusoid:minibatch_prox", 1, 1, (1, False, False)),
        ("sinusoid:minibatch_prox", 1, 3, (3, True, False)),
        ("omniglot:maml,paper", 28, 1, (4, False, False)),
        ("omniglot:minibatch_prox", 28, 1, (1, False, False)),
        ("omniglot:20w1s", 28, 1, (4, False, True)),
        ("mini_imagenet:minibatch_prox,paper", 84, 1, (2, False, True)),
    ],
)
def test_a_cpu_uses_the_cores_that_have_work(preset, side, members, expected, monkeypatch):
    cores = 2 if "mini_imagenet" in preset else 4
    monkeypatch.setattr(jax, "devices", lambda: list(range(cores)))
    monkeypatch.setattr(layout, "mesh_of", len)
    config = metaprox.preset(preset)
    episode = episode_shape(config, "train")
    assert layout.choose_layout(config, [side, side, 1], episode, members) == expected


def test_the_command_takes_every_core_and_resumes_exactly(tmp_path, command):
    (tmp_path / "stop.py").write_text(
        "import os, jax\n"
        "def stop(workdir, row):\n"
        "    print('devices', jax.device_count())\n"
        "    if row['step'] == 2 and 'STOP' in os.environ: raise KeyboardInterrupt\n"
    )
    changes = {"train.callback": f"{tmp_path}/stop.py:stop", "train.checkpoint_every": 1}
    whole = command(*words("train", tmp_path / "whole", changes))
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    assert f"devices {cores}\n" in whole.stdout
    again = words("train", tmp_path / "again", changes)
    assert command(*again, env=os.environ | {"STOP": "1"}).returncode == 130
    assert command(*again).returncode == 0
    assert_same_run(tmp_path / "again", tmp_path / "whole")


def test_devices_that_all_solve_batches_do_not_wait_for_ever():
    script = """
import jax, numpy as np
from metaprox.cli import split_cpu
split_cpu(2, spare_threads=False)
from metaprox.core.linear_systems import solve_symmetric
solve = jax.vmap(solve_symmetric)
repeated = lambda x: jax.lax.fori_loop(0, 20, lambda _, y: solve(x, y), x)
mesh, each = jax.sharding.Mesh(np.array(jax.devices()), "d"), jax.sharding.PartitionSpec("d")
eyes = np.tile(np.eye(84), (16, 1, 1))
shared = jax.shard_map(repeated, mesh=mesh, in_specs=each, out_specs=each, check_vma=False)
np.testing.assert_array_equal(jax.jit(shared)(eyes), eyes)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_a_long_run_says_how_long(tmp_path, caplog):
    caplog.set_level("INFO", "metaprox")
    metaprox.train(config({"train.steps": 10**8}), tmp_path, callback=lambda *_: True)
    assert "training will take about" in caplog.text
