"""Reinforcement learning through the same commands as any other kind of data."""

import json

import jax
import numpy as np
import pytest

import metaprox
from metaprox import reinforcement as rl
from metaprox.cli.main import main

SMALL = {
    "data.shots": 4,
    "model.widths": (8,),
    "train.steps": 4,
    "train.tasks": 2,
    "train.log_every": 2,
    "train.validate_every": 2,
    "train.validation_episodes": 4,
    "eval.episodes": 4,
    "eval.queries": 3,
}
FLAGS = [f"--config.{key}={value}" for key, value in SMALL.items()]
OWN = """
import dataclasses
import jax.numpy as jnp
from metaprox.reinforcement import navigation

def with_reward(reward):
    def step(key, at, action, goal):
        return at + 0.1 * action, at + 0.1 * action, reward(at, action), False
    return dataclasses.replace(navigation(), step=step, horizon=5)

def fine(scale): return with_reward(lambda at, action: scale + 0 * at[0])
def logarithm(): return with_reward(lambda at, action: jnp.log(at[0]))
def vector(): return with_reward(lambda at, action: at)
def far_out(): return with_reward(lambda at, action: jnp.sqrt(20 - abs(action[0])))
def nothing(): pass
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("navigation") / "run"
    assert main(["train", "--config=navigation:maml", f"--workdir={folder}", *FLAGS]) == 0
    return folder


def test_a_run_scores_and_plots_each_step(run):
    results = json.loads((run / "results.json").read_text())
    details = json.loads((run / results["details"]).read_text())
    assert (results["metric"], len(details["adaptation_curve"])) == ("return", 4)
    assert details["adaptation_curve"][-1]["mean"] == pytest.approx(results["mean"], rel=1e-3)
    lost = results["mean"] < results["baselines"]["random_actions"]["mean"]
    assert results["beaten_by"] == ["random_actions"] * lost
    plots = {path.stem for path in run.glob("plots/*")}
    assert plots == {"adaptation", "learning_curve", "trajectories"}
    rows = metaprox.load_run(run).rows
    assert results["validation"]["mean"] == max(row["validation_return"] for row in rows)


def test_a_resumed_run_is_the_same_run(run, tmp_path):
    def interrupt(workdir, row):
        raise KeyError

    config = metaprox.load_config("navigation:maml", SMALL)
    with pytest.raises(KeyError):
        metaprox.train(config, tmp_path, callback=interrupt)
    metaprox.train(config, tmp_path)
    resumed, whole = map(metaprox.load_run, (tmp_path, run))
    assert resumed.rows == whole.rows
    jax.tree.map(np.testing.assert_array_equal, resumed.meta, whole.meta)


def test_a_sweep_is_compared_and_reported(run, tmp_path, capsys):
    words = ["--config=navigation:maml", f"--workdir={tmp_path}", "--grid=seed=0,1", *FLAGS]
    assert main(["sweep", *words]) == 0
    first, second = (metaprox.load_run(tmp_path / f"seed={seed}").results for seed in (0, 1))
    assert first["mean"] == metaprox.load_run(run).results["mean"] != second["mean"]
    assert main(["compare", str(run), str(tmp_path / "seed=1")]) == 0
    assert main(["report", str(tmp_path)]) == 0
    assert "test return" in capsys.readouterr().out


def test_a_run_gives_its_policy_and_no_predictions(run, tmp_path, capsys):
    loaded, key = metaprox.load_run(run), jax.random.key(0)
    trials = rl.EnvironmentTasks(rl.navigation(), shots=4).sample(key)
    params = loaded.learner.adapt(loaded.meta, key, trials.support)
    assert rl.rollout(loaded.policy, params, key, trials.query).actions.shape == (100, 20, 2)
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    files = [f"--{flag}={tmp_path}/a.csv" for flag in ("support", "query")]
    assert main(["predict", f"--workdir={run}", *files, f"--output={tmp_path}/b.csv"]) == 2
    assert "does not apply to reinforcement learning" in capsys.readouterr().err


def test_an_own_environment_takes_its_own_keys(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    config = metaprox.load_config("navigation:reptile", SMALL)
    with config.unlocked():
        config.data.name, config.data.scale = f"{tmp_path}/own.py:fine", 3.0
    assert metaprox.train(config, tmp_path / "run")["mean"] == 15


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("data.name=own.py:logarithm", "a reward or an observation that is not finite"),
        ("data.name=own.py:vector", "The reward must be one number"),
        ("data.name=own.py:nothing", "must return a metaprox.reinforcement.Environment"),
        ("learner.inner_batch_size=2", "does not apply to reinforcement learning"),
        ("learner.name=protonets", "cannot learn a policy"),
        ("policy.discount=1.5", "from 0 to 1"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(
    flag, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    assert main(["train", "--config=navigation", "--workdir=run", *FLAGS, f"--config.{flag}"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_reward_that_fails_only_in_training_is_suspected(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    changes = {"data.name": f"{tmp_path}/own.py:far_out", "policy.initial_std": 30.0}
    with pytest.raises(metaprox.RunError, match="the environment gave a reward"):
        metaprox.train(metaprox.load_config("navigation:finetune", SMALL | changes), tmp_path / "r")
