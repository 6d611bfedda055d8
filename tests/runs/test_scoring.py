import jax
import numpy as np
import pytest

import metaprox
from metaprox.datasets import ImageClasses, ImageDataset, Preprocessing
from metaprox.datasets.tables import from_arrays
from metaprox.kinds.loading import load_data
from metaprox.runs.building import build_learner, example_support
from metaprox.runs.results import describe
from metaprox.runs.scoring import Scorer


def untrained(config, data):
    return jax.jit(build_learner(config, data.card).init)(
        jax.random.key(0), example_support(data.card)
    )


def image_dataset(*class_counts):
    rng = np.random.default_rng(0)

    def classes(count):
        images = rng.integers(256, size=(count * 6, 2, 2, 1), dtype="u1")
        return ImageClasses(
            images=images, counts=np.full(count, 6), names=tuple(map(str, range(count)))
        )

    splits = dict(zip(("train", "validation", "test"), map(classes, class_counts), strict=True))
    return ImageDataset(**splits, preprocessing=Preprocessing(size=2, channels=1), fingerprint="")


def test_validation_takes_fewer_ways_than_the_test_if_it_has_fewer_classes(tiny):
    config = metaprox.load_config("mini_imagenet:maml,20w1s", tiny)
    data = load_data(config, image_dataset(20, 16, 20))
    scorer, meta = Scorer(config, data), untrained(config, data)
    assert scorer.evaluate(meta, "validation").outputs.shape[-1] == 16
    assert scorer.evaluate(meta, "test").outputs.shape[-1] == 20


def test_a_run_can_be_tested_again_over_views_and_says_so(tiny, tmp_path, no_plots):
    dataset, shape = image_dataset(5, 5, 5), {"train.queries": 2, "augment.shift": 0}
    config = metaprox.load_config("images:protonets", tiny | shape)
    plain = metaprox.train(config, tmp_path, dataset=dataset)
    viewed = metaprox.evaluate_run(tmp_path, {"eval.turn": True}, dataset=dataset)
    assert (plain["views"], viewed["views"]) == (1, 4)
    assert "views" not in describe(plain) and ", 4 views, " in describe(viewed)
    assert viewed["nll"] != plain["nll"]


def test_a_shift_past_the_image_is_refused_before_training(tiny, tmp_path):
    config = metaprox.load_config("images:protonets", tiny | {"eval.shift": 2})
    with pytest.raises(metaprox.InputError, match="2x2 pixels"):
        metaprox.train(config, tmp_path / "run", dataset=image_dataset(5, 5, 5))
    assert not (tmp_path / "run").exists()


def test_an_episode_that_does_not_fit_names_the_keys_to_lower():
    with pytest.raises(
        metaprox.InputError, match=r"data\.shots, or train\.queries and eval\.queries"
    ):
        load_data(metaprox.preset("images:5w5s"), image_dataset(5, 5, 5))


def test_baselines_on_an_ordered_table_do_not_depend_on_the_method(tiny):
    years = np.tile(np.arange(8.0), 10)
    dataset = from_arrays(years, years**2, np.repeat(np.arange(10), 8))

    def load(method):
        config = metaprox.load_config(f"table:{method}", tiny | {"data.ordered": True})
        return Scorer(config, load_data(config, dataset))

    without_queries, with_queries = load("reptile"), load("prox_head")
    assert without_queries.baselines() == with_queries.baselines()
    seen = without_queries.data.episodes(without_queries.config, "train").map(
        lambda _, x: x.support
    )
    assert len(np.unique(seen.inputs)) == 8


def test_eval_steps_reach_fine_tuning(tiny):
    config = metaprox.load_config(
        "sinusoid:finetune", tiny | {"eval.steps": 2, "eval.curve_episodes": 2}
    )
    data = load_data(config)
    assert len(Scorer(config, data).steps(untrained(config, data))) == 3


def test_a_clipped_inner_step_has_the_length_of_the_clip(tiny):
    solver = {"inner_learning_rate": 0.5, "inner_clip_norm": 0.01, "test_steps": 1}
    config = metaprox.load_config(
        "sinusoid:reptile", tiny | {f"learner.{k}": v for k, v in solver.items()}
    )
    data, key = load_data(config), jax.random.key(0)
    meta, adapt = untrained(config, data), build_learner(config, data.card).adapt
    adapted = jax.jit(lambda: adapt(meta, key, data.test.sample(key).support))().params
    distance = np.sqrt(2 * metaprox.core.squared_l2(adapted, meta.params))
    assert distance == pytest.approx(0.005, rel=1e-3)


def test_results_have_an_interval_over_classes_beside_the_usual_one(tiny, tmp_path, no_plots):
    config = metaprox.load_config(
        "images:protonets", tiny | {"train.queries": 2, "augment.shift": 0}
    )
    results = metaprox.train(config, tmp_path, dataset=image_dataset(5, 5, 12))
    assert results["test_classes"] == 12 and "classes" not in results
    for score in (results, results["baselines"]["nearest_centroid"]):
        assert score["ci95_over_classes"] > score["ci95"]


def test_the_unit_of_a_target_does_not_choose_the_checkpoint(tiny, tmp_path, no_plots):
    random, found = np.random.default_rng(0), []
    x = random.normal(size=(200, 2))
    y = x + random.normal(size=(200, 2))
    for units in ([1, 1], [1, 1024], [1024, 1]):
        dataset = from_arrays(x, y * units, np.arange(200) // 10)
        config = metaprox.load_config("table:maml", tiny | {"train.validate_every": 2})
        found.append(metaprox.train(config, tmp_path / str(units), dataset=dataset))
    assert len({results["checkpoint_step"] for results in found}) == 1
    errors = [results["validation"]["standardised"] for results in found]
    np.testing.assert_allclose(errors, errors[0], rtol=1e-4)
    assert "95% over 4 tasks" in describe(found[0])
    assert all("ci95_over_tasks" in score for score in found[0]["baselines"].values())


@pytest.mark.parametrize(("preset", "precise"), [("sinusoid:maml", True), ("images:maml", False)])
def test_an_accelerator_regresses_in_full_precision(tiny, monkeypatch, preset, precise):
    config = metaprox.load_config(preset, tiny)
    card = load_data(config, None if precise else image_dataset(5, 5, 5)).card
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    learner, key, rows = build_learner(config, card), jax.random.key(0), example_support(card)
    meta, episode = learner.init(key, rows), metaprox.Episode(support=rows, query=rows)
    program = (
        jax.jit(jax.grad(learner.meta_loss, has_aux=True, allow_int=True))
        .lower(meta, key, episode)
        .as_text()
    )
    products = [line for line in program.splitlines() if "dot_general" in line and "= st" in line]
    assert products and all(("HIGHEST" in line) == precise for line in products)
