import shutil

import pytest

import metaprox
from metaprox import InputError
from metaprox.cli.main import main
from tests.runs.small_runs import PRESET, SETTINGS, assert_same_run, contents, read, rows

pytestmark = pytest.mark.usefixtures("no_plots")

CODE = """
import flax.linen as nn
import jax

from metaprox import Learner, Meta, models
from metaprox.core import batch_loss


class Body(nn.Module):
    dropout: float

    @nn.compact
    def __call__(self, inputs, train):
        return nn.Dropout(self.dropout, deterministic=not train)(nn.tanh(nn.Dense(5)(inputs)))


def body(dropout):
    return models.from_linen(Body(dropout))


def bare_module(dropout):
    return Body(dropout)


def one_step(model, *, rate):
    def adapt(meta, key, support):
        gradient = jax.grad(lambda params: batch_loss(model, params, key, support))(meta.params)
        return jax.tree.map(lambda p, g: p - rate * g, meta.params, gradient)

    def meta_loss(meta, key, episode):
        loss = batch_loss(model, adapt(meta, key, episode.support), key, episode.query)
        return loss, (meta.state, {"query_loss": loss})

    def predict(params, key, inputs, context=None):
        return model.apply(params, key, inputs, train=False).value[None]

    def init(key, support):
        return Meta(params=model.init(key, support.inputs))

    return Learner(init=init, adapt=adapt, predict=predict, meta_loss=meta_loss)
"""
CONFIG = f"""
from ml_collections import ConfigDict

import metaprox


def get_config():
    config = metaprox.load_config("sinusoid:minibatch_prox", {SETTINGS}).unlock()
    config.learner = ConfigDict(dict(name="mine.py:one_step", rate=0.01))
    config.model.name, config.model.dropout = "mine.py:body", 0.1
    config.model.activation, config.model.widths = "relu", (40, 40)
    config.train.queries = 5
    return config
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / ".pyproject"
    folder.mkdir()
    (folder / "mine.py").write_text(CODE)
    (folder / "config.py").write_text(CONFIG)
    return folder


def load(project, changes=None):
    return metaprox.load_config(str(project / "config.py"), changes)


def test_own_code_trains_resumes_and_is_evaluated_from_a_moved_folder(
    project, tmp_path, monkeypatch
):
    results = metaprox.train(load(project), tmp_path / "whole")
    assert (results["method"], results["parameters"]) == ("one_step", 10 + 6)
    assert results["adaptation_steps"] is None
    metaprox.train(load(project, {"train.steps": 2}), tmp_path / "half")
    moved = (tmp_path / "half").rename(tmp_path / "moved")
    metaprox.train(load(project), moved)
    assert_same_run(moved, tmp_path / "whole")
    assert read(moved, "run.json")["extended_from"] == [2]

    (project / "mine.py").write_text(CODE.replace("p - rate", "p + rate"))
    before = contents(moved)
    with pytest.raises(InputError, match=r"mine\.py has changed"):
        metaprox.train(load(project), moved)
    assert contents(moved) == before

    shutil.rmtree(project)
    trained = read(moved)
    assert metaprox.evaluate_run(moved) == trained

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    warm = metaprox.load_config(PRESET, SETTINGS | {"train.init_from": str(moved)})
    for opening in (
        metaprox.load_predictor,
        metaprox.load_run,
        metaprox.evaluate_run,
        lambda _: metaprox.train(warm, tmp_path / "warm"),
    ):
        with pytest.raises(InputError, match=r"would run .*learner\.py.*metaprox trust"):
            opening(moved)
    assert main(["train", f"--workdir={moved}"]) == 2
    metaprox.trust(moved)
    assert metaprox.load_run(moved).step == 6


RULES = """
import dataclasses

import jax

from metaprox import learners


def two_steps(model, solver):
    return learners.maml(model, dataclasses.replace(solver, steps=2))


def stuck(model, solver):
    learner = two_steps(model, solver)
    loss = lambda meta, *rest: learner.meta_loss(jax.lax.stop_gradient(meta), *rest)
    return dataclasses.replace(learner, meta_loss=loss)
"""


def from_reptile(folder, rule, tiny):
    (folder / "rules.py").write_text(RULES)
    config = metaprox.load_config("sinusoid:reptile", tiny)
    config.learner.name = f"{folder}/rules.py:{rule}"
    return config


def test_an_own_learner_gets_queries_and_its_true_steps_and_no_later_edit(tmp_path, tiny):
    def edit(*_):
        (tmp_path / "rules.py").write_text("raise SystemExit")

    config = from_reptile(tmp_path, "two_steps", tiny)
    results = metaprox.train(config, tmp_path / "run", callback=edit)
    assert (results["train_shape"]["queries"], results["adaptation_steps"]) == (5, 2)
    assert all(row["gradient_norm"] > 0 for row in rows(tmp_path / "run"))
    assert metaprox.train(from_reptile(tmp_path, "two_steps", tiny), tmp_path / "run") == results


def test_a_run_whose_meta_gradient_is_always_zero_fails_each_time(tmp_path, tiny):
    for _ in range(2):
        with pytest.raises(metaprox.RunError, match="meta-gradient was zero at every step"):
            metaprox.train(from_reptile(tmp_path, "stuck", tiny), tmp_path / "run")
    assert not (tmp_path / "run/results.json").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learner.name": "missing.py:one_step"}, "Cannot load missing.py"),
        ({"learner.name": "mine.py:two_steps"}, "no attribute 'two_steps'"),
        ({"learner.name": "broken.py:one_step"}, "Cannot load broken.py.*line 1"),
        ({"learner.name": "no_such_package:one_step"}, "Cannot load no_such_package"),
        ({"learner.name": "mine.py:body"}, "does not fit body"),
        ({"model.name": "mine.py:bare_module"}, "must return a metaprox.Model, not a Body"),
        ({"model.name": "conv5"}, "Did you mean conv4"),
    ],
)
def test_code_that_does_not_fit_is_refused(changes, message, project, monkeypatch):
    monkeypatch.chdir(project)
    (project / "broken.py").write_text("def one_step(:")
    with pytest.raises(InputError, match=message):
        metaprox.train(load(project, changes), "run")
    assert not (project / "run").exists()
