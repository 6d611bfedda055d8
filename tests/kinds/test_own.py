import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import metaprox
from metaprox import InputError
from metaprox.cli.main import main
from metaprox.kinds.loading import load_data
from metaprox.prediction import adaptation

TASKS = """
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from metaprox import Batch, Episode, kinds, tasks


@dataclasses.dataclass
class Lines:
    shots: int
    queries: int
    slope: float

    def sample(self, key):
        w, x = jnp.split(jax.random.normal(key, (1 + self.shots + self.queries, 2)), [1])
        x, y = (jnp.split(v, [self.shots]) for v in (x, self.slope * x @ w.T))
        return Episode(support=Batch.from_values(x[0], y[0]), query=Batch.from_values(x[1], y[1]))


def lines(shots, queries, slope=1.0):
    return Lines(shots, queries, slope)


def blobs(split, ways, shots, queries):
    rng = np.random.default_rng(len(split))
    rows = np.repeat(rng.normal(size=(9, 2, 2)), 9, 0) + 0.01 * rng.normal(size=(81, 2, 2))
    return tasks.class_tasks(np.float32(rows), [9] * 9, ways=ways, shots=shots, queries=queries)


def fixed(split):
    return blobs(split, 3, 2, 4)


def source_of(sample):
    return lambda: type("Source", (), {"sample": staticmethod(sample)})()


number = lambda: 3
no_episode = source_of(lambda key: (1.0, 2.0))
failing = source_of(lambda key: undefined)
rows = Batch(inputs=np.ones((2, 1)), targets=np.arange(2), mask=np.ones(2, bool))
plain_labels = source_of(lambda key: Episode(support=rows, query=rows))
unkeyed = source_of(lambda key: Episode(support=constant, query=constant))
constant = Batch.from_values(np.random.rand(2, 1), np.ones(2))

unsplit = lambda: fixed("")
same_splits = lambda split: fixed("")


def of_rows(inputs=lambda x: x, targets=lambda x: x):
    def sample(key):
        x = jax.random.normal(key, (4, 3))
        rows = Batch(inputs=inputs(x), targets=targets(x), mask=np.ones(4, bool))
        return Episode(support=rows, query=rows)

    return source_of(sample)


one_boolean = of_rows(targets=lambda x: x[:, :1] > 0)
several_labels = of_rows(targets=lambda x: x > 0)
tokens = of_rows(targets=lambda x: (x > 0).astype(int))


class Pictures:
    def __init__(self, path):
        self.pixels = np.load(f"{path}/pixels.npy")

    def sample(self, key):
        pixels = jax.random.permutation(key, self.pixels)
        rows = Batch.from_values(pixels, pixels.mean((1, 2, 3)))
        return Episode(support=rows, query=rows)


def load(config, dataset, like):
    card = kinds.DataCard(
        kind="lines", fingerprint="1", input_shape=[2], outputs=1, categorical=False
    )
    source = lambda split, **shape: jax.tree_util.register_static(
        type("Static", (), {"sample": lambda _, key: lines(**shape).sample(key)})
    )()
    return kinds.Data(card=card, **kinds.load_splits(config, source))


KIND = kinds.Kind(load=load, codec=None, units=lambda card: [10.0], baselines=lambda *_: {})
"""
LINEAR = {"model.name": "mlp", "model.widths": (), "train.steps": 2, "eval.queries": 4}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("metaprox.runs.results._write_plots", lambda *_: None)
    Path("tasks.py").write_text(TASKS)


@pytest.fixture
def own(tiny):
    def config(preset, function, changes=None):
        named = {"data.name": f"tasks.py:{function}"}
        return metaprox.load_config(preset, tiny | LINEAR | (changes or {}) | named)

    return config


def test_own_regressions_sweep_report_resume_and_predict_without_their_file(own):
    config = own("sinusoid", "lines", {"data.slope": "2.0"})
    results = metaprox.sweep(config, "sweep", {"seed": [0, 1]})["seed=0"]
    assert (results["dataset"], results["shots"]) == ("lines", 10)
    assert results["mean"] < 0.05 and "per_task_ridge" in results["baselines"]
    assert "lines" in metaprox.reports.report("sweep").summary

    assert metaprox.evaluate_run("sweep/seed=0", on="tasks.py:lines")["mean"] == results["mean"]
    steeper = {"data.slope": 200.0}
    elsewhere = metaprox.evaluate_run("sweep/seed=0", steeper, on="tasks.py:lines")
    assert elsewhere["mean"] == pytest.approx(1e4 * results["mean"], rel=1e-2)
    assert elsewhere["data_fingerprint"] != results["data_fingerprint"]

    Path("tasks.py").unlink()
    shutil.move("sweep/seed=0", "moved")
    assert main(["train", "--workdir=moved", "--config.train.steps=4"]) == 0
    Path("moved/code/data.py").write_text("raise SystemExit")
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["x0", "x1"])
    table.assign(y=table.x0 - table.x1)[:15].to_csv("known.csv", index=False)
    table[15:].to_csv("wanted.csv", index=False)
    files = ["--support=known.csv", "--query=wanted.csv", "--output=out.csv"]
    assert main(["predict", "--workdir=moved", *files]) == 0
    found = pd.read_csv("out.csv")
    np.testing.assert_allclose(found.y_mean, found.x0 - found.x1, atol=0.1)


