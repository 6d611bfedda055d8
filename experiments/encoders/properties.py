"""Whether the classifier on an encoder keeps its promises, on data of any sort.

    python experiments/encoders/properties.py FOLDER

FOLDER has a `NAME.csv` with `text` and `label`, or a folder `NAME` of class folders, for each set.
Every class needs 60 examples: 40 to draw from, and the rest to test on. The exit status is 1 if a
property fails on the average over all sets.
"""

import argparse
import dataclasses
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

import metaprox
from metaprox.encoders import Encoder, load_encoder
from metaprox.evaluation import estimate

POOL, MOST_QUERIES, SHOTS = 40, 300, (1, 2, 4, 8)
# The least and the most that each figure may be, in points.
PROPERTIES = {
    "More labels: change": (-1, 100),
    "Near copies: change": (-1, 1),
    "Near copies: change of the estimate": (-6, 6),
    "Another order: answers that change": (0, 0.5),
    "Estimate less accuracy, 2 shots": (-6, 6),
    "Estimate less accuracy, 4 shots": (-6, 6),
    "Estimate less accuracy, 8 shots": (-6, 6),
    "The 95% interval holds": (90, 100),
    "Transductive: change": (-1, 100),
    "Transductive, skewed queries: change": (-1, 100),
    "Transductive: 90% sets cover": (87, 100),
}


@dataclasses.dataclass(frozen=True)
class Draw:
    """One set, shuffled. The first `POOL` of a class may be examples, and the rest are queries."""

    encoder: Encoder
    rows: pd.DataFrame

    def examples(self, shots: int | pd.Series) -> pd.DataFrame:
        """The first so many of each class."""
        return self.rows[self.rows.place < shots]

    @property
    def queries(self) -> pd.DataFrame:
        """Equally many of each class."""
        each = min(MOST_QUERIES // self.rows.label.nunique(), self.rows.label.value_counts().min())
        return self.rows[self.rows.place >= POOL].groupby("label").head(each)

    def fit(self, examples: pd.DataFrame) -> Any:
        """The classifier, with every default."""
        return metaprox.fit_classifier(self.encoder, (list(examples.item), list(examples.label)))

    def answers(self, classifier: Any, queries: pd.DataFrame, **options: Any) -> pd.DataFrame:
        """Its table, with the `truth`, whether it is `right`, and whether its set has `covered`."""
        table = classifier.predict(list(queries.item), label_next=0, **options)
        sets = table.label_set.str.split(" | ", regex=False)
        covered = [label in own for label, own in zip(queries.label, sets, strict=True)]
        right = table.prediction == queries.label.to_numpy()
        return table.assign(truth=queries.label.to_numpy(), right=right, covered=covered)

    def logistic_regression(self, examples: pd.DataFrame) -> float:
        """The balanced accuracy of what a user would otherwise fit to the same vectors."""
        known, asked = (self.encoder.embed(list(x.item)) for x in (examples, self.queries))
        known, asked = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (known, asked))
        rival = LogisticRegression(C=100, max_iter=1000, class_weight="balanced")
        guesses = rival.fit(known, examples.label).predict(asked)
        return balanced_accuracy_score(self.queries.label, guesses)


def balanced(answers: pd.DataFrame) -> float:
    """The mean of the classes' recalls."""
    return answers.groupby("truth").right.mean().mean()


