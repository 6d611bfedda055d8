"""Grouped tables: the default `table` preset beside a mixed model, GPBoost and a Gaussian process.

    python experiments/grouped_tables.py [--tables=NAME,...] [--methods=NAME,...] [--workdir=DIR]

It makes the measurements that `grouped_tables.jsonl` lacks, and writes `grouped_tables.md`.
"""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.special
from absl import app, flags

import metaprox
from tables.catalogue import PROBLEMS, Problem, Split, split
from tables.page import OURS, page
from tables.peers import PEERS, error

_TABLES = flags.DEFINE_list("tables", list(PROBLEMS), "The tables to measure.")
_METHODS = flags.DEFINE_list("methods", [OURS, *PEERS], "The methods to measure.")
_SEEDS = flags.DEFINE_list("seeds", ["0", "1", "2"], "The splits. Develop on others.")
_RESULTS = flags.DEFINE_string("results", str(Path(__file__).with_name("results")), "Their folder.")
_WORKDIR = flags.DEFINE_string(
    "workdir", None, "Train run folders here. The estimators predict the same, and test nothing."
)


def ours(problem: Problem, data: Split, workdir: Path | None) -> list[np.ndarray]:
    """The chance of `yes`; or the mean and the ends of the 90% interval."""
    order = problem.features.split()[0] if problem.ordered else None
    query = data.query.drop(columns="y")
    if workdir:
        workdir.mkdir(parents=True, exist_ok=True)
        data.train.to_csv(path := workdir.with_suffix(".csv"), index=False)
        columns = {"data.task_column": "group", "data.target_columns": ("y",)}
        settings = columns | {"data.path": str(path), "data.order_column": order}
        metaprox.train(metaprox.load_config(f"table:{problem.shots}s", settings), workdir)
        found = metaprox.load_predictor(workdir).predict(data.support, query)
    else:
        kind = metaprox.GroupClassifier if problem.binary else metaprox.GroupRegressor
        model = kind("group", shots=problem.shots, order_column=order)
        model.fit(data.train.drop(columns="y"), data.train.y)
        found = model.predict_frame(query, support=data.support)
    names = ["y_p_yes"] if problem.binary else ["y_mean", "y_lower", "y_upper"]
    return [found[name].to_numpy() for name in names]


def measure(table: str, seed: int, method: str) -> dict[str, Any]:
    """One line of the ledger."""
    problem = PROBLEMS[table]
    data, started = split(problem, problem.table(), seed), time.process_time()
    if method == OURS:
        workdir = Path(_WORKDIR.value, f"{table}-{seed}") if _WORKDIR.value else None
        mean, *ends = ours(problem, data, workdir)
    else:
        mean, variance = PEERS[method](problem, data)
        reach = None if variance is None else scipy.special.ndtri(0.95) * np.sqrt(variance)
        ends = [] if reach is None else [mean - reach, mean + reach]
    line = {"table": table, "seed": seed, "method": method, "queries": len(mean)}
    line |= {"error": error(problem, data.query.y, mean), "seconds": time.process_time() - started}
    if ends:
        line |= {
            "coverage": data.query.y.between(*ends).mean(),
            "width": np.diff(ends, axis=0).mean(),
        }
    return line


def main(_: list[str]) -> None:
    """Measures, resuming where the ledger ends."""
    ledger = Path(_RESULTS.value, "grouped_tables.jsonl")
    ledger.parent.mkdir(parents=True, exist_ok=True)
    ledger.touch()
    lines = [json.loads(line) for line in ledger.read_text().splitlines()]
    done = {(line["table"], line["seed"], line["method"]) for line in lines}
    for seed in map(int, _SEEDS.value):
        for table in _TABLES.value:
            for method in _METHODS.value:
                if (table, seed, method) in done or (method == "GP" and PROBLEMS[table].binary):
                    continue
                lines.append(measure(table, seed, method))
                with ledger.open("a") as file:
                    print(json.dumps(lines[-1]), file=file)
    ledger.with_suffix(".md").write_text(page(pd.DataFrame(lines)), encoding="utf-8")


if __name__ == "__main__":
    app.run(main)
