"""Stores what this version writes: run folders, a sweep, a dataset cache and their predictions.

    python tests/release/store.py tests/release/stored/NAME.zip

Add a zip whenever a format's version rises. Never change or remove one.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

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
    "table": ("table", TABLE | {"model.widths": (4,)}),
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


def main(archive):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["METAPROX_CACHE"] = "cache"
        write_data()
        for name, (preset, settings) in RUNS.items():
            metaprox.train(metaprox.load_config(preset, SMALL | settings), f"runs/{name}")
            answer = metaprox.load_predictor(f"runs/{name}").predict(*QUESTIONS[name])
            answer.to_csv(f"{name}-answers.csv", index=False)
        Path("questions.json").write_text(json.dumps(QUESTIONS))
        metaprox.sweep("table", "sweep", {"seed": [0, 1]}, SMALL | RUNS["table"][1])
        for plots in list(Path().rglob("plots")):
            shutil.rmtree(plots)
        # Absolute paths are stored too. Nothing is there on another machine.
        for file in [*Path().rglob("*.json"), *Path().rglob("commit_success.txt")]:
            file.write_text(file.read_text().replace(str(Path.cwd()), "/moved"))
        shutil.make_archive(str(archive.with_suffix("")), "zip")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
