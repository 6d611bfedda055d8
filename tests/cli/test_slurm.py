import os
import re
import subprocess
import time

import pytest
import submitit  # noqa: F401  It resets logging, which under capsys would close pytest's stderr.

import metaprox
from metaprox.cli.main import main
from tests.runs.small_runs import assert_same_run, checkpoint_steps, config, rows, words

pytestmark = pytest.mark.skipif(
    "METAPROX_TEST_SLURM" not in os.environ,
    reason="These need a Slurm of their own: run .ci/slurm as root, which installs and starts one.",
)


def slurm(*command):
    return subprocess.check_output(command, text=True)


def log(folder):
    return "".join(file.read_text() for file in sorted(folder.glob("slurm/*.out")))


def wait_until(condition, folder):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline, log(folder)
        time.sleep(0.2)


def idle():
    return not slurm("squeue", "--noheader")


@pytest.fixture(autouse=True)
def empty_queue():
    yield
    slurm("scancel", "--me")


@pytest.fixture(scope="module")
def solo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("solo")
    metaprox.train(config(), folder)
    return folder


def test_an_array_of_jobs_trains_what_is_missing(solo, tmp_path, capsys):
    command = [*words("sweep", tmp_path), "--grid=seed=0,1", "--slurm=time=30"]
    assert main([*command, "--members_per_job=1"]) == 0
    assert capsys.readouterr().out.count("Job ") == 2
    wait_until(idle, tmp_path)
    assert log(tmp_path).count("- Job completed successfully") == 2, log(tmp_path)
    assert_same_run(tmp_path / "seed=0", solo)
    assert main(command) == 0
    assert "Nothing is missing" in capsys.readouterr().out


def test_the_tasks_of_a_job_join_as_hosts(solo, tmp_path):
    assert main([*words("sweep", tmp_path), "--grid=seed=0", "--slurm=ntasks_per_node=2"]) == 0
    wait_until(idle, tmp_path)
    assert log(tmp_path).count("- Job completed successfully") == 2, log(tmp_path)
    assert_same_run(tmp_path / "seed=0", solo, tolerance=1e-4)


def test_a_job_saves_and_requeues_on_preemption_and_before_its_time_limit(tmp_path, capsys):
    # Nothing but a signal makes this run save, or end.
    never = 10**9
    endless = {"train.steps": never, "train.validate_every": never}
    assert main([*words("sweep", tmp_path, endless), "--grid=seed=0", "--slurm=time=30"]) == 0
    job, run = re.search(r"Job (\d+)", capsys.readouterr().out)[1], tmp_path / "seed=0"
    stops = [
        ("sbatch", "--partition=urgent", f"--output={tmp_path}/urgent.out", "--wrap=true"),
        ("scancel", "--signal=USR2", job),
        ("scancel", job),
    ]
    metrics, saved = run / "metrics.jsonl", 0
    for stop in stops:
        size = metrics.stat().st_size if saved else 0
        wait_until(lambda size=size: metrics.exists() and metrics.stat().st_size > size, tmp_path)
        slurm(*stop)
        wait_until(lambda saved=saved: max(checkpoint_steps(run), default=0) > saved, tmp_path)
        saved = max(checkpoint_steps(run))
    wait_until(idle, tmp_path)
    assert log(tmp_path).count("and saved at step") == 3, log(tmp_path)

    metaprox.train(config(endless | {"train.steps": saved + 1}), tmp_path / "unbroken")
    assert rows(run) == rows(tmp_path / "unbroken")[:-1]


@pytest.mark.parametrize(
    ("settings", "status", "message"),
    [
        ("colour=red", 2, "colour"),
        ("time=1:00:00", 2, "whole number of minutes"),
        ("partition=absent", 1, "Invalid partition"),
    ],
)
def test_bad_settings_give_one_message(settings, status, message, tmp_path, capsys):
    assert main([*words("sweep", tmp_path), "--grid=seed=0", f"--slurm={settings}"]) == status
    assert message in capsys.readouterr().err.splitlines()[-1]
