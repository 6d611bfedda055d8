"""A release's learned prior, its pickled estimators and its export still open, and answer alike."""

import pickle
import shutil
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import InconsistentVersionWarning

import metaprox

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("tables-*.zip"))
assert ARCHIVES


@pytest.fixture(autouse=True, params=ARCHIVES, ids=lambda path: path.stem)
def stored(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)


def assert_answers(found, name):
    expected = pd.read_csv(f"{name}.csv").select_dtypes(float)
    assert len(expected.columns) >= 4
    pd.testing.assert_frame_equal(found[expected.columns].astype(float), expected, atol=2e-3)


def test_a_learned_priors_run_predicts_what_it_did():
    assert_answers(metaprox.load_predictor("run").predict("known.csv", "wanted.csv"), "run")


@pytest.mark.parametrize("name", ["GroupRegressor", "GroupClassifier"])
def test_a_pickled_estimator_predicts_what_it_did(name):
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        model = pickle.loads(Path(f"{name}.pickle").read_bytes())
    known, wanted = pd.read_csv("known.csv"), pd.read_csv("wanted.csv")
    assert_answers(model.predict_frame(wanted, support=known), name)
    assert model.predict(wanted).shape == (len(wanted),)


def test_an_export_gives_what_it_did():
    try:
        model = jax.export.deserialize(bytearray(Path("line.jax").read_bytes()))
    except NotImplementedError:
        pytest.skip("This JAX does not read the exports of the one that wrote the file.")
    rows = pd.read_csv("GroupRegressor.csv").query("line == 0")
    number, *colours = pd.read_json("line.jax.json", typ="series")["inputs"]
    inputs = [(rows.x - number["mean"]) / number["scale"]]
    inputs += [rows.colour == colour["equals"] for colour in colours]
    found = model.call(np.stack(inputs, axis=1, dtype="f"))
    np.testing.assert_allclose(found["mean"][:, 0], rows.y_mean, atol=2e-3)
