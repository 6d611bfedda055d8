"""What is kept of a study's runs: a line of the table of results for each, and its fingerprint."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import metaprox
from fingerprints import fingerprint, is_current
from metaprox.configs import config_digest
from metaprox.evaluation import Estimate, Temperature
from metaprox.reports import Setting, results
from metaprox.runs import Run
from speed.machine import hardware

Record = dict[str, Any]
Rows = dict[str, "Row"]
Pair = tuple["Row", "Row"]

RESULTS = Path(__file__).parents[1] / "results"
# The test that ends a run, cut to nothing, for a study whose `measure` makes its own.
NO_TEST = {"eval.episodes": 2, "eval.curve_episodes": 0}
_COLUMNS = ("status", "seed", "metric", "validation_mean", "parameters", "step", "train_seconds")
_BLOCKS = 25


class Row(Setting):
    """An entry's seeds as the papers show them: in percent, and with no figure if one diverged."""

    @functools.cached_property
    def scores(self) -> np.ndarray:
        """`[seeds, blocks]`, with accuracy in percent."""
        return super().scores * (100 if self.metric == "accuracy" else 1)

    def average(self, column: str, style: str = ",.0f") -> str:
        """The mean of a column, as a cell of a table."""
        return "" if self.diverged or (mean := self.mean(column)) is None else format(mean, style)

    def part(self, pick: str | Callable[[Record], Record]) -> "Row":
        """The same seeds by another of their tests: one that `measure` named, or `pick(line)`."""
        find = (lambda run: run[pick]) if isinstance(pick, str) else pick
        runs = self.runs.to_dict("records")
        return Row([run | find(run) if run["status"] == "finished" else run for run in runs])

    def __str__(self) -> str:
        if self.diverged:
            return "diverged"
        digits = 3 if self.metric == "mse" else 2
        return f"{self.score.mean:.{digits}f} ± {self.score.ci95:.{digits}f}"


def gain(*pairs: Pair) -> Estimate | None:
    """How much better the first of a pair is than the second, in points or in less error.

    Seeds and episodes are paired. Several pairs give their mean gain: one comparison, not several.
    """
    if any(each.diverged for pair in pairs for each in pair):
        return None
    ours, theirs = (
        Setting(side[0].tests.assign(scores=np.mean([x.scores for x in side], axis=0).tolist()))
        for side in zip(*pairs, strict=True)
    )
    return ours.less(theirs) if ours.higher_is_better else theirs.less(ours)


def in_blocks(scores: np.ndarray) -> Record:
    """The columns for a test's `scores`. Means of blocks pair as episodes do, and are far fewer."""
    blocks = scores.reshape(_BLOCKS if len(scores) % _BLOCKS == 0 else len(scores), -1).mean(1)
    status = "finished" if np.isfinite(blocks).all() else "diverged"
    return {"status": status, "scores": [float(f"{mean:.5g}") for mean in blocks]}


def tested(run: Run, **keys: Any) -> Record:
    """A test with these `eval` keys, with its calibration for classes or its median for values."""
    test = run.evaluate({f"eval.{key}": value for key, value in keys.items()})
    record = in_blocks(test.scores)
    if test.metric == "mse":
        record["median"] = float(f"{np.median(test.scores):.5g}")
    if test.metric == "accuracy":
        for prefix, fitted in (("uncalibrated_", Temperature()), ("test_", run.calibration)):
            metrics = fitted.metrics(test)
            record |= {prefix + name: round(metrics[name], 4) for name in ("nll", "ece")}
    return record


def measure_all(
    comparison: metaprox.Comparison, workdir: str, measure: Callable[[Run], Record] | None
) -> Iterator[Record]:
    """Runs what is missing, and gives a line for each run: its `measure`, or else its own test."""
    file, plans = Path(workdir, "fingerprints.json").expanduser(), comparison.plan()
    stamps = json.loads(file.read_text()) if file.exists() else {}
    for name, (config, _) in plans.items():
        if not is_current(stamps.setdefault(name, fingerprint(config)), config):
            raise metaprox.InputError(f"Other code or settings made {workdir}. Use a new folder.")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(stamps))
    comparison.run(workdir)
    for name, folders in comparison.folders(workdir).items():
        config, grid = plans[name]
        about = {"row": name, "config": digest_of(config, grid), "fingerprint": stamps[name]}
        for run in results(*folders).query("latest").to_dict("records"):
            line = about | {"status": run["status"], "seed": run["seed"]}
            if run["status"] == "finished":
                line |= {key: run[key] for key in _COLUMNS} | {"device": hardware(run["device"])}
                line |= (
                    measure(metaprox.load_run(run["path"])) if measure else in_blocks(run["scores"])
                )
            yield line


def digest_of(config: ConfigDict, grid: Mapping[str, Any]) -> str:
    """Identifies what an entry trains and tunes."""
    return config_digest(config) + "".join(f" {key}={list(x)}" for key, x in grid.items())


def path_of(name: str, suffix: str) -> Path:
    """Where the study with this module's name has its lines, or its page."""
    return RESULTS.joinpath(*name.split(".")).with_suffix(suffix)


def keep(name: str, lines: Iterator[Record]) -> None:
    """Replaces a study's lines."""
    text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
    path_of(name, ".jsonl").write_text(text, encoding="utf-8")


def kept(name: str) -> Rows:
    """A study's rows, by the names of its entries."""
    if not (path := path_of(name, ".jsonl")).exists():
        raise metaprox.InputError(f"{name} has not been run. Give it a --workdir.")
    lines = list(map(json.loads, path.read_text(encoding="utf-8").splitlines()))
    names = dict.fromkeys(line["row"] for line in lines)
    return {row: Row([line for line in lines if line["row"] == row]) for row in names}
