"""Trains and measures the arms of a study, once: every measurement goes into a shared ledger."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from ml_collections import ConfigDict

import metaprox
from metaprox.configs import config_digest
from metaprox.evaluation import Temperature
from metaprox.reports import results
from metaprox.runs import Run
from speed.machine import hardware
from study.fingerprints import claim_folder, fingerprint, is_current
from study.ledger import Ledger
from study.measurements import Measurement, Record

Settings = Mapping[str, Any]
Measure = Callable[[Run, Settings], Record]
"""From a finished run and `eval` keys to the columns that the ledger adds to the run's own."""

INNER_RATE = "learner.inner_learning_rate"
TUNING_FACTORS = (1 / 3, 1, 3)
TUNING_SHARE = 8  # A trial takes the steps of a real run divided by this.
# The test that ends a run is cut to nothing: a trial needs none, and a `Measure` makes its own.
_NO_TEST = {"eval.episodes": 2, "eval.curve_episodes": 0}
_KEPT = ("status", "seed", "metric", "validation_mean", "parameters", "step", "train_seconds")
_BLOCKS = 25


@dataclasses.dataclass(frozen=True)
class Arm:
    """One row of a table.

    Attributes:
        preset: Where its config starts.
        settings: What it changes there.
        tuned: Keys whose values are first tried at a third and at three times, on validation, one
            key after another.
        seeds: How many it is trained with.
    """

    preset: str
    settings: Settings = dataclasses.field(default_factory=dict)
    tuned: tuple[str, ...] = ()
    seeds: int = 1

    def __or__(self, settings: Settings) -> "Arm":
        return dataclasses.replace(self, settings={**self.settings, **settings})


