import dataclasses
import importlib
import types

import jax.numpy as jnp
import numpy as np
import pytest

import metaprox
import retire
from metaprox.configs import config_digest
from minibatchprox import long_adaptation
from stochlwta import step_times, uncertainty
from stochlwta.active_learning import RULES, label_actively
from study.binary import FIGURES, picture_name
from study.lab import Lab
from study.ledger import RESULTS, Ledger, config_of
from study.measurements import Measurement

TABLES = [name for name in retire.page_names() if "published" not in name]


@pytest.mark.parametrize("name", retire.page_names())
def test_a_page_says_what_the_ledger_holds(name):
    text = retire.page_from_ledger(name).markdown(picture_name(name))
    assert text == (RESULTS / f"{name}.md").read_text(encoding="utf-8")
    assert (FIGURES / picture_name(name)).exists() == ("](figures/" in text)


@pytest.mark.parametrize(
    "name",
    [
        "characters",
        "minibatchprox.strength",
        *(f"stochlwta.{x}" for x in ("ablations", "same_size", "task_batch")),
    ],
)
def test_a_comparisons_file_gives_each_row_a_config_of_its_own(name):
    plans = importlib.import_module(name).get_comparison().plan()
    assert len({config_digest(config) for config, _ in plans.values()}) == len(plans)


RECORDS = Ledger(RESULTS / "ledger.jsonl").records()


def test_every_figure_is_of_the_config_that_its_preset_gives_today():
    for record in RECORDS:
        assert record["key"].startswith(config_digest(config_of(record))), record["preset"]


def one_of_each_method():
    def parts(config):
        return config.learner.name, config.learner.get("regularizer"), config.model.activation

    return {parts(config_of(record)): record for record in RECORDS}.values()


@pytest.mark.parametrize("record", one_of_each_method(), ids=lambda record: record["preset"])
def test_a_figure_is_what_todays_code_would_give(record):
    """Each takes a compilation, so only `retire.py` checks them all."""
    assert not retire.is_outdated(record), "Run experiments/retire.py, or measure it again."


def test_a_measured_preset_still_has_its_config():
    """Their fingerprints take minutes, so only `retire.py` checks those."""
    for record in retire.preset_records():
        assert record["key"] == config_digest(metaprox.preset(record["preset"])), record["preset"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretending(Lab):
    """Checks each config, and answers every score with the same made-up one."""

    def measure(self, arm, measure, **test):
        self.config(arm | {f"eval.{key}": value for key, value in test.items()})
        test = {"status": "finished", "scores": [0.98, 0.99]}
        record = test | {"metric": "accuracy", "validation_mean": 1, "device": "", "step": 1}
        record |= dict.fromkeys(RULES, test) | {"steps": [test] * 4, "train_seconds": 1}
        record |= {key: {"steps": [test] * 7, "best": 2} for key in long_adaptation.NOISES}
        measures = dict.fromkeys(("accuracy", "selective", "miscalibration"), test)
        record |= dict.fromkeys(uncertainty.TESTS, measures)
        self.found.append(record)
        return Measurement([record] * 3)


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize("name", TABLES)
def test_a_table_fills_at_both_budgets(name, published):
    study, _, dataset = name.partition("-")
    lab = Pretending(dataset=dataset or "sinusoid", published=published, ledger=None)
    text = importlib.import_module(study.replace("/", ".")).study(lab).markdown("")
    assert "\n| --- |" in text
    assert "not run" not in text.lower()


@pytest.mark.parametrize("published", [False, True])
def test_a_time_is_the_fastest_turns_over_mamls(monkeypatch, published):
    turns = []

    def rehearse(config, steps):
        turns.append((name := config.learner.name, config.model.name, config.train.tasks))
        step, episode = {"maml": (2, 4), "bmaml": (6, 8)}.get(name, (config.train.tasks, 1))
        delay = 0 if turns.count(turns[-1]) == 2 else 5
        return types.SimpleNamespace(step_seconds=step + delay, episode_seconds=episode + delay)

    monkeypatch.setattr(step_times, "rehearse", rehearse)
    text = step_times.study(Lab(dataset="omniglot", published=published, ledger=None)).markdown("")
    (row,) = (line for line in text.splitlines() if line.startswith("| BMAML"))
    assert row.endswith("| 3.0 / 2.0 | 5.0 / 5.0 |")
    assert "| Time | 0.20 | 0.50 | 1.00 | 2.00 |" in text
    methods = list(step_times.PUBLISHED) * step_times.ROUNDS
    assert [name for name, network, _ in turns if network != "mlp"] == methods


def test_labelling_by_variance_beats_chance_when_the_variance_is_a_posteriors():
    def predict(support, key, inputs):
        def kernel(a, b):
            return jnp.exp(-0.5 * (a - b.T) ** 2)

        known = kernel(support.inputs, support.inputs) * jnp.outer(support.mask, support.mask)
        across = kernel(inputs, support.inputs) * support.mask
        weights = jnp.linalg.solve(known + 0.01 * jnp.eye(len(known)), across.T).T
        std = jnp.sqrt(jnp.maximum(1 - (weights * across).sum(1, keepdims=True), 0))
        return weights @ support.targets + jnp.stack([-std, std])

    process = metaprox.Learner(
        init=None, adapt=lambda meta, key, support: support, predict=predict, meta_loss=None
    )
    errors, gaps = (np.mean(x, axis=1) for x in label_actively(process, (), episodes=50))
    by_variance, at_random, farthest = range(3)
    assert errors[by_variance] < 0.5 * errors[at_random]
    assert gaps[at_random] < 0.7 * gaps[by_variance] <= gaps[farthest]
