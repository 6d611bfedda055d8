import dataclasses
import shutil

import filelock
import jax
import pytest

import metaprox
from metaprox.configs import config_digest
from metaprox.reports import results
from study import cost, fingerprints
from study.lab import INNER_RATE, Arm, Lab
from study.ledger import Ledger, config_of


@pytest.fixture(scope="module")
def arm(tiny):
    settings = {"train.steps": 8, "learner.test_steps": 4, "eval.queries": 5, INNER_RATE: 0.009}
    return Arm("sinusoid:reptile", tiny | settings, tuned=(INNER_RATE,), seeds=2)


@pytest.fixture(scope="module")
def lab(tmp_path_factory, arm):
    folder = tmp_path_factory.mktemp("study")
    ledger = Ledger(folder / "ledger")
    lab = Lab(dataset="sinusoid", published=False, ledger=ledger, workdir=folder / "runs")
    lab.score(arm)
    return lab


def test_the_rate_is_chosen_on_validation_and_only_the_choice_is_tested(lab):
    trials, *tested = lab.ledger.records()
    assert trials["values"] == [0.003, 0.009, 0.027]
    assert "scores" not in trials
    _, best = min(zip(trials["losses"], trials["values"], strict=True))
    settings = [(run["settings"][INNER_RATE], run["settings"]["seed"]) for run in tested]
    assert settings == [(best, 0), (best, 1)]


def test_a_score_is_that_of_the_same_config_trained_alone(lab, arm, tmp_path):
    alone = metaprox.train(config_of(lab.ledger.records()[-1]), tmp_path)
    assert lab.score(arm).scores[-1].mean() == pytest.approx(alone["mean"], rel=1e-4)
    columns = ["status", "seed", "metric", "validation_mean", "parameters", "step", "episodes"]
    assert dict(lab.score(arm).runs.iloc[-1][columns]) == dict(results(tmp_path).iloc[0][columns])


def test_a_run_that_diverges_is_recorded_as_such(lab, arm, tmp_path):
    wild = dataclasses.replace(arm, tuned=(), seeds=1) | {INNER_RATE: 1e30}
    own = dataclasses.replace(lab, ledger=Ledger(tmp_path / "ledger"), workdir=tmp_path)
    assert str(own.score(wild)) == "diverged"


def test_beside_an_accelerator_a_fingerprint_comes_from_a_cpu_process(lab, monkeypatch):
    record = lab.ledger.records()[-1]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(fingerprints, "_known", {})
    monkeypatch.delattr(fingerprints, "rehearse")
    assert fingerprints.is_current(record["fingerprint"], config_of(record))


def test_results_of_code_that_computed_something_else_are_not_reused(lab, arm, monkeypatch):
    config = config_of(lab.ledger.records()[-1])
    changed = [1.01 * number for number in fingerprints.fingerprint(config)]
    monkeypatch.setattr(fingerprints, "fingerprint", lambda _: changed)
    with pytest.raises(metaprox.InputError, match=r"retire\.py"):
        lab.score(arm)
    with pytest.raises(metaprox.InputError, match="Remove it"):
        fingerprints.claim_folder(lab.workdir, config)


def test_a_run_that_another_process_has_or_that_is_not_selected_is_passed_over(lab, arm):
    other = dataclasses.replace(arm, tuned=(), seeds=1) | {"train.steps": 9}
    with filelock.FileLock(lab.workdir / f"{config_digest(lab.config(other))}.lock"):
        assert str(lab.score(other)) == "not run"
    assert str(dataclasses.replace(lab, only="maml").score(other)) == "not run"


def test_the_cost_counts_the_trials_each_run_once_and_every_test(lab, arm, tmp_path, monkeypatch):
    def rehearse(config):
        speed = metaprox.runs.rehearse(config)
        assert speed.step_seconds > 0 and speed.episode_seconds > 0
        return dataclasses.replace(speed, step_seconds=3600, episode_seconds=0.36)

    monkeypatch.setattr(cost, "rehearse", rehearse)
    empty = dataclasses.replace(lab, workdir=None, ledger=Ledger(tmp_path / "ledger"))
    for protocol in ("support", "transductive"):
        empty.score(arm, protocol=protocol)
    steps, episodes = 3 * 1 + 2 * 8, 3 * (20 + 2) + 2 * (2 * 20 + 2 * 20)
    assert cost.hours_by_preset(empty) == {arm.preset: pytest.approx(steps + episodes / 10_000)}


def test_the_ledger_alone_gives_the_scores_again(lab, arm):
    before, reader = lab.ledger.records(), dataclasses.replace(lab, workdir=None)
    shutil.rmtree(lab.workdir)
    assert str(lab.score(arm)) == str(reader.score(arm)) != "not run"
    assert lab.ledger.records() == before
    assert not list(lab.workdir.glob("*/results.json"))
    assert str(reader.score(arm, shots=3)) == "not run"
    assert (
        str(reader.score(dataclasses.replace(arm, seeds=3))) == f"{lab.score(arm)} (2 of 3 seeds)"
    )
