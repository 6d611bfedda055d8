"""Banking77 and CLINC150 with no training: all classes at once, on the test files.

    python experiments/encoders/intents.py FOLDER

FOLDER has `banking77` and `clinc150`, each with `train_5.csv`, `train_10.csv` and `test.csv`, and
CLINC150's `oos_test.csv`. The baseline needs scikit-learn.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.stats
from sklearn.linear_model import LogisticRegression

import metaprox
from metaprox.encoders import Encoder, load_encoder
from metaprox.evaluation import estimate


def percent(hits: pd.Series | np.ndarray) -> str:
    """With a 95% interval over the queries."""
    found = estimate(np.asarray(hits, float))
    return f"{100 * found.mean:.1f} ± {100 * found.ci95:.1f}"


def measure(encoder: Encoder, folder: Path, shots: int) -> dict[str, str]:
    """One column of the table."""
    support, test = (pd.read_csv(folder / f"{name}.csv") for name in (f"train_{shots}", "test"))
    classifier = metaprox.fit_classifier(encoder, support)
    answers = classifier.predict(test, label_next=0)
    joint = classifier.predict(test, label_next=0, transductive=True)
    baseline = LogisticRegression(C=100, max_iter=1000)
    baseline.fit(encoder.embed(support.text), support.label)
    sets = answers.label_set.str.split(" | ", regex=False)
    column = {
        "Accuracy": percent(answers.prediction == test.label),
        "Logistic regression": percent(baseline.predict(encoder.embed(test.text)) == test.label),
        "Transductive": percent(joint.prediction == test.label),
        "Its own estimate": f"{100 * classifier.accuracy.mean:.1f}" if classifier.accuracy else "",
        "Mean probability": f"{100 * answers.probability.mean():.1f}",
        "90% sets: coverage": percent(np.array(list(map(list.__contains__, sets, test.label)))),
        "90% sets: size": f"{sets.map(len).mean():.2f}",
        "In scope, called none of these": percent(answers.none_of_these),
    }
    if (folder / "oos_test.csv").exists():
        strangers = classifier.predict(folder / "oos_test.csv", label_next=0)
        wins = scipy.stats.mannwhitneyu(strangers.novelty, answers.novelty).statistic
        column["Out of scope, called none of these"] = percent(strangers.none_of_these)
        column["Out of scope, AUROC"] = f"{wins / len(strangers) / len(answers):.3f}"
    return column


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    given = parser.parse_args()
    encoder = load_encoder(given.encoder)
    columns = {
        f"{name}, {shots} shots": measure(encoder, given.folder / name, shots)
        for name in ("banking77", "clinc150")
        for shots in (5, 10)
    }
    print(f"{encoder.name}, revision {encoder.revision}")
    print(pd.DataFrame(columns).fillna("").to_string())


if __name__ == "__main__":
    main()
