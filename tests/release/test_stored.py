"""Whatever a release stored still opens, resumes and predicts."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import metaprox
from metaprox.datasets import load_images
from metaprox.datasets.images.cache import open_dataset
from metaprox.store.run_folder import RunFolder

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("v*.zip"))
assert ARCHIVES


@pytest.fixture(autouse=True, params=ARCHIVES, ids=lambda path: path.stem)
def stored(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["stochastic", "table"])
def test_a_run_predicts_what_it_did(name):
    support, query = json.loads(Path("questions.json").read_text())[name]
    found = metaprox.load_predictor(f"runs/{name}").predict(support, query)
    expected = pd.read_csv(f"{name}-answers.csv").select_dtypes(float)
    assert len(expected.columns) >= 3
    pd.testing.assert_frame_equal(found[expected.columns].astype(float), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["stochastic", "table"])
def test_a_run_scores_what_it_did_and_resumes(name):
    folder = RunFolder(f"runs/{name}")
    before, rows = folder.read("results.json"), (folder.path / "metrics.jsonl").read_text()
    config = folder.config()
    config.data.path = Path(config.data.path).name
    again = metaprox.evaluate_run(folder.path, {"data.path": config.data.path})
    assert again["mean"] == pytest.approx(before["mean"], rel=1e-4)

    config.train.steps += 2
    assert metaprox.train(config, folder.path)["step"] == before["step"] + 2
    after = (folder.path / "metrics.jsonl").read_text()
    assert after.startswith(rows) and after.count("\n") == rows.count("\n") + 1


def test_a_cache_opens_as_the_data_that_it_was_made_from():
    (folder,) = (path for path in Path("cache").glob("images-v*/*") if path.is_dir())
    cached, fresh = (
        open_dataset(folder),
        load_images("images", path="shapes", size=8, min_classes=3),
    )
    assert cached.fingerprint == RunFolder("runs/stochastic").card().fingerprint
    assert (cached.train.images == fresh.train.images).all()
    assert cached.test.names == fresh.test.names


def test_a_sweep_is_reported():
    metaprox.reports.report("sweep")
    assert "seed" in next(Path("sweep").rglob("*.html")).read_text(encoding="utf-8")
