"""The runs in `experiments/trained`, and the script that cuts a run down for it."""

import json
import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import metaprox
from fingerprints import ANSWERS, answers_of, made_up_images
from metaprox.configs import config_digest
from trained import TRAINED
from trained.keep import keep

PRESETS = {
    "mini_imagenet-record": "mini_imagenet:5w1s",
    "mini_imagenet-minibatch_prox": "mini_imagenet:minibatch_prox,5w1s,pretrained",
    "mini_imagenet-stoch_lwta_ml": "mini_imagenet:stoch_lwta_ml,5w1s,pretrained",
}
RUNS = sorted(config.parent for config in TRAINED.glob("*/config.json"))


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("folder", RUNS, ids=lambda folder: folder.name)
def test_a_kept_run_opens_and_answers_as_it_did(folder):
    run, stored = metaprox.load_run(folder), np.array(json.loads((folder / ANSWERS).read_text()))
    # Rounding flips some hard winners, and adapting by steps spreads that: up to 0.17 was seen.
    share = {"mini_imagenet-stochastic": 0.05, "mini_imagenet-stoch_lwta_ml": 0.4}
    assert_allclose(answers_of(run), stored, atol=share.get(folder.name, 0.02) * stored.std())
    if preset := PRESETS.get(folder.name):
        assert config_digest(run.config) == config_digest(metaprox.preset(preset))


def test_the_kept_runs_are_small_and_name_no_machines_folder():
    assert 0 < sum(map(size_of, RUNS)) < 20e6
    for file in (file for folder in RUNS for file in folder.rglob("*.json*")):
        assert not re.search(r'"(/|~)\w', file.read_text()), file


def test_a_finished_run_is_kept_with_its_parameters_and_its_score_in_less_room(tmp_path, tiny):
    settings = tiny | {"model.widths": (64, 64), "eval.checkpoint": "last"}
    config, images = (
        metaprox.load_config("cifar_fs:protonets", settings),
        made_up_images(6, channels=3),
    )
    whole, small = tmp_path / "whole", tmp_path / "small"
    score = metaprox.train(config, whole, dataset=images)["mean"]
    keep(whole, small)
    jax.tree.map(assert_array_equal, *(metaprox.load_run(x).meta for x in (whole, small)))
    assert size_of(small / "checkpoints") < size_of(whole / "checkpoints") / 3
    again = metaprox.evaluate_run(small, {"eval.checkpoint": "best"}, dataset=images)
    assert (again["mean"], again["checkpoint"]) == (score, "last")
    with pytest.raises(metaprox.InputError, match="already the kept copy"):
        keep(small, small)
