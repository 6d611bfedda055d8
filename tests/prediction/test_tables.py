"""The default table preset, from a file or a DataFrame to predictions."""

import copy
import json
import pickle
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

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
    found = pd.read_csv(tmp_path / "output.csv")
    pd.testing.assert_frame_equal(found, expected.astype({"error": float}), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "contents"),
    [("refit.npz", None), ("calibration.json", "{}"), ("known_tasks.npz", "half a file")],
)
def test_damage_is_named_and_training_mends_it(run, tmp_path, caplog, name, contents):
    folder = RunFolder(shutil.copytree(run, tmp_path / "run"))
    (folder.path / name).unlink()
    if contents:
        (folder.path / name).write_text(contents)
    with pytest.raises(metaprox.InputError, match=f"{name} is (missing|damaged).*metaprox train"):
        metaprox.load_predictor(folder.path).predict(None, TRAINING[:1])
    metaprox.train(folder.config(), folder.path)
    assert "keeps the training rows" in caplog.text
    mended = metaprox.load_run(folder.path)
    assert mended.calibration == metaprox.load_run(run).calibration and mended.known_tasks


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
    assert "no labelled rows of 'stranger'" in caplog.text


def answers(model, query, support):
    return model.predict_frame(query, support=support).filter(regex="_(mean|lower|upper)$")


def test_new_rows_add_to_a_groups_own_under_any_spelling_and_count_once(regressor):
    old, new = TRAINING[TRAINING.pig == "0-5"], pd.DataFrame({"week": [4.5], "weight": 20.25})
    query = pd.DataFrame({"pig": "other", "week": [1, 9]})
    expected = answers(regressor, query, pd.concat([old, new]).assign(pig="other"))
    for rows in (new.assign(pig="0-5."), new, pd.concat([new, old[:3], new]).assign(pig="0-5")):
        assert_allclose(answers(regressor, query.assign(pig="0-5"), rows), expected, atol=1e-3)
    support = pd.concat([old, new]).assign(pig="OTHER")
    assert_allclose(answers(regressor, query, support), expected, atol=1e-3)


@pytest.mark.parametrize("shift", [-60, 200])
def test_a_group_far_outside_training_is_predicted_from_its_own_rows(regressor, shift):
    known, asked = (rows.assign(weight=rows.weight + shift) for rows in (KNOWN, ASKED))
    frame = regressor.predict_frame(asked, support=known)
    assert abs(frame.weight - frame.weight_mean).median() < 2 * NOISE
    assert frame.weight.between(frame.weight_lower, frame.weight_upper).mean() > 0.8


@pytest.mark.parametrize("two_values", [False, True])
def test_counts_stop_at_zero_until_a_groups_rows_do_not(two_values):
    rows = pigs(40, 4)
    counts = (rows.weight - 18).clip(0).round()
    counts = counts.clip(0, 1) if two_values else counts
    model = metaprox.GroupRegressor("pig").fit(rows[["pig", "week"]], counts)
    query = pd.DataFrame({"pig": "new", "week": [1.0, 1.2, 1.4]})
    assert answers(model, query, query.assign(weight=0)).min(axis=None) == 0
    mean, lower, upper = answers(model, query, query.assign(weight=[-9, -8, -10])).mean()
    assert mean == pytest.approx(-9, abs=1) and lower < -9 < upper


def test_every_query_has_its_answer_or_its_error(regressor):
    query = pd.DataFrame({"pig": ["1-0", "1-1", None, "1-2"], "week": [2, "soon", 3, 4]})
    frame = regressor.predict_frame(query, support=KNOWN)
    assert frame.error.notna().tolist() == frame.weight_mean.isna().tolist() == [0, 1, 1, 0]
    assert_allclose(frame.weight_mean[[0, 3]], regressor.predict(query[::3], support=KNOWN))
    with pytest.raises(metaprox.InputError, match="row 2, column 'week' holds 'soon'"):
        regressor.predict(query, support=KNOWN)


def test_a_pickle_predicts_alike_and_holds_no_training_rows(regressor):
    rows, saved = ASKED[:10], pickle.dumps(regressor)
    restored, support = pickle.loads(saved), (KNOWN[["week"]], KNOWN.weight, KNOWN.pig)
    found = restored.predict(rows[["week"]], rows.pig, support=support)
    assert_allclose(found, regressor.predict(rows, support=KNOWN))
    fitted = regressor.model_
    assert fitted.known_tasks["targets"][:2].tobytes() not in saved and b"0-17" not in saved
    landmarks = fitted.final_meta.params["priors"]["hyper"]["landmarks"][..., 0]
    weeks = fitted.final_meta.state.project(fitted.known_tasks["inputs"])[:, 0]
    assert np.isin(landmarks, weeks).mean() < 0.2
    with pytest.raises(metaprox.InputError, match="'0-0' was in the training data"):
        restored.predict(TRAINING[:1])
    assert copy.deepcopy(regressor).predict(TRAINING[:1]) == regressor.predict(TRAINING[:1])


def test_groups_are_routed_to_every_method_and_never_dropped(regressor):
    rows = TRAINING.dropna()
    model = clone(regressor).set_params(random_state=np.int64(1), pickle_rows=True)
    with config_context(enable_metadata_routing=True):
        options = {"params": {"groups": rows.pig}, "error_score": "raise"}
        folds = KFold(2, shuffle=True, random_state=0)
        assert cross_val_score(model, rows[["week"]], rows.weight, cv=folds, **options).min() > 0.9
    model.fit(rows[["week"]], rows.weight, rows.pig)
    x = rows[["week"]].to_numpy()
    assert not hasattr(model.fit(x, rows.weight, rows.pig), "feature_names_in_")
    assert pickle.loads(pickle.dumps(model)).score(x, rows.weight, groups=rows.pig) > 0.95
    with pytest.raises(metaprox.InputError, match="no `groups` were given"):
        model.predict(x)


