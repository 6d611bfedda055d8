import inspect

import pytest

import metaprox
from metaprox import models
from metaprox.configs.keys import EVERY_RUN
from metaprox.runs.sweeps import plan_sweep


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("cifar_fs:maml", {"model.name": "resnet12", "model.depths": (1, 1, 1, 1)}),
        ("omniglot", {"model.name": "resnet12", "model.depths": (0, 1, 1, 0)}),
        ("omniglot", {"model.name": "resnet12", "model.residual": False}),
        ("cifar_fs:maml", {"model.residual": False}),
        ("sinusoid:maml", {"train.weight_decay": 0.1}),
        ("sinusoid", {"model.average_pool": True}),
        ("omniglot:maml", {"model.input_scaling": True}),
        ("sinusoid:minibatch_prox", {"learner.norm_p": 1.5}),
        ("omniglot", {"learner.pooled_positions": True}),
        ("cifar_fs", {"learner.pooled_positions": True}),
        ("images", {"data.task_column": "shop", "augment.mirrored_classes": True}),
    ],
)
def test_a_key_that_would_be_ignored_is_refused(preset, changes):
    with pytest.raises(metaprox.InputError, match=f"{list(changes)[-1]} has no effect unless"):
        metaprox.load_config(preset, changes)


def test_so_is_one_that_was_set_on_a_config(tmp_path):
    config = metaprox.preset("sinusoid:maml")
    config.model.depths = (1, 1)
    with pytest.raises(metaprox.InputError, match="is one of conv4"):
        metaprox.train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_key_may_be_switched_off_with_what_it_needs():
    off = {"learner.pooled_weight": None, "learner.pooled_scale": None}
    config = metaprox.load_config("mini_imagenet", off | {"learner.pooled_positions": False})
    assert config.learner.pooled_scale is None


def test_what_a_preset_set_for_its_own_network_is_let_be():
    assert metaprox.load_config("omniglot", {"model.name": "resnet12"}).model.depths
    assert metaprox.load_config("mini_imagenet", {"train.optimizer": "adam"}).train.weight_decay


def test_an_override_may_switch_off_what_an_edit_tuned():
    config = metaprox.load_config("sinusoid:stoch_lwta_ml", {"model.temperature": 0.5})
    plain = metaprox.load_config(config, {"model.activation": "relu"})
    assert metaprox.load_config(plain).model.activation == "relu"


def test_a_method_without_a_network_refuses_its_keys():
    with pytest.raises(metaprox.InputError, match=r"learned_prior has no use for model\.widths"):
        metaprox.load_config("table", {"model.widths": (8,)})


def test_depths_must_fit_the_widths():
    with pytest.raises(metaprox.InputError, match="one entry for each of the widths"):
        metaprox.load_config("omniglot", {"model.widths": (8, 8)})


def test_a_sweep_over_networks_may_set_a_key_for_one_of_them():
    depths = {"model.depths": (1, 1, 1, 1)}
    groups = plan_sweep("cifar_fs:maml", {"model.name": ["conv4", "resnet12"]}, depths)
    assert [member.config.model.name for (member,) in groups] == ["conv4", "resnet12"]


def test_a_key_that_waits_on_another_is_refused_unless_a_sweep_may_set_that():
    idle = {"model.temperature": 0.5}
    with pytest.raises(metaprox.InputError, match="has no effect unless"):
        metaprox.load_config("sinusoid:maml", idle)
    plan_sweep("sinusoid:maml", {"model.activation": ["relu", "stochastic_lwta"]}, idle)


@pytest.fixture
def own(tmp_path):
    file = tmp_path / "own.py"
    file.write_text("def bare(): ...\ndef full(widths, dtype): ...\ndef rule(model, solver): ...")
    return lambda function: f"{file}:{function}"


@pytest.mark.parametrize(("key", "value"), [("dtype", "bfloat16"), ("widths", (3,))])
def test_an_own_model_must_take_the_keys_that_are_set(own, key, value):
    metaprox.load_config("sinusoid:maml", {"model.name": own("full"), f"model.{key}": value})
    with pytest.raises(metaprox.InputError, match=f"bare has no use for it: .* take `{key}`"):
        metaprox.load_config("sinusoid:maml", {"model.name": own("bare"), f"model.{key}": value})


def test_a_rehearsal_refuses_what_training_would(own):
    config = metaprox.preset("sinusoid:maml")
    config.model.name, config.model.dtype = own("bare"), "bfloat16"
    with pytest.raises(metaprox.InputError, match=r"model\.dtype is set"):
        metaprox.runs.rehearse(config)
    with pytest.raises(metaprox.InputError, match="at least one step"):
        metaprox.runs.rehearse(metaprox.preset("sinusoid"), steps=0)


@pytest.mark.parametrize("key", ["learner.test_steps", "learner.samples", "eval.samples"])
def test_an_own_learner_must_take_the_keys_that_are_set(own, key):
    with pytest.raises(metaprox.InputError, match="does not fit rule: it takes no"):
        metaprox.load_config("sinusoid:maml", {"learner.name": own("rule"), key: 3})


@pytest.mark.parametrize("key", ["depths", "downsample", "average_pool", "input_scaling", "dtype"])
def test_a_key_needs_the_networks_that_take_it(key):
    [(_, rule)] = EVERY_RUN[f"model.{key}"].needs
    for name in ("mlp", "conv4", "resnet12", "adapter"):
        assert rule.holds(name) == (key in inspect.signature(getattr(models, name)).parameters)
