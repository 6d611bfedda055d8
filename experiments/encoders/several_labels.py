"""Several labels for a text, beside a logistic regression for each label on the same vectors.

    python experiments/encoders/several_labels.py TABLE.csv

The table has `text`, and a JSON list in `label`. Each of five draws has 100 examples and the rest
as queries. Only the labels that occur among the examples are scored.
"""

import json
import sys

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import metaprox
from metaprox.evaluation import estimate

EXAMPLES, DRAWS = 100, 5


def scores(chances: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """In percent, but for the log loss, which is in nats for each query."""
    given = chances > 0.5
    return {
        "F1": 100 * f1_score(truth.ravel(), given.ravel()),
        "Every label right": 100 * (given == truth).all(1).mean(),
        "Log loss": -np.log(np.where(truth, chances, 1 - chances).clip(1e-9)).sum(1).mean(),
        "Mean probability of the labels given": 100 * chances[given].mean(),
        "Share of those that are right": 100 * truth[given].mean(),
    }


def main(path: str) -> None:
    """Prints each figure's mean over the draws, with its 95% interval."""
    found = []
    for seed in range(DRAWS):
        rows = pd.read_csv(path).sample(frac=1, random_state=seed)
        classifier = metaprox.fit_classifier(support=rows[:EXAMPLES])
        truth = np.array([np.isin(classifier.classes, json.loads(own)) for own in rows.label])
        vectors = classifier.encoder.embed(list(rows.text))
        rival = make_pipeline(StandardScaler(), OneVsRestClassifier(LogisticRegression()))
        rival.fit(vectors[:EXAMPLES], truth[:EXAMPLES])
        chances = {
            "metaprox": classifier.predict(rows[EXAMPLES:]).filter(regex="^p_").to_numpy(),
            "logistic regression": rival.predict_proba(vectors[EXAMPLES:]),
        }
        found += [{"": name} | scores(x, truth[EXAMPLES:]) for name, x in chances.items()]

    def cell(values: pd.Series) -> str:
        own = estimate(values.to_numpy())
        return f"{own.mean:.2f} ± {own.ci95:.2f}"

    print(pd.DataFrame(found).groupby("").agg(cell).T.to_string())


if __name__ == "__main__":
    main(sys.argv[1])
