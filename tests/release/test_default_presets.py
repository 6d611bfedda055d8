"""A preset that names no method may change its method, but must take the keys that it took."""

import pytest

import metaprox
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