@dataclasses.dataclass(frozen=True)
class Job:
    """A missing measurement: so many `runs` of the arm `trained`, then a test with these keys."""

    trained: Arm
    test: Settings
    runs: int = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lab:
    """Looks measurements up in the ledger, and makes those that it lacks.

    Attributes:
        dataset: The one that may be trained on.
        published: Use the papers' budgets, not those sized for a CPU.
        ledger: What has been measured.
        workdir: Gets the run folders. Without one, nothing is trained.
        data_path: The `data.path` of `dataset`.
        only: A regular expression. Arms whose preset lacks a match are not trained.
        overrides: Go on top of every arm's settings.
        seeds: Replaces every arm's number of seeds.
        found: The scores and other measures that were asked for so far and exist.
        missing: The jobs that those which do not exist would need.
    """

    dataset: str
    published: bool
    ledger: Ledger
    workdir: Path | None = None
    data_path: str | None = None
    only: str = ""
    overrides: Settings = dataclasses.field(default_factory=dict)
    seeds: int | None = None
    found: list[Record] = dataclasses.field(default_factory=list, init=False)
    missing: dict[str, Job] = dataclasses.field(default_factory=dict, init=False)

    def score(self, arm: Arm, **test: Any) -> Measurement:
        """The arm's test score for each seed. `test` sets `eval` keys."""
        return self.measure(arm, score_on_test, **test)

    def measure(self, arm: Arm, measure: Measure, **test: Any) -> Measurement:
        """`measure` of the run of each seed, from 0 up to the first that is missing."""
        test = {f"eval.{key}": value for key, value in test.items()}
        settled = True
        for key in arm.tuned:
            value = self._tune(arm, key, possible=settled)
            arm, settled = (arm, False) if value is None else (arm | {key: value}, True)
        seeded = [arm | {"seed": seed} for seed in range(self.seeds or arm.seeds)]
        records = [self._measure_run(each, measure, test, possible=settled) for each in seeded]
        whole: list[Any] = records[: [*records, None].index(None)]
        self.found.extend(whole)
        return Measurement(whole + [{"status": "missing"}] * (len(seeded) - len(whole)))

    def config(self, arm: Arm) -> ConfigDict:
        """The arm's config."""
        settings = {**arm.settings, **self.overrides}
        if self.data_path and self.selects(arm):
            settings["data.path"] = self.data_path
        return metaprox.load_config(arm.preset, settings)

    def selects(self, arm: Arm) -> bool:
        """Whether this arm may be trained."""
        on_dataset = arm.preset.partition(":")[0] == self.dataset
        return on_dataset and bool(re.search(self.only, arm.preset))

    def _tune(self, arm: Arm, key: str, *, possible: bool) -> float | None:
        config, (section, name) = self.config(arm), key.split(".")
        steps = max(config.train.steps // TUNING_SHARE, 1)
        short = arm | {"train.steps": steps, "train.validate_every": steps} | _NO_TEST
        values = [float(f"{factor * config[section][name]:.3g}") for factor in TUNING_FACTORS]

        def trials(folder: Path) -> Record:
            outcomes = metaprox.sweep(self.config(short), folder / name, {key: values}).values()
            return {"values": values, "losses": list(map(_validation_loss, outcomes))}

        record = self._once(Job(short, {}, len(values)), f"tune_{name}", trials, possible)
        return values[np.argmin(record["losses"])] if record else None

    def _measure_run(
        self, arm: Arm, measure: Measure, test: Settings, *, possible: bool
    ) -> Record | None:
        def train_and_measure(folder: Path) -> Record:
            if not (folder / "results.json").exists():
                try:
                    metaprox.train(self.config(arm | _NO_TEST), folder)
                except metaprox.RunError:
                    if not (folder / "diverged.json").exists():
                        raise
            (row,) = results(folder).query("latest").to_dict("records")
            kept = {name: row[name] for name in _KEPT} | {"device": hardware(row["device"])}
            if row["status"] == "diverged":
                return kept
            if row["status"] != "finished":
                raise metaprox.InputError(f"{folder} cannot be measured: {row['problem']}")
            keys = {f"eval.{key}": value for key, value in self.config(arm | test).eval.items()}
            path = {"data.path": self.data_path} if self.data_path else {}
            return kept | measure(metaprox.load_run(folder), keys | path)

        return self._once(Job(arm, test), measure.__name__, train_and_measure, possible)

    def _once(
        self, job: Job, name: str, make: Callable[[Path], Record], possible: bool
    ) -> Record | None:
        """The ledger's record of a job, which is first made if it may be."""
        arm = job.trained | job.test
        key = f"{config_digest(config := self.config(arm))}:{name}"
        record = self.ledger.find(key) if possible else None
        if possible and self.workdir and self.selects(arm):
            if record and not is_current(record["fingerprint"], config):
                raise metaprox.InputError(
                    f"The code has changed what {arm.preset} computes. Run retire.py first."
                )
            record = record or self._make(self.workdir, job, key, make)
        if record is None:
            self.missing[key] = job
        return record

    def _make(
        self, workdir: Path, job: Job, key: str, make: Callable[[Path], Record]
    ) -> Record | None:
        trained, arm = self.config(job.trained), job.trained | job.test
        workdir.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(workdir / f"{config_digest(trained)}.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:  # Another process has this run, so go on to the next.
            return None
        try:
            if not self.ledger.find(key):
                settings = {**arm.settings, **self.overrides}
                about = {"key": key, "preset": arm.preset, "settings": settings}
                print(about, flush=True)
                made = make(claim_folder(workdir, trained))
                self.ledger.add(about | {"fingerprint": fingerprint(self.config(arm))} | made)
        finally:
            lock.release()
        return self.ledger.find(key)


def in_blocks(scores: np.ndarray) -> Record:
    """The columns for a test's `scores`. Means of blocks pair as episodes do, and are far fewer."""
    blocks = scores.reshape(_BLOCKS if len(scores) % _BLOCKS == 0 else len(scores), -1).mean(1)
    status = "finished" if np.isfinite(blocks).all() else "diverged"
    return {"status": status, "scores": [float(f"{mean:.5g}") for mean in blocks]}


def score_on_test(run: Run, test: Settings) -> Record:
    """The test score, with the calibration for classes and the median error for values."""
    # A stored test would lack the measures before calibration, and cost another validation.
    tested = run.evaluate(test)
    record = in_blocks(tested.scores) | {"episodes": len(tested.scores)}
    if tested.metric == "mse":
        record["median"] = float(f"{np.median(tested.scores):.5g}")
    if tested.metric == "accuracy":
        for prefix, fitted in (("uncalibrated_", Temperature()), ("test_", run.calibration)):
            metrics = fitted.metrics(tested)
            record |= {prefix + name: round(metrics[name], 4) for name in ("nll", "ece")}
    return record


def _validation_loss(outcome: Record | Exception) -> float:
    if isinstance(outcome, Exception):
        return np.inf
    mean = outcome["validation"]["mean"]
    return round({"accuracy": 1 - mean, "return": -mean}.get(outcome["metric"], mean), 5)
