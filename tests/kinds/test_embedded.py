import dataclasses
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.special
from PIL import Image

import metaprox
from metaprox import InputError
from metaprox.configs.methods import METHODS
from metaprox.datasets import load_images
from metaprox.encoders import load_encoder, text
from metaprox.evaluation import baselines
from metaprox.kinds.loading import kind_of, load_data
from metaprox.runs.building import build_model
from metaprox.runs.training import check_runnable

SMALL = {"data.ways": 2, "train.queries": 2, "eval.queries": 2}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for index, colour in enumerate(rng.integers(40, 215, (6, 3))):
        (folder / str(index)).mkdir()
        for number, noise in enumerate(rng.integers(-40, 40, (4, 12, 15, 3))):
            Image.fromarray((colour + noise).astype(np.uint8)).save(
                folder / f"{index}/{number}.png"
            )
    return folder


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    rows = [(f"{word} {'x ' * n}", word) for word in "ab cd ef gh ij kl".split() for n in range(4)]  # noqa: SIM905
    path = tmp_path_factory.mktemp("texts") / "texts.csv"
    pd.DataFrame(rows * 2, columns=["say", "label"]).to_csv(path, index=False)
    return path


@pytest.fixture
def on_photos(photos, tiny_encoders):
    return SMALL | {"data.path": str(photos), "model.encoder": str(tiny_encoders / "dinov2")}


@pytest.fixture
def on_texts(texts, tiny_encoders):
    own = {"data.path": str(texts), "data.text_column": "say"}
    return SMALL | own | {"model.encoder": str(tiny_encoders / "bert")}


def test_a_run_on_photos_records_its_encoder_and_predicts(on_photos, photos, tiny, tmp_path):
    folder = shutil.copytree(on_photos["model.encoder"], tmp_path / "encoder")
    config = metaprox.load_config("images", on_photos | tiny | {"model.encoder": str(folder)})
    results = metaprox.train(config, tmp_path / "run")
    assert results["baselines"]["frozen_logistic_regression"]["mean"] > 0.7
    revision = metaprox.load_run(tmp_path / "run").card.encoding["revision"]
    assert revision == load_encoder(folder).revision
    table = metaprox.load_predictor(tmp_path / "run").predict(photos, photos / "4")
    assert set(table.prediction) == {"4"}


def test_fine_tuning_on_texts_moves_the_last_block_and_predicts(on_texts, texts, tiny, tmp_path):
    config = metaprox.load_config("text", on_texts | tiny | {"model.tuned_blocks": 1})
    metaprox.train(config, tmp_path)
    leaves = jax.tree.leaves_with_path(metaprox.load_run(tmp_path).meta.params)
    changes = [x for path, x in leaves if "blocks" in jax.tree_util.keystr(path) and x.ndim == 2]
    assert len(changes) == 6
    assert all(np.any(change) for change in changes)
    table = metaprox.load_predictor(tmp_path).predict(texts, ["ab", "a much longer text " * 5])
    assert list(table.columns[:3]) == ["say", "prediction", "probability"]
    assert table.probability.between(1 / 6, 1).all()
    endings = ["x " * 150 + letter * 60 for letter in ("a ", "k ")]
    table = metaprox.load_predictor(tmp_path).predict(texts, endings)
    assert abs(table.probability.diff()[1]) > 1e-5


@pytest.mark.parametrize("tuned", [0, 1])
def test_a_run_keeps_the_recipe_that_it_was_trained_with(tuned, on_texts, tmp_path, caplog):
    folder = shutil.copytree(on_texts["model.encoder"], tmp_path / "encoder")
    settings = on_texts | {"model.encoder": str(folder), "model.tuned_blocks": tuned}
    config = metaprox.load_config("text", settings)
    plain = load_data(config)
    (folder / "README.md").write_text('Each text should start with "query: ".')
    assert load_data(config).card.fingerprint != plain.card.fingerprint
    np.testing.assert_array_equal(load_data(config, like=plain.card).test.images, plain.test.images)

    # A run that stores no recipe had no prompt, cut its texts, and had only their tokens' rows.
    encoding = {key: value for key, value in plain.card.encoding.items() if key != "recipe"}
    rows, *width = plain.card.input_shape
    card = dataclasses.replace(plain.card, encoding=encoding, input_shape=[rows - tuned, *width])
    text._warn_of_cut.cache_clear()
    again = load_data(config, like=card)
    assert again.card.fingerprint == plain.card.fingerprint
    np.testing.assert_allclose(again.test.images, plain.test.images[:, : rows - tuned], atol=1e-5)
    ((_, inputs),) = (
        kind_of(config).codec(card).queries(["x " * 138 + end for end in "ab"]).tasks.values()
    )
    np.testing.assert_allclose(*inputs, atol=1e-5)
    assert "trained on texts cut at" in caplog.text


