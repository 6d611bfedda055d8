import math
import shutil

import numpy as np
import pytest

import metaprox
from metaprox import InputError, RunError
from metaprox.datasets import ImageClasses, ImageDataset, Preprocessing
from metaprox.datasets.tables import from_arrays
from metaprox.runs import loading, training
from metaprox.runs.results import describe
from metaprox.runs.scoring import Scorer
from metaprox.store.run_folder import RunFolder
from tests.runs.small_runs import assert_same_run, checkpoint_steps, config, contents, read, rows

pytestmark = pytest.mark.usefixtures("no_plots")


def test_results_describe_the_scores_of_the_episodes(unbroken):
    results = read(unbroken)
    scores = np.array(read(unbroken, results["details"])["scores"])
    assert (results["metric"], results["protocol"]) == ("mse", "support")
    assert (results["episodes"], len(scores), results["step"]) == (20, 20, 6)
    assert results["mean"] == pytest.approx(scores.mean())
    assert results["ci95"] == pytest.approx(2 * scores.std(ddof=1) / math.sqrt(20), rel=0.06)
    assert results["parameters"] == (8 + 8) + (8 + 1)
    assert results["train_seconds"] > 0


def test_tensorboard_reads_the_rows(unbroken):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    events = reader.EventAccumulator(str(unbroken / "tensorboard")).Reload()
    assert set(events.Tags()["scalars"]) == set(rows(unbroken)[0]) - {"step"}
    for tag in events.Tags()["scalars"]:
        logged = [(row["step"], np.float32(row[tag])) for row in rows(unbroken)]
        assert [(event.step, event.value) for event in events.Scalars(tag)] == logged


def test_the_checkpoint_is_chosen_on_validation_and_outlasts_resuming(tmp_path, monkeypatch):
    evaluate, validated = Scorer.evaluate, []

    def worse_every_time(scorer, meta, split, **options):
        evaluation = evaluate(scorer, meta, split, **options)
        validated.extend([split] * (split == "validation"))
        return evaluation.rescaled(np.array([len(validated) if split == "validation" else 1]))

    monkeypatch.setattr(Scorer, "evaluate", worse_every_time)
    early = metaprox.train(config({"train.steps": 2}), tmp_path)
    late = metaprox.train(config(), tmp_path)
    assert (late["checkpoint"], late["checkpoint_step"]) == ("best on validation", 2)
    assert (late["step"], late["mean"]) == (6, early["mean"])
    last = metaprox.evaluate_run(tmp_path, {"eval.checkpoint": "last"})
    assert (last["checkpoint"], last["checkpoint_step"]) == ("last", 6)
    assert last["mean"] != late["mean"]


def test_a_finished_run_is_neither_compiled_nor_written_again(finished, monkeypatch):
    own = read(finished)
    assert metaprox.evaluate_run(finished, {"eval.episodes": 30})["episodes"] == 30
    before = contents(finished)
    monkeypatch.delattr(training, "Stepper")
    assert metaprox.train(config(), finished) == own
    assert contents(finished) == before


def test_evaluating_repeats_the_result_and_keeps_earlier_ones(finished):
    own, calibration = read(finished), read(finished, "calibration.json")
    assert metaprox.evaluate_run(finished) == own
    more = metaprox.evaluate_run(finished, {"eval.episodes": 30})
    other = metaprox.evaluate_run(finished, {"eval.seed": 1})
    assert read(finished) == other
    first, longer, reseeded = (read(finished, r["details"])["scores"] for r in (own, more, other))
    assert longer[:20] == first != reseeded
    assert read(finished, "calibration.json") == calibration


def test_more_test_episodes_need_no_more_training(finished, unbroken):
    assert metaprox.train(config({"eval.episodes": 30}), finished)["episodes"] == 30
    assert metaprox.train(config(), finished) == read(finished) == read(unbroken)


def test_raising_the_steps_extends_a_run(tmp_path, unbroken):
    metaprox.train(config({"train.steps": 4}), tmp_path)
    metaprox.train(config(), tmp_path)
    assert_same_run(tmp_path, unbroken)
    assert checkpoint_steps(tmp_path) == [4, 6]


