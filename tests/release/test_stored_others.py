"""A release's runs on encoders, their vector cache and its policy still open, and answer alike."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import metaprox
from metaprox.encoders import Encoder

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("others-*.zip"))
assert ARCHIVES


@pytest.fixture(autouse=True, params=ARCHIVES, ids=lambda path: path.stem)
def stored(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    for file in Path("runs").glob("*/*.json"):
        file.write_text(file.read_text().replace("/moved", str(tmp_path)))


@pytest.mark.parametrize("name", ["text", "photos"])
def test_a_run_on_an_encoder_predicts_what_it_did(name):
    support, query = json.loads(Path("questions.json").read_text())[name]
    found = metaprox.load_predictor(f"runs/{name}").predict(support, query)
    expected = pd.read_csv(f"{name}-answers.csv").select_dtypes(float)
    assert len(expected.columns) >= 5
    pd.testing.assert_frame_equal(found[expected.columns].astype(float), expected, atol=1e-3)


def test_the_vector_cache_spares_the_encoder(monkeypatch):
    encoder: Encoder = metaprox.encoders.load_encoder("vit")
    computed = encoder.embed("labelled", cache=False)
    monkeypatch.setenv("METAPROX_CACHE", "cache")
    monkeypatch.setattr(encoder, "_compute", None)
    assert encoder.embed("labelled") == pytest.approx(computed, abs=1e-4)


@pytest.mark.parametrize("name", ["text", "policy"])
def test_a_run_scores_what_it_did_and_resumes(name):
    run = metaprox.load_run(f"runs/{name}")
    assert run.evaluate().score.mean == pytest.approx(run.results["mean"], rel=1e-2)
    run.config.train.steps += 2
    assert metaprox.train(run.config, f"runs/{name}")["step"] == run.step + 2


def test_depths_that_a_run_did_without_are_dropped():
    shutil.unpack_archive(ARCHIVES[0].with_name("v1.zip"))
    file = Path("runs/stochastic/config.json")
    config = json.loads(file.read_text())
    config["model"]["depths"] = [0, 1, 1, 0]
    file.write_text(json.dumps(config))
    assert metaprox.load_run("runs/stochastic").config.model.depths == ()