@pytest.mark.parametrize("preset", ["images", "text"])
def test_training_starts_from_the_frozen_encoder_on_the_baselines_episodes(
    preset, on_photos, on_texts
):
    settings = (on_photos if preset == "images" else on_texts) | {"model.center": False}
    frozen = load_data(metaprox.load_config(preset, settings))
    config = metaprox.load_config(preset, settings | {"model.tuned_blocks": 2})
    tuned, key = load_data(config), jax.random.key(0)
    vectors, states, of_baseline = (
        jax.jit(type(tasks).sample)(tasks, key).query.inputs
        for tasks in (frozen.test, tuned.test, tuned.frozen.test)
    )
    np.testing.assert_allclose(of_baseline, vectors, atol=1e-5)
    model = build_model(config.model, None, tuned.card)
    start = jax.jit(lambda: model.apply(model.init(key, states), key, states, train=False).value)()
    np.testing.assert_allclose(
        start, 4 * vectors / np.linalg.norm(vectors, axis=1)[:, None], atol=1e-4
    )
    assert tuned.card.fingerprint == frozen.card.fingerprint


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_an_adapter(method, on_texts):
    config = metaprox.load_config(f"text:{method}", on_texts | {"train.shots": 2})
    assert jax.tree.leaves(check_runnable(config, load_data(config)).params)


def test_a_repeated_text_counts_once(on_texts):
    assert load_data(metaprox.load_config("text", on_texts)).test.counts.tolist() == [4, 4]


def test_a_dataset_of_arrays_has_the_same_classes(on_photos, photos):
    config = metaprox.load_config("images", on_photos)
    data = load_data(config, load_images("images", path=photos, size=12))
    assert data.held_out == load_data(config).held_out
    assert data.test.images.shape == (8, 8)


@pytest.mark.parametrize("preset", ["omniglot", "cifar_fs", "fc100", "mini_imagenet", "tfds/x"])
def test_an_encoder_replaces_any_image_presets_network(preset):
    config = metaprox.load_config(preset, {"model.encoder": "a/b", "data.shots": 5})
    assert (config.model.name, config.train.steps) == ("adapter", 1000)
    switched = metaprox.load_config(config, {"learner.name": "maml"})
    assert switched == metaprox.preset(f"{preset}:maml", shots=5, encoder="a/b")


@pytest.mark.parametrize(
    ("preset", "changes", "message"),
    [
        ("images", {"augment.flip": True}, "augment.flip acts on pixels"),
        ("images", {"model.name": "conv4"}, "conv4 needs pixels"),
        ("images", {"model.tuned_blocks": 3}, "has 2 blocks"),
        ("images", {"data.shots": 3}, "need 5"),
        ("images", {"model.encoder": "None", "model.tuned_blocks": 1}, "needs model.encoder"),
        ("text", {"model.encoder": "None"}, "needs model.encoder"),
        ("mini_imagenet:maml,paper", {}, "drop `paper`"),
    ],
)
def test_what_cannot_work_is_refused(preset, changes, message, on_photos):
    with pytest.raises(InputError, match=message):
        load_data(metaprox.load_config(preset, on_photos | changes))


def test_the_encoder_must_suit_the_data(on_photos, on_texts):
    with pytest.raises(InputError, match="for images and text"):
        metaprox.load_config("sinusoid", {"model.encoder": "a/b"})
    config = metaprox.load_config("text", on_texts | {"model.encoder": on_photos["model.encoder"]})
    with pytest.raises(InputError, match="reads images, but this dataset holds text"):
        load_data(config)


def test_the_logistic_baseline_solves_its_objective():
    rng = np.random.default_rng(0)
    known, asked = (x / np.linalg.norm(x, axis=1)[:, None] for x in rng.normal(size=(2, 6, 9)))
    targets = np.eye(3, dtype=bool)[[0, 0, 0, 1, 2, 2]]
    support = metaprox.Batch(
        inputs=3 * known[None], targets=targets[None], mask=np.arange(6)[None] < 5
    )
    block = metaprox.Episode(
        support=support, query=dataclasses.replace(support, inputs=asked[None])
    )

    def logits(flat, x):
        return scipy.special.log_softmax(x @ flat[3:].reshape(9, 3) + flat[:3], axis=1)

    def loss(flat):
        return 0.1 / 2 * np.sum(flat[3:] ** 2) - logits(flat, known)[:5][targets[:5]].sum()

    expected = logits(scipy.optimize.minimize(loss, np.zeros(30)).x, asked)
    found = scipy.special.log_softmax(baselines._logistic(block, 0.1)[0], axis=1)
    np.testing.assert_allclose(found, expected, atol=1e-3)
