import json
import re
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import metaprox
from metaprox import Batch, InputError, RunError, TrainState
from metaprox.cli.main import main
from metaprox.kinds import codec
from metaprox.kinds.item_codec import ItemCodec, _balanced
from metaprox.kinds.loading import load_data
from metaprox.prediction import adaptation
from metaprox.runs.building import build_learner, example_support
from metaprox.runs.checkpoints import Checkpoint, Checkpoints, Progress
from metaprox.runs.loading import load_checkpoint
from metaprox.runs.optimizers import build_optimizer
from metaprox.store.run_folder import RunFolder

NOISE = 30.0
UNSCALED = {"temperature": 1.0}
KEY = jax.random.key(0)


def pictures(label, count):
    """Noisy copies of a pattern of blocks that `label` picks."""
    pattern = np.kron(np.random.default_rng(label).integers(0, 200, (4, 4)), np.ones((4, 4)))
    noise = np.random.default_rng([label, count]).integers(0, 20, (count, 16, 16))
    return (pattern + noise).astype(np.uint8)


def write_classes(folder, classes):
    for name, images in classes.items():
        (folder / name).mkdir(parents=True)
        for index, image in enumerate(images):
            Image.fromarray(image).save(folder / name / f"{index:03}.png")
    return folder


def trial(sites, rows, seed):
    """Lines with an offset per site and Gaussian noise, in units far from standard."""
    random = np.random.default_rng(seed)
    site = np.repeat(np.arange(sites), rows)
    dose = random.uniform(0, 10, len(site))
    crop = (
        3000 + random.normal(0, 100, sites)[site] + 20 * dose + random.normal(0, NOISE, len(site))
    )
    return pd.DataFrame({"site": [f"s{seed}-{i}" for i in site], "dose": dose, "crop": crop})


def untrained_run(folder, source, overrides, calibration):
    """A finished run's files without the cost of training. Its last parameters are not its best."""
    config = metaprox.load_config(source, overrides | {"eval.checkpoint": "best"})
    card, run = load_data(config).card, RunFolder(folder)
    init = jax.jit(lambda: build_learner(config, card).init(KEY, example_support(card)))
    best = jax.device_get(init())
    optimizer_state = jax.jit(build_optimizer(config.train).init)(best.params)
    last = TrainState(
        meta=jax.tree.map(np.zeros_like, best), optimizer_state=optimizer_state, step=np.int32(2)
    )
    run.claim(config, card)
    Checkpoints(run.path).save(
        Checkpoint(last=last, best=best, progress=Progress(step=2, best_step=1))
    )
    run.write("calibration.json", calibration)
    return config, best


def table_keys(path, frame):
    frame.to_csv(path, index=False)
    return {"data.path": str(path), "data.task_column": "site", "data.target_columns": ("crop",)}