def test_a_diverged_run_names_the_step_and_keeps_a_finite_checkpoint(tmp_path):
    # The first update is huge but finite, and the loss after it overflows.
    unstable = config({"train.learning_rate": 1e25, "train.checkpoint_every": 1})
    for _ in range(2):
        with pytest.raises(RunError, match=r"diverged at step 2\b.*checkpoint of step 1 is kept"):
            metaprox.train(unstable, tmp_path)
        assert [row["step"] for row in rows(tmp_path)] == checkpoint_steps(tmp_path) == [1]
    assert read(tmp_path, "diverged.json") == {"step": 2, "last_good_step": 1}
    assert not (tmp_path / "results.json").exists()
    kept = loading.load_checkpoint(RunFolder(tmp_path)).last.meta.params
    assert 1e20 < np.abs(kept["head"]["kernel"]).max() < np.inf


def test_divergence_in_testing_writes_no_score(tmp_path):
    with pytest.raises(RunError, match="Adaptation diverged in testing"):
        metaprox.train(config({"train.learning_rate": 1e25, "train.steps": 1}), tmp_path)
    assert not (tmp_path / "results.json").exists()


def lines(scale=1.0):
    random = np.random.default_rng(0)
    tasks, inputs = np.repeat(np.arange(15), 8), random.normal(size=120)
    return from_arrays(inputs, scale * (random.normal(size=15)[tasks] * inputs), tasks)


def test_arrays_train_in_their_own_units_and_other_data_is_refused(tiny, tmp_path):
    settings = tiny | {"data.shots": 3, "train.queries": 4, "eval.queries": 4}
    table = metaprox.load_config("table:prox_head", settings)
    results = metaprox.train(table, tmp_path / "a", dataset=lines())
    larger = metaprox.train(table, tmp_path / "b", dataset=lines(8))
    assert larger["mean"] == pytest.approx(64 * results["mean"], rel=1e-3)
    assert results["data_fingerprint"] == lines().fingerprint != larger["data_fingerprint"]
    assert results["test_tasks"] == 3
    assert metaprox.evaluate_run(tmp_path / "a", dataset=lines()) == results

    before = contents(tmp_path)
    with pytest.raises(InputError, match="The data has changed"):
        metaprox.train(table, tmp_path / "a", dataset=lines(8))
    with pytest.raises(InputError, match="The data has changed"):
        metaprox.evaluate_run(tmp_path / "a", dataset=lines(8))
    with pytest.raises(InputError, match="needs the `table` preset"):
        metaprox.train(config(), tmp_path / "c", dataset=lines())
    assert contents(tmp_path) == before


def test_evaluation_inherits_the_shots_and_shows_both(tiny, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(20, 4, 4, 1), dtype=np.uint8)
    classes = ImageClasses(images=pixels, counts=np.full(4, 5), names=tuple("abcd"))
    splits = dict.fromkeys(("train", "validation", "test"), classes)
    images = ImageDataset(
        **splits, preprocessing=Preprocessing(size=4, channels=1), fingerprint="pixels"
    )
    settings = {"model.name": "mlp", "train.queries": 1, "eval.queries": 1, "augment.shift": 1}
    settings |= {"train.ways": 4, "train.shots": 1, "data.drop_copies": False}
    run = metaprox.load_config("images:protonets,3w2s", tiny | settings)
    results = metaprox.train(run, tmp_path, dataset=images)
    assert (results["metric"], results["ways"], results["shots"]) == ("accuracy", 3, 2)
    assert "3-way 2-shot, 1 queries" in describe(results)
    assert "trained 4-way 1-shot" in describe(results)
    assert results["data_fingerprint"] == "pixels"
    for key, message in (("eval.ways", "5 ways needs more classes"), ("eval.shots", "5 shots")):
        with pytest.raises(InputError, match=message):
            metaprox.evaluate_run(tmp_path, {key: 5}, dataset=images)


def test_a_run_older_than_a_key_gets_its_default(finished):
    folder = RunFolder(finished)
    stored = folder.read("config.json")
    del stored["model"]["zero_head"], stored["learner"]["remat"]
    folder.write("config.json", stored)
    assert (folder.config().model.zero_head, folder.config().learner.remat) == (False, False)


@pytest.mark.parametrize("name", ["run.json", "checkpoints/6/progress/metadata"])
def test_a_newer_format_is_refused(finished, name):
    RunFolder(finished).write(name, read(finished, name) | {"format_version": 2})
    with pytest.raises(InputError, match="Upgrade"):
        metaprox.evaluate_run(finished)


def test_a_run_without_a_checkpoint_cannot_be_evaluated(finished):
    shutil.rmtree(finished / "checkpoints")
    with pytest.raises(InputError, match="no checkpoint yet"):
        metaprox.evaluate_run(finished)
