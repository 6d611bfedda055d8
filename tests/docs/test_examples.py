"""Runs the examples of the README, the manual and the notebooks, with fewer and smaller steps."""

import dataclasses
import importlib.util
import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from metaprox.cli.main import main
from metaprox.configs import presets

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"```(python|sh)\n(.*?)```", re.DOTALL)
SMALL = {
    "train.steps": 4,
    "train.log_every": 2,
    "train.validate_every": 4,
    "train.validation_episodes": 4,
    "eval.episodes": 4,
    "eval.curve_episodes": 0,
}
SMALL_IMAGES = {"model.widths": (4,), "model.depths": (), "data.image_size": 8}
ENCODERS = {"facebook/dinov2-small": "dinov2", "sentence-transformers/all-MiniLM-L6-v2": "bert"}
ENCODERS |= {"google/siglip-base-patch16-224": "siglip", "intfloat/e5-small-v2": "distilbert"}
TABLE = "--config.data.task_column=farm --config.data.target_columns=tonnes"
# What a page may take for granted. Each is made when an example first mentions it.
GIVEN = {
    "runs/photos": "train --config=images --config.data.path=photos",
    "runs/yields": f"train --config=table --config.data.path=yields.csv {TABLE}",
    "runs/sinusoid": "train --config=sinusoid",
    "runs/prox": "train --config=sinusoid:minibatch_prox",
    "runs/maml": "train --config=sinusoid:maml",
    "runs/sweep": "sweep --config=sinusoid --grid=learner.name=prox_head,reptile",
}
NEEDS_MORE = re.compile(
    r"://|clinc150|--slurm|--cluster|--coordinator|imagenet|tfds/|cifar|fc100|gapminder"
    + "|onnx" * (not importlib.util.find_spec("jax2onnx"))
)


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch, tiny_encoders):
    """A folder with the files that the examples name, and presets that end in seconds."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    matplotlib.use("agg")
    for name, tiny in ENCODERS.items():  # A folder is preferred to the model of that name.
        shutil.copytree(tiny_encoders / tiny, name)
    for name, family in presets.FAMILIES.items():
        small = SMALL | SMALL_IMAGES if family.kind == "images" else SMALL

        def laptop(*shape, family=family, small=small):
            settings = family.laptop(*shape)
            if shape[0] == "learned_prior":
                small = small | {"train.steps": 0, "learner.fit_steps": 3, "learner.folds": 1}
            return settings and {**settings, **small}

        def encoded(*shape, family=family):
            return {**family.encoded(*shape), **SMALL}

        def grouped(*choice, family=family):
            return {**SMALL, **family.grouped(*choice), "train.validation_episodes": 4}

        recipes = {"laptop": laptop, "encoded": family.encoded and encoded}
        recipes["grouped"] = family.grouped and grouped
        shrunk = dataclasses.replace(
            family, **recipes, records=dict.fromkeys(family.records, lambda ways: {})
        )
        monkeypatch.setitem(presets.FAMILIES, name, shrunk)

    rng = np.random.default_rng(0)
    for index in range(40):
        Path(f"photos/kind {index}").mkdir(parents=True)
        for number, pixels in enumerate(rng.integers(256, size=(8, 8, 8, 3), dtype=np.uint8)):
            Image.fromarray(pixels).save(f"photos/kind {index}/{number}.png")
    for index in range(3):
        shutil.copytree(f"photos/kind {index}", f"labelled/kind {index}")
    shutil.copytree("photos/kind 0", "unlabelled")
    rows = pd.DataFrame(
        {"farm": np.repeat(np.arange(30), 10), "year": np.tile(range(10), 30) + 2000}
    )
    rows = rows.assign(
        rain=rng.uniform(300, 900, 300).round(), tonnes=rng.uniform(2, 9, 300).round(1)
    )
    rows.to_csv("yields.csv", index=False)
    rows[:4].to_csv("known.csv", index=False)
    rows[4:10].drop(columns="tonnes").to_csv("wanted.csv", index=False)
    texts = pd.DataFrame({"text": ["".join(x) for x in rng.choice(list("abcdef"), (300, 9))]})
    texts.assign(label=rows.farm).to_csv("intents.csv", index=False)
    texts.assign(label=rows.farm)[:30].to_csv("examples.csv", index=False)
    reviews = texts.assign(shop=rows.farm // 2, label=np.tile(["good", "bad"], 150))
    reviews[20:].to_csv("reviews.csv", index=False)
    reviews[:6].to_csv("new_shop.csv", index=False)
    reviews[6:10].to_csv("new_reviews.csv", index=False)
    texts[30:40].to_csv("messages.csv", index=False)


def shortened(code):
    return re.sub(r'\b(steps|count|episodes)( ?= ?|": )\d{3,}', r"\1\g<2>4", code)


def provide(example):
    for folder, command in GIVEN.items():
        makes_it = re.search(rf"metaprox[ .](train|sweep)\b.*{folder}\b", example)
        if re.search(rf"{folder}\b", example) and not makes_it and not Path(folder).exists():
            assert main([*command.split(), f"--workdir={folder}"]) == 0


def commands(block):
    lines = block.replace("\\\n", " ").replace("&&", "\n").splitlines()
    return [line.strip() for line in lines if line.strip().startswith("metaprox ")]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.name,
)
def test_the_examples_of_a_page_run_in_order(page):
    text, names = page.read_text(encoding="utf-8"), {}
    # Own images stand in for the benchmark, so that no example needs a download.
    text = re.sub(r"--config=omniglot(\S*)", r"--config=images\1 --config.data.path=photos", text)
    text = text.replace('load_images("omniglot")', 'load_images("images", path="photos")')
    for language, block in BLOCK.findall(shortened(text)):
        if language == "sh":
            for line in (line for line in commands(block) if not NEEDS_MORE.search(line)):
                provide(line)
                assert main(shlex.split(line, comments=True)[1:]) == 0, line
        elif file := re.match(r"# (\w+\.py)\n", block):
            Path(file[1]).write_text(block)
            for name, test in runpy.run_path(file[1]).items():
                if name.startswith("test_"):
                    test()
        elif not NEEDS_MORE.search(block):
            provide(block)
            exec(block, names)


@pytest.mark.parametrize(
    "notebook", sorted(ROOT.glob("docs/notebooks/*.ipynb")), ids=lambda p: p.stem
)
def test_a_notebook_runs(notebook):
    cells = json.loads(notebook.read_bytes())["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    assert code
    exec(shortened("\n".join(code)), {})
