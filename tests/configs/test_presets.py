import importlib
import inspect
import itertools

import pytest

import metaprox
from metaprox import InputError
from metaprox.configs import config_digest
from metaprox.configs.checks import check
from metaprox.configs.edits import flatten
from metaprox.configs.methods import METHODS, SOLVER
from metaprox.configs.presets import FAMILIES
from metaprox.kinds.kind import DataCard, episode_shape
from metaprox.runs.building import build_learner
from metaprox.runs.optimizers import build_optimizer


@pytest.mark.parametrize("name", METHODS)
def test_every_key_of_a_method_reaches_its_function(name):
    function = getattr(importlib.import_module(f"metaprox.learners.{name}"), name)
    taken = set(inspect.signature(function).parameters)
    if "solver" in taken or "test_solver" in taken:
        taken |= {*SOLVER, "running_statistics"}
    if "regularizer" in taken:
        taken |= {"norm_p", "norm_q"}
    if "pooled_channels" in taken:
        taken.add("pooled_positions")
    assert set(METHODS[name].keys) <= taken


@pytest.mark.parametrize("dataset", FAMILIES)
def test_every_preset_passes_the_checks_and_builds(dataset):
    acts = dataset in ("navigation", "cart_pole")
    shapes = ("5s", "10s") if acts or dataset in ("sinusoid", "table") else ("5w1s", "20w5s")
    refused, reason = set(), "cannot learn a policy" if acts else "cannot regress"
    for method, shape, schedule in itertools.product(METHODS, shapes, ("", "paper")):
        try:
            config = metaprox.preset(f"{dataset}:{method},{shape},{schedule}")
        except InputError as error:
            assert ("no published settings" if schedule else reason) in str(error)
            refused.add((method, schedule))
            continue
        check(config)
        trained, tested = (episode_shape(config, part).get("ways", 1) for part in ("train", "eval"))
        card = DataCard(
            kind="", fingerprint="", input_shape=[8, 8, 3], outputs=trained, categorical=trained > 1
        )
        if method != "finetune":  # Its head depends on the data.
            build_learner(config, card, outputs=tested)
        build_optimizer(config.train)
    cannot_run = {method for method, schedule in refused if not schedule}
    if acts:
        assert set(METHODS) - cannot_run == set(METHODS) & set(metaprox.reinforcement.__all__)
        return
    assert cannot_run == ({"matching_nets", "protonets"} if dataset == "sinusoid" else set())
    if dataset not in ("images", "table", "text"):
        assert not refused & {("minibatch_prox", "paper"), ("stoch_lwta_ml", "paper")}


def test_options_come_in_any_order():
    config = metaprox.preset("omniglot:paper, 20w5s,reptile")
    assert config.to_dict() == metaprox.preset("omniglot:reptile,20w5s,paper").to_dict()
    assert (config.learner.name, config.data.ways, config.data.shots) == ("reptile", 20, 5)
    assert episode_shape(config, "eval")["shots"] == 5


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("omniglot:maml,reptile", "one method, not both maml and reptile"),
        ("omniglot:5w1s,5w5s", "one episode shape"),
        ("sinusoid:5w1s", "has no ways"),
        ("omniglot:1w1s", "ways must be at least 2"),
        ("omniglot:5w0s", "shots must be more than 0"),
        ("omniglot:paper,record", "one schedule"),
        ("omniglot:papr", "Did you mean paper"),
    ],
)
def test_a_bad_name_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        metaprox.load_config(name)


def network_and_data(config):
    keys = flatten(config).items()
    return {k: v for k, v in keys if k.startswith(("model.", "data.", "augment.", "eval."))}


@pytest.mark.parametrize("dataset", FAMILIES)
def test_the_methods_of_a_dataset_share_their_network_data_and_test(dataset):
    family = FAMILIES[dataset]
    shapes = ("", "20w5s") if "ways" in metaprox.preset(dataset).data else ("", "5s")
    for shape, encoder in itertools.product(shapes, (None, "any") if family.encoded else (None,)):
        shared = network_and_data(
            metaprox.preset(f"{dataset}:{family.best},{shape}", encoder=encoder)
        )
        for method in filter(lambda method: family.laptop(method, 5, 1), METHODS):
            own = network_and_data(metaprox.preset(f"{dataset}:{method},{shape}", encoder=encoder))
            by_definition = {"model.activation": "stochastic_lwta", "model.weights": "gaussian"}
            assert own == shared | (by_definition if method == "stoch_lwta_ml" else {}), method


def test_a_variant_is_an_option_of_its_own_dataset_and_methods():
    robust = metaprox.load_config("sinusoid:minibatch_prox,outliers")
    assert (robust.learner.regularizer, robust.data.outlier_tasks) == ("l21", 0.05)
    for name in ("sinusoid:maml,outliers", "omniglot:reptile,outliers", "mini_imagenet:pretrained"):
        with pytest.raises(InputError, match=r"There are no `\w+` settings for"):
            metaprox.preset(name)


def test_a_record_has_a_name_of_its_own():
    plain, record = map(
        metaprox.preset, ("sinusoid:minibatch_prox", "sinusoid:record,minibatch_prox")
    )
    assert (plain.model.widths, record.model.widths) == ((40, 40), (32,) * 4)
    names = ("omniglot:20w1s", "omniglot:20w1s,record", "omniglot:prox_head,20w1s,record")
    assert len({config_digest(metaprox.preset(name)) for name in names}) == 1
    with pytest.raises(InputError, match=r"no record for maml.*These have one: minibatch_prox"):
        metaprox.load_config("sinusoid:minibatch_prox,record", {"learner.name": "maml"})
