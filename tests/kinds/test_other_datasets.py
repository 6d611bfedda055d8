"""Testing on another dataset, and training on several."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import metaprox
from metaprox import InputError
from metaprox.cli.main import main
from metaprox.kinds.loading import load_data
from tests.runs.small_runs import contents, read

IMAGES = {"data.path": "a", "data.image_size": 4, "data.channels": 1, "train.steps": 2}


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("metaprox.runs.results._write_plots", lambda *_: None)
    rng = np.random.default_rng(0)
    for dataset, brightest in (("a", 100), ("b", 255)):
        for index in range(10):
            (folder := Path(dataset, f"{dataset}{index}")).mkdir(parents=True)
            for number, pixels in enumerate(rng.integers(brightest, size=(6, 6, 6), dtype="u1")):
                Image.fromarray(pixels).save(folder / f"{number}.png")


@pytest.fixture
def images(tiny):
    def config(changes=None):
        return metaprox.load_config("images:protonets,2w1s", tiny | IMAGES | (changes or {}))

    return config


def test_another_dataset_is_scored_as_a_run_on_it_would_and_leaves_the_results(images, caplog):
    metaprox.train(images(), "run")
    before = contents(Path("run"))
    assert main(["evaluate", "--workdir=run", "--on=images", "--config.data.path=b"]) == 0
    (added,) = contents(Path("run")).keys() - before.keys()
    assert before.items() < contents(Path("run")).items() and not caplog.text

    warm = {"data.path": "b", "train.init_from": "run", "train.steps": 0}
    there, found = metaprox.train(images(warm), "there"), read(added.parent, added.name)
    for key in ("mean", "baselines", "data_fingerprint"):
        assert found[key] == there[key] != read(Path("run"))[key]
    assert found["validation"] == read(Path("run"))["validation"]

    with pytest.raises(InputError, match=r"there was trained on \d of the test classes"):
        metaprox.evaluate_run("there", {"data.path": "a", "data.split_seed": 1}, on="images")
    for on, changes, message in [
        ("sinusoid", {}, r"takes inputs of shape \[4, 4, 1\] .* but sinusoid has"),
        ("imagse", {}, "Did you mean images"),
        ("images", {"train.steps": 1}, "but not train.steps"),
    ]:
        with pytest.raises(InputError, match=message):
            metaprox.evaluate_run("run", changes, on=on)


def test_a_run_that_names_no_path_is_tested_and_resumed_with_one(images, capsys):
    trained = metaprox.train(images(), "run")
    stored = read(Path("run"), "config.json")
    stored["data"]["path"] = None
    Path("run/config.json").write_text(json.dumps(stored))
    assert main(["evaluate", "--workdir=run"]) == 2
    assert "Set data.path" in capsys.readouterr().err
    assert main(["evaluate", "--workdir=run", "--config.data.path=a"]) == 0
    assert read(Path("run"))["mean"] == trained["mean"]
    assert main(["train", "--workdir=run", "--config.data.path=a", "--config.train.steps=4"]) == 0
    assert read(Path("run"))["step"] == 4


def test_another_table_is_read_in_the_runs_units(tiny):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"task": np.repeat(range(10), 8), "x": rng.normal(size=80)})
    table = table.assign(y=table.x + table.task)
    table.to_csv("first.csv", index=False)
    table[["y", "x", "task"]].to_csv("same.csv", index=False)
    table.assign(y=table.y * 50).to_csv("larger.csv", index=False)
    keys = {"data.path": "first.csv", "data.task_column": "task", "data.target_columns": "y"}
    own = metaprox.train(metaprox.load_config("table:prox_head", tiny | keys), "run")
    same, larger = (
        metaprox.evaluate_run("run", {"data.path": file}, on="table")
        for file in ("same.csv", "larger.csv")
    )
    assert same["mean"] == own["mean"] and larger["coverage"] < own["coverage"] / 2
    with pytest.raises(InputError, match="has other units"):
        metaprox.evaluate_run("run", on="sinusoid")


def test_a_mixture_trains_on_both_and_tests_on_the_first(images):
    alone, config = load_data(images()), images({"data.mix": "images=b"})
    data = load_data(config)
    brightest = data.episodes(config, "train", 50).map(lambda _, block: block.support.inputs)
    assert 0.3 < np.mean(brightest.max((1, 2, 3, 4)) > 0.4) < 0.7
    assert data.card.fingerprint == alone.card.fingerprint
    assert data.card.pooled_classes == 2 * alone.card.pooled_classes
    assert metaprox.train(config, "run")["mixed_with"] == ["images"]
    Path("b", data.card.training_classes[-1], "0.png").unlink()
    with pytest.raises(InputError, match="The data has changed"):
        metaprox.train(config, "run")


def test_a_mixture_leaves_out_the_classes_that_the_first_holds_out(images, caplog):
    held_out = load_data(images()).held_out["test"]
    shutil.copytree("b", "c/train")
    for name in held_out:
        shutil.copytree(f"a/{name}", f"c/train/{name}")
    for split in ("val", "test"):
        for index in range(2):
            shutil.copytree("b/b0", f"c/{split}/{split}{index}")
    trained = load_data(images({"data.mix": "images=c"})).card.training_classes
    assert len(trained) == 16 and not set(trained) & set(held_out)
    assert "Leaving 2 classes" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.mix": "b"}, "NAME or NAME=PATH: Unknown image dataset 'b'"),
        ({"data.mix": "images=b", "data.mix_weights": "1"}, "must be 2 positive numbers"),
        ({"data.mix": "images=b", "data.mix_weights": "0.5,x"}, "must be 2 positive numbers"),
        ({"data.within_alphabet": True}, "needs classes in parent folders"),
    ],
)
def test_a_mistake_is_named(changes, message, images):
    with pytest.raises(InputError, match=message):
        load_data(images(changes))


def test_episodes_keep_to_one_parent_folder(images):
    for index in range(20):
        shutil.copytree(f"a/a{index % 10}", f"nested/alphabet{index % 2}/letter{index}")
    config = images({"data.path": "nested", "data.within_alphabet": True})
    config.data.drop_copies = False
    data = load_data(config)
    alphabets = np.array([name.split("/")[0] for name in data.card.training_classes])
    drawn = alphabets[data.episodes(config, "train", 25).map(lambda _, block: block.origin)]
    assert (drawn == drawn[:, :1]).all() and len(set(drawn[:, 0])) == 2
    assert data.options == {"within_alphabet": True}
