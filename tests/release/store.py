"""Stores what this version writes, with the answers that it gives.

    python tests/release/store.py PART tests/release/stored/NAME.zip

The part `runs` has run folders, a sweep and a dataset cache. `tables` has a learned prior's run,
pickled estimators and an export. `others` has runs on encoders with their vector cache, and a
policy. `classifiers` has saved classifiers.

Add a zip whenever a format's version rises. Never change or remove one.
"""

import contextlib
import json
import os
import pickle
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from PIL import Image

import metaprox

SMALL = {
    "train.steps": 4,
    "train.tasks": 2,
    "train.log_every": 2,
    "train.validate_every": 2,
    "train.validation_episodes": 4,
    "eval.episodes": 4,
    "eval.curve_episodes": 0,
}
IMAGES = {"data.path": "shapes", "data.image_size": 8, "model.widths": (4, 4)}
TABLE = {"data.path": "lines.csv", "data.task_column": "line", "data.target_columns": ("y",)}
RUNS = {
    "stochastic": ("images:stoch_lwta_ml,3w1s", IMAGES | {"learner.inner_optimizer": "rms"}),
    "table": ("table:prox_head", TABLE | {"model.widths": (4,)}),
}
QUESTIONS = {"stochastic": ("labelled", "shapes/00"), "table": ("known.csv", "wanted.csv")}


def write_data():
    rng = np.random.default_rng(0)
    for index, pattern in enumerate(rng.integers(200, size=(20, 8, 8))):
        Path(f"shapes/{index:02}").mkdir(parents=True)
        for number, noise in enumerate(rng.integers(56, size=(4, 8, 8))):
            Image.fromarray(np.uint8(pattern + noise)).save(f"shapes/{index:02}/{number}.png")
    for name in ("00", "01", "02"):
        shutil.copytree(f"shapes/{name}", f"labelled/{name}")
    rows = pd.DataFrame({"line": np.repeat(np.arange(20), 8), "x": rng.normal(size=160).round(2)})
    rows["colour"] = rng.choice(["red", "blue"], 160)
    rows["y"] = (rows.x * (1 + rows.line / 10) + (rows.colour == "red")).round(2)
    rows.to_csv("lines.csv", index=False)
    rows[:3].to_csv("known.csv", index=False)
    rows[3:8].drop(columns="y").to_csv("wanted.csv", index=False)


def store_runs():
    for name, (preset, settings) in RUNS.items():
        metaprox.train(metaprox.load_config(preset, SMALL | settings), f"runs/{name}")
        answer = metaprox.load_predictor(f"runs/{name}").predict(*QUESTIONS[name])
        answer.to_csv(f"{name}-answers.csv", index=False)
    Path("questions.json").write_text(json.dumps(QUESTIONS))
    metaprox.sweep("table:prox_head", "sweep", {"seed": [0, 1]}, SMALL | RUNS["table"][1])


def store_tables():
    for photos in ("shapes", "labelled"):
        shutil.rmtree(photos)
    rows = pd.read_csv("lines.csv")
    rows["y"] = (rows.y + 8 + np.random.default_rng(1).normal(0, 0.2, len(rows))).round(2)
    rows["size"] = np.where(rows.y > 8.5, "large", "small")
    rows[8:].to_csv("lines.csv", index=False)
    # Line 0 is new and has support rows, 5 is known from training, and 99 is neither.
    known, wanted = rows[:3], rows[3:12].assign(line=[0, 5, 99] * 3)[["line", "x", "colour"]]
    known.to_csv("known.csv", index=False)
    wanted.to_csv("wanted.csv", index=False)
    settings = SMALL | TABLE | {"train.steps": 0, "data.feature_columns": ("x", "colour")}
    settings |= {"learner.members": ("linear", "network"), "learner.folds": 2}
    metaprox.train(metaprox.load_config("table", settings), "run")
    metaprox.load_predictor("run").predict(known, wanted).to_csv("run.csv", index=False)
    estimators = {"y": metaprox.GroupRegressor("line"), "size": metaprox.GroupClassifier("line")}
    for target, model in estimators.items():
        model.fit(rows[8:][list(wanted)], rows[8:][target])
        Path(f"{type(model).__name__}.pickle").write_bytes(pickle.dumps(model))
        answers = model.predict_frame(wanted, support=known)
        answers.to_csv(f"{type(model).__name__}.csv", index=False)
    estimators["y"].predictor_.adapt(known).export("line.jax")


