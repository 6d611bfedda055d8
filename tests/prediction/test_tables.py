"""The default table preset, from a file or a DataFrame to predictions."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, cross_val_score

import metaprox
from metaprox.cli.main import main
from metaprox.configs import load_config
from metaprox.datasets.tables import load_table
from metaprox.kinds.loading import load_data
from metaprox.prediction import estimators
from metaprox.runs import fitting
from metaprox.runs.loading import data_of
from metaprox.store.run_folder import RunFolder

NOISE = 1.0
QUICK = {"learner.members": ("linear", "warped"), "learner.folds": 2, "learner.fit_steps": 20}
SHORT = {"eval.episodes": 100, "eval.queries": 5, "train.validation_episodes": 50}


def pigs(count, seed):
    """Weights that grow along each pig's own line."""
    rng = np.random.default_rng(seed)
    pig, week = np.repeat(np.arange(count), 8), rng.uniform(0, 10, 8 * count).round(2)
    start, gain = rng.uniform(3, 13, count)[pig], rng.normal(2, 0.5, count)[pig]
    weight = start + gain * week + rng.normal(0, NOISE, len(pig))
    return pd.DataFrame(
        {"pig": [f"{seed}-{n}" for n in pig], "week": week, "weight": weight.round(2)}
    )


TRAINING = pigs(40, 0).drop(index=[*range(1, 8), *range(10, 16)])
TRAINING.loc[20, "week"] = TRAINING.loc[30, "weight"] = np.nan
NEW = pigs(60, 1)
KNOWN, ASKED = NEW[NEW.index % 8 < 3], NEW[NEW.index % 8 >= 3]


@pytest.fixture(scope="module", autouse=True)
def quick_estimators():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(estimators, "load_config", lambda name, own: load_config(name, own | QUICK))
        yield


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pigs")
    TRAINING.to_csv(folder / "pigs.csv", index=False)
    data = {"data.path": str(folder / "pigs.csv"), "data.task_column": "pig"}
    settings = QUICK | SHORT | data | {"data.target_columns": ("weight",)}
    metaprox.train(load_config("table", settings), folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def regressor():
    return metaprox.GroupRegressor("pig").fit(TRAINING[["pig", "week"]], TRAINING.weight)


def test_a_result_shows_the_mixed_model_and_says_who_won(run):
    results = json.loads((run / "results.json").read_text())
    scores = {name: score["mean"] for name, score in results["baselines"].items()}
    assert NOISE**2 < scores["mixed_model"] < scores["per_task_ridge"] < scores["pooled"]
    assert results["mean"] == pytest.approx(scores["mixed_model"], rel=0.3)
    assert results["beaten_by"] == [name for name in scores if scores[name] < results["mean"]]


def test_the_command_predicts_what_the_estimator_does(run, regressor, tmp_path):
    KNOWN.to_csv(tmp_path / "support.csv", index=False)
    ASKED.to_csv(tmp_path / "query.csv", index=False)
    paths = [f"--{name}={tmp_path / name}.csv" for name in ("support", "query", "output")]
    assert main(["predict", f"--workdir={run}", *paths]) == 0
    expected = regressor.predict_frame(ASKED, support=KNOWN).reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "output.csv"), expected, atol=1e-3)


def test_new_groups_are_predicted_nearly_as_well_as_the_true_prior_allows(regressor):
    frame = regressor.predict_frame(ASKED, support=KNOWN)
    z, y = np.stack([np.ones(480), NEW.week], -1).reshape(60, 8, 2), NEW.weight.to_numpy()
    covariance = z * [100 / 12, 0.25] @ z.mT + NOISE**2 * np.eye(8)
    residuals = (y.reshape(60, 8) - z @ [8, 2])[..., None]
    best = covariance[:, 3:, :3] @ np.linalg.solve(covariance[:, :3, :3], residuals[:, :3])
    assert np.mean((frame.weight - frame.weight_mean) ** 2) < 1.25 * np.mean(
        (best - residuals[:, 3:]) ** 2
    )
    assert 0.83 < frame.weight.between(frame.weight_lower, frame.weight_upper).mean() < 0.97


def test_a_group_without_support_uses_its_training_rows_or_else_the_prior(regressor, caplog):
    query = pd.DataFrame({"pig": ["0-5", "stranger", "stranger"], "week": [5, 5, -3]})
    frame = regressor.predict_frame(query, support=KNOWN)
    given = regressor.predict_frame(query[:1], support=TRAINING[TRAINING.pig == "0-5"])
    pd.testing.assert_frame_equal(frame[:1], given)
    width = frame.weight_upper - frame.weight_lower
    assert frame.weight_mean[1] == pytest.approx(18, abs=2) and width[1] > 2 * width[0]
    assert frame.weight_lower[2] == 0
    assert "no labelled rows of 'stranger'" in caplog.text