def near_copy(item: Any) -> Any:
    """A text as someone would type it again, or a photo that was trimmed and saved again."""
    if isinstance(item, str):
        return f"{item.upper()} !"
    photo, saved = Image.open(item).convert("RGB"), io.BytesIO()
    photo.crop((photo.width // 30, 0, photo.width, photo.height)).save(saved, "JPEG", quality=85)
    return np.asarray(Image.open(saved))


def at_equal_shots(draw: Draw, shots: int) -> dict[str, float]:
    """Accuracy, the estimate of it, and transduction on even and on skewed queries."""
    classifier, queries = draw.fit(examples := draw.examples(shots)), draw.queries
    plain = draw.answers(classifier, queries)
    joint = draw.answers(classifier, queries, transductive=True)
    # One class, and a tenth of the others.
    is_kept = (queries.label == queries.label.iloc[0]) | (queries.place % 10 == 0)
    skewed = draw.answers(classifier, queries[is_kept], transductive=True)
    figures = {
        f"Accuracy, {shots} shots": (accuracy := balanced(plain)),
        f"Logistic regression, {shots} shots": draw.logistic_regression(examples),
        "90% sets cover": plain.covered.mean(),
        "Called none of these": plain.none_of_these.mean(),
        "Transductive: change": balanced(joint) - accuracy,
        "Transductive, skewed queries: change": (
            skewed.right.mean() - plain.right[is_kept.to_numpy()].mean()
        ),
        "Transductive: 90% sets cover": joint.covered.mean(),
    }
    if own := classifier.accuracy:
        figures[f"Estimate less accuracy, {shots} shots"] = own.mean - accuracy
        figures["The 95% interval holds"] = own.low <= accuracy <= own.high
    return figures


def with_other_examples(draw: Draw) -> dict[str, float]:
    """What changes from 4 shots: with 40 for half the classes, with copies, in another order."""
    few, classes = draw.examples(4), draw.rows.label.unique()
    many = draw.examples(4 + 36 * draw.rows.label.isin(classes[::2]))
    copied = pd.concat([few, few.assign(item=few.item.map(near_copy))])
    fits = [draw.fit(examples) for examples in (few, many, copied, few[::-1])]
    plain, more, copies, turned = (draw.answers(fit, draw.queries) for fit in fits)
    return {
        "More labels: change": balanced(more) - balanced(plain),
        "More labels: logistic regression's change": (
            draw.logistic_regression(many) - draw.logistic_regression(few)
        ),
        "Near copies: change": balanced(copies) - balanced(plain),
        "Near copies: change of the estimate": fits[2].accuracy.mean - fits[0].accuracy.mean,
        "Near copies: called none of these": copies.none_of_these.mean(),
        "Another order: answers that change": (turned.prediction != plain.prediction).mean(),
    }


def measure(path: Path, encoders: Sequence[str], draws: int) -> pd.DataFrame:
    """A row for each draw, and a column for each figure, in points."""
    if path.is_dir():
        files = sorted(path.glob("*/*"))
        rows = pd.DataFrame({"item": files, "label": [file.parent.name for file in files]})
    else:
        rows = pd.read_csv(path, dtype=str).rename(columns={"text": "item"})
    encoder, found = load_encoder(encoders[path.is_dir()]), []
    for seed in range(draws):
        shuffled = rows.sample(frac=1, random_state=seed)
        draw = Draw(encoder, shuffled.assign(place=shuffled.groupby("label").cumcount()))
        parts = [*(at_equal_shots(draw, shots) for shots in SHOTS), with_other_examples(draw)]
        found.append(pd.DataFrame(parts).astype(float).mean())
    return 100 * pd.DataFrame(found)


def main() -> None:
    """Prints each figure's mean over the draws, with its 95% interval."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--text_encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--photo_encoder", default="facebook/dinov2-small")
    parser.add_argument("--draws", type=int, default=10)
    given = parser.parse_args()
    encoders = given.text_encoder, given.photo_encoder
    sets = {x.stem: measure(x, encoders, given.draws) for x in sorted(given.folder.iterdir())}
    sets["all"] = pd.concat(sets.values()).groupby(level=0).mean()

    def cell(values: pd.Series) -> str:
        found = estimate(values.to_numpy())
        return f"{found.mean:.1f} ± {found.ci95:.1f}"

    print(pd.DataFrame({name: draws.apply(cell) for name, draws in sets.items()}).to_string())
    means = sets["all"].mean()
    if failed := [
        name for name, (low, high) in PROPERTIES.items() if not low <= means[name] <= high
    ]:
        sys.exit(f"Failed: {'; '.join(failed)}.")


if __name__ == "__main__":
    main()
