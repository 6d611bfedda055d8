"""Related tasks that share their labels: reviews of many kinds of product, at three thresholds.

    python experiments/encoders/related_tasks.py FOLDER RUNS

FOLDER has the files `DOMAIN.tN.{train,dev,test}` of ARSC (Yu et al., 2018), with a review, a tab
and 1 or -1 on each line. A domain's tasks repeat its reviews, so here each review goes to one task.
"""

import argparse
from pathlib import Path

import pandas as pd

import metaprox

METHODS = ("prox_head", "minibatch_prox", "finetune", "learned_prior")
FEWEST, MOST, LONGEST = 20, 40, 1000


def reviews(folder: Path) -> pd.DataFrame:
    """Equally many positive and negative reviews of each task, so that accuracy is balanced."""
    tasks, used = [], set[str]()
    for task in sorted({file.stem for file in folder.glob("*.t?.*")}):
        files = sorted(folder.glob(f"{task}.*"))
        lines = (x for file in files for x in file.read_text(errors="replace").split("\n"))
        rows = pd.DataFrame(
            [x.rsplit("\t", 1) for x in lines if "\t" in x], columns=["text", "label"]
        )
        rows = rows.apply(lambda cells: cells.str.strip())
        rows["label"] = rows.label.map({"1": "positive", "-1": "negative"})
        rows = rows.dropna().drop_duplicates("text")
        rows = rows[~rows.text.isin(used) & rows.text.str.len().between(1, LONGEST)]
        each = min(MOST, *((rows.label == label).sum() for label in ("positive", "negative")))
        if each >= FEWEST:
            rows = rows.sample(frac=1, random_state=0).groupby("label").head(each)
            used |= set(rows.text)
            tasks.append(rows.assign(task=task))
    return pd.concat(tasks)


def main() -> None:
    """Prints each method's validation and test accuracy, and the baselines'."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("runs", type=Path)
    given = parser.parse_args()
    given.runs.mkdir(parents=True, exist_ok=True)
    (table := reviews(given.folder)).to_csv(path := given.runs / "reviews.csv", index=False)
    print(f"{len(table):,} reviews in {table.task.nunique()} tasks")

    def percent(score: dict[str, float]) -> str:
        return f"{100 * score['mean']:.1f} ± {100 * score['ci95_over_tasks']:.1f}"

    for method in METHODS:
        config = metaprox.load_config(
            f"text:{method}", {"data.path": str(path), "data.task_column": "task"}
        )
        results = metaprox.train(config, given.runs / method)
        print(f"{method}: validation {percent(results['validation'])}, test {percent(results)}")
    for name, score in results["baselines"].items():
        print(f"{name}: test {percent(score)}, over {results['test_tasks']} tasks")


if __name__ == "__main__":
    main()