@pytest.fixture(scope="module")
def image_run(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("images")
    write_classes(folder / "data", {f"c{label}": pictures(label, 4) for label in range(10)})
    data = {"data.path": str(folder / "data"), "data.image_size": 8, "data.channels": 1}
    noisy = {"model.weights": "gaussian", "model.initial_std": 0.02, "learner.learn_anchor": False}
    sizes = {"train.queries": 1, "eval.queries": 1, "train.ways": 2, "train.shots": 1}
    overrides = tiny | data | noisy | sizes | {"data.invert": True}
    overrides["learner.running_statistics"] = False  # Untrained ones would hide the images.
    untrained_run(folder / "run", "images:prox_head,2w1s", overrides, {"temperature": 2.0})
    return folder / "run"


@pytest.fixture(scope="module")
def crop_run(tmp_path_factory, tiny):
    """A trained run that has been moved, and whose data is gone."""
    folder = tmp_path_factory.mktemp("crops")
    enough = {"train.validation_episodes": 500, "train.steps": 200, "train.log_every": 100}
    enough |= {"train.validate_every": 200, "train.learning_rate": 0.02}
    data = table_keys(folder / "trial.csv", trial(600, 8, 0))
    metaprox.train(
        metaprox.load_config("table:prox_head,3s", tiny | enough | data), folder / "made"
    )
    (folder / "trial.csv").unlink()
    return (folder / "made").rename(folder / "moved")


@pytest.fixture(scope="module")
def images(image_run):
    return metaprox.load_predictor(image_run)


@pytest.fixture(scope="module")
def crops(crop_run):
    return metaprox.load_predictor(crop_run)


@pytest.fixture
def unseen(tmp_path):
    """Three new classes with unequal shots, for a run trained on two with one each."""
    shots = {"=cat": pictures(20, 1), "dog": pictures(21, 2), "émeu": pictures(22, 2)}
    asked = {name: pictures(20 + index, 4) for index, name in enumerate(shots)}
    return write_classes(tmp_path / "support", shots), write_classes(tmp_path / "query", asked)


def command(run, support, query, output, *more):
    paths = {"workdir": run, "support": support, "query": query, "output": output}
    return main(["predict", *(f"--{flag}={path}" for flag, path in paths.items()), *more])


def test_labels_images_of_more_classes_with_unequal_shots(images, unseen):
    frame = images.predict(*unseen)
    each = frame[["p_=cat", "p_dog", "p_émeu"]].to_numpy()
    assert list(frame)[:4] == ["file", "prediction", "probability", "label_set"]
    assert list(frame.prediction) == ["=cat"] * 4 + ["dog"] * 4 + ["émeu"] * 4
    assert frame.file[4] == str(unseen[1] / "dog/000.png")
    np.testing.assert_allclose(each.sum(1), 1)
    np.testing.assert_allclose(frame.probability, each.max(1))
    np.testing.assert_allclose(frame.entropy, -np.sum(each * np.log(each + 1e-300), 1), atol=1e-12)
    assert frame.disagreement.max() > 0


def test_one_image_alone_equals_the_batch_for_a_stochastic_network(images, unseen):
    many = np.random.default_rng(0).integers(0, 256, (300, 16, 16), np.uint8)
    together = images.predict(unseen[0], many).drop(columns=["file", "label_next"])
    assert len(together) == 300
    for index in (0, 127, 128, 299):
        alone = images.predict(unseen[0], [many[index]]).drop(columns=["file", "label_next"])
        expected = together.iloc[[index]].reset_index(drop=True)
        pd.testing.assert_frame_equal(alone, expected, rtol=1e-4, atol=1e-6)


def test_prediction_takes_the_views_of_the_run(image_run, tmp_path):
    run = RunFolder(shutil.copytree(image_run, tmp_path / "run"))
    config = run.config()
    config.eval.flip, config.model.initial_std = True, 1e-9
    run.write("config.json", config.to_dict())
    known, query = np.concatenate([pictures(20, 1), pictures(21, 1)]), pictures(22, 3)

    def change_in_a_mirror(path):
        predict = metaprox.load_predictor(path).predict
        mirrored = predict((known[:, :, ::-1], ["a", "b"]), query[:, :, ::-1])
        return abs(mirrored.p_a - predict((known, ["a", "b"]), query).p_a).max()

    assert change_in_a_mirror(run.path) < 0.01 < change_in_a_mirror(image_run)


def test_arrays_of_pixels_equal_their_files(images, unseen):
    known = np.concatenate([pictures(20, 1), pictures(21, 2), pictures(22, 2)])
    labels = ["=cat", "dog", "dog", "émeu", "émeu"]
    from_arrays = images.predict((known[..., None], labels), pictures(21, 4))
    from_files = images.predict(unseen[0], unseen[1] / "dog")
    pd.testing.assert_frame_equal(from_arrays.iloc[:, 1:], from_files.iloc[:, 1:])


def test_files_reach_the_network_as_training_images_do(images, image_run):
    folder, config = image_run.parent / "data", images.config
    stored = load_data(config).test.images / np.float32(255)
    names = metaprox.datasets.load_images("images", path=folder, size=8, channels=1).test.names
    files = [folder / name / f"{index:03}.png" for name in names for index in range(4)]
    run = RunFolder(image_run)
    learner, meta = build_learner(config, run.card()), load_checkpoint(run).best

    @jax.jit
    def by_hand(stored):
        keys = jax.random.split(jax.random.key(config.eval.seed))
        support = Batch.from_labels(stored[:5:4], np.arange(2), classes=2)
        logits = learner.predict(learner.adapt(meta, keys[0], support), keys[1], stored).mean(0)
        return jax.nn.log_softmax(logits / 2)

    frame = images.predict((files[:5:4], ["a", "b"]), files)
    np.testing.assert_allclose(np.log(frame[["p_a", "p_b"]]), by_hand(stored), rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("support", "query", "message"),
    [
        ((pictures(1, 2), ["a", "a"]), pictures(1, 1), "only the class 'a'"),
        ((pictures(1, 2), ["a"]), pictures(1, 1), "2 support images"),
        ((pictures(1, 2), ["a", "b"]), [], "no query images"),
        ((pictures(1, 2), ["a", "b"]), pictures(1, 1) / 255, r"query\[0\] is float64"),
        ((pictures(1, 2), ["a", "b"]), pictures(1, 1)[0], "single one in a list"),
        (pictures(1, 2), pictures(1, 1), r"\(images, labels\)"),
    ],
)
def test_wrong_images_are_named(images, support, query, message):
    with pytest.raises(InputError, match=message):
        images.predict(support, query)


def test_a_support_set_past_the_limit_is_refused(images, unseen, monkeypatch):
    monkeypatch.setattr(codec, "MAX_SUPPORT_VALUES", 4 * 8 * 8)
    sorted(unseen[0].rglob("*.png"))[-1].write_text("never decoded")
    with pytest.raises(InputError, match="5 examples, and the limit for this run is 4"):
        images.predict(*unseen)


def test_a_full_disk_is_a_failure_and_a_bad_path_a_mistake(
    image_run, unseen, tmp_path, monkeypatch
):
    def fill_the_disk(*_, **__):
        raise OSError(28, "No space left on device")

    (tmp_path / "file").touch()
    assert command(image_run, *unseen, tmp_path / "file/out.csv") == 2
    monkeypatch.setattr(pd.DataFrame, "to_csv", fill_the_disk)
    assert command(image_run, *unseen, tmp_path / "out.csv") == 1


@pytest.mark.parametrize(
    ("limit", "expected"),
    [(4, [7, 1, 2]), (10, [7, 1, 2]), (13, [7, 2, 2]), (28, [7, 7, 7])],
)
def test_small_classes_are_repeated_within_the_limit_and_none_is_cut(limit, expected):
    labels = np.repeat(range(3), [7, 1, 2])
    rows = _balanced([np.flatnonzero(labels == label) for label in range(3)], limit)
    assert np.bincount(labels[rows]).tolist() == expected
    assert set(rows) == set(range(10))


def test_the_command_classifies_one_image_and_keeps_text_text(image_run, unseen, tmp_path):
    assert command(image_run, unseen[0], unseen[1] / "=cat/000.png", tmp_path / "out.csv") == 0
    assert list(pd.read_csv(tmp_path / "out.csv").prediction) == ["'=cat"]


def test_an_unreadable_query_has_its_error_and_the_rest_their_answers(images, unseen):
    before = images.predict(*unseen)
    (unseen[1] / "dog/broken.png").write_text("not a picture")
    frame = images.predict(*unseen)
    assert "broken.png" in frame.error[8] and frame.iloc[8, 1:-1].isna().all()
    np.testing.assert_allclose(frame.p_dog.drop(8), before.p_dog, atol=1e-6)
    with pytest.raises(InputError, match="No query has an answer"):
        images.predict(unseen[0], unseen[1] / "dog/broken.png")


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_new_tasks_in_their_own_units(crops, level):
    rows = trial(400, 8, 1)
    known = rows.index % 8 < 3
    frame = crops.predict(rows[known], rows[~known], level=level)
    assert list(frame) == [*rows, "crop_mean", "crop_lower", "crop_upper", "error"]
    assert frame.crop.between(frame.crop_lower, frame.crop_upper).mean() == pytest.approx(
        level, abs=0.05
    )
    assert NOISE < np.sqrt(np.mean((frame.crop - frame.crop_mean) ** 2)) < 1.5 * NOISE


def test_tasks_of_unequal_size_equal_each_alone_and_share_compilations(crops):
    rows = trial(30, 30, 2)
    support = rows[rows.index % 30 <= rows.index // 30].sample(frac=1, random_state=0)
    query = rows.sample(200, random_state=1)
    programs = adaptation._predict._compiled, adaptation._adapt_and_predict._compiled
    compiled = sum(x._cache_size() for x in programs)
    together = crops.predict(support, query)
    assert sum(x._cache_size() for x in programs) - compiled <= 2
    pd.testing.assert_frame_equal(together[list(query)], query)
    for label in query.index[:6]:
        own = support[support.site == query.site[label]]
        alone = crops.predict((own.dose, own.crop), [query.dose[label]])
        assert alone.pop("error").isna().all()
        assert list(alone) == ["crop_mean", "crop_lower", "crop_upper"]
        np.testing.assert_allclose(alone.iloc[0], together.loc[label, list(alone)], rtol=1e-6)


def test_a_query_column_with_the_name_of_a_prediction_is_kept(crops):
    rows = trial(1, 3, 3)
    first = crops.predict(rows, rows.drop(columns="site"))
    second = crops.predict(rows[:2], first)
    assert list(second.crop_mean_query) == list(first.crop_mean) != list(second.crop_mean)


ROWS = trial(2, 3, 4)


@pytest.mark.parametrize(
    ("support", "query", "message"),
    [
        (ROWS, ROWS[["dose"]], "support table has 2 tasks, but the query table has no column"),
        (ROWS[["dose", "crop"]], ROWS, "query table has 2 tasks"),
        (*[ROWS.rename(columns={"site": "plot"})] * 2, "column 'plot' looks as if"),
        (ROWS[:3], ROWS.rename(columns={"site": "plot"}), "column 'plot' looks as if"),
        (None, pd.DataFrame({"plot": ["S0-7"], "dose": 1}), "column 'plot' looks as if"),
        (ROWS.replace({"s4-1": "S4-0"}), ROWS, "the tasks 'S4-0' and 's4-0'"),
        (ROWS.assign(crop=None), ROWS, "No support row has its crop"),
        (([1, 1.1, 1.2], [-9e4, 9e4, -9e4]), [1], "misses many of its rows"),
        (ROWS[["site", "dose"]], ROWS, "no column 'crop'"),
        (([1, 2], [3]), [1], "2 support inputs but 1 targets"),
        (([1, 2], [3, 4]), [[1, 2]], r"\[rows, 1\], for dose, not \[1, 2\]"),
        (([1, 2], [3, np.inf]), [1], "row 2, column 'crop'"),
    ],
)
def test_wrong_rows_are_named(crops, support, query, message):
    with pytest.raises(InputError, match=message):
        crops.predict(support, query)


def test_a_network_gives_a_task_without_rows_a_wider_interval(crops):
    frame = crops.predict(ROWS[:3], ROWS.replace({"s4-1": "unheard of"}))
    width = frame.crop_upper - frame.crop_lower
    assert width[3:].min() > 2 * width[:3].max()


def test_an_exported_classifier_of_images_runs_without_metaprox(images, run_exported, tmp_path):
    adapted = images.adapt((np.concatenate([pictures(20, 2), pictures(21, 2)]), list("aabb")))
    adapted.export(tmp_path / "model.jax")
    about = json.loads((tmp_path / "model.jax.json").read_text())
    assert (about["size"], about["invert"], about["classes"]) == (8, True, ["a", "b"])
    pixels = np.random.default_rng(0).integers(0, 256, (35, 8, 8, 1), np.uint8)
    found = run_exported(tmp_path / "model.jax", 255 - pixels)["probabilities"]
    np.testing.assert_allclose(found, adapted.predict(pixels)[["p_a", "p_b"]], atol=1e-4)


def test_the_command_repeats_the_query_as_written(crop_run, crops, tmp_path):
    support, query, output = (tmp_path / f"{name}.csv" for name in ("support", "query", "out"))
    support.write_text("\ufeffDose;CROP\r\n1,5;3030\r\n\r\n8;3170,5\r\n")
    query.write_text("note,dose\n=1+1,2.50\n007,-1\n")
    assert command(crop_run, support, query, output, "--level=0.8") == 0
    written = pd.read_csv(output, dtype={"note": str, "dose": str})
    assert written[["note", "dose"]].to_numpy().tolist() == [["'=1+1", "2.50"], ["007", "-1"]]
    expected = crops.predict(([1.5, 8], [3030, 3170.5]), [2.5, -1], level=0.8).iloc[:, :-1]
    np.testing.assert_allclose(written[list(expected)], expected)


def test_the_command_never_overwrites_an_input(crop_run, tmp_path, capsys):
    support, query, link = (tmp_path / f"{name}.csv" for name in ("support", "query", "link"))
    training = crop_run.parent / "trial.csv"
    for path in (support, query, training):
        ROWS.to_csv(path, index=False)
    link.symlink_to(query)
    for output in (support, query, link, training, crop_run / "results.json"):
        before = output.read_bytes()
        assert command(crop_run, support, link, output) == 2
        assert re.search("--output|Will not replace", capsys.readouterr().err)
        assert output.read_bytes() == before
    assert command(crop_run, support, query, tmp_path / "out.csv", "--level=90") == 2
    assert "between 0 and 1" in capsys.readouterr().err


def test_a_run_that_was_never_tested_says_what_to_do(crop_run, tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        metaprox.load_predictor(tmp_path)
    shutil.copytree(crop_run, tmp_path / "run", ignore=shutil.ignore_patterns("calibration.json"))
    with pytest.raises(InputError, match="metaprox evaluate"):
        metaprox.load_predictor(tmp_path / "run")


@pytest.mark.parametrize("names_parameters", [True, False])
def test_a_calibration_of_another_checkpoint_is_refused(crop_run, tmp_path, names_parameters):
    run = RunFolder(shutil.copytree(crop_run, tmp_path / "run"))
    checkpoint, stored = load_checkpoint(run), run.read("calibration.json")
    if not names_parameters:
        del stored["parameters"]
        run.write("calibration.json", stored)
    metaprox.load_predictor(run.path)
    best, progress = (
        jax.tree.map(lambda x: 2 * x, checkpoint.best),
        Progress(step=300, best_step=300),
    )
    Checkpoints(run.path).save(Checkpoint(last=checkpoint.last, best=best, progress=progress))
    with pytest.raises(InputError, match="fitted for other parameters"):
        metaprox.load_predictor(run.path)


def test_classifies_rows_into_known_and_new_classes(tmp_path, tiny):
    rows = trial(10, 8, 5)
    rows["crop"] = np.where(rows.dose > 5, "rich", "poor")
    overrides, run = tiny | table_keys(tmp_path / "trial.csv", rows), tmp_path / "run"
    untrained_run(run, "table:prox_head,3s", overrides | {"learner.learn_anchor": False}, UNSCALED)
    support = ([-30, -31, 5, 5, 40, 41], ["POOR", "poor", "barren", "barren", "rich", "rich"])
    frame = metaprox.load_predictor(run).predict(support, [40, 5, -30])
    assert list(frame.crop_prediction) == ["rich", "barren", "poor"]
    assert list(frame)[-4:-1] == ["crop_p_poor", "crop_p_rich", "crop_p_barren"]

    untrained_run(tmp_path / "fixed", "table:finetune,3s", overrides, UNSCALED)
    with pytest.raises(InputError, match="head for 2 classes, so it cannot take 3"):
        metaprox.load_predictor(tmp_path / "fixed").predict(support, [1])


def test_a_sinusoid_run_adapts_by_steps_whatever_the_padding(tmp_path, tiny):
    steps = {"learner.inner_steps": 2, "learner.test_steps": 3, "eval.queries": 5}
    intervals = {"gain": [0.0], "noise": [4.0], "quantiles": [np.linspace(0, 1, 201).tolist()]}
    overrides = tiny | steps | {"model.activation": "relu", "learner.inner_clip_norm": None}
    config, meta = untrained_run(tmp_path, "sinusoid:reptile", overrides, intervals)
    learner, x = build_learner(config, RunFolder(tmp_path).card()), np.linspace(-4, 4, 5)

    @jax.jit
    def by_hand(key):
        adapted = learner.adapt(meta, key, Batch.from_values(x[:, None], np.sin(x)))
        return learner.predict(adapted, key, x[:, None] + 1)[0, :, 0]

    predictor = metaprox.load_predictor(tmp_path)
    frame = predictor.predict(pd.DataFrame({"x": x, "y": np.sin(x)}), pd.DataFrame({"x": x + 1}))
    np.testing.assert_allclose(frame.y_mean, by_hand(KEY), atol=1e-5)
    np.testing.assert_allclose(frame.y_upper - frame.y_mean, 0.9 * np.sqrt(4))
    with pytest.raises(RunError, match="not finite"):
        predictor.predict((x * 1e15, x), x)


def test_a_query_that_diverges_costs_the_others_nothing(images, monkeypatch):
    support = [*pictures(1, 3), *pictures(2, 3)], list("aaabbb")
    adapted, queries = images.adapt(support), [*pictures(1, 2), *pictures(2, 2)]
    expected, columns = adapted.predict(queries[1:]), ItemCodec.columns

    def spoilt(*arguments, **options):
        answers = columns(*arguments, **options)
        return answers | {"probability": np.append(np.nan, answers["probability"][1:])}

    monkeypatch.setattr(ItemCodec, "columns", spoilt)
    frame = adapted.predict(queries)
    assert "not finite" in frame.error[0]
    np.testing.assert_allclose(frame.novelty[1:], expected.novelty, atol=1e-5)
    assert list(frame.label_next[1:]) == list(expected.label_next)
