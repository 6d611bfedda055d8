import json

import pandas as pd
import pytest

import metaprox
from metaprox import Comparison, Entry, InputError
from metaprox.cli.main import main
from metaprox.configs.methods import METHODS


@pytest.mark.parametrize("preset", ["sinusoid", "omniglot:reptile,20w1s", "mini_imagenet:5w1s"])
def test_every_method_gets_one_network_one_budget_and_as_many_trials(preset):
    usable = [name for name, own in METHODS.items() if own.has_network]
    usable = [name for name in usable if METHODS[name].regression or preset != "sinusoid"]
    plans = Comparison(config=preset, entries={name: name for name in usable}).plan()

    def terms(config):
        train, rows = config.train, config.train.shots + config.train.queries
        budget = train.steps, train.tasks, train.get("ways") or config.data.get("ways"), rows
        return config.model.widths, config.model.stem, budget, config.eval.queries, str(config.data)

    assert {terms(config) for config, _ in plans.values()} == {terms(plans["reptile"][0])}
    assert plans["reptile"][0].train.steps == metaprox.preset(preset).train.steps
    assert plans["stoch_lwta_ml"][0].model.activation == "stochastic_lwta"
    assert list(plans["maml"][1]) == ["train.learning_rate", "learner.inner_learning_rate"]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"train.learning_rate": [1, 2]}, "a has 9, b has 2"),
        ({"train.steps": range(1, 10)}, "held equal"),
    ],
)
def test_unequal_terms_are_refused(grid, message):
    with pytest.raises(InputError, match=message):
        Comparison(
            config="sinusoid", entries={"a": "maml", "b": Entry("reptile", grid=grid)}
        ).plan()


def test_the_command_tunes_reruns_and_pairs(tmp_path, tiny, capsys):
    keys = tiny | {"train.steps": 40, "train.validate_every": 40, "train.log_every": 20}
    words = ["sweep", "--config=sinusoid:reptile", f"--workdir={tmp_path}", "--seeds=2"]
    words += [f"--config.{key}={value}" for key, value in keys.items()]
    words += ["--methods=reptile,prox_head", "--config.learner.test_steps=4"]
    words += [
        "--grid=reptile:learner.inner_learning_rate=1e-9,0.02;prox_head:learner.prox_strength=0.01,1e6"
    ]
    assert main(words) == 0
    text, table = (
        capsys.readouterr().out,
        pd.read_csv(tmp_path / "comparison.csv", index_col="name"),
    )
    assert table.chosen.tolist() == [
        "learner.inner_learning_rate=0.02",
        "learner.prox_strength=0.01",
    ]
    assert "Warning for prox_head: learner.prox_strength=0.01 is at the edge" in text
    runs = metaprox.reports.results(tmp_path)
    assert sorted(runs.seed) == [1, 1, 2, 2] and set(runs.episodes) == {20}
    means = runs.groupby("method").test_mean.mean()
    assert table.difference["prox_head"] == pytest.approx(means["prox_head"] - means["reptile"])
    trials = list(tmp_path.glob(".tuning/*/*/results.json"))
    assert [json.loads(file.read_text())["episodes"] for file in trials] == [2] * 4
    stamps = [file.stat().st_mtime_ns for file in trials]
    assert main(words) == 0 and capsys.readouterr().out == text
    assert stamps == [file.stat().st_mtime_ns for file in trials]


def test_a_file_names_its_rows(tmp_path, capsys):
    (file := tmp_path / "pulls.py").write_text(
        "import metaprox\n\n"
        "def get_comparison():\n"
        "    robust = metaprox.Entry('minibatch_prox', {'learner.regularizer': 'l21'})\n"
        "    return metaprox.Comparison(config='sinusoid', entries={'a': 'maml', 'ℓ2,1': robust})\n"
    )
    assert main(["sweep", f"--config={file}", "--dry_run"]) == 0
    assert "ℓ2,1: train.learning_rate=" in capsys.readouterr().out
    assert main(["sweep", "--config=sinusoid", "--dry_run"]) == 2


def test_no_row_has_other_test_episodes_or_more_labels(tmp_path):
    other = {"maml": "maml", "more": Entry("maml", {"eval.shots": 20})}
    with pytest.raises(InputError, match=r"cannot set eval\.shots"):
        Comparison(config="sinusoid:maml", entries=other).plan()
    (tmp_path / "mine.py").write_text("def mine(model, solver): ...")
    entries = {
        "reptile": Entry("reptile", grid={}),
        "mine": Entry(f"{tmp_path}/mine.py:mine", grid={}),
    }
    for preset in ("sinusoid:maml", "sinusoid:reptile"):
        plans = Comparison(config=preset, entries=entries).plan().values()
        assert len({config.train.shots + config.train.queries for config, _ in plans}) == 1


def test_an_entry_with_a_config_keeps_its_budget_and_meets_the_same_test():
    own = Entry(config="omniglot:maml,5w1s,paper", settings={"train.tasks": 2}, grid={})
    entries = {"reptile": Entry("reptile", grid={}), "paper": own}
    overrides = {"eval.episodes": 50, "learner.test_steps": 7}
    plans = Comparison(config="omniglot:reptile,5w1s", entries=entries, overrides=overrides).plan()
    (base, _), (config, _) = plans.values()
    published = metaprox.preset(own.config)
    assert (config.model, config.train.steps) == (published.model, published.train.steps)
    assert (config.train.tasks, config.learner.test_steps, config.eval.episodes) == (2, 7, 50)
    assert config.eval.protocol == base.eval.protocol != published.eval.protocol
    assert config.eval.queries == base.eval.queries != published.eval.queries


@pytest.mark.parametrize(
    ("entry", "seeds", "message"),
    [
        (Entry(), 3, "either a method or a config"),
        (Entry("maml", config="sinusoid:maml"), 3, "either a method or a config"),
        ("maml", [0, 1], "Seed 0 tunes a"),
        ("maml", [], "at least one seed"),
        ("maml", [1, 1], "must all differ"),
        (Entry("maml", {"data.shots": 3}), 3, "a has sinusoid shots=3, b has sinusoid shots=10"),
        (Entry(config="cifar_fs:maml"), 3, "All are tested alike"),
    ],
)
def test_an_unclear_entry_or_a_seed_that_is_not_fresh_is_refused(entry, seeds, message):
    with pytest.raises(InputError, match=message):
        Comparison(config="sinusoid", entries={"a": entry, "b": "reptile"}, seeds=seeds).plan()


def test_an_override_that_no_row_has_is_refused():
    entries, overrides = {"a": "maml", "b": "reptile"}, {"learner.inner_stesp": 1}
    with pytest.raises(InputError, match="inner_steps"):
        Comparison(config="sinusoid", entries=entries, overrides=overrides).plan()
