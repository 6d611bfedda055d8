"""Trains and measures the arms of a study, once: every measurement goes into a shared ledger."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from ml_collections import ConfigDict

import metaprox
from benchmark.machine import processor
from metaprox.configs.measured import config_digest
from metaprox.evaluation import Temperature
from metaprox.kinds.loading import load_data
from metaprox.runs.loading import load_checkpoint
from metaprox.runs.scoring import DivergedError, Scorer
from metaprox.store.metrics import read_rows
from metaprox.store.run_folder import RunFolder
from study.scores import Record, Score, block_means

Settings = Mapping[str, Any]
TUNING_FACTORS = (1 / 3, 1, 3)
TUNING_SHARE = 4  # A trial takes the steps of a real run divided by this.


@dataclasses.dataclass(frozen=True)
class Arm:
    """One row of a table.

    Attributes:
        preset: Where its config starts.
        settings: What it changes there.
        tuned: A key whose value is first tried at a third and at three times, on validation.
        seeds: The most seeds that it is trained with.
    """

    preset: str
    settings: Settings = dataclasses.field(default_factory=dict)
    tuned: str | None = None
    seeds: int = 3

    def __or__(self, settings: Settings) -> "Arm":
        return dataclasses.replace(self, settings={**self.settings, **settings})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trained:
    """A finished run: its `folder`, its best `meta`, and a `scorer` with the settings asked for."""

    folder: RunFolder
    meta: metaprox.Meta
    scorer: Scorer


Measure = Callable[[Trained], Record]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lab:
    """Looks measurements up in the ledger, and makes those that it lacks.

    Attributes:
        dataset: What image studies run on.
        published: Use the papers' budgets, not those sized for a laptop.
        ledger: A file with one measurement per line.
        workdir: Gets the run folders. Without one, nothing is trained.
        data_path: The `data.path` of image presets.
        overrides: Go on top of every arm's settings.
        seeds: The most seeds per arm.
    """

    dataset: str
    published: bool
    ledger: Path
    workdir: Path | None = None
    data_path: str | None = None
    overrides: Settings = dataclasses.field(default_factory=dict)
    seeds: int = 3

    def score(self, arm: Arm, **test: Any) -> Score:
        """The arm's test score for each seed. `test` sets `eval` keys."""
        return Score(self.measure(arm, score_on_test, **test))

    def measure(self, arm: Arm, measure: Measure, **test: Any) -> list[Record]:
        """`measure` of each seed's run, as far as those exist."""
        if (chosen := self._tune(arm)) is None:
            return []
        seeds = range(min(arm.seeds, self.seeds))
        records = [self._record(chosen | {"seed": seed}, measure, test) for seed in seeds]
        return [record for record in records if record]

    def config(self, arm: Arm, **test: Any) -> ConfigDict:
        """The arm's config, with the `eval` keys of `test`."""
        settings = {**arm.settings, **self.overrides, **{f"eval.{k}": v for k, v in test.items()}}
        if self.data_path and not arm.preset.startswith("sinusoid"):
            settings["data.path"] = self.data_path
        return metaprox.load_config(arm.preset, settings)

    def _tune(self, arm: Arm) -> Arm | None:
        if arm.tuned is None:
            return arm
        config = self.config(arm)
        section, _, key = arm.tuned.partition(".")
        short = {"train.steps": max(config.train.steps // TUNING_SHARE, 1)}
        losses = {}
        for factor in TUNING_FACTORS:
            value = float(f"{factor * config[section][key]:.3g}")
            trial = self._record(arm | short | {arm.tuned: value}, _score_on_validation, {})
            if trial is None:
                return None
            losses[value] = trial.get("loss", np.inf)
        return arm | {arm.tuned: min(losses, key=losses.__getitem__)}

    def _record(self, arm: Arm, measure: Measure, test: Settings) -> Record | None:
        config, tested = self.config(arm), self.config(arm, **test)
        key = f"{config_digest(tested)}:{measure.__name__.strip('_')}"
        if self.workdir is None:
            return self._find(key)
        folder = RunFolder(self.workdir / config_digest(config))
        self.workdir.mkdir(parents=True, exist_ok=True)
        # Studies share runs, so one may have to wait for another process to finish this one.
        with filelock.FileLock(f"{folder.path}.lock"):
            if found := self._find(key):
                return found
            about = {"key": key, "preset": arm.preset, "settings": {**arm.settings, **test}}
            print(about, flush=True)
            line = json.dumps(about | _train_and_measure(config, tested, folder, measure))
            with self.ledger.open("a") as ledger:
                ledger.write(line + "\n")
            return json.loads(line)

    def _find(self, key: str) -> Record | None:
        lines = self.ledger.read_text().splitlines() if self.ledger.exists() else []
        return next((json.loads(line) for line in lines if key in line), None)


def score_on_test(run: Trained) -> Record:
    """The test score in blocks of episodes, what it cost and, for classes, the calibration."""
    test, results = run.scorer.evaluate(run.meta, "test"), run.folder.read("results.json")
    record = {
        "metric": test.metric,
        "episodes": len(test.scores),
        "blocks": block_means(test.scores),
        "parameters": results["parameters"],
        "step": results["step"],
        "train_seconds": round(results["train_seconds"], 1),
        "processor": processor(),
    }
    if test.categorical:
        fitted = Temperature(**run.folder.read("calibration.json"))
        for prefix, temperature in (("", Temperature()), ("calibrated_", fitted)):
            metrics = temperature.metrics(test)
            record |= {prefix + name: round(metrics[name], 4) for name in ("nll", "ece")}
    return record


def validation_curve(run: Trained) -> Record:
    """The validation score at each of the run's validations."""
    rows = [row for row in read_rows(run.folder) if "validation_ci95" in row]
    name = f"validation_{run.folder.read('results.json')['metric']}"
    return {"steps": [row["step"] for row in rows], "scores": [round(r[name], 4) for r in rows]}


def mean_of(records: Sequence[Record], name: str) -> np.ndarray | None:
    """The mean over seeds of one entry, unless a run is missing or has diverged."""
    whole = records and all(name in record for record in records)
    return np.mean([record[name] for record in records], axis=0) if whole else None


def _score_on_validation(run: Trained) -> Record:
    results = run.folder.read("results.json")
    mean = results["validation"]["mean"]
    return {"loss": round(1 - mean if results["metric"] == "accuracy" else mean, 5)}


def _train_and_measure(
    config: ConfigDict, tested: ConfigDict, folder: RunFolder, measure: Measure
) -> Record:
    if folder.read("results.json") is None:
        # The test that ends a run is cut to nothing, because `measure` makes its own.
        config.eval.update(episodes=2, curve_episodes=0)
        try:
            metaprox.train(config, folder.path)
        except DivergedError:
            return {"diverged": True}
    scorer = Scorer(tested, load_data(tested))
    return measure(Trained(folder=folder, meta=load_checkpoint(folder).best, scorer=scorer))
