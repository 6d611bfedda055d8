"""A preset may change its values, or its default method, but must take the keys that it took."""

import json
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import metaprox
from metaprox.configs.overrides import flatten
from metaprox.configs.unused import check_unused
from metaprox.kinds import DataCard
from metaprox.runs.building import build_learner, state_shapes

PROX_HEAD = {"prox_strength": 2.0, "learn_anchor": False, "folds": 2}
PROX_HEAD |= {"running_statistics": True, "samples": 2}
SHAPE = {"input_shape": [2, 2, 1], "outputs": 2, "pooled_classes": 4}


@pytest.mark.parametrize("dataset", ["sinusoid", "table", "images", "omniglot", "mini_imagenet"])
def test_the_default_method_takes_the_keys_of_prox_head(dataset, caplog):
    config = metaprox.load_config(dataset, {f"learner.{k}": v for k, v in PROX_HEAD.items()})
    card = DataCard(kind="", fingerprint="", categorical=True, **SHAPE)
    assert isinstance(build_learner(config, card), metaprox.Learner)
    assert ("has no use for learner.learn_anchor" in caplog.text) == (dataset == "table")


@pytest.mark.parametrize("name", ["mini_imagenet", "mini_imagenet:reptile"])
def test_a_preset_that_gained_weight_decay_still_takes_adam(name):
    assert metaprox.preset(name).train.weight_decay
    assert metaprox.load_config(name, {"train.optimizer": "adam"}).train.optimizer == "adam"


@pytest.mark.parametrize(("blocks", "residual"), [(4, True), (6, False)])
def test_a_preset_that_gained_residual_layers_still_takes_any_widths(blocks, residual, caplog):
    def shapes(config):
        card = DataCard(kind="", fingerprint="", categorical=True, **SHAPE)
        return jax.tree.map(jnp.shape, state_shapes(config, card).meta)

    widths = {"model.widths": (4,) * blocks}
    plain = shapes(metaprox.load_config("mini_imagenet", widths | {"model.depths": ()}))
    edited = metaprox.preset("mini_imagenet")
    edited.model.widths = widths["model.widths"]
    check_unused(edited)
    assert ("no residual layers" in caplog.text) != residual
    for config in (edited, metaprox.load_config("mini_imagenet", widths)):
        assert (shapes(config) != plain) == residual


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