def test_own_classes_take_every_episode_option_and_adapt_once(own, monkeypatch):
    options = {"data.min_ways": 2, "data.min_shots": 1, "data.unlabelled": 2}
    changes = options | {"learner.refinements": 1, "train.ways": 4, "model.center": False}
    results = metaprox.train(own("omniglot:protonets,3w2s", "blobs", changes), "run")
    assert results["episode_options"] == {"min_ways": 2, "min_shots": 1, "unlabelled": 2}
    assert (results["ways"], results["queries"], results["train_shape"]["ways"]) == (3, 4, 4)
    assert results["mean"] > 0.95

    points = np.float32([0, 1, 0.6, 3, 3, 3])[:, None, None] * np.ones((2, 2))
    predictor, support = metaprox.load_predictor("run"), (points[:2], ["near", "far"])
    adapted = predictor.adapt(support)
    numbered = predictor.adapt((points[:2], [1, 0]))
    refined = predictor.adapt(support, unlabelled=points[3:])
    np.savez("known.npz", inputs=support[0], targets=support[1])
    whole = predictor.predict("known.npz", points)
    pd.testing.assert_frame_equal(adapted.predict(points), whole)
    assert numbered.classes == ["0", "1"] and metaprox.load_run("run").card.pooled_classes == 9
    assert refined.predict(points[2:3]).prediction[0] == "near"
    monkeypatch.delattr(adaptation, "_adapt")
    assert adapted.predict(points[2:3]).prediction[0] == "far"
    with pytest.raises(InputError, match=r"must have shape \[6, 2, 2\], not \[6, 2\]"):
        adapted.predict(points[:, 0])


def test_a_source_that_fixes_its_own_shape_is_reported_by_it(own):
    data = load_data(own("omniglot:protonets", "fixed"))
    assert data.shapes["test"] == {"ways": 3, "shots": 2, "queries": 4}


def test_the_fingerprint_follows_the_tasks_and_not_the_method(own):
    def fingerprint(*given):
        return load_data(own(*given)).card.fingerprint

    usual = fingerprint("sinusoid", "lines")
    assert usual == fingerprint("sinusoid:reptile", "lines", {"eval.shots": 2})
    assert usual != fingerprint("sinusoid", "lines", {"data.slope": 3})
    Path("tasks.py").write_text(TASKS.replace("self.slope * x", "x"))
    assert usual != fingerprint("sinusoid", "lines")


def test_own_pixels_are_scaled_alike_in_training_and_prediction_and_are_fingerprinted(own):
    pixels = np.random.default_rng(0).integers(256, size=(12, 2, 2, 1), dtype=np.uint8)
    np.save("pixels.npy", pixels)
    config = own("sinusoid", "Pictures", {"data.path": "."})
    assert metaprox.train(config, "run")["baselines"]["per_task_ridge"]["mean"] < 1
    predictor, targets = metaprox.load_predictor("run"), pixels.mean((1, 2, 3))
    raw, scaled = (predictor.predict((x, targets), x) for x in (pixels, pixels / 255))
    pd.testing.assert_frame_equal(raw, scaled, rtol=1e-3)
    np.save("pixels.npy", pixels[::-1])
    with pytest.raises(InputError, match="The data has changed"):
        metaprox.train(config, "run")


def test_a_kind_plugs_in_from_a_file(own):
    plain, scaled = (metaprox.train(own("sinusoid", name), name) for name in ("lines", "KIND"))
    assert scaled["mean"] == pytest.approx(100 * plain["mean"], rel=1e-3)
    assert scaled["baselines"] == {}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("missing", "has no attribute 'missing'"),
        ("number", "must return a task source with sample(key), not a int"),
        ("no_episode", "must return a metaprox.Episode"),
        ("failing", "tasks.py, line 43: NameError"),
        ("plain_labels", "must be [rows, d], not [2]"),
        ("unsplit", "tested on the classes or tasks that it trains on"),
        ("same_splits", "tested on the classes or tasks that it trains on"),
        ("one_boolean", "one column of booleans"),
        ("several_labels", "several labels or none"),
        ("tokens", "so set data.vocabulary"),
        ("unkeyed", "ignores its key"),
        ("lines --config.data.pool=5", "data.pool would have no effect"),
        ("blobs", "does not fit blobs: missing a required argument: 'ways'"),
        ("lines --config.data.slop=2", "unexpected keyword argument 'slop'"),
        ("fixed --config.eval.shots=1", "takes no `shots`"),
        ("lines --config.model.name=conv4", "A convolution needs images"),
    ],
)
def test_a_mistake_exits_with_2_and_writes_nothing(flags, message, capsys):
    named = f"--config.data.name=tasks.py:{flags}".split()
    assert main(["train", "--config=sinusoid", "--workdir=run", *named]) == 2
    assert message in capsys.readouterr().err and not Path("run").exists()
