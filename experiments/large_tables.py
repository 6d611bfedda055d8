"""The processor time and peak memory of `metaprox train` on a large made-up table.

python experiments/large_tables.py --rows=1000000 --workdir=DIR
"""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags

_ROWS = flags.DEFINE_integer("rows", 10_000, "The table's rows, in groups of 10.")
_WORKDIR = flags.DEFINE_string("workdir", None, "A new folder.", required=True)


def table(rows: int) -> pd.DataFrame:
    """Five numbers and a category; a random intercept and slope; noise of variance 0.09."""
    rng = np.random.default_rng(0)
    group, x, kind = np.arange(rows) // 10, rng.normal(size=(rows, 5)), rng.integers(3, size=rows)
    intercept, slope = rng.normal(size=(2, group[-1] + 1))[:, group]
    y = intercept + (1 + slope / 2) * x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 2] * x[:, 3] / 2 + kind
    columns = {"group": group, "kind": np.array([*"abc"])[kind], "y": rng.normal(y, 0.3)}
    return pd.DataFrame(x).add_prefix("x").assign(**columns).round(4)


def main(_: list[str]) -> None:
    """Trains in a process of its own, from reading the file to the refit."""
    folder = Path(_WORKDIR.value)
    folder.mkdir(parents=True)
    table(_ROWS.value).to_csv(path := folder / "table.csv", index=False)
    data = {"path": path, "task_column": "group", "target_columns": "y"}
    command = [
        sys.executable,
        "-m",
        "metaprox",
        "train",
        "--config=table",
        f"--workdir={folder}/run",
    ]
    subprocess.run([*command, *(f"--config.data.{k}={v}" for k, v in data.items())], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    gigabytes = used.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    print(f"{used.ru_utime + used.ru_stime:.0f} s of processor time, {gigabytes:.2f} GB at most")


if __name__ == "__main__":
    app.run(main)
