import inspect

import pytest

import metaprox
from metaprox import models
from metaprox.configs import unused
from metaprox.runs.sweeps import plan_sweep


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("cifar_fs:maml", {"model.name": "resnet12", "model.depths": (1, 1, 1, 1)}),
        ("cifar_fs", {"model.name": "resnet12", "model.depths": (0, 1, 1, 0)}),
        ("sinusoid", {"model.average_pool": True}),
        ("omniglot:maml", {"model.input_scaling": True}),
    ],
)
def test_a_key_that_the_network_ignores_is_refused(preset, changes):
    with pytest.raises(metaprox.InputError, match=f"{list(changes)[-1]} is set, but"):
        metaprox.load_config(preset, changes)


def test_so_is_one_that_was_set_on_a_config(tmp_path):
    config = metaprox.preset("sinusoid:maml")
    config.model.depths = (1, 1)
    with pytest.raises(metaprox.InputError, match="mlp has no use for it"):
        metaprox.train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_what_a_preset_set_for_its_own_network_is_let_be():
    assert metaprox.load_config("cifar_fs", {"model.name": "resnet12"}).model.depths


def test_depths_that_were_given_must_fit_the_widths():
    with pytest.raises(metaprox.InputError, match="one entry for each of the widths"):
        metaprox.load_config("cifar_fs", {"model.widths": (8, 8), "model.depths": (0, 1, 1, 0)})


def test_a_weight_decay_that_no_preset_has_is_refused_with_adam():
    config = metaprox.preset("sinusoid:maml")
    config.train.weight_decay = 0.123
    with pytest.raises(metaprox.InputError, match=r"needs train\.optimizer=adamw"):
        unused.check_unused(config)


def test_a_sweep_over_networks_may_set_a_key_for_one_of_them():
    depths = {"model.depths": (1, 1, 1, 1)}
    groups = plan_sweep("cifar_fs:maml", {"model.name": ["conv4", "resnet12"]}, depths)
    assert [member.config.model.name for (member,) in groups] == ["conv4", "resnet12"]


def test_a_key_that_waits_on_another_gets_a_warning(caplog):
    metaprox.load_config("sinusoid:maml", {"model.temperature": 0.5})
    assert "model.temperature has no effect without stochastic_lwta" in caplog.text


def test_the_listed_networks_are_those_that_take_each_key():
    for key, listed in unused._NETWORKS.items():
        names = ("mlp", "conv4", "resnet12", "adapter")
        taking = [n for n in names if key in inspect.signature(getattr(models, n)).parameters]
        assert tuple(taking) == listed
