"""The presets against what the papers and their code specify."""

import pytest

import metaprox


@pytest.mark.parametrize("method", ["minibatch_prox", "reptile"])
def test_the_posters_sinusoids_take_stochastic_inner_steps(method):
    config = metaprox.preset(f"sinusoid:{method},paper")
    assert (config.learner.inner_batch_size or config.train.shots) < config.train.shots == 50
    assert (config.model.widths, config.train.steps) == ((40, 40), 30_000)


@pytest.mark.parametrize("method", ["maml", "fomaml"])
def test_maml_has_as_many_queries_as_shots_where_its_authors_do(method):
    for name, shots in (("omniglot", 1), ("mini_imagenet", 1), ("mini_imagenet", 5)):
        assert metaprox.preset(f"{name}:{method},5w{shots}s,paper").eval.queries == shots
    assert metaprox.preset(f"sinusoid:{method},paper").train.queries == 10


@pytest.mark.parametrize("dataset", ["sinusoid", "omniglot", "table"])
def test_imaml_is_damped_no_more_than_in_its_authors_code(dataset):
    """Far more, and its meta-gradient is FOMAML's."""
    learner = metaprox.preset(f"{dataset}:imaml").learner
    assert learner.damping <= 5 * learner.prox_strength


@pytest.mark.parametrize("dataset", ["mini_imagenet", "tiered_imagenet"])
def test_published_settings_keep_the_published_images_and_train_the_head(dataset):
    config = metaprox.preset(f"{dataset}:minibatch_prox,paper")
    assert (config.data.image_size, config.train.frozen) == (None, None)


@pytest.mark.parametrize(
    "name", ["mini_imagenet:5w1s", "mini_imagenet:20w5s", "tiered_imagenet:5s"]
)
def test_the_posters_images_have_the_penalty_and_the_test_of_its_authors_code(name):
    prox, reptile = (metaprox.preset(f"{name},{m},paper") for m in ("minibatch_prox", "reptile"))
    # Their penalty is the mean, over 18 tensors, of each one's mean squared difference.
    kernel = 3 * 3 * prox.model.widths[0] * prox.model.widths[1]
    assert prox.learner.prox_strength / 2 * kernel == pytest.approx(1 / 18)
    for test in (prox.eval, reptile.eval):
        assert (test.protocol, test.queries, test.episodes) == ("single_query", 1, 2000)
        assert test.checkpoint == "last"
