"""The classifier beside SetFit, frozen and fine-tuned, at 8 examples a class.

    python experiments/encoders/few_examples.py FOLDER [--arms="A;B"] [--setfit_python=PATH]

FOLDER has a `NAME.csv` with `text` and `label`, or a folder `NAME` of class folders, for each set.
Each fit adds a line to experiments/results/few_examples.jsonl, and one that is there is not redone.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import pandas as pd

import metaprox
from metaprox.encoders import load_encoder
from metaprox.evaluation import estimate

RESULTS = Path(__file__).parents[1] / "results" / "few_examples.jsonl"
SHOTS, DRAWS, MOST_QUERIES = 8, 5, {"text": 300, "images": 105}
MINILM, TUNED = "sentence-transformers/all-MiniLM-L6-v2", {"finetune": True}
E5, SIGLIP = {"encoder": "intfloat/e5-small-v2"}, {"encoder": "google/siglip-base-patch16-224"}
# The first two are timed as whole commands, each in a new process with nothing cached.
ARMS: dict[str, dict[str, dict[str, Any]]] = {
    "text": {
        "setfit": {},
        "tuned": {},
        "tuned, no pull": {"encoder": MINILM, "strength": 0.0} | TUNED,
        "tuned, no names": {"encoder": MINILM, "class_names": False} | TUNED,
        "frozen": {"encoder": MINILM},
        "frozen, no names": {"encoder": MINILM, "class_names": False},
        "default": E5,
        "default, tuned": E5 | TUNED,
    },
    "images": {
        "default": SIGLIP,
        "default, tuned": SIGLIP | TUNED,
        "dinov2": {"encoder": "facebook/dinov2-small"},
    },
}
loaded = functools.cache(load_encoder)


def drawn(path: Path, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The examples, and equally many queries of each class."""
    if path.is_dir():
        files = sorted(path.glob("*/*"))
        rows = pd.DataFrame({"file": map(str, files), "label": [x.parent.name for x in files]})
    else:
        rows = pd.read_csv(path, dtype=str, keep_default_na=False)
    place = (rows := rows.sample(frac=1, random_state=seed)).groupby("label").cumcount()
    each = MOST_QUERIES["images" if path.is_dir() else "text"] // rows.label.nunique()
    return rows[place < SHOTS], rows[place >= SHOTS].groupby("label").head(each)


def as_command(arm: str, support: pd.DataFrame, query: pd.DataFrame, python: str) -> dict[str, Any]:
    """From the start of the process to the file of answers."""
    with tempfile.TemporaryDirectory() as folder:
        support.to_csv(f"{folder}/s.csv", index=False)
        query[["text"]].to_csv(f"{folder}/q.csv", index=False)
        words = [python, str(Path(__file__).with_name("setfit_side.py").resolve()), MINILM]
        words += ["s.csv", "q.csv", "o.csv"]
        if arm != "setfit":
            words = [sys.executable, "-m", "metaprox", "predict", f"--encoder={MINILM}"]
            words += ["--finetune", "--support=s.csv", "--query=q.csv", "--output=o.csv"]
        start, empty = time.perf_counter(), os.environ | {"METAPROX_CACHE": f"{folder}/cache"}
        subprocess.run(words, cwd=folder, env=empty, check=True, capture_output=True)
        seconds, answers = time.perf_counter() - start, pd.read_csv(f"{folder}/o.csv")
    return {"seconds": round(seconds, 1)} | scored(answers, query)


def in_process(options: dict[str, Any], support: pd.DataFrame, query: pd.DataFrame) -> Any:
    """With how well the classifier knew its own accuracy."""
    others = {key: value for key, value in options.items() if key != "encoder"}
    classifier = metaprox.fit_classifier(loaded(options["encoder"]), support, **others)
    found, own = scored(classifier.predict(query, label_next=0), query), classifier.accuracy
    assert own
    holds = own.low <= found["accuracy"] / 100 <= own.high
    return found | {"estimate": round(100 * own.mean, 2), "interval holds": 100 * int(holds)}


def scored(answers: pd.DataFrame, query: pd.DataFrame) -> dict[str, float]:
    """In percent."""
    figures = {"accuracy": (answers.prediction.to_numpy() == query.label.to_numpy()).mean()}
    if "label_set" in answers:
        sets = answers.label_set.str.split(" | ", regex=False)
        figures["90% sets cover"] = sum(map(list.__contains__, sets, query.label)) / len(query)
        figures["probability"] = answers.probability.mean()
    return {name: round(100 * value, 2) for name, value in figures.items()}


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """Each set's accuracy, and all figures' means over sets, with 95% intervals over the draws."""

    def cell(values: pd.Series) -> str:
        found = estimate(values.to_numpy(float))
        return "" if values.isna().any() else f"{found.mean:.1f} ± {found.ci95:.1f}"

    by_set = rows.groupby(["arm", "set"], sort=False).accuracy.agg(cell).unstack()
    means = rows.groupby(["arm", "draw"]).mean(numeric_only=True)
    return by_set.join(means.dropna(axis=1, how="all").groupby("arm").agg(cell))


def main() -> None:
    """Measures what is missing, and prints a table for text and one for photos."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--arms", default="", help="Only these, between semicolons.")
    parser.add_argument("--setfit_python", default=sys.executable)
    given = parser.parse_args()
    jax.config.update("jax_compilation_cache_dir", f"{tempfile.gettempdir()}/few_examples")
    RESULTS.touch()
    done = {tuple(json.loads(line).values())[:3] for line in RESULTS.read_text().splitlines()}
    for seed, path in ((n, x) for n in range(DRAWS) for x in sorted(given.folder.iterdir())):
        sort, pair = "images" if path.is_dir() else "text", drawn(path, seed)
        for arm, options in ARMS[sort].items():
            key = {"set": path.stem, "draw": seed, "arm": arm}
            if tuple(key.values()) in done or arm not in (given.arms or arm).split(";"):
                continue
            is_timed = arm in ("setfit", "tuned")
            found = (
                as_command(arm, *pair, given.setfit_python)
                if is_timed
                else in_process(options, *pair)
            )
            with RESULTS.open("a") as file:
                print(json.dumps(key | {"sort": sort} | found), file=file)
    for _, rows in pd.read_json(RESULTS, lines=True).groupby("sort"):
        print(summary(rows).to_string())


if __name__ == "__main__":
    main()
