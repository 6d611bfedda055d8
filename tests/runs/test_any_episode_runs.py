"""Runs on inputs of several parts, on sequences, and by a metric of one's own."""

import numpy as np
import pandas as pd
import pytest

import metaprox
from metaprox import InputError

CODE = """
import flax.linen as nn, flax.struct, jax, jax.numpy as jnp, numpy as np
import metaprox

@flax.struct.dataclass
class About:
    shift: jax.Array

class Source:
    def __init__(self, shots, queries, tokens):
        self.shots, self.queries, self.tokens = shots, queries, tokens

    def sample(self, key):
        ids = jax.random.randint(key, (self.shots + self.queries, 3), 0, 5)
        inputs = {"ids": ids, "about": About(ids[:, 0] / 5)}
        rows = metaprox.Batch.from_values(inputs, ids.sum(1))
        rows = metaprox.Batch.from_tokens(inputs, (ids + 1) % 5) if self.tokens else rows
        parts = slice(self.shots), slice(self.shots, None)
        support, query = (jax.tree.map(lambda x: x[part], rows) for part in parts)
        return metaprox.Episode(support=support, query=query)

def sums(shots, queries):
    return Source(shots, queries, False)

def successors(shots, queries):
    return Source(shots, queries, True)

class Tokens(nn.Module):
    @nn.compact
    def __call__(self, inputs):
        return nn.Embed(5, 8)(inputs["ids"]) + inputs["about"].shift[:, None, None]

def tokens():
    return metaprox.models.from_linen(Tokens())

def closeness(outputs, batch, power=1):
    return -np.abs(outputs - batch.targets)[:, 0] ** power

def undefined(outputs, batch):
    return np.where(batch.targets[:, 0] > 0, np.nan, 1.0)

def target(outputs, batch):
    return batch.targets[:, 0]
"""
IDS = np.random.default_rng(0).integers(5, size=(10, 3))
INPUTS = {"ids": IDS, "about": {"shift": IDS[:, 0] / 5}}


@pytest.fixture
def code(tmp_path):
    (tmp_path / "own.py").write_text(CODE)
    return tmp_path / "own.py"


def test_a_sweep_on_parts_chooses_by_ones_own_metric_and_predicts(code, tmp_path, tiny):
    keys = {"data.name": f"{code}:sums", "metric.name": f"{code}:closeness", "metric.power": 2.0}
    keys |= {"metric.higher_is_better": True, "train.steps": 30, "train.validate_every": 15}
    grid = {"train.learning_rate": [1e-9, 0.05]}
    outcomes = metaprox.sweep(
        "sinusoid:fomaml", tmp_path / "s", grid, tiny | keys | {"learner.test_steps": 0}
    )
    worse, better = outcomes.values()
    assert better["metric"] == "closeness" and worse["mean"] < better["mean"] < 0
    assert worse["beaten_by"] == ["per_task_ridge"]
    assert "validation: train.learning_rate=0.05" in metaprox.reports.report(tmp_path / "s").summary
    first, second = (tmp_path / "s" / name for name in outcomes)
    assert metaprox.reports.compare(first, second)[1].verdict == "better"
    tested = metaprox.load_run(second).evaluate()
    assert -np.square(tested.outputs - tested.targets).mean() == pytest.approx(better["mean"], 1e-4)

    code.unlink()
    predictor = metaprox.load_predictor(second)
    answers = predictor.predict((INPUTS, IDS.sum(1)), INPUTS)
    arrays = {"inputs/ids": IDS, "inputs/about/shift": IDS[:, 0] / 5, "targets": IDS.sum(1)}
    np.savez(file := tmp_path / "rows.npz", **arrays)
    pd.testing.assert_frame_equal(predictor.predict(file, file), answers)
    assert np.corrcoef(answers.y_mean, IDS.sum(1))[0, 1] > 0.3
    with pytest.raises(InputError, match=r"need the parts about/shift, ids, not ids"):
        predictor.predict(file, {"ids": IDS})


def test_a_run_on_sequences_learns_them_and_predicts(code, tmp_path):
    keys = {"data.name": f"{code}:successors", "model.name": f"{code}:tokens", "train.steps": 40}
    keys |= {"eval.episodes": 5, "train.validation_episodes": 5, "eval.queries": 3}
    keys |= {"learner.inner_learning_rate": 1.0, "learner.test_steps": 20}
    with pytest.raises(InputError, match=r"set data\.vocabulary"):
        metaprox.train(metaprox.load_config("sinusoid:reptile", keys), tmp_path / "run")
    with pytest.raises(InputError, match="gives the token 4"):
        metaprox.train(
            metaprox.load_config("sinusoid:reptile", keys | {"data.vocabulary": 4}),
            tmp_path / "run",
        )
    config = metaprox.load_config("sinusoid:reptile", keys | {"data.vocabulary": 5})
    results = metaprox.train(config, tmp_path / "run")
    assert results["metric"] == "nll" and results["mean"] < 0.3
    assert results["baselines"]["token_counts"]["mean"] == pytest.approx(np.log(5), 0.1)
    answers = metaprox.load_predictor(tmp_path / "run").predict((INPUTS, (IDS + 1) % 5), INPUTS)
    assert answers.prediction.tolist() == ((IDS + 1) % 5).tolist()


def test_a_metric_that_gives_no_number_is_named(code, tmp_path, tiny):
    keys = tiny | {"metric.name": f"{code}:undefined", "metric.higher_is_better": False}
    with pytest.raises(metaprox.RunError, match="The metric undefined is not finite"):
        metaprox.train(metaprox.load_config("sinusoid:reptile", keys), tmp_path / "run")


def test_a_metric_sees_a_tables_own_units_and_needs_its_direction(code, tmp_path, tiny):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(12), np.arange(12) + 6)
    table = pd.DataFrame({"g": groups, "x": rng.random(len(groups))})
    table.assign(y=1000 + 10 * table.x).to_csv(tmp_path / "t.csv", index=False)
    keys = {
        "data.path": str(tmp_path / "t.csv"),
        "data.task_column": "g",
        "data.target_columns": "y",
    }
    keys |= tiny | {"metric.name": f"{code}:target", "data.weigh_by_size": True}
    with pytest.raises(InputError, match=r"set metric\.higher_is_better"):
        metaprox.load_config("table:reptile", keys)
    config = metaprox.load_config("table:reptile", keys | {"metric.higher_is_better": False})
    results = metaprox.train(config, tmp_path / "run")
    assert 1002 < results["mean"] < 1008
    assert results["baselines"]["pooled"]["mean"] == pytest.approx(results["mean"])


def test_meta_datasets_episodes_from_a_config(tmp_path, tiny):
    from fingerprints import made_up_images

    keys = tiny | {"data.sampler": "meta_dataset", "data.min_ways": 2, "train.ways": 6}
    config = metaprox.load_config("cifar_fs:protonets,6w3s", keys)
    results = metaprox.train(config, tmp_path, dataset=(images := made_up_images(6, channels=3)))
    assert results["episode_options"]["meta_dataset"] and results["mean"] > 0.6
    tested = metaprox.load_run(tmp_path).evaluate(dataset=images)
    assert len(set(tested.mask.sum(1))) > 2
