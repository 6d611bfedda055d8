"""Opening a run, starting from it, freezing, and watching it train."""

import logging
import shutil

import jax
import numpy as np
import pytest

import metaprox
from fingerprints import made_up_images
from metaprox import FixedEpisodes, InputError, Meta
from metaprox.cli.main import main
from metaprox.core.paths import by_path
from metaprox.runs.building import state_shapes
from metaprox.runs.warm_start import warm_start
from metaprox.tasks import Sinusoids
from tests.runs.small_runs import SETTINGS, checkpoint_steps, config, contents, read, rows, words

pytestmark = pytest.mark.usefixtures("no_plots")


def test_a_loaded_run_scores_what_it_reported(finished):
    before, run = contents(finished), metaprox.load_run(finished)
    episodes = FixedEpisodes(Sinusoids(shots=10, queries=5, even_queries=True), count=20)
    by_hand = metaprox.evaluate(run.learner, run.meta, episodes).score.mean
    assert by_hand == pytest.approx(run.results["mean"], rel=1e-4)
    assert run.evaluate(split="validation").score.mean == run.results["validation"]["mean"]
    assert len(run.evaluate({"eval.episodes": 7}).scores) == 7
    assert (run.config.learner.name, run.rows, run.step) == ("minibatch_prox", rows(finished), 6)
    assert contents(finished) == before


def test_zero_steps_from_a_run_score_as_it_does_and_can_go_on_without_it(
    finished, tmp_path, caplog
):
    caplog.set_level(logging.INFO, "metaprox")
    changes = {"train.init_from": str(finished), "train.steps": 0}
    results = metaprox.train(config(changes), tmp_path / "warm")
    assert (results["mean"], results["step"]) == (read(finished)["mean"], 0)
    assert "Took 4 of 4" in caplog.text and "body/dense_0/{bias,kernel}" in caplog.text
    assert metaprox.train(config(changes), tmp_path / "warm") == results
    shutil.rmtree(finished)
    longer = metaprox.train(config(changes | {"train.steps": 2}), tmp_path / "warm")
    assert longer["warm_start"] == results["warm_start"]
    assert [row["step"] for row in rows(tmp_path / "warm")] == [0, 2]


