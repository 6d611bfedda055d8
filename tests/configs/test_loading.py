import pytest

import metaprox
from metaprox import InputError
from metaprox.configs.edits import flatten


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("train.learning_rate", "1", 1.0),
        ("train.clip_norm", "1e-2", 0.01),
        ("train.clip_norm", "None", None),
        ("model.zero_head", "false", False),
        ("model.widths", "(8, 8)", (8, 8)),
        ("model.widths", "8", (8,)),
        ("data.task_column", "2020", "2020"),
        ("data.target_columns", "('life, years',)", ("life, years",)),
        ("data.target_columns", "(a,b c)", ("a", "b c")),
        ("data.target_columns", '["a", "b"]', ("a", "b")),
    ],
)
def test_text_is_read_as_the_keys_type(key, text, value):
    loaded = flatten(metaprox.load_config("table:prox_head", {key: text}))[key]
    assert (loaded, type(loaded)) == (value, type(value))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": "-1"}, "seed must be from 0"),
        ({"seed": "1.5"}, "a whole number"),
        ({"train.steps": "None"}, "train.steps needs a value"),
        ({"train.learning_rate": "nan"}, "must be more than 0"),
        ({"train.learning_rate": "inf"}, "must be more than 0"),
        ({"model.zero_head": "maybe"}, "true or false"),
        ({"model.widths": "8,0"}, "positive whole numbers"),
        ({"model.widths": "7", "model.activation": "lwta"}, "multiples of model.block_size"),
        ({"learner.prox_strength": "-1"}, "0 or more"),
        ({"learner.frozen": "("}, "not a regular expression"),
        ({"learner.name": "mamal"}, "Did you mean maml"),
        ({"learner.name": "maml", "train.queries": "0"}, "learns from queries"),
        (
            {"learner.name": "imaml", "learner.prox_strength": "0"},
            "prox_strength must be more than 0",
        ),
        ({"train.weight_decay": "0.1", "train.optimizer": "sgd"}, "unless train.optimizer"),
        ({"train": "1"}, "no key 'train'"),
    ],
)
def test_a_bad_value_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        metaprox.load_config("sinusoid:minibatch_prox", changes)


def test_naming_a_method_selects_its_preset():
    config = metaprox.load_config("sinusoid:reptile", {"learner.name": "bmaml"})
    assert config.to_dict() == metaprox.preset("sinusoid:bmaml").to_dict()


def test_a_config_file_takes_an_argument_and_overrides(tmp_path):
    file = tmp_path / "my.py files" / "config.py"
    file.parent.mkdir()
    file.write_text("from metaprox import preset as get_config")
    config = metaprox.load_config(f"{file}:sinusoid:anil", {"seed": "3"})
    assert (config.learner.name, config.seed) == ("anil", 3)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("", "must define get_config"),
        ("def get_config(:", "line 1"),
        ("from ml_collections import ConfigDict as get_config", "learner.name must be"),
        (
            "import metaprox\ndef get_config():\n  metaprox.preset('table').train.step = 1",
            'line 3.*Key "step" does not exist',
        ),
    ],
)
def test_a_bad_config_file_gives_a_message(code, message, tmp_path):
    (tmp_path / "config.py").write_text(code)
    with pytest.raises(InputError, match=message):
        metaprox.load_config(str(tmp_path / "config.py"))


def test_a_shape_means_the_same_as_an_option_and_as_keys():
    by_keys = metaprox.load_config("omniglot:bmaml", {"data.ways": "30", "data.shots": "5"})
    assert by_keys.to_dict() == metaprox.preset("omniglot:bmaml,30w5s").to_dict()


@pytest.mark.parametrize(
    ("preset", "key", "text", "message"),
    [
        ("images", "data.ways", "None", "data.ways needs a value"),
        ("omniglot:bmaml", "data.shots", "0", "data.shots must be more than 0"),
        ("sinusoid", "model.activation", "rleu", "must be one of relu"),
        ("sinusoid", "learner.inner_learning_rate", "0.1", "prox_head has no key .* do: .*maml"),
    ],
)
def test_a_key_that_cannot_be_set_so_is_explained(preset, key, text, message):
    with pytest.raises(InputError, match=message):
        metaprox.load_config(preset, {key: text})
