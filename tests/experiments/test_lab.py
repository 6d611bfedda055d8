import dataclasses
import json
import shutil

import pytest

import metaprox
from study.lab import Arm, Lab

RATE = "learner.inner_learning_rate"


@pytest.fixture(scope="module")
def arm(tiny):
    settings = tiny | {"train.steps": 8, "learner.test_steps": 4, "eval.queries": 5, RATE: 0.009}
    return Arm("sinusoid:reptile", settings, tuned=RATE, seeds=2)


@pytest.fixture(scope="module")
def lab(tmp_path_factory, arm):
    folder = tmp_path_factory.mktemp("study")
    lab = Lab(
        dataset="sinusoid", published=False, ledger=folder / "ledger", workdir=folder / "runs"
    )
    lab.score(arm)
    return lab


def entries(lab):
    return [json.loads(line) for line in lab.ledger.read_text().splitlines()]


def test_the_rate_is_chosen_on_validation_and_only_the_choice_is_tested(lab):
    trials, tested = entries(lab)[:3], entries(lab)[3:]
    assert [trial["settings"][RATE] for trial in trials] == [0.003, 0.009, 0.027]
    assert not any("blocks" in trial for trial in trials)
    best = min(trials, key=lambda trial: trial["loss"])["settings"][RATE]
    assert [(run["settings"][RATE], run["settings"]["seed"]) for run in tested] == [
        (best, 0),
        (best, 1),
    ]


def test_a_score_is_that_of_the_same_config_trained_alone(lab, arm, tmp_path):
    last = entries(lab)[-1]
    alone = metaprox.train(metaprox.load_config(last["preset"], last["settings"]), tmp_path)
    assert lab.score(arm).blocks[-1].mean() == pytest.approx(alone["mean"], rel=1e-4)


def test_the_ledger_alone_gives_the_scores_again(lab, arm):
    before = entries(lab)
    shutil.rmtree(lab.workdir)
    assert str(lab.score(arm)) == str(dataclasses.replace(lab, workdir=None).score(arm))
    assert entries(lab) == before
    assert not list(lab.workdir.glob("*/results.json"))
    assert str(dataclasses.replace(lab, workdir=None).score(arm, shots=3)) == "not run"