def test_an_estimator_pickles_clones_and_cross_validates(regressor):
    rows, restored = ASKED[:10], pickle.loads(pickle.dumps(regressor))
    support = KNOWN[["week"]], KNOWN.weight, KNOWN.pig
    found = restored.predict(rows[["week"]], rows.pig, support=support)
    assert_allclose(found, regressor.predict(rows, support=KNOWN))
    rows = TRAINING.dropna(subset="weight")
    options = {"groups": rows.pig, "cv": GroupKFold(2), "error_score": "raise"}
    scores = cross_val_score(clone(regressor), rows[["pig", "week"]], rows.weight, **options)
    assert ((scores > 0.4) & (scores < 0.9)).all()


def test_the_plot_shows_one_groups_fit(regressor):
    ax = regressor.plot(ASKED[:5], "week", support=KNOWN, ax=Figure().subplots())
    expected = regressor.predict(ASKED[:5].sort_values("week"), support=KNOWN)
    assert_allclose(ax.lines[0].get_ydata(), expected)
    assert_allclose(ax.collections[-1].get_offsets(), KNOWN[["week", "weight"]][:3])
    with pytest.raises(metaprox.InputError, match="one group"):
        regressor.plot(ASKED[:6], "week")


def test_an_export_and_its_recipe_predict_without_metaprox(regressor, run_exported, tmp_path):
    adapted = regressor.predictor_.adapt(KNOWN)
    adapted.export(tmp_path / "pig.jax", task="1-2", level=0.8)
    number, mark = json.loads((tmp_path / "pig.jax.json").read_text())["inputs"]
    assert mark == {"column": "week", "kind": "missing"}
    week = np.append(np.linspace(-6, 10, 40), np.nan)
    inputs = [np.nan_to_num((week - number["mean"]) / number["scale"]), np.isnan(week)]
    found = run_exported(tmp_path / "pig.jax", np.stack(inputs, axis=1, dtype="f"))
    expected = adapted.predict(pd.DataFrame({"pig": "1-2", "week": week}), level=0.8)
    for part in ("mean", "lower", "upper"):
        assert_allclose(found[part][:, 0], expected[f"weight_{part}"], atol=1e-2)


def test_the_classifier_keeps_its_labels_and_takes_a_new_class():
    rows = TRAINING.dropna()
    model = metaprox.GroupClassifier("pig").fit(rows[["pig", "week"]], 7 * (rows.weight > 18))
    rows = pd.DataFrame({"pig": "new", "week": [0.0, 0.5, 5, 5.2, 4.8, 9.5, 10]})
    assert model.predict(rows)[[0, -1]].tolist() == model.classes_.tolist() == [0, 7]
    frame = model.predict_frame(rows, support=rows.assign(weight=[0, 0, 3, 3, 3, 7, 7]))
    assert frame.weight_prediction[[0, 2, 6]].tolist() == ["0", "3", "7"]


def test_several_yes_no_targets_each_get_a_chance():
    rows = pigs(40, 2)
    marks = {"heavy": rows.pop("weight") > 18, "young": rows.week < 3}
    rows = rows.assign(**{name: np.where(mark, "yes", "no") for name, mark in marks.items()})
    dataset = load_table(rows, task_column="pig", target_columns=[*marks])
    config = load_config("table", QUICK)
    data = load_data(config, dataset)
    meta, calibration = fitting.fit(config, data)
    fitted = {"final_meta": meta, "calibration": calibration, "known_tasks": {}}
    predictor = estimators.Predictor(estimators._Fitted(config=config, card=data.card, **fitted))
    frame = predictor.predict(None, pd.DataFrame({"week": [0, 10]}))
    assert frame.heavy_p_yes[0] < 0.1 < 0.9 < frame.heavy_p_yes[1]
    assert frame.young_prediction.tolist() == ["yes", "no"]


def test_a_stored_run_keeps_an_encoding_that_would_not_be_inferred_now(tmp_path):
    rows = pigs(6, 3).assign(month=["Mar-16", "Apr-16"] * 24)
    rows.to_csv(path := tmp_path / "pigs.csv", index=False)
    columns = {"task_column": "pig", "target_columns": ("weight",)}
    config = load_config(
        "table", {f"data.{k}": v for k, v in (columns | {"path": str(path)}).items()}
    )
    folder = RunFolder(tmp_path / "run")
    with pytest.raises(metaprox.InputError, match="year first"):
        data_of(folder, config, None)
    once = load_data(config, load_table(path, categorical_columns=["month"], **columns)).card
    folder.claim(config, once)
    assert data_of(folder, config, None).card.fingerprint == once.fingerprint


def test_short_tasks_are_counted_but_a_row_of_totals_is_refused(caplog):
    def load(rows):
        dataset = load_table(rows, task_column="pig", target_columns=("weight",), min_rows=1)
        return load_data(load_config("table"), dataset)

    load(TRAINING)
    assert "2 of 40 tasks have no more than 3 rows" in caplog.text
    with pytest.raises(metaprox.InputError, match="'Total' looks like a summary"):
        load(TRAINING.replace({"0-0": "Total"}))
