import importlib
import json
import types

import jax.numpy as jnp
import numpy as np
import pytest

import metaprox
import records
import retire
from metaprox.configs import config_digest
from stochlwta import step_times
from stochlwta.active_learning import label_actively
from study.page import FIGURES, picture_of
from study.rows import kept, path_of


@pytest.mark.parametrize("name", retire.studies())
def test_a_page_says_what_the_kept_lines_of_its_comparison_hold(name):
    study, rows = importlib.import_module(name), kept(name)
    assert retire.matches_its_file(name)
    text = study.page(rows).markdown(name)
    assert text == path_of(name, ".md").read_text(encoding="utf-8")
    assert (FIGURES / picture_of(name)).exists() == ("](figures/" in text)


def test_the_page_of_records_says_what_the_kept_runs_hold():
    assert records.page().markdown("") == path_of("records", ".md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "file",
    [
        *("characters", "stochlwta.same_size", "stochlwta.task_batch"),
        *("minibatchprox.published", "minibatchprox.published:tiered_imagenet,10w5s"),
        *("stochlwta.published", "stochlwta.published:mini_imagenet,5w5s"),
    ],
)
def test_a_comparisons_file_gives_each_row_a_config_of_its_own(file):
    name, *argument = file.split(":")
    plans = importlib.import_module(name).get_comparison(*argument).plan()
    assert len({config_digest(config) for config, _ in plans.values()}) == len(plans)


def one_of_each_method():
    def parts(config):
        return config.learner.name, config.learner.get("regularizer"), config.model.activation

    rows = (row for name in retire.studies() for row in retire.fingerprints_of(name))
    found = {parts(config): (recorded, config) for recorded, config in rows}
    return [pytest.param(*row, id="-".join(filter(None, name))) for name, row in found.items()]


@pytest.mark.parametrize(("recorded", "config"), one_of_each_method())
def test_a_figure_is_what_todays_code_would_give(recorded, config):
    """Each takes a compilation, so only `retire.py` checks them all."""
    assert retire.is_current(recorded, config), "Run its study again."


def test_a_measured_preset_still_has_its_config():
    """Their fingerprints take minutes, so only `retire.py` checks those."""
    for name, score in json.loads(retire.PRESET_SCORES.read_text()).items():
        assert score["config"] == config_digest(metaprox.preset(name)), name


def test_a_time_is_the_fastest_turns_over_mamls(monkeypatch):
    turns = []

    def rehearse(config, steps):
        turns.append((name := config.learner.name, config.model.name, config.train.tasks))
        step, episode = {"maml": (2, 4), "bmaml": (6, 8)}.get(name, (config.train.tasks, 1))
        delay = 0 if turns.count(turns[-1]) == 2 else 5
        return types.SimpleNamespace(step_seconds=step + delay, episode_seconds=episode + delay)

    monkeypatch.setattr(step_times, "rehearse", rehearse)
    text = step_times.page().markdown("")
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