def store_others():
    with zipfile.ZipFile(Path(__file__).parents[1] / "encoders/reference.zip") as tiny:
        tiny.extractall(members=[x for x in tiny.namelist() if x.startswith(("bert/", "vit/"))])
    letters = np.random.default_rng(0).choice(list("abcdef"), (100, 9))
    texts = pd.DataFrame({"text": map("".join, letters), "label": np.arange(100) // 5})
    texts.to_csv("texts.csv", index=False)
    texts[:15].to_csv("examples.csv", index=False)
    runs = {
        "text": ("text:3w1s", {"data.path": "texts.csv", "model.encoder": "bert"}),
        "photos": ("images:maml,3w1s", {"data.path": "shapes", "model.encoder": "vit"}),
    }
    questions = {"text": ("examples.csv", "examples.csv"), "photos": QUESTIONS["stochastic"]}
    episodes = {"train.ways": 3, "train.shots": 1, "train.queries": 1, "eval.queries": 1}
    for name, (preset, settings) in runs.items():
        config = metaprox.load_config(preset, SMALL | episodes | {"model.widths": (4,)} | settings)
        metaprox.train(config, f"runs/{name}")
        answer = metaprox.load_predictor(f"runs/{name}").predict(*questions[name])
        answer.to_csv(f"{name}-answers.csv", index=False)
    Path("questions.json").write_text(json.dumps(questions))
    policy = metaprox.load_config("navigation:maml", SMALL | {"model.widths": (4,)})
    metaprox.train(policy, "runs/policy")


def store_classifiers():
    with zipfile.ZipFile(Path(__file__).parents[1] / "encoders/reference.zip") as tiny:
        tiny.extractall(members=[x for x in tiny.namelist() if x.startswith(("bert/", "vit/"))])
    letters = np.random.default_rng(0).choice(list("abcdef"), (16, 9))
    texts = pd.DataFrame({"text": map("".join, letters), "label": ["ab", "ab, cd", "cd", "ef"] * 4})
    texts[12:].to_csv("asked.csv", index=False)
    questions = {"text": "asked.csv", "photos": "shapes/03"}
    fits = {
        "text": metaprox.fit_classifier("bert", texts[:12], finetune=True),
        "photos": metaprox.fit_classifier("vit", "labelled"),
    }
    for name, classifier in fits.items():
        classifier.save(f"runs/{name}")
        classifier.predict(questions[name]).to_csv(f"{name}-answers.csv", index=False)
    Path("questions.json").write_text(json.dumps(questions))
    for unused in {*Path("shapes").iterdir(), Path("labelled"), Path("cache")} - {
        Path("shapes/03")
    }:
        shutil.rmtree(unused)


def main(part, archive):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["METAPROX_CACHE"] = "cache"
        # An export would otherwise hold the paths of the source files.
        jax.config.update("jax_traceback_in_locations_limit", 0)
        write_data()
        globals()[f"store_{part}"]()
        for plots in list(Path().rglob("plots")):
            shutil.rmtree(plots)
        # Absolute paths are stored too. Nothing is there on another machine.
        for file in [*Path().rglob("*.json"), *Path().rglob("commit_success.txt")]:
            file.write_text(file.read_text().replace(str(Path.cwd()), "/moved"))
        shutil.make_archive(str(archive.with_suffix("")), "zip")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve())