def test_another_method_starts_from_the_body_and_leaves_what_is_frozen(unbroken, tmp_path):
    shared = {key: value for key, value in SETTINGS.items() if not key.startswith("learner.")}
    changes = {"train.init_from": str(unbroken), "train.frozen": "kernel", "train.queries": 4}
    changes |= {"train.optimizer": "adamw", "train.weight_decay": 0.1}
    results = metaprox.train(metaprox.load_config("sinusoid:prox_head", shared | changes), tmp_path)
    assert results["warm_start"]["taken"] == ["body/dense_0/bias", "body/dense_0/kernel"]
    assert results["warm_start"]["fresh"] == ["head/log_noise", "head/log_strength"]
    old, new = (metaprox.load_run(f).meta.params["body"]["dense_0"] for f in (unbroken, tmp_path))
    assert (old["kernel"] == new["kernel"]).all() and (old["bias"] != new["bias"]).all()
    np.testing.assert_allclose(old["bias"], new["bias"], atol=0.1)

    run = metaprox.load_run(tmp_path)
    stronger = {"train.init_from": str(tmp_path), "learner.prox_strength": 5.0}
    _, record = warm_start(metaprox.load_config(run.config, stronger), run.meta)
    assert record["fresh"] == ["head/log_strength"]


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("meta_sgd", "model/body/dense_0/kernel"),
        ("abml", "body/dense_0/kernel/mean"),
        ("stoch_lwta_ml", "body/dense_0/kernel/mean"),
        ("bmaml", "model/body/dense_0/kernel"),
    ],
)
def test_weights_reach_their_place_in_any_method(method, path, unbroken):
    source = metaprox.load_run(unbroken)
    changes = {"model.widths": (8,), "train.init_from": str(unbroken)}
    target, rng = metaprox.load_config(f"sinusoid:{method}", changes), np.random.default_rng(0)
    shapes = state_shapes(target, source.card).meta.params
    fresh = jax.tree.map(lambda x: rng.normal(size=x.shape).astype("f"), shapes)
    meta, record = warm_start(target, Meta(params=fresh))
    particles = by_path(meta.params)[path].reshape(-1, 1, 8)
    np.testing.assert_array_equal(particles[0], source.meta.params["body"]["dense_0"]["kernel"])
    assert len(np.unique(particles, axis=0)) == len(particles)
    assert len(record["taken"]) == 4
    assert all((by_path(meta.params)[p] == by_path(fresh)[p]).all() for p in record["fresh"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.init_from": "nowhere"}, "Cannot start from train.init_from"),
        ({"train.frozen": "("}, "train.frozen is not a regular expression"),
        ({"train.frozen": "tail"}, "matches none of: body/dense_0/bias"),
        ({"train.callback": "log"}, "'log' is not FILE.py:FUNCTION"),
        ({"train.callback": "math:sqrt"}, "is called as callback(workdir, row)"),
        ({"data.min_shots": 11}, "above data.shots"),
        ({"data.min_ways": 2}, "has no ways"),
    ],
)
@pytest.mark.parametrize("command", ["train", "sweep"])
def test_a_mistake_exits_with_2_and_writes_nothing(command, changes, message, tmp_path, capsys):
    grid = ["--grid=seed=0,1"] * (command == "sweep")
    assert main([*words(command, tmp_path / "run", changes), *grid]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_a_network_with_nothing_in_common_is_refused(unbroken):
    with pytest.raises(InputError, match=r"No parameter .* has body/dense_0/bias \[8\]"):
        warm_start(config({"train.init_from": str(unbroken)}), Meta(params={"w": np.ones(2)}))


def test_a_callback_sees_every_row_and_only_true_stops(tmp_path):
    seen = []
    metaprox.train(config(), tmp_path, callback=lambda *call: seen.append(call) or "a handle")
    assert seen == [(tmp_path, row) for row in rows(tmp_path)] and len(seen) == 3
    assert "validation_mse" in seen[0][1]


def test_a_stopped_run_is_finished_until_its_steps_are_raised(tmp_path):
    rarely = {"train.validate_every": 6}
    results = metaprox.train(config(rarely), tmp_path, callback=lambda _, row: row["step"] == 4)
    assert (results["step"], results["planned_steps"], results["checkpoint_step"]) == (4, 6, 4)
    assert metaprox.evaluate_run(tmp_path) == results == metaprox.train(config(rarely), tmp_path)
    longer = metaprox.train(config(rarely | {"train.steps": 8}), tmp_path)
    assert longer["step"] == 8 and "planned_steps" not in longer


def test_what_a_callback_raises_is_passed_on_after_a_checkpoint(tmp_path):
    with pytest.raises(ZeroDivisionError):
        changes = {"train.checkpoint_every": 6}
        metaprox.train(config(changes), tmp_path, callback=lambda _, row: 1 / (row["step"] - 4))
    assert checkpoint_steps(tmp_path) == [4]


def test_a_callback_in_a_file_stops_one_member_of_a_sweep(tmp_path):
    (tmp_path / "watch.py").write_text("def stop(workdir, row): return workdir.name == 'seed=0'")
    named = config({"train.callback": f"{tmp_path}/watch.py:stop"})
    outcomes = metaprox.sweep(named, tmp_path / "sweep", {"seed": [0, 1]})
    assert [outcome["step"] for outcome in outcomes.values()] == [2, 6]


def test_damaged_results_say_how_to_repair_them(finished):
    whole = read(finished)
    (finished / "results.json").write_text('{"mean": ')
    with pytest.raises(InputError, match=r"is damaged.*metaprox evaluate"):
        metaprox.load_predictor(finished)
    assert metaprox.evaluate_run(finished) == whole == read(finished)


def test_any_test_of_a_newer_checkpoint_calibrates_it(finished):
    old, longer = read(finished, "calibration.json"), config({"train.steps": 10})
    with pytest.raises(ZeroDivisionError):
        metaprox.train(longer, finished, callback=lambda *_: 1 / 0)
    metaprox.evaluate_run(finished, {"eval.shots": 2})
    new = read(finished, "calibration.json")
    metaprox.evaluate_run(finished)
    assert old != new == read(finished, "calibration.json")


def test_a_warm_start_normalises_by_its_own_parameters_from_the_first_step(tmp_path, tiny):
    images, short = made_up_images(6, channels=3), tiny | {"eval.episodes": 2, "augment.shift": 0}
    # So high a rate takes the kernel, and with it the variances, far from a random network's.
    source = metaprox.load_config("cifar_fs:protonets", short | {"train.learning_rate": 1.0})
    metaprox.train(source, tmp_path / "source", dataset=images)
    changes = {"train.init_from": str(tmp_path / "source"), "learner.running_statistics": True}
    changes |= {"train.steps": 1, "train.learning_rate": 1e-9}
    target = metaprox.load_config("cifar_fs:reptile", short | changes)
    metaprox.train(target, tmp_path / "target", dataset=images)
    meta = metaprox.load_run(tmp_path / "target").meta
    kernel = meta.params["body"]["conv_0"]["kernel"]
    variances = metaprox.layers.convolve(images.train.images / 255, kernel).var((0, 1, 2))
    (stored,) = (x for path, x in by_path(meta.state).items() if path.endswith("moments/1"))
    assert np.median(variances) > 1
    np.testing.assert_allclose(stored, variances, rtol=0.3)
