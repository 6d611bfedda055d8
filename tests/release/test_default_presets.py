"""A preset may change its values, or its default method, but must take the keys that it took."""

import json
import zipfile
from pathlib import Path

import pytest

import metaprox
from metaprox.configs.overrides import flatten
from metaprox.kinds import DataCard
from metaprox.runs.building import build_learner

PROX_HEAD = {"prox_strength": 2.0, "learn_anchor": False, "folds": 2}
PROX_HEAD |= {"running_statistics": True, "samples": 2}


@pytest.mark.parametrize("dataset", ["sinusoid", "table", "images", "omniglot", "mini_imagenet"])
def test_the_default_method_takes_the_keys_of_prox_head(dataset, caplog):
    config = metaprox.load_config(dataset, {f"learner.{k}": v for k, v in PROX_HEAD.items()})
    shape = {"input_shape": [2, 2, 1], "outputs": 2, "pooled_classes": 4}
    card = DataCard(kind="", fingerprint="", categorical=True, **shape)
    assert isinstance(build_learner(config, card), metaprox.Learner)
    assert ("has no use for learner.learn_anchor" in caplog.text) == (dataset == "table")


@pytest.mark.parametrize("name", ["mini_imagenet", "mini_imagenet:reptile"])
def test_a_preset_that_gained_weight_decay_still_takes_adam(name):
    assert metaprox.preset(name).train.weight_decay
    assert metaprox.load_config(name, {"train.optimizer": "adam"}).train.optimizer == "adam"


def test_a_preset_that_gained_residual_layers_still_takes_any_widths():
    def depths(blocks):
        return metaprox.load_config("mini_imagenet", {"model.widths": (32,) * blocks}).model.depths

    assert depths(6) == ()
    assert depths(4) == metaprox.preset("mini_imagenet").model.depths != ()


@pytest.mark.parametrize("name", ["sinusoid:maml", "omniglot:reptile", "table:prox_head"])
def test_a_config_with_only_the_keys_of_the_first_release_is_whole(name):
    with zipfile.ZipFile(Path(__file__).parent / "stored/v1.zip") as stored:
        files = [file for file in stored.namelist() if file.endswith("/config.json")]
        released = {key for file in files for key in flatten(json.loads(stored.read(file)))}
    config = metaprox.preset(name).unlock()
    for section in ("model", "train", "eval"):
        for key in [key for key in config[section] if f"{section}.{key}" not in released]:
            del config[section][key]
    assert "tuned_rate" not in config.model
    assert metaprox.load_config(config).model.tuned_rate == metaprox.preset(name).model.tuned_rate
