"""A config file or object changes its method as a preset's name does."""

import copy
import pickle
from pathlib import Path

import pytest
from ml_collections import ConfigDict

import metaprox
from metaprox.cli.main import main

LEARNERS = """
from metaprox import learners


def capped(model, solver, *, cap, prox_strength=None):
    assert prox_strength is not None
    return learners.reptile(model, solver)


def plain(model, solver):
    return learners.reptile(model, solver)


def broken(model, solver):
    return learners.gradient_learner(model, solver, lambda meta, key, episode: episode.queries)


def no_context(model, solver):
    import dataclasses

    learner = learners.reptile(model, solver)
    return dataclasses.replace(learner, predict=lambda a, k, x: learner.predict(a, k, x))
"""
CONFIG = """
import metaprox


def get_config():
    config = metaprox.preset("sinusoid:minibatch_prox").unlock()
    config.learner.name, config.learner.cap = "mine.py:capped", 1.0
    config.train.steps = 7
    return config
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(LEARNERS)
    Path("config.py").write_text(CONFIG)


@pytest.mark.parametrize(
    ("preset", "method"),
    [
        ("sinusoid:reptile,5s", "maml"),
        ("omniglot:20w5s", "reptile"),
        ("omniglot:maml,paper", "protonets"),
        ("mini_imagenet:reptile,paper", "minibatch_prox"),
    ],
)
def test_an_object_gets_the_methods_preset_with_its_own_changes(preset, method):
    changes = {"train.steps": 7, "model.widths": (4,) * 3, "model.depths": (), "eval.seed": 3}
    config = metaprox.load_config(preset, changes)
    before = config.to_dict()
    switched = metaprox.load_config(config, {"learner.name": method})
    expected = metaprox.load_config(preset, changes | {"learner.name": method})
    assert switched.to_dict() == expected.to_dict() and config.to_dict() == before


def test_a_file_with_an_own_learner_changes_to_a_shipped_one():
    switched = metaprox.load_config("config.py", {"learner.name": "maml"})
    assert switched.to_dict() == metaprox.load_config("sinusoid:maml", {"train.steps": 7}).to_dict()


def test_own_tasks_and_their_keys_outlast_the_change():
    changes = {"data.name": "tasks.py:lines", "data.noise": 0.0}
    config = metaprox.load_config("omniglot:maml", changes)
    switched = metaprox.load_config(config, {"learner.name": "reptile"})
    assert switched.to_dict() == metaprox.load_config("omniglot:reptile", changes).to_dict()


def test_a_dry_run_takes_shipped_and_own_learners_in_one_grid(capsys):
    grid = "--grid=learner.name=prox_head,mine.py:capped,mine.py:plain"
    assert main(["sweep", "--config=config.py", grid, "--grid=seed=5", "--dry_run"]) == 0
    assert "Program 3:\n  learner.name=mine.py_plain,seed=5" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config=config.py --grid=learner.name=mine.py:broken", "mine.py, line 15: Attribute"),
        ("--config=config.py --grid=learner.cpa=1,2", "takes no 'cpa'"),
        ("--config=config.py --grid=learner.norm_p=1,2", "takes no 'norm_p'"),
        ("--config=sinusoid --grid=train.devices=99", "train.devices is 99"),
        ("--config=sinusoid --grid=learner.folds=7", "do not make 7 equal folds"),
        ("--config=images --grid=data.path=nowhere", "nowhere does not exist"),
        (
            "--config=config.py --grid=learner.name=mine.py:no_context "
            "--config.eval.protocol=transductive",
            "unexpected keyword argument 'context'",
        ),
    ],
)
def test_a_dry_run_refuses_what_would_not_run(flags, message, capsys):
    assert main(["sweep", *flags.split(), "--dry_run", "--workdir=sweep"]) == 2
    assert message in capsys.readouterr().err and not Path("sweep").exists()


def test_a_config_from_before_an_option_existed_still_loads():
    config = metaprox.preset("omniglot:protonets").unlock()
    del config.train["init_from"], config.data["mix"], config.learner["refinements"]
    assert metaprox.load_config(config).to_dict() == metaprox.preset("omniglot:protonets").to_dict()


def test_a_shape_that_was_set_by_hand_carries_none_of_the_old_methods_settings():
    config = metaprox.preset("omniglot:reptile")
    config.data.ways, config.data.shots = 30, 5
    switched = metaprox.load_config(config, {"learner.name": "maml"})
    assert switched.to_dict() == metaprox.preset("omniglot:maml,30w5s").to_dict()


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_an_edit_to_the_presets_own_value_outlasts_a_change_of_method(copied):
    config = metaprox.preset("sinusoid:maml")
    config.train.steps = config.train.steps
    switched = metaprox.load_config(copied(config), {"learner.name": "minibatch_prox"})
    expected = metaprox.load_config("sinusoid:minibatch_prox", {"train.steps": 5000})
    assert switched.to_dict() == expected.to_dict()


def test_a_section_may_be_replaced_whole():
    config = metaprox.preset("sinusoid:maml")
    config.model = ConfigDict(config.model.to_dict() | {"widths": (3,)})
    assert metaprox.load_config(config, {"learner.name": "reptile"}).model.widths == (3,)


def test_a_config_without_a_preset_cannot_change_its_method():
    plain = ConfigDict(metaprox.preset("sinusoid:maml").to_dict())
    assert metaprox.load_config(plain, {"seed": 3}).seed == 3
    with pytest.raises(metaprox.InputError, match="start the config from"):
        metaprox.load_config(plain, {"learner.name": "reptile"})
