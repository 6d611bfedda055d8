"""Texts and photos in related tasks, which share their labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import metaprox
from metaprox.cli.main import main

SMALL = {"train.validation_episodes": 50, "eval.episodes": 100}
GOOD, BAD = ["great", "lovely", "superb", "perfect"], ["awful", "broken", "useless", "poor"]
THINGS = ["lamp", "kettle", "phone", "chair", "book", "coat"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reviews(shops, flipped=()):
    rows = [
        (f"shop {shop}", f"{word} {thing}", (word in GOOD) != (shop in flipped))
        for shop in shops
        for word in GOOD + BAD
        for thing in THINGS[shop % 4 :][:3]
    ]
    frame = pd.DataFrame(rows, columns=["shop", "text", "label"])
    return frame.assign(label=frame.label.map({True: "keep", False: "return"}))


def train_on(frame, name="text", **settings):
    frame.to_csv("rows.csv", index=False)
    keys = {"data.path": "rows.csv", "data.task_column": "shop"} | SMALL | settings
    return metaprox.train(metaprox.load_config(name, keys), "run")


def test_a_new_shop_gains_from_the_others_and_a_known_one_needs_no_support(capsys):
    results = train_on(reviews(range(15)), **{"data.shots": 2})
    scores = {name: score["mean"] for name, score in results["baselines"].items()}
    assert list(scores) == ["each_task_alone", "pooled", "pooled_fine_tuned"]
    assert min(results["mean"], scores["pooled"]) > 0.95 > 0.8 > scores["each_task_alone"]
    assert (results["test_tasks"], "ways" in results) == (3, False)

    Path("known.csv").write_text("shop,text,label\nnew,great desk,Keep\n")
    asked = (
        "New,awful desk,return\nshop 3,superb desk,keep\n,poor desk,\nother,broken desk,return\n"
    )
    Path("asked.csv").write_text(f"shop,text,label\n{asked}")
    assert (
        main(
            [
                "predict",
                "--workdir=run",
                "--support=known.csv",
                "--query=asked.csv",
                "--output=o.csv",
            ]
        )
        == 0
    )
    table = pd.read_csv("o.csv")
    assert table.prediction.fillna("").tolist() == ["return", "keep", "", "return"]
    assert "names no task" in table.error[2] and table.novelty.count() == 3
    assert "On the 3 queries with a true label: accuracy 100.0%" in capsys.readouterr().out
    with pytest.raises(metaprox.InputError, match="'store' looks as if it does"):
        others = reviews([20, 21]).rename(columns={"shop": "store"})
        metaprox.load_predictor("run").predict(others, others)


def test_tasks_that_disagree_are_left_to_their_own_examples():
    results = train_on(reviews(range(30), flipped=range(0, 30, 2)))
    scores = {name: score["mean"] for name, score in results["baselines"].items()}
    assert results["mean"] > scores["each_task_alone"] - 0.05 > scores["pooled"] + 0.1


@pytest.mark.parametrize("with_encoder", [True, False])
def test_a_table_of_photos_names_their_files(with_encoder, tiny_encoders):
    rng, rows = np.random.default_rng(0), []
    Path("photos").mkdir()
    for index in range(120):
        colour = [(200, 60, 60), (60, 60, 200)][index % 2]
        Image.fromarray(np.uint8(colour + rng.integers(-50, 50, (8, 8, 3)))).save(
            f"photos/{index}.png"
        )
        rows.append((f"shop {index // 12}", f"photos/{index}.png", ["red", "blue"][index % 2]))
    frame = pd.DataFrame(rows, columns=["shop", "file", "label"])
    encoder = {"model.encoder": str(tiny_encoders / "vit")}
    pixels = {"data.image_size": 8, "model.widths": (4,), "train.steps": 100}
    assert train_on(frame, "images", **(encoder if with_encoder else pixels))["mean"] > 0.95
    asked = frame[:3].assign(shop="new", file=["photos/0.png", "gone.png", "photos/1.png"])
    table = metaprox.load_predictor("run").predict(None, asked.drop(columns="label"))
    assert table.prediction.fillna("").tolist() == ["red", "", "blue"]
    assert "gone.png is not a file" in table.error[1]


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("text", {"data.task_column": "writer"}, "no column 'writer'"),
        ("text", {"data.ways": 3}, "no effect unless"),
        ("images", {"data.path": "."}, "must be a table"),
        ("cifar_fs", {}, "has no task column"),
    ],
)
def test_what_cannot_be_grouped_is_refused(name, keys, message):
    with pytest.raises(metaprox.InputError, match=message):
        train_on(reviews(range(5)), name, **keys)


def test_a_task_column_that_was_set_by_hand_is_refused_for_want_of_its_settings():
    config = metaprox.preset("text")
    config.data.task_column = "shop"
    with pytest.raises(metaprox.InputError, match=r"task_column=\.\.\."):
        metaprox.train(config, "run")