class WithGroups:
    """The checks pass no groups, which the estimators need. That is the one exception."""

    def _rows(self, X, groups):  # noqa: N803
        rows = super()._rows(X, groups)
        return rows.assign(group="new" if hasattr(self, "model_") else np.arange(len(rows)) % 3)


class Regressor(WithGroups, metaprox.GroupRegressor): ...


class Classifier(WithGroups, metaprox.GroupClassifier): ...


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [Regressor, Classifier])
def test_scikit_learns_checks_pass(estimator, monkeypatch):
    quickest = {"learner.members": ("linear",), "learner.folds": 1, "learner.fit_steps": 3}
    monkeypatch.setattr(estimators, "load_config", lambda n, own: load_config(n, own | quickest))
    check_estimator(estimator(shots=1), on_skip=None)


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
    about = json.loads((tmp_path / "pig.jax.json").read_text())
    assert about["inputs"] == [{"column": "week", "kind": "number"}]
    week = np.append(np.linspace(-6, 10, 40), np.nan)
    found = run_exported(tmp_path / "pig.jax", np.float32(week[:, None]))
    expected = adapted.predict(pd.DataFrame({"pig": "1-2", "week": week}), level=0.8)
    for part in ("mean", "lower", "upper"):
        assert_allclose(found[part][:, 0], expected[f"weight_{part}"], atol=1e-2)


def test_an_export_spares_the_users_files_and_the_training_rows(regressor, tmp_path):
    (tmp_path / "pig.jax.json").write_text("notes")
    with pytest.raises(metaprox.InputError, match="Will not replace"):
        regressor.predictor_.adapt(KNOWN[:3]).export(tmp_path / "pig.jax")
    with pytest.raises(metaprox.InputError, match="are training rows"):
        regressor.predictor_.adapt(None).export(tmp_path / "old.jax", task="0-5")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["notes"]


def test_a_new_category_or_a_first_gap_widens_the_interval_also_in_an_export(tmp_path):
    rows = pigs(40, 5).assign(feed=["oats", "maize"] * 160)
    weight = rows.pop("weight") + 9 * (rows.feed == "oats").to_numpy()
    model = metaprox.GroupRegressor("pig").fit(rows, weight)
    adapted = model.predictor_.adapt(rows[:6].assign(pig="new", weight=weight))
    query = pd.DataFrame({"week": [5, 5, 5, None], "feed": ["maize", "oats", "rye", "oats"]})
    frame = adapted.predict(query)
    width = frame.weight_upper - frame.weight_lower
    assert width[2:].min() > 3 * width[:2].max()
    adapted.export(tmp_path / "pig.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "pig.jax").read_bytes()))
    found = exported.call(np.float32([[5, 0], [5, 1], [5, -1], [np.nan, 1]]))
    assert_allclose(found["upper"][:, 0], frame.weight_upper, atol=1e-2)


def test_the_classifier_keeps_its_labels_and_takes_a_new_class():
    rows = TRAINING.dropna()
    model = metaprox.GroupClassifier("pig").fit(rows[["pig", "week"]], 7 * (rows.weight > 18))
    rows = pd.DataFrame({"pig": "new", "week": [0.0, 0.5, 5, 5.2, 4.8, 9.5, 10]})
    assert model.predict(rows)[[0, -1]].tolist() == model.classes_.tolist() == [0, 7]
    frame = model.predict_frame(rows, support=rows.assign(weight=[0, 0, 3, 3, 3, 7, 7]))
    assert frame.weight_prediction[[0, 2, 6]].tolist() == ["0", "3", "7"]
    with pytest.raises(metaprox.InputError, match="'3', which only `support` has"):
        model.predict(rows, support=rows.assign(weight=[0, 0, 3, 3, 3, 7, 7]))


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


def test_a_group_that_contradicts_training_is_predicted_from_its_own_rows(caplog):
    x = np.random.default_rng(0).normal(size=(400, 1))
    model = metaprox.GroupClassifier().fit(x[:240], x[:240, 0] > 0, np.arange(240) // 12)
    support = x[240:270], x[240:270, 0] < 0, ["new"] * 30
    assert model.score(x[270:], x[270:, 0] < 0, groups=["new"] * 130, support=support) > 0.85
    assert "from its rows alone" in caplog.text


def test_a_pickle_gives_away_nothing_that_is_constant_in_a_group():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"group": np.arange(240) // 20, "visit": np.arange(240) % 20})
    rows["income"] = (incomes := rng.uniform(2e4, 9e4, 12))[rows.group]
    model = metaprox.GroupRegressor().fit(rows, rng.normal(rows.visit))
    fitted = pickle.loads(pickle.dumps(model)).model_
    landmarks = (
        fitted.final_meta.params["priors"]["hyper"]["landmarks"] + fitted.final_meta.state.centre
    )
    mean, scale = (fitted.card.encoding[f"feature_{x}"][1] for x in ("mean", "scale"))
    is_exact = np.abs(landmarks[..., 1].reshape(-1, 1) * scale + mean - incomes) < 1
    assert not is_exact.any()
